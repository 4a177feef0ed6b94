//! Finding a project, and reading what it configures.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::fault::{Fault, Source};
use super::home::Home;
use super::kimi_folders::kimi_cli_home;
use super::parse::read_config;
use super::pinned::{Fingerprint, Manifest};
use super::repository::Checkout;
use super::schema::ConfigFile;
use super::subscription::{Scope, Subscription};
use super::trust_store::record_path;
use crate::os::files::{is_executable, sha256};
use crate::os::paths::{canonical_or_same, user_home};
use crate::wire::hook::{PERMISSION_REQUEST, PRE_TOOL_USE};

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
    /// The folder whose `.kimi` applies. That is `root`, except in a worktree of wireward's or with no policy of its own.
    pub policy_root: PathBuf,
    pub config: ConfigFile,
    pub faults: Vec<Fault>,
    /// Whether the config sets no `hooks` key, so that the default hooks apply.
    pub uses_default_hooks: bool,
    /// The files that trust covers. This is empty if nothing is configured.
    pub manifest: Manifest,
    /// The files that hooks name and that trust does not cover, by their paths from `policy_root`.
    pub notes: BTreeSet<PathBuf>,
}

impl Project {
    /// Finds the project around `work_dir`, which must be canonical.
    ///
    /// With a `home`, a project that was trusted is found even after its `.kimi` folder was deleted.
    pub fn discover(work_dir: &Path, home: Option<&Home>) -> Self {
        // The copy in such a worktree is the committed one, which may be older and weaker than what the user works with.
        if Checkout::around(work_dir).is_some_and(|checkout| checkout.is_made_by_wireward())
            && let Some(project) = Self::of_main_checkout(work_dir, home)
        {
            return project;
        }
        let own = Self::discover_in_checkout(work_dir, home);
        if own.is_configured(home) {
            return own;
        }
        Self::of_main_checkout(work_dir, home).unwrap_or(own)
    }

    /// Stands for the project's policy with exactly these files.
    pub(super) fn digest(&self) -> String {
        sha256(format!("{:?} {:?}", self.policy_root, self.manifest))
    }

    fn is_configured(&self, home: Option<&Home>) -> bool {
        !self.manifest.is_empty()
            || !self.faults.is_empty()
            || home.is_some_and(|home| record_path(home, &self.root).exists())
    }

    /// Finds the policy for a linked worktree that has none, as happens when git ignores `.kimi`.
    fn of_main_checkout(work_dir: &Path, home: Option<&Home>) -> Option<Self> {
        let checkout = Checkout::around(work_dir)?;
        let project = Self::discover_in_checkout(&checkout.in_main_checkout(work_dir)?, home);
        let main_top = checkout.common_dir.parent()?;
        let inner = project.root.strip_prefix(main_top).ok()?;
        let root = checkout.top.join(inner).components().collect();
        project
            .is_configured(home)
            .then_some(Self { root, ..project })
    }

    fn discover_in_checkout(work_dir: &Path, home: Option<&Home>) -> Self {
        let mut nearest_empty = None;
        for folder in work_dir.ancestors() {
            if home.is_some_and(|home| record_path(home, folder).exists()) {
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
            policy_root: work_dir.to_owned(),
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
        let mut project = Self {
            root: root.to_owned(),
            policy_root: root.to_owned(),
            config,
            faults: parsed.faults,
            uses_default_hooks,
            ..Self::default()
        };
        project.list_pinned_files(parsed.text.as_deref());
        project
    }

    fn list_pinned_files(&mut self, config_text: Option<&str>) {
        let Self {
            root,
            config,
            manifest,
            notes,
            ..
        } = self;
        if config.hooks().is_empty() && config.plugins.is_empty() && !config.has_settings {
            return;
        }
        let name_of = |file: &Path| Some(PathBuf::from_iter(file.strip_prefix(&root).ok()?));
        for hook in config.hooks.iter_mut().flatten() {
            hook.locate(root);
            // Even a list of words can decide what such a hook lets through.
            let judges_calls = matches!(hook.event.as_str(), PRE_TOOL_USE | PERMISSION_REQUEST);
            for file in hook.files() {
                let Some(name) = name_of(&file.path) else {
                    continue;
                };
                if file.is_only_notes && !judges_calls && !name.starts_with(".kimi") {
                    notes.insert(name);
                } else {
                    hook.must_run_in_base = hook.script.is_none();
                    manifest.insert(name, Fingerprint::of_file(&file.path));
                }
            }
        }
        for plugin in &config.plugins {
            manifest.extend(
                name_of(&plugin.path).map(|name| (name, Fingerprint::of_file(&plugin.path))),
            );
        }
        notes.retain(|name| !manifest.contains_key(name));
        // The text that was parsed is pinned, because a second read of the file might find another.
        let fingerprint =
            config_text.map(|text| Fingerprint::of_config(text, &root.join(CONFIG_FILE)));
        manifest.insert(CONFIG_FILE.into(), fingerprint);
    }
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
