//! Carrying out a plan's steps on files.
//!
//! Each step first looks at what is there. It does nothing if it has been done, and leaves alone what has changed
//! since the plan was made. A file is written under another name and then renamed, so it is never seen half-written.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, OFlags, linkat, symlinkat};
use rustix::io::Errno;

use super::draft::OWNER_ACCESS;
use super::plan::{Reason, Step};
use crate::checkpoint::error::CheckpointError;
use crate::checkpoint::store::{Store, copy_hashing};
use crate::checkpoint::tree::{Kind, Node, Stamp};
use crate::os::files::is_absent;
use crate::os::folder::{Folder, Status};
use crate::os::progress::Progress;

/// The name is always the same, so that the next try finds what a crash has left.
const TEMPORARY_NAME: &str = ".wireward-undo";
const SET_ID_BITS: u32 = 0o6000;

/// Why a step was not carried out.
pub(super) enum Setback {
    Kept(Reason),
    /// Another try may succeed.
    Failed(io::Error),
}

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

type Action = fn(&Place, &Step) -> Result<(), Setback>;

/// One step that fails does not stop the others.
pub(super) fn apply<'a>(
    steps: &'a [Step],
    root: &Path,
    store: &Store,
    progress: &Progress,
) -> BTreeMap<&'a Path, Setback> {
    let mut setbacks = BTreeMap::new();
    let mut run = |steps: &mut dyn Iterator<Item = &'a Step>, action: Action| {
        for step in steps {
            let path = root.join(&step.path);
            let done = match Folder::around(&path) {
                Ok((folder, name)) => action(
                    &Place {
                        folder,
                        name,
                        path: &path,
                        store,
                    },
                    step,
                ),
                Err(error) if !leads_nowhere(&error) => Err(error.into()),
                Err(_) if step.to.is_none() => Ok(()),
                Err(_) => Err(Setback::Kept(Reason::InTheWay)),
            };
            if let Err(setback) = done {
                setbacks.entry(step.path.as_path()).or_insert(setback);
            }
        }
    };
    let is_folder = |node: &Option<Node>| node.as_ref().is_some_and(Node::is_folder);
    let counted = |_: &&Step| progress.count_files(1);
    run(
        &mut steps.iter().filter(|step| is_folder(&step.from)),
        |place, step| place.open_up(step),
    );
    // Removing comes first. Where case is ignored, `Button.js` would otherwise take the restored `button.js` with it.
    let to_clear = steps.iter().rev().filter(|step| needs_clearing(step));
    run(&mut to_clear.inspect(counted), |place, step| {
        place.clear(step)
    });
    let to_fill = steps.iter().filter(|step| step.to.is_some());
    run(&mut to_fill.inspect(counted), |place, step| {
        place.fill(step)
    });
    let has_folder = |step: &&Step| is_folder(&step.from) || is_folder(&step.to);
    let mut to_close = steps.iter().rev().filter(has_folder);
    run(&mut to_close, |place, step| place.close_up(step));
    setbacks
}

/// Whether a folder on the way is missing, or is a file or a link.
fn leads_nowhere(error: &io::Error) -> bool {
    is_absent(error) || Errno::from_io_error(error) == Some(Errno::LOOP)
}

/// A rename replaces a file or a link, but not a folder.
fn needs_clearing(step: &Step) -> bool {
    match (&step.from, &step.to) {
        (Some(from), Some(to)) => from.is_folder() != to.is_folder(),
        (from, _) => from.is_some(),
    }
}

/// A step's name, in its open folder.
struct Place<'a> {
    folder: Folder,
    name: &'a OsStr,
    path: &'a Path,
    store: &'a Store,
}

impl Place<'_> {
    /// Where case is ignored, the kernel may remember a deleted file under another spelling. Only opening it tells.
    fn status(&self) -> io::Result<Option<Status>> {
        let is_stale = |status: &Status| {
            status.kind == FileType::RegularFile
                && self
                    .folder
                    .open(self.name, OFlags::RDONLY)
                    .is_err_and(|error| is_absent(&error))
        };
        Ok(self
            .folder
            .status(self.name)?
            .filter(|status| !is_stale(status)))
    }

    /// Whether what is there has the content of a node.
    fn holds(&self, status: &Status, node: &Node) -> io::Result<bool> {
        let version = node.stamp.version;
        let is_file_of_size = status.kind == FileType::RegularFile && status.size == version.size;
        Ok(match &node.kind {
            Kind::Folder(_) | Kind::Unlisted(_) => status.kind == FileType::Directory,
            Kind::Link(target) => {
                status.kind == FileType::Symlink && self.folder.read_link(self.name)? == *target
            }
            Kind::File(_) if !is_file_of_size => false,
            Kind::File(_) if Stamp::from(status) == node.stamp => true,
            Kind::File(id) => {
                copy_hashing(self.folder.open(self.name, OFlags::RDONLY)?, io::sink())? == *id
            }
            Kind::Uncopied(_) | Kind::Denied => {
                is_file_of_size && status.modified == version.modified
            }
            Kind::Special => false,
        })
    }

    fn holds_any(&self, status: &Status, node: &Option<Node>) -> io::Result<bool> {
        node.as_ref()
            .map_or(Ok(false), |node| self.holds(status, node))
    }

    fn open_up(&self, _: &Step) -> Result<(), Setback> {
        match self.status()? {
            Some(status)
                if status.kind == FileType::Directory
                    && status.mode & OWNER_ACCESS != OWNER_ACCESS =>
            {
                Ok(self
                    .folder
                    .set_mode(self.name, status.mode | OWNER_ACCESS)?)
            }
            _ => Ok(()),
        }
    }

    /// Gives a folder its final mode. One that could not be removed gets the mode that it had.
    fn close_up(&self, step: &Step) -> Result<(), Setback> {
        let mut nodes = step.to.iter().chain(&step.from);
        let folder = nodes.find(|node| node.is_folder());
        match (self.status()?, folder) {
            (Some(status), Some(folder))
                if status.kind == FileType::Directory && status.mode != folder.mode =>
            {
                Ok(self.folder.set_mode(self.name, folder.mode)?)
            }
            _ => Ok(()),
        }
    }

    fn clear(&self, step: &Step) -> Result<(), Setback> {
        let (Some(status), Some(from)) = (self.status()?, &step.from) else {
            return Ok(());
        };
        if !self.holds(&status, from)? {
            let is_done = self.holds_any(&status, &step.to)?;
            return if is_done {
                Ok(())
            } else {
                Err(Setback::Kept(Reason::ChangedSince))
            };
        }
        if self.is_placeholder(&status) {
            return Err(Setback::Kept(Reason::Placeholder));
        }
        if !from.is_folder() {
            self.save(from)?;
            return Ok(self.folder.remove_file(self.name)?);
        }
        match self.folder.remove_folder(self.name) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
                Err(Setback::Kept(Reason::NotEmpty))
            }
            removed => Ok(removed?),
        }
    }

    /// A running sandbox locks the empty paths that it has created. To remove one would end its protection.
    fn is_placeholder(&self, status: &Status) -> bool {
        let may_be = status.kind == FileType::Directory
            || (status.kind == FileType::RegularFile && status.size == 0);
        let is_locked =
            |file: File| matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock));
        let open = || self.folder.open(self.name, OFlags::RDONLY);
        may_be && open().is_ok_and(is_locked)
    }

    /// Makes sure that a file which is about to go can be brought back.
    fn save(&self, node: &Node) -> io::Result<()> {
        let Kind::Uncopied(_) = node.kind else {
            return Ok(());
        };
        let (held, version) = (&self.store.held, node.stamp.version);
        held.link(self.path, version)
            .or_else(|_| held.copy(self.path, version))
    }

    fn fill(&self, step: &Step) -> Result<(), Setback> {
        let Some(to) = &step.to else {
            return Ok(());
        };
        // Usually there is none.
        _ = self.folder.remove_file(TEMPORARY_NAME.as_ref());
        match (self.status()?, &step.from) {
            (Some(status), _) if self.holds(&status, to)? => {
                if to.is_folder() {
                    // Not even opening a folder shows that it is only remembered, but creating it does.
                    self.folder.create_folder(self.name, OWNER_ACCESS)?;
                }
                if status.owner != to.owner
                    && step
                        .from
                        .as_ref()
                        .is_some_and(|from| from.owner != to.owner)
                {
                    let is_given = self
                        .folder
                        .open(self.name, OFlags::RDONLY)
                        .is_ok_and(|file| give_owner(&file, to));
                    if !is_given {
                        return Err(Setback::Kept(Reason::Failed(
                            "its owner cannot be changed back".into(),
                        )));
                    }
                }
                if to.is_file() && self.status()?.is_some_and(|status| status.mode != to.mode) {
                    self.folder.set_mode(self.name, to.mode)?;
                }
                return Ok(());
            }
            (None, from) if from.is_none() || needs_clearing(step) => {}
            (Some(status), Some(from)) if !needs_clearing(step) && self.holds(&status, from)? => {
                self.save(from)?
            }
            _ => return Err(Setback::Kept(Reason::ChangedSince)),
        }
        if to.is_folder() {
            self.folder.create_folder(self.name, OWNER_ACCESS)?;
            give_owner(&self.folder.open(self.name, OFlags::DIRECTORY)?, to);
            return Ok(());
        }
        let written = self
            .write_temporary(to)
            .and_then(|()| Ok(self.folder.rename(TEMPORARY_NAME.as_ref(), self.name)?));
        if written.is_err() {
            // It may not have been created at all.
            _ = self.folder.remove_file(TEMPORARY_NAME.as_ref());
        }
        written
    }

    fn write_temporary(&self, node: &Node) -> Result<(), Setback> {
        let name = OsStr::new(TEMPORARY_NAME);
        let file = match &node.kind {
            Kind::Link(target) => {
                return Ok(symlinkat(target, &self.folder, name).map_err(io::Error::from)?);
            }
            Kind::File(id) => {
                let file = self.folder.create_file(name, 0o600)?;
                self.store
                    .objects
                    .copy_to(*id, &file)
                    .map_err(|error| match error {
                        CheckpointError::Io(error) => Setback::Failed(error),
                        _ => Setback::Kept(Reason::Damaged),
                    })?;
                file
            }
            Kind::Uncopied(omission) => {
                if !self.store.held.has(node.stamp.version) {
                    return Err(Setback::Kept(Reason::NotRecorded(*omission)));
                }
                let held = self.store.held.path_of(node.stamp.version);
                let metadata = held.metadata()?;
                // If the file has another name somewhere, a link would tie the two together.
                if metadata.nlink() == 1
                    && linkat(CWD, &held, &self.folder, name, AtFlags::empty()).is_ok()
                {
                    return Ok(self.folder.set_mode(name, node.mode)?);
                }
                let mut file = self.folder.create_file(name, 0o600)?;
                io::copy(&mut File::open(held)?, &mut file)?;
                file.set_modified(metadata.modified()?)?;
                file
            }
            _ => return Err(Setback::Kept(Reason::ChangedSince)),
        };
        // A program must not come back with the rights of whoever has run undo.
        let mode = if give_owner(&file, node) {
            node.mode
        } else {
            node.mode & !SET_ID_BITS
        };
        Ok(file.set_permissions(Permissions::from_mode(mode))?)
    }
}

/// Returns whether that was allowed. Only root can give a file away.
fn give_owner(file: &File, node: &Node) -> bool {
    let (user, group) = node.owner;
    fchown(file, Some(user), Some(group)).is_ok()
}
