//! Holding files that were not copied, by hard links, so that deleting one does not lose it.
//!
//! A second name is visible: `gzip` refuses such a file, and deleting it frees no space. So a link lasts only while a
//! turn runs, unless the turn has deleted the file. A link is no help against a write into the file.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, OFlags, linkat};
use tempfile::NamedTempFile;

use super::objects::ensure_folder;
use crate::checkpoint::tree::Version;
use crate::os::clock::unix_seconds;
use crate::os::files::{Locked, entries, open_private, spare_bytes};
use crate::os::folder::{Folder, Status};

/// Whoever deletes a large file wants its space back in the end.
const KEPT_FOR: Duration = Duration::from_secs(7 * 86_400);

#[derive(Debug, Clone)]
pub(in crate::checkpoint) struct Held {
    folder: PathBuf,
}

/// No link is given up while one of these exists, in any process.
pub(in crate::checkpoint) struct Hold {
    _shared_lock: Locked,
}

impl Held {
    pub(super) fn in_store(store: &Path) -> Self {
        Self {
            folder: store.join("held"),
        }
    }

    pub fn begin(&self) -> io::Result<Hold> {
        let lock = self.open_lock()?;
        lock.lock_shared()?;
        Ok(Hold {
            _shared_lock: Locked(lock),
        })
    }

    fn open_lock(&self) -> io::Result<File> {
        open_private(&self.folder.with_extension("lock"))
    }

    pub fn path_of(&self, version: Version) -> PathBuf {
        let Version {
            inode,
            size,
            modified,
        } = version;
        self.folder.join(format!("{inode}_{size}_{modified}"))
    }

    /// Describes the file that is held for a version, if one is.
    ///
    /// One that has been written to since counts only once it has no other name. It is then better than nothing.
    pub fn status(&self, version: Version) -> Option<Status> {
        let file = Status::of_path(&self.path_of(version)).ok()?;
        (file.links == 1 || (file.size == version.size && file.modified == version.modified))
            .then_some(file)
    }

    pub fn has(&self, version: Version) -> bool {
        self.status(version).is_some()
    }

    /// This fails if the file is on another file system, or is not ours.
    pub fn link(&self, path: &Path, version: Version) -> io::Result<()> {
        if self.has(version) {
            return Ok(());
        }
        ensure_folder(&self.folder)?;
        let (folder, name) = Folder::around(path)?;
        let link = self.path_of(version);
        Ok(linkat(&folder, name, CWD, link, AtFlags::empty())?)
    }

    /// Holds the file by a copy, which takes the place of any link to it.
    pub fn copy(&self, path: &Path, version: Version) -> io::Result<()> {
        let (folder, name) = Folder::around(path)?;
        let mut source = folder.open(name, OFlags::RDONLY)?;
        ensure_folder(&self.folder)?;
        if version.size > spare_bytes(&self.folder)? {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let mut copy = NamedTempFile::new_in(&self.folder)?;
        io::copy(&mut source, copy.as_file_mut())?;
        if Version::from(&Status::of_file(&source)?) != version {
            return Err(io::Error::other("it is being written to"));
        }
        copy.as_file()
            .set_modified(source.metadata()?.modified()?)?;
        copy.persist(self.path_of(version))?;
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        entries(&self.folder).next().is_none()
    }

    /// Gives up the files that are still in the project, and those whose time is over.
    pub fn release(&self, in_project: &HashSet<Version>) -> io::Result<()> {
        self.retain(|version, file| {
            let age = unix_seconds().saturating_sub(file.ctime().max(0) as u64);
            // A copy has an inode of its own. Another turn may have deleted a file since `in_project` was listed.
            let as_held = Version {
                inode: file.ino(),
                ..version
            };
            let is_in_project = in_project.contains(&as_held) && file.nlink() > 1;
            self.has(version) && !is_in_project && age < KEPT_FOR.as_secs()
        })
    }

    /// This does nothing while a turn runs. The last turn to end does it for all.
    pub(super) fn retain(
        &self,
        is_needed: impl Fn(Version, &fs::Metadata) -> bool,
    ) -> io::Result<()> {
        let lock = Locked(self.open_lock()?);
        if lock.0.try_lock().is_err() {
            return Ok(());
        }
        for path in entries(&self.folder) {
            let file = path.symlink_metadata()?;
            if !version_named(&path).is_some_and(|version| is_needed(version, &file)) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

fn version_named(path: &Path) -> Option<Version> {
    let mut numbers = path.file_name()?.to_str()?.split('_');
    Some(Version {
        inode: numbers.next()?.parse().ok()?,
        size: numbers.next()?.parse().ok()?,
        modified: numbers.next()?.parse().ok()?,
    })
}
