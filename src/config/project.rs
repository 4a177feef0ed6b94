//! Finding a project, and reading what it configures.

use std::path::{Path, PathBuf};

use super::fault::{Fault, Source};
use super::home::{Home, kimi_cli_home};
use super::named_files::named_files;
use super::parse::read_config;
use super::schema::ConfigFile;
use super::subscription::{Scope, Subscription};
use super::trust::{self, Fingerprint, Manifest};
use crate::os::files::is_executable;
use crate::os::paths::{canonical_or_same, user_home};

pub(crate) const CONFIG_FILE: &str = ".kimi/config.toml";

/// A hook that applies if the project sets no `hooks` key and the script is executable.
pub(crate) struct DefaultHook {
    event: &'static str,
    pub script: &'static str,
    matcher: &'static str,
    timeout_seconds: f64,
}

pub(crate) const DEFAULT_HOOKS: [DefaultHook; 4] = [
    DefaultHook {
        event: "PreToolUse",
        script: ".kimi/hooks/safety-check.sh",
        matcher: "WriteFile|StrReplaceFile",
        timeout_seconds: 10.0,
    },
    DefaultHook {
        event: "Stop",
        script: ".kimi/hooks/completion-check.sh",
        matcher: "",
        timeout_seconds: 60.0,
    },
    DefaultHook {
        event: "SubagentStart",
        script: ".kimi/hooks/notify.sh",
        matcher: "",
        timeout_seconds: 5.0,
    },
    DefaultHook {
        event: "SubagentStop",
        script: ".kimi/hooks/notify.sh",
        matcher: "",
        timeout_seconds: 5.0,
    },
];

#[derive(Debug, Default)]
pub(crate) struct Project {
    /// The project's folder, or the work dir if there is no project. Hooks run here.
    pub root: PathBuf,
    pub config: ConfigFile,
    pub faults: Vec<Fault>,
    /// Whether the config sets no `hooks` key, so that the default hooks apply.
    pub uses_default_hooks: bool,
    /// The files that trust covers. This is empty if nothing is configured.
    pub manifest: Manifest,
}

impl Project {
    /// Finds the project around `work_dir`, which must be canonical.
    ///
    /// With a `home`, a project that was trusted is found even after its `.kimi` folder was deleted.
    pub fn discover(work_dir: &Path, home: Option<&Home>) -> Self {
        let mut nearest_empty = None;
        for folder in work_dir.ancestors() {
            if home.is_some_and(|home| trust::record_path(home, folder).exists()) {
                return Self::read(folder);
            }
            if nearest_empty.is_none()
                && folder.join(".kimi").is_dir()
                && !is_user_folder(folder, home)
            {
                let project = Self::read(folder);
                if !project.manifest.is_empty() || !project.faults.is_empty() {
                    return project;
                }
                // `mkdir .kimi` in a subfolder must not switch off the trusted project around it.
                nearest_empty = Some(project);
            }
            if folder.join(".git").exists() {
                break;
            }
        }
        nearest_empty.unwrap_or_else(|| Self {
            root: work_dir.to_owned(),
            ..Self::default()
        })
    }

    fn read(root: &Path) -> Self {
        let parsed = read_config(&root.join(CONFIG_FILE), Scope::Project, root);
        let mut config = parsed.file;
        let uses_default_hooks = config.hooks.is_none();
        if uses_default_hooks {
            config.hooks = Some(default_hooks(root));
        }
        Self {
            root: root.to_owned(),
            manifest: manifest_of(&config, parsed.text.as_deref(), root),
            config,
            faults: parsed.faults,
            uses_default_hooks,
        }
    }
}

fn manifest_of(config: &ConfigFile, config_text: Option<&str>, root: &Path) -> Manifest {
    let mut manifest = Manifest::new();
    if config.hooks().is_empty() && config.plugins.is_empty() && !config.has_settings {
        return manifest;
    }
    let hook_files = config
        .hooks()
        .iter()
        .flat_map(|hook| named_files(&hook.command, root));
    let plugin_files = config.plugins.iter().map(|plugin| plugin.path.clone());
    for file in hook_files.chain(plugin_files) {
        if let Ok(name) = file.strip_prefix(root) {
            manifest.insert(name.components().collect(), Fingerprint::of_file(&file));
        }
    }
    // The text that was parsed is pinned, because a second read of the file might find another.
    let config_path = root.join(CONFIG_FILE);
    let fingerprint =
        config_text.map(|text| Fingerprint::of_content(text.as_bytes(), &config_path));
    manifest.insert(CONFIG_FILE.into(), fingerprint);
    manifest
}

/// Whether `folder/.kimi` is Kimi's own folder, or the one that holds the user's wireward config.
pub(crate) fn is_user_folder(folder: &Path, home: Option<&Home>) -> bool {
    let mut user_folders = vec![user_home().join(".kimi"), kimi_cli_home()];
    user_folders.extend(home.map(|home| home.config_dir().to_owned()));
    let dot_kimi = canonical_or_same(&folder.join(".kimi"));
    user_folders
        .iter()
        .any(|user_folder| canonical_or_same(user_folder) == dot_kimi)
}

fn default_hooks(root: &Path) -> Vec<Subscription> {
    let mut hooks = Vec::new();
    for hook in DEFAULT_HOOKS {
        let script = root.join(hook.script);
        if is_executable(&script) {
            let source = Source::whole_file(&script);
            hooks.push(Subscription::new(
                hook.event,
                hook.script,
                hook.matcher,
                hook.timeout_seconds,
                Scope::Project,
                source,
            ));
        }
    }
    hooks
}
