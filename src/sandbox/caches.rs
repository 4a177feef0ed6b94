//! A project's lasting copy of each folder in which tools keep their caches and their state.
//!
//! The copy is an overlay: it shows the user's own folder, and keeps every change to itself. One overlay must never be
//! mounted twice, so a project has numbered slots, and a session takes the first that is free.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::limits::Limits;
use super::plan::ToolFolder;
use super::tool_folders::{config_folder, spellings};
use crate::config::Home;
use crate::config::repository::Checkout;
use crate::os::files::{Locked, create_private_dir, entries, open_private, remove_tree, sha256};
use crate::os::paths::follow_links;

const LOCK_FILE: &str = "lock";

#[derive(Debug, thiserror::Error)]
pub(crate) enum ResetError {
    #[error("a session of this project is using its caches; try again when that has ended")]
    InUse,
    #[error("the caches cannot be removed: {0}")]
    Io(#[from] io::Error),
}

/// Worktrees share their main checkout's folder.
fn folder_of_project(home: &Home, root: &Path) -> PathBuf {
    home.tool_folders().join(
        &sha256(
            Checkout::shared_name_of(root)
                .as_os_str()
                .as_encoded_bytes(),
        )[..32],
    )
}

/// One set of a project's copies, which no other session uses for as long as this lives.
pub(super) struct Slot {
    folder: PathBuf,
    _lock: Locked,
}

impl Slot {
    pub fn take(limits: &Limits) -> io::Result<Self> {
        let project = folder_of_project(&limits.home, limits.root());
        for number in 0.. {
            let folder = project.join(number.to_string());
            let file = open_private(&folder.join(LOCK_FILE))?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => continue,
                locked => locked?,
            }
            file.set_modified(SystemTime::now())?;
            return Ok(Self {
                folder,
                _lock: Locked(file),
            });
        }
        Err(io::ErrorKind::WouldBlock.into())
    }

    /// Lists the tool folders, all of them still cold, and says for each whether it should be warmed.
    pub fn tool_folders(&self, limits: &Limits) -> io::Result<Vec<(ToolFolder, bool)>> {
        let home = limits.private_home();
        let mut paths = Vec::from_iter(spellings().iter().filter_map(|path| follow_links(path)));
        paths.retain(|path| {
            let can_be_mounted = path.is_dir()
                || (!path.exists() && home.as_ref().is_some_and(|home| path.starts_with(home)));
            can_be_mounted && !limits.is_too_wide(path) && !limits.is_in_writable_folder(path)
        });
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        let settings = follow_links(&config_folder());
        let mut folders = Vec::new();
        for path in paths {
            let changes = self
                .folder
                .join(&sha256(path.as_os_str().as_encoded_bytes())[..16]);
            create_private_dir(&changes)?;
            // An edit of the user's settings must fail, and not go to a copy. So only new ones can be written.
            let wants_overlay =
                Some(&path) != settings.as_ref() && path.is_dir() && !limits.is_denied(&path, true);
            folders.push((
                ToolFolder {
                    path,
                    source: changes.clone(),
                    changes,
                    is_warm: false,
                },
                wants_overlay,
            ));
        }
        Ok(folders)
    }
}

/// Removes all that the project's commands have added to tools' folders.
pub(crate) fn reset(home: &Home, root: &Path) -> Result<(), ResetError> {
    entries(&folder_of_project(home, root)).try_for_each(|slot| empty(&slot))
}

/// Empties the slots that no session has used for `age`.
pub(crate) fn prune(home: &Home, age: Duration) -> io::Result<()> {
    for slot in entries(&home.tool_folders()).flat_map(|project| entries(&project)) {
        let last_used = slot
            .join(LOCK_FILE)
            .metadata()
            .and_then(|lock| lock.modified());
        if last_used.is_ok_and(|time| time.elapsed().is_ok_and(|unused| unused > age))
            && let Err(ResetError::Io(error)) = empty(&slot)
        {
            return Err(error);
        }
    }
    Ok(())
}

/// The lock stays, because a session that is just starting may have it open.
fn empty(slot: &Path) -> Result<(), ResetError> {
    let lock = File::open(slot.join(LOCK_FILE))?;
    lock.try_lock().map_err(|_| ResetError::InUse)?;
    Ok(entries(slot)
        .filter(|path| path.is_dir())
        .try_for_each(|folder| remove_tree(&folder))?)
}
