//! Keeping a secret hidden when a command moves its folder.
//!
//! A mask moves with its file. But at the new place no rule may cover the file, or no search may find it. So each such
//! file is held open, and one that has strayed is recorded, and stays hidden in later sessions too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::folder_tree::Finding;
use crate::os::files::{read_json, replace_private, sha256};
use crate::policy::{Protection, is_watched_by_sandbox};
use crate::sandbox::limits::Limits;
use crate::sandbox::linux::open_path;
use crate::sandbox::plan::{FileId, Item, Protected};

/// Each takes a descriptor. The folders of any further ones are pinned.
const MAX_FOLLOWED: usize = 500;

pub(super) struct MovingSecrets {
    /// Each file by the path at which it was last seen.
    followed: BTreeMap<PathBuf, (File, FileId)>,
    strayed: BTreeSet<PathBuf>,
    record: PathBuf,
}

impl MovingSecrets {
    pub fn load(limits: &Limits) -> Self {
        let record = limits
            .home
            .moved_secrets()
            .join(sha256(limits.root().as_os_str().as_encoded_bytes()));
        Self {
            followed: BTreeMap::new(),
            strayed: BTreeSet::new(),
            record,
        }
    }

    /// Takes the secrets whose folders may move out of `found`. Returns them, and those that have strayed.
    pub fn update(
        &mut self,
        limits: &Limits,
        found: &mut BTreeMap<PathBuf, Finding>,
    ) -> io::Result<Vec<Protected>> {
        let is_in_place = |(path, (_, id)): (&PathBuf, &(File, FileId))| {
            found.get(path).is_some_and(|own| own.inode == id.inode)
        };
        if !self.followed.iter().all(is_in_place) {
            self.follow(limits)?;
        }
        for (path, finding) in found.iter() {
            if !self.followed.contains_key(path)
                && self.followed.len() < MAX_FOLLOWED
                && may_move(path, finding, limits)
            {
                let file = open_path(path)?;
                let metadata = file.metadata()?;
                self.followed.insert(
                    path.clone(),
                    (
                        file,
                        FileId {
                            device: metadata.dev(),
                            inode: metadata.ino(),
                        },
                    ),
                );
            }
        }
        found.retain(|path, _| !self.followed.contains_key(path));
        // Another session of the project may have added to the record.
        self.strayed = read_json(&self.record)?.unwrap_or_default();
        let followed = self
            .followed
            .iter()
            .map(|(path, (_, id))| (path, Some(*id)));
        let strayed = self
            .strayed
            .iter()
            .filter(|path| path.is_file() && path.canonicalize().is_ok_and(|real| real == **path));
        let hide = |(path, followed): (&PathBuf, _)| Protected {
            item: Item {
                path: path.clone(),
                is_folder: false,
            },
            protection: Protection::ReadDenied,
            followed,
            tracked: None,
        };
        Ok(followed
            .chain(strayed.map(|path| (path, None)))
            .map(hide)
            .collect())
    }

    /// Asks the kernel where each file is now.
    pub fn follow(&mut self, limits: &Limits) -> io::Result<()> {
        let known_count = self.strayed.len();
        for (old, (file, id)) in std::mem::take(&mut self.followed) {
            let new = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
            // No command can delete or rename the file itself, so that was the user's doing.
            if new.file_name() != old.file_name() || !limits.is_in_writable_folder(&new) {
                continue;
            }
            let is_found_there = new
                .strip_prefix(limits.root())
                .is_ok_and(is_watched_by_sandbox)
                && limits.denies_reading(&new);
            if is_found_there {
                self.followed.insert(new, (file, id));
            } else if new != old {
                self.strayed.insert(new);
            }
        }
        if self.strayed.len() > known_count {
            self.strayed.retain(|path| path.exists());
            replace_private(&self.record, serde_json::to_vec(&self.strayed)?)?;
        }
        Ok(())
    }
}

/// Whether a secret is one by its name alone, as `.env` is.
fn may_move(path: &Path, finding: &Finding, limits: &Limits) -> bool {
    let is_plain_file =
        finding.protection == Protection::ReadDenied && !finding.is_folder && !finding.is_indirect;
    let is_in_subfolder = path
        .parent()
        .is_some_and(|folder| folder != limits.root() && folder.starts_with(limits.root()));
    let elsewhere = || {
        limits
            .root()
            .join("any other folder")
            .join(path.file_name().unwrap_or_default())
    };
    is_plain_file
        && is_in_subfolder
        && path.to_str().is_some()
        && limits.denies_reading(&elsewhere())
}
