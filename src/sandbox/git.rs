//! The parts of a repository that a commit must write, and those that decide which programs git runs.
//!
//! The user's own git runs outside the sandbox, so it would run whatever a command had put into the latter.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::placeholders::Placeholder;
use crate::config::repository::{COMMON_DIR_PLACEHOLDER, Checkout};
use crate::os::files::entries;
use crate::os::paths::{follow_links, user_home};

#[derive(Debug)]
pub(super) struct Repository {
    pub checkout: Checkout,
    /// The files that the config includes, and the folders of hooks that it names.
    named_by_config: Vec<ControlPath>,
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
        let named_by_config = git
            .map(|git| paths_in_config(git, &checkout))
            .unwrap_or_default();
        Self {
            checkout,
            named_by_config,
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
            .flat_map(|folder| entries(&folder.path));
        let scripts: Vec<_> = hooks
            .filter(|hook| hook.extension().is_none() && hook.is_symlink())
            .map(ControlPath::if_present)
            .collect();
        [paths, scripts].concat()
    }
}

/// `git config` runs no program that a config names.
fn paths_in_config(git: &Path, checkout: &Checkout) -> Vec<ControlPath> {
    let listed = Command::new(git)
        .args([
            "-c",
            "safe.directory=*",
            "config",
            "--list",
            "--show-origin",
            "-z",
        ])
        .current_dir(&checkout.top)
        .stdin(Stdio::null())
        .output();
    let listed = listed.map(|output| output.stdout).unwrap_or_default();
    let fields: Vec<_> = listed.split(|byte| *byte == 0).collect();
    let mut paths = Vec::new();
    for [origin, setting] in fields.as_chunks().0 {
        let (key, value) = setting.split_at(
            setting
                .iter()
                .position(|byte| *byte == b'\n')
                .unwrap_or(setting.len()),
        );
        let value = Path::new(OsStr::from_bytes(value.get(1..).unwrap_or_default()));
        let from = |folder: &Path| {
            follow_links(
                &value
                    .strip_prefix("~")
                    .map_or(folder.join(value), |rest| user_home().join(rest)),
            )
        };
        let config_file = checkout.top.join(OsStr::from_bytes(
            origin.strip_prefix(b"file:").unwrap_or_default(),
        ));
        match key {
            // Husky's hooks are in `.husky/_`, and run the scripts in the folder above.
            b"core.hookspath" => paths.extend(from(&checkout.top).map(|folder| {
                ControlPath::folder(if folder.ends_with("_") {
                    folder.with_file_name("").components().collect()
                } else {
                    folder
                })
            })),
            b"core.fsmonitor" => paths.extend(from(&checkout.top).map(ControlPath::if_present)),
            b"extensions.worktreeconfig" => paths.extend(
                [&checkout.git_dir, &checkout.common_dir]
                    .map(|folder| ControlPath::file(folder.join("config.worktree"), "")),
            ),
            _ if key.starts_with(b"include") && key.ends_with(b".path") => paths.extend(
                config_file
                    .parent()
                    .and_then(from)
                    .map(|file| ControlPath::file(file, "")),
            ),
            _ => {}
        }
    }
    paths
}
