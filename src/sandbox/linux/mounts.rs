//! Making a plan's mounts. This runs in a helper that has joined the sandbox's namespaces.
//!
//! A command may be changing the disk meanwhile. So no link is followed, and every mount is placed on a descriptor.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, mknodat, openat2, symlinkat};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MoveMountFlags, OpenTreeFlags,
    fsconfig_create, fsconfig_set_string, fsmount, fsopen, mount, move_mount, open_tree,
};
use serde::{Deserialize, Serialize};

use super::sys::set_mount_attributes;
use crate::os::folder::Folder;
use crate::os::paths::naming;
use crate::sandbox::plan::{FileId, Mount, Step, Steps};

const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;
const NO_SETUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
const NONE: MountAttrFlags = MountAttrFlags::empty();

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::sandbox) struct Overlay {
    pub lower: OsString,
    pub upper: OsString,
    pub work: OsString,
    pub merged: OsString,
}

impl Overlay {
    /// A cache need not survive a power cut. Without `volatile`, the end of each session would sync the whole disk.
    pub(super) fn mount(&self) -> io::Result<()> {
        let folders = [
            open_path(self.lower.as_ref())?,
            open_path(self.upper.as_ref())?,
            open_path(self.work.as_ref())?,
        ];
        // These paths need no escaping, whatever the folders are called.
        let [lower, upper, work] = folders
            .each_ref()
            .map(|folder| format!("/proc/self/fd/{}", folder.as_raw_fd()));
        let options = std::ffi::CString::new(format!(
            "userxattr,volatile,lowerdir={lower},upperdir={upper},workdir={work}"
        ))?;
        Ok(mount(
            "overlay",
            &self.merged,
            "overlay",
            MountFlags::empty(),
            options.as_c_str(),
        )?)
    }
}

/// Fails if there is a link anywhere in the path.
pub(in crate::sandbox) fn open_path(path: &Path) -> io::Result<File> {
    open_path_plainly(path).map_err(|error| naming(path, error))
}

/// Works like [`open_path`]. The error keeps its number, and does not name the path.
pub(super) fn open_path_plainly(path: &Path) -> io::Result<File> {
    Ok(openat2(
        CWD,
        path,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?
    .into())
}

pub(super) fn copy_of(path: &Path, attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    let tree = open_tree(open_path(path)?, "", flags)?;
    set_mount_attributes(tree.as_fd(), attributes | NO_SETUID, NONE, true)?;
    Ok(tree)
}

fn new_file_system(
    kind: &str,
    options: &[(&str, &str)],
    attributes: MountAttrFlags,
) -> io::Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    options
        .iter()
        .try_for_each(|(key, value)| fsconfig_set_string(&context, *key, *value))?;
    fsconfig_create(&context)?;
    Ok(fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        attributes | NO_SETUID,
    )?)
}

fn attach(tree: &OwnedFd, target: &File) -> io::Result<()> {
    Ok(move_mount(
        tree,
        "",
        target,
        "",
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH,
    )?)
}

/// Every mount of a plan, made from the machine's files before any of them is covered, and not yet placed.
pub(super) struct Prepared<'a> {
    steps: &'a Steps,
    pins: Vec<OwnedFd>,
    /// A link has no mount.
    trees: Vec<Option<OwnedFd>>,
}

impl<'a> Prepared<'a> {
    /// `stage` is a folder on which the files for masks and texts can be made. No command sees it.
    pub fn new(steps: &'a Steps, stage: &Path) -> io::Result<Self> {
        attach(
            &new_file_system("tmpfs", &[], NO_DEVICES)?,
            &open_path(stage)?,
        )?;
        let (empty, mask) = (stage.join("empty"), stage.join("mask"));
        std::fs::create_dir(&empty)?;
        // Git would commit an empty file, and file watchers fire whenever anything writes to /dev/null. Anyone may make
        // the device 0:0, and nobody can open it.
        mknodat(CWD, &mask, FileType::CharacterDevice, Mode::from(0o644), 0)?;
        let locked = READ_ONLY | NO_DEVICES;
        let attributes = |is_writable: bool| if is_writable { NO_DEVICES } else { locked };
        let prepare = |(number, Step { path, mount, .. }): (usize, &Step)| {
            Ok(Some(match mount {
                Mount::Real { is_writable } => copy_of(path, attributes(*is_writable))?,
                Mount::Replaced {
                    source,
                    is_writable,
                } => copy_of(source, attributes(*is_writable))?,
                Mount::Private { source, .. } => copy_of(source, NO_DEVICES)?,
                Mount::Device => copy_of(path, READ_ONLY)?,
                Mount::Mask(_) => copy_of(&mask, locked)?,
                Mount::Empty if steps.empty_folders.iter().any(|folder| folder == path) => {
                    new_file_system("tmpfs", &[("mode", "755")], NO_DEVICES)?
                }
                Mount::Empty => new_file_system("tmpfs", &[("mode", "755")], locked)?,
                Mount::Terminals => {
                    new_file_system("devpts", &[("ptmxmode", "666"), ("mode", "620")], NONE)?
                }
                Mount::Text(text) | Mount::Tracked(text, _) => {
                    let file = stage.join(number.to_string());
                    std::fs::write(&file, text)?;
                    // Git would take another mode for a change, and a script must stay executable.
                    if let Ok(real) = path.metadata() {
                        std::fs::set_permissions(&file, real.permissions())?;
                    }
                    copy_of(&file, locked)?
                }
                Mount::Link(_) => return Ok(None),
            }))
        };
        let trees = steps
            .mounts
            .iter()
            .enumerate()
            .map(prepare)
            .collect::<io::Result<_>>()?;
        let pins = steps
            .pins
            .iter()
            .map(|_| copy_of(&empty, locked))
            .collect::<io::Result<_>>()?;
        Ok(Self { steps, pins, trees })
    }

    /// Makes the machine's files read-only, and places the mounts on them.
    pub fn place_on_machine(self) -> io::Result<()> {
        set_mount_attributes(
            open_path("/".as_ref())?.as_fd(),
            READ_ONLY | NO_DEVICES | NO_SETUID,
            NONE,
            true,
        )?;
        // A folder with a mount on it cannot be renamed, even when a later mount has buried that one. And files can
        // still be moved into it, which they could not if it were a mount in plain sight.
        for (folder, pin) in self.steps.pins.iter().zip(&self.pins) {
            attach(pin, &open_path(folder.as_ref())?)?;
        }
        self.place()
    }

    /// Places the mounts in a view that is in use.
    pub fn place_in_view(self) -> io::Result<()> {
        let is_new = |folder: &OsString| {
            self.steps
                .mounts
                .iter()
                .any(|step| Path::new(folder).starts_with(&step.path))
        };
        for folder in self
            .steps
            .empty_folders
            .iter()
            .filter(|folder| !is_new(folder))
        {
            set_mount_attributes(open_path(folder.as_ref())?.as_fd(), NONE, READ_ONLY, false)?;
        }
        self.place()
    }

    fn place(self) -> io::Result<()> {
        let mut steps = self.steps.mounts.iter().zip(&self.trees);
        let placed = steps.try_for_each(|(step, tree)| {
            place_one(step, tree.as_ref()).map_err(|error| naming(&step.path, error))
        });
        let mut folders = self.steps.empty_folders.iter();
        placed.and(folders.try_for_each(|folder| {
            set_mount_attributes(open_path(folder.as_ref())?.as_fd(), READ_ONLY, NONE, false)
        }))
    }
}

fn place_one(step: &Step, tree: Option<&OwnedFd>) -> io::Result<()> {
    let Some(tree) = tree else {
        return match &step.mount {
            Mount::Link(target) if step.is_in_own_folder => create_link(&step.path, target),
            _ => Ok(()),
        };
    };
    let is_folder = FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode).is_dir();
    let fits = |target: &File| target.metadata().is_ok_and(|own| own.is_dir() == is_folder);
    let target = match open_path(&step.path) {
        Ok(target) if fits(&target) => target,
        _ if step.is_in_own_folder => create_mount_point(&step.path, is_folder)?,
        opened => opened?,
    };
    if let Mount::Mask(Some(expected)) | Mount::Tracked(_, Some(expected)) = step.mount {
        let found = target.metadata()?;
        if expected
            != (FileId {
                device: found.dev(),
                inode: found.ino(),
            })
        {
            return Err(io::Error::other("it has been moved meanwhile"));
        }
    }
    attach(tree, &target)
}

/// Opens the folder above a path in a folder of the sandbox's own. Whatever a command has put in the way is moved aside.
fn make_way(path: &Path) -> io::Result<(Folder, &OsStr)> {
    let (folder, name) = match Folder::around(path) {
        Ok(found) => found,
        Err(error) => {
            create_mount_point(path.parent().ok_or(error)?, true)?;
            Folder::around(path)?
        }
    };
    if folder.status(name)?.is_some() {
        folder.rename(
            name,
            format!("moved-aside-{}", uuid::Uuid::new_v4().simple()).as_ref(),
        )?;
    }
    Ok((folder, name))
}

fn create_mount_point(path: &Path, is_folder: bool) -> io::Result<File> {
    let (folder, name) = make_way(path)?;
    if is_folder {
        folder.create_folder(name, 0o755)?
    } else {
        drop(folder.create_file(name, 0o644)?)
    }
    open_path(path)
}

fn create_link(path: &Path, target: &Path) -> io::Result<()> {
    if path.read_link().is_ok_and(|known| known == target) {
        return Ok(());
    }
    let (folder, name) = make_way(path)?;
    Ok(symlinkat(target, folder, name)?)
}
