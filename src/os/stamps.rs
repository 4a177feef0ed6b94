//! Noticing that files or folders have changed since something was worked out from them.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

/// A file's inode and its `ctime`. A folder's changes when a name in it is added, removed or renamed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub inode: u64,
    nanoseconds: u64,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        let whole = (file.ctime().max(0) as u64).saturating_mul(NANOSECONDS_PER_SECOND);
        Self {
            inode: file.ino(),
            nanoseconds: whole.saturating_add(file.ctime_nsec() as u64),
        }
    }

    /// Whether a further change would give another stamp. The kernel's clock ticks coarsely, and some file systems
    /// count only whole seconds.
    pub fn is_settled(self) -> bool {
        let changed = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.nanoseconds);
        let tick =
            Duration::from_millis(if self.nanoseconds.is_multiple_of(NANOSECONDS_PER_SECOND) {
                2500
            } else {
                50
            });
        changed.elapsed().is_ok_and(|age| age > tick)
    }
}

/// The paths on which a result depends.
#[derive(Debug, Clone, Default)]
pub(crate) struct Sources {
    stamps: Vec<(PathBuf, Option<Stamp>)>,
    has_unsettled: bool,
}

impl Sources {
    /// Call this before reading the path. It need not exist.
    pub fn add(&mut self, path: &Path) -> Option<Metadata> {
        let metadata = path.metadata().ok();
        let stamp = metadata.as_ref().map(Stamp::of);
        self.has_unsettled |= stamp.is_some_and(|stamp| !stamp.is_settled());
        self.stamps.push((path.to_owned(), stamp));
        metadata
    }

    pub fn are_unchanged(&self) -> bool {
        !self.has_unsettled
            && self
                .stamps
                .iter()
                .all(|(path, stamp)| stamp_at(path) == *stamp)
    }
}

fn stamp_at(path: &Path) -> Option<Stamp> {
    path.metadata().ok().as_ref().map(Stamp::of)
}
