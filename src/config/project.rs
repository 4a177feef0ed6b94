//! Finding a project, and reading what it configures.

use std::io;
use std::path::{Path, PathBuf};

use super::fields::{Fault, Source};
use super::home::{Home, in_user_home, kimi_cli_home};
use super::named_files::named_files;
use super::schema::Layer;
use super::subscription::{Scope, Subscription};
use super::trust::{self, Fingerprint, Manifest, is_executable};
use crate::os::files::is_absent;

pub(crate) const CONFIG_FILE: &str = ".kimi/config.toml";

/// Event, script, matcher and timeout of the hooks that apply where a project sets no `hooks` key.
pub(crate) const DEFAULT_HOOKS: [(&str, &str, &str, f64); 4] = [
    (
        "PreToolUse",
        ".kimi/hooks/safety-check.sh",
        "WriteFile|StrReplaceFile",
        10.0,
    ),
    ("Stop", ".kimi/hooks/completion-check.sh", "", 60.0),
    ("SubagentStart", ".kimi/hooks/notify.sh", "", 5.0),
    ("SubagentStop", ".kimi/hooks/notify.sh", "", 5.0),
];

#[derive(Debug, Default)]
pub(crate) struct Project {
    /// Where hooks run: the project's folder, or the work dir if there is no project.
    pub root: PathBuf,
    pub layer: Layer,
    pub faults: Vec<Fault>,
    /// Its config sets no `hooks` key.
    pub uses_defaults: bool,
    /// What trust covers; empty when nothing is configured.
    pub manifest: Manifest,
}

impl Project {
    /// `work_dir` must be canonical. With a `home`, a trusted project is found even after its `.kimi` was deleted.
    pub fn discover(work_dir: &Path, home: Option<&Home>) -> Self {
        let mut nearest_empty = None;
        for folder in work_dir.ancestors() {
            let is_project = folder.join(".kimi").is_dir() && !is_user_folder(folder, home);
            if home.is_some_and(|home| trust::record_path(home, folder).exists()) {
                return Self::read(folder);
            } else if is_project && nearest_empty.is_none() {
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
        let path = root.join(CONFIG_FILE);
        let (mut layer, faults, text) = read_layer(&path, Scope::Project, root);
        let uses_defaults = layer.hooks.is_none();
        let hooks = layer.hooks.get_or_insert_with(|| default_hooks(root));
        let mut files: Vec<_> = hooks
            .iter()
            .flat_map(|hook| named_files(&hook.command, root))
            .collect();
        files.extend(layer.plugins.iter().map(|plugin| plugin.path.clone()));
        let mut manifest = Manifest::new();
        if !hooks.is_empty() || !layer.plugins.is_empty() || layer.has_settings {
            let inside = files
                .iter()
                .filter_map(|file| Some((file.strip_prefix(root).ok()?, file)));
            manifest.extend(
                inside
                    .map(|(name, file)| (name.components().collect(), Fingerprint::of_file(file))),
            );
            // The bytes that were parsed, not what a second read might find.
            manifest.insert(
                CONFIG_FILE.into(),
                text.map(|text| Fingerprint::of_content(text.as_bytes(), &path)),
            );
        }
        Self {
            root: root.to_owned(),
            layer,
            faults,
            uses_defaults,
            manifest,
        }
    }
}

/// Whether `folder/.kimi` is Kimi's own folder or the one with the user's wireward config.
pub(crate) fn is_user_folder(folder: &Path, home: Option<&Home>) -> bool {
    let ours = home.and_then(|home| Some(home.config_file().parent()?.to_owned()));
    let resolve = |path: PathBuf| path.canonicalize().unwrap_or(path);
    let dot_kimi = resolve(folder.join(".kimi"));
    [in_user_home(".kimi"), kimi_cli_home()]
        .into_iter()
        .chain(ours)
        .any(|own| resolve(own) == dot_kimi)
}

fn default_hooks(root: &Path) -> Vec<Subscription> {
    DEFAULT_HOOKS
        .iter()
        .filter(|(_, script, ..)| is_executable(&root.join(script)))
        .map(|(event, script, matcher, timeout)| {
            Subscription::new(
                event,
                script,
                matcher,
                *timeout,
                Scope::Project,
                Source::file(&root.join(script)),
            )
        })
        .collect()
}

/// A config file's content, faults and text. A missing file is an empty one.
pub(super) fn read_layer(
    path: &Path,
    scope: Scope,
    base: &Path,
) -> (Layer, Vec<Fault>, Option<String>) {
    let text = match std::fs::metadata(path) {
        Ok(file) if !file.is_file() => Err(io::Error::other("it is not a regular file")),
        _ => std::fs::read_to_string(path),
    };
    match text {
        Ok(text) => {
            let (layer, faults) = Layer::parse(path, &text, scope, base);
            (layer, faults, Some(text))
        }
        Err(error) if is_absent(&error) && !path.is_symlink() => {
            (Layer::default(), Vec::new(), None)
        }
        Err(error) => {
            let fault = Source::file(path).fault(
                format!("cannot be read: {error}"),
                "make it a readable UTF-8 file",
            );
            (Layer::default(), vec![fault], None)
        }
    }
}
