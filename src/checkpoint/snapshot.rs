//! Recording the project's files as one git tree.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::error::CheckpointError;
use super::store::{LISTING_TIMEOUT, Store, git_in, paths_in};
use crate::config::home::MCP_CONFIG_PLACEHOLDER;
use crate::config::repository::Checkout;
use crate::config::{Config, Home};
use crate::os::files::{first_bytes, sha256};
use crate::os::paths::canonical_or_same;
use crate::os::process::output_within;
use crate::policy::{Policy, Protection, Workspace};

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_CHANGED_FILES: usize = 500_000;

/// Which files are left out, beside those that git ignores.
pub(crate) struct Exclusions {
    policy: Policy,
    workspace: Workspace,
    state_folder: PathBuf,
}

impl Exclusions {
    pub fn new(config: &Config, home: &Home) -> Self {
        Self {
            policy: Policy::of(config, home),
            workspace: Workspace::at(&config.root),
            state_folder: canonical_or_same(home.state_dir()),
        }
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        let is_state = path.starts_with(&self.state_folder)
            && !self.workspace.root.starts_with(&self.state_folder);
        let is_placeholder = path.ends_with(".mcp.json")
            && path.is_file()
            && first_bytes(path) == MCP_CONFIG_PLACEHOLDER.as_bytes();
        is_state
            || is_placeholder
            || self.policy.protection(path, false, &self.workspace) == Protection::ReadDenied
    }

    /// Each policy has an index of its own, so that a file which is newly denied is in no later checkpoint.
    fn index_name(&self) -> String {
        format!(
            "{}.index",
            &sha256(self.policy.describe_protection().unwrap_or_default())[..16]
        )
    }
}

pub(super) struct Snapshot {
    pub tree: String,
    /// The files that are too large or unreadable. The tree lacks them, or has an older version.
    pub skipped: Vec<PathBuf>,
}

fn is_large(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|file| file.len() > MAX_FILE_BYTES)
}

/// Git would give up on all the other files at one that it cannot read.
fn is_unreadable(path: &Path) -> bool {
    !path.is_symlink() && rustix::fs::access(path, rustix::fs::Access::READ_OK).is_err()
}

impl Store {
    /// The paths in `required` are recorded even if they are ignored or large.
    pub(super) fn snapshot(
        &self,
        exclusions: &Exclusions,
        required: &[PathBuf],
    ) -> Result<Snapshot, CheckpointError> {
        let index = exclusions.index_name();
        let mut candidates = self.new_and_changed(&index)?;
        if candidates.len() > MAX_CHANGED_FILES {
            return Err(CheckpointError::TooManyFiles(MAX_CHANGED_FILES));
        }
        candidates.extend(required.iter().cloned());
        let mut present = Vec::new();
        let mut gone = Vec::new();
        let mut skipped = Vec::new();
        for path in candidates {
            let full_path = self.work_tree.join(&path);
            if exclusions.has(&full_path) {
                continue;
            }
            if !self.is_recordable(&path) {
                gone.push(path);
            } else if is_unreadable(&full_path)
                || (is_large(&full_path) && !required.contains(&path))
            {
                skipped.push(path);
            } else {
                present.push(path);
            }
        }
        if !gone.is_empty() {
            self.run(
                &index,
                &["update-index", "--force-remove", "-z", "--stdin"],
                &gone,
            )?;
        }
        if !present.is_empty() {
            self.run(
                &index,
                &[
                    "update-index",
                    "--add",
                    "--remove",
                    "--replace",
                    "-z",
                    "--stdin",
                ],
                &present,
            )?;
        }
        let tree = self.run(&index, &["write-tree"], &[])?;
        Ok(Snapshot {
            tree: String::from_utf8_lossy(&tree).trim().into(),
            skipped,
        })
    }

    /// Whether a path is a file or a link, and is not reached through a link.
    pub(super) fn is_recordable(&self, path: &Path) -> bool {
        let path = self.work_tree.join(path);
        let has_real_folder = path
            .parent()
            .is_some_and(|folder| folder.canonicalize().is_ok_and(|real| real == folder));
        has_real_folder
            && path
                .symlink_metadata()
                .is_ok_and(|file| file.is_file() || file.is_symlink())
    }

    /// The options by which git ignores the same files here as in the user's repository.
    pub(super) fn ignore_options(&self) -> Vec<OsString> {
        let list = Checkout::around(&self.work_tree)
            .map(|checkout| checkout.common_dir.join("info/exclude"))
            .filter(|list| list.is_file());
        let option =
            list.map(|list| OsString::from_iter(["--exclude-from=".as_ref(), list.as_os_str()]));
        std::iter::once("--exclude-standard".into())
            .chain(option)
            .collect()
    }

    fn new_and_changed(&self, index: &str) -> Result<BTreeSet<PathBuf>, CheckpointError> {
        let scope = Path::new(".").join(self.root_in_work_tree());
        let list = |kind: Vec<OsString>| {
            self.run(
                index,
                &[
                    vec!["ls-files".into(), "-z".into()],
                    kind,
                    vec!["--".into(), scope.clone().into()],
                ]
                .concat(),
                &[],
            )
        };
        // The two lists take about equally long, and most machines can make both at once.
        let (new, changed) = std::thread::scope(|threads| {
            let changed = threads.spawn(|| list(vec!["--modified".into()]));
            (
                list([vec!["--others".into()], self.ignore_options()].concat()),
                changed.join(),
            )
        });
        let changed = changed.map_err(|_| std::io::Error::other("the listing has crashed"))??;
        let mut paths: BTreeSet<_> = paths_in(&changed).map(Path::to_owned).collect();
        for path in paths_in(&new?) {
            // Git lists another repository as a whole, until it knows a file in it.
            if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
                paths.extend(self.files_of_nested_repository(path));
            } else {
                paths.insert(path.to_owned());
            }
        }
        if !self.folder.join(index).exists() {
            // Git does not ignore a file that the user tracks, even if a pattern matches it.
            let mut list_tracked = git_in(self.git(), &self.work_tree);
            list_tracked
                .args([
                    "ls-files",
                    "-z",
                    "--cached",
                    "--ignored",
                    "--exclude-standard",
                    "--",
                ])
                .arg(scope);
            let tracked = output_within(&mut list_tracked, LISTING_TIMEOUT)?;
            paths.extend(paths_in(&tracked.stdout).map(Path::to_owned));
        }
        Ok(paths)
    }

    fn files_of_nested_repository(&self, folder: &Path) -> Vec<PathBuf> {
        let mut walker = ignore::WalkBuilder::new(self.work_tree.join(folder));
        walker
            .hidden(false)
            .ignore(false)
            .filter_entry(|entry| entry.file_name() != ".git");
        let files = walker
            .build()
            .flatten()
            .filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
        files
            .filter_map(|entry| Some(entry.path().strip_prefix(&self.work_tree).ok()?.to_owned()))
            .take(MAX_CHANGED_FILES + 1)
            .collect()
    }
}
