//! The parts of a repository that a commit must write, and those that decide which programs git runs.
//!
//! The user's own git runs outside the sandbox, so it would run whatever a command had put into the latter.

use std::path::{Path, PathBuf};

use super::placeholders::Placeholder;
use crate::config::git_settings::{NamedByConfig, linked_hooks};
use crate::config::repository::{COMMON_DIR_PLACEHOLDER, Checkout};

#[derive(Debug)]
pub(super) struct Repository {
    pub checkout: Checkout,
    /// The files that the config includes, and the folders of hooks that it names.
    named_by_config: Vec<ControlPath>,
    /// All that the config names, which git must be able to read.
    pub needed: Vec<PathBuf>,
}

/// A path that must be read-only.
#[derive(Debug, Clone)]
pub(super) struct ControlPath {
    pub path: PathBuf,
    /// What to create if it is missing. With `None`, creating it would do no harm.
    pub placeholder: Option<Placeholder>,
}

impl ControlPath {
    pub fn if_present(path: PathBuf) -> Self {
        Self {
            path,
            placeholder: None,
        }
    }

    pub fn folder(path: PathBuf) -> Self {
        Self {
            path,
            placeholder: Some(Placeholder::Folder),
        }
    }

    pub fn file(path: PathBuf, text: &'static str) -> Self {
        Self {
            path,
            placeholder: Some(Placeholder::File(text)),
        }
    }
}

impl Repository {
    pub fn read(checkout: Checkout, git: Option<&Path>) -> Self {
        let named = git.map_or(Vec::new(), |git| NamedByConfig::list(git, &checkout));
        let needed = named.iter().map(|one| one.path().to_owned()).collect();
        Self {
            checkout,
            named_by_config: named.into_iter().filter_map(to_control_path).collect(),
            needed,
        }
    }

    pub fn control_paths(&self) -> Vec<ControlPath> {
        let Checkout {
            top,
            common_dir,
            git_dir,
        } = &self.checkout;
        let mut paths = vec![
            ControlPath::folder(common_dir.join("hooks")),
            ControlPath::file(common_dir.join("config"), ""),
            ControlPath::file(common_dir.join("commondir"), COMMON_DIR_PLACEHOLDER),
        ];
        paths.extend(
            ["modules", "worktrees", "config.worktree"]
                .map(|name| ControlPath::if_present(common_dir.join(name))),
        );
        if git_dir != common_dir {
            paths.extend(
                ["commondir", "gitdir", "config.worktree", "modules"]
                    .map(|name| ControlPath::if_present(git_dir.join(name))),
            );
        }
        if *git_dir != top.join(".git") {
            paths.push(ControlPath::if_present(top.join(".git")));
        }
        paths.extend_from_slice(&self.named_by_config);
        // A hook is often a link to a script in the project.
        let hooks = paths
            .iter()
            .filter(|control| control.placeholder == Some(Placeholder::Folder))
            .flat_map(|folder| linked_hooks(&folder.path));
        let scripts: Vec<_> = hooks.map(ControlPath::if_present).collect();
        [paths, scripts].concat()
    }
}

fn to_control_path(named: NamedByConfig) -> Option<ControlPath> {
    match named {
        NamedByConfig::Hooks(folder) => Some(ControlPath::folder(folder)),
        NamedByConfig::Program(file) => Some(ControlPath::if_present(file)),
        NamedByConfig::Config(file) => Some(ControlPath::file(file, "")),
        NamedByConfig::Data(_) => None,
    }
}
