//! The paths that decide which programs a repository's git runs.

use std::path::{Path, PathBuf};

use super::placeholders::Placeholder;
use crate::config::git_settings::{NamedByConfig, linked_hooks};
use crate::config::repository::{COMMON_DIR_PLACEHOLDER, Checkout};
use crate::os::files::read_text;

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
        // Release 0.1.0 left this file behind when it crashed, and it stops every commit in a reftable repository.
        let placeholder = checkout.common_dir.join("commondir");
        if read_text(&placeholder).is_ok_and(|text| text == COMMON_DIR_PLACEHOLDER) {
            _ = std::fs::remove_file(placeholder);
        }
        let named = git.map_or(Vec::new(), |git| NamedByConfig::list(git, &checkout));
        let needed = named.iter().map(|one| one.path().to_owned()).collect();
        Self {
            checkout,
            named_by_config: named.into_iter().filter_map(to_control_path).collect(),
            needed,
        }
    }

    /// Lists those in the git folder, which need mounts of their own only where there is no listener.
    pub fn own_control_paths(&self) -> Vec<PathBuf> {
        let Checkout {
            common_dir,
            git_dir,
            ..
        } = &self.checkout;
        let shared = [
            "commondir",
            "config",
            "config.worktree",
            "hooks",
            "modules",
            "objects/info/alternates",
            "remotes",
            "worktrees",
        ];
        let of_worktree = ["commondir", "config.worktree", "gitdir", "modules"]
            .into_iter()
            .filter(|_| git_dir != common_dir);
        shared
            .into_iter()
            .map(|name| common_dir.join(name))
            .chain(of_worktree.map(|name| git_dir.join(name)))
            .collect()
    }

    pub fn control_paths(&self) -> Vec<ControlPath> {
        let Checkout {
            top,
            common_dir,
            git_dir,
        } = &self.checkout;
        let mut paths = Vec::new();
        if *git_dir != top.join(".git") {
            paths.push(ControlPath::if_present(top.join(".git")));
        }
        paths.extend_from_slice(&self.named_by_config);
        // A hook is often a link to a script in the project.
        let folders = paths
            .iter()
            .filter(|control| control.placeholder == Some(Placeholder::Folder))
            .map(|folder| folder.path.clone());
        let hooks = folders
            .chain([common_dir.join("hooks")])
            .flat_map(|folder| linked_hooks(&folder));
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
