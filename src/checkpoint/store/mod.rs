//! A project's store, which its sessions share.
//!
//! ```text
//! checkpoints/KEY.lock            shared while a checkpoint is taken, exclusive for undo and for deleting
//! checkpoints/KEY/objects/        copies of files, listings, snapshots and plans
//! checkpoints/KEY/held/           hard links to files that were not copied
//! checkpoints/KEY/sessions/       a file for each session that has checkpoints here
//! checkpoints/KEY/summary.json    the latest snapshot, and the size of the store
//! ```

mod held;
mod objects;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::TryLockError;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub(super) use held::{Held, Hold};
pub(super) use objects::{Objects, copy_hashing, set_aside, space_for};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::error::{CheckpointError, Result};
use super::tree::{Id, Version};
use crate::config::Home;
use crate::os::files::{
    Locked, entries, open_private, read_json, replace_private, sha256, spare_bytes,
};
use crate::os::folder::Status;
use crate::runlog::session_folder::SessionFolder;

const SUMMARY_FILE: &str = "summary.json";
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
/// A turn that has been cancelled still gets its closing checkpoint, if the lock is free by then.
const LOCK_TIMEOUT_AFTER_CANCEL: Duration = Duration::from_millis(500);
const LOCK_RETRY: Duration = Duration::from_millis(5);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// Objects are only added, so any number of sessions can take checkpoints at once.
    Shared,
    Exclusive,
}

/// Losing this costs only time: the next checkpoint reads every file, and the next sweep counts the store.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Summary {
    pub latest: Option<Id>,
    pub bytes: u64,
}

/// The store is locked for as long as this lives.
pub(super) struct Store {
    pub objects: Objects,
    pub held: Held,
    folder: PathBuf,
    _lock: Locked,
}

pub(super) fn folder_of(home: &Home, root: &Path) -> PathBuf {
    home.checkpoints()
        .join(&sha256(root.as_os_str().as_bytes())[..32])
}

impl Store {
    pub fn open(folder: PathBuf, access: Access, cancelled: &CancellationToken) -> Result<Self> {
        let start = Instant::now();
        loop {
            if let Some(store) = Self::try_open(&folder, access)? {
                return Ok(store);
            }
            if cancelled.is_cancelled() && start.elapsed() > LOCK_TIMEOUT_AFTER_CANCEL {
                return Err(CheckpointError::Cancelled);
            }
            if start.elapsed() > LOCK_TIMEOUT {
                return Err(CheckpointError::Locked);
            }
            std::thread::sleep(LOCK_RETRY);
        }
    }

    /// Returns `None` if another process has the lock.
    pub fn try_open(folder: &Path, access: Access) -> io::Result<Option<Self>> {
        let lock = open_private(&folder.with_extension("lock"))?;
        let locked = match access {
            Access::Shared => lock.try_lock_shared(),
            Access::Exclusive => lock.try_lock(),
        };
        match locked {
            Ok(()) => objects::ensure_folder(folder)?,
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        Ok(Some(Self {
            objects: Objects::in_store(folder),
            held: Held::in_store(folder),
            folder: folder.to_owned(),
            _lock: Locked(lock),
        }))
    }

    /// Gives up the lock. Objects never change, so they can still be read, unless they are pruned meanwhile.
    pub fn unlock(self) -> Objects {
        self.objects
    }

    pub fn summary(&self) -> Summary {
        let read = read_json(&self.folder.join(SUMMARY_FILE));
        read.ok().flatten().unwrap_or_default()
    }

    fn save_summary(&self, summary: &Summary) -> io::Result<()> {
        replace_private(
            &self.folder.join(SUMMARY_FILE),
            serde_json::to_vec(summary)?,
        )
    }

    /// Adds the space that has been taken to the summary, and names a new latest snapshot if there is one.
    pub fn update_summary(&self, latest: Option<Id>) -> io::Result<()> {
        let old = self.summary();
        self.save_summary(&Summary {
            latest: latest.or(old.latest),
            bytes: old.bytes.saturating_add(self.objects.take_added_bytes()),
        })
    }

    /// Returns the time by the clock that stamps files, which lags behind the system's.
    pub fn file_clock(&self) -> io::Result<i64> {
        Ok(Status::of_file(&tempfile::tempfile_in(&self.folder)?)?.changed)
    }

    pub fn spare_bytes(&self) -> io::Result<u64> {
        spare_bytes(&self.folder)
    }

    /// Notes that a session has checkpoints here, so that a sweep keeps them.
    pub fn register(&self, home: &Home, session: &SessionFolder) -> io::Result<()> {
        // The path is relative, so that it still holds if the state folder is moved.
        let sessions = home.sessions();
        let relative = session.path.strip_prefix(sessions).unwrap_or(&session.path);
        let path = relative.as_os_str().as_bytes();
        let folder = self.folder.join("sessions");
        let entry = folder.join(&sha256(path)[..32]);
        if std::fs::read(&entry).is_ok_and(|known| known == path) {
            return Ok(());
        }
        objects::ensure_folder(&folder)?;
        replace_private(&entry, path)
    }

    /// Lists the sessions that still exist, and forgets the others. The lock must be exclusive.
    pub fn sessions(&self, home: &Home) -> io::Result<Vec<SessionFolder>> {
        let mut sessions = Vec::new();
        for entry in entries(&self.folder.join("sessions")) {
            let path = home
                .sessions()
                .join(OsStr::from_bytes(&std::fs::read(&entry)?));
            match SessionFolder::with_log_at(path) {
                Some(session) => sessions.push(session),
                None => std::fs::remove_file(entry)?,
            }
        }
        Ok(sessions)
    }

    /// Deletes all but `objects` and `held`, which take `bytes`. The lock must be exclusive.
    pub fn retain(
        &self,
        objects: &HashSet<Id>,
        held: &HashSet<Version>,
        bytes: u64,
    ) -> io::Result<()> {
        let latest = self
            .summary()
            .latest
            .filter(|latest| objects.contains(latest));
        self.objects.retain(|id| objects.contains(&id))?;
        self.held.retain(|version, _| held.contains(&version))?;
        self.save_summary(&Summary { latest, bytes })
    }

    /// The lock must be exclusive. Its file stays, because another process may be about to lock it.
    pub fn delete(self) -> io::Result<()> {
        std::fs::remove_dir_all(&self.folder)
    }
}
