//! The system calls that change a file, as one type: reading one from a trap, and carrying one out.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use nix::libc;
use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::call::Call;
use super::mounts::open_path_plainly;
use crate::os::paths::normalize;

/// The fields say which arguments hold the folder that a path starts from, and the flags of an `open`.
pub(super) struct FileSyscall {
    pub number: i64,
    pub folder: Option<u8>,
    pub flags: Option<u8>,
}

const fn syscall(number: i64, folder: Option<u8>, flags: Option<u8>) -> FileSyscall {
    FileSyscall {
        number,
        folder,
        flags,
    }
}

pub(super) const FILE_SYSCALLS: &[FileSyscall] = &[
    syscall(libc::SYS_openat, Some(0), Some(2)),
    syscall(libc::SYS_renameat, Some(0), None),
    syscall(libc::SYS_renameat2, Some(0), None),
    syscall(libc::SYS_mkdirat, Some(0), None),
    syscall(libc::SYS_unlinkat, Some(0), None),
    syscall(libc::SYS_symlinkat, Some(1), None),
    syscall(libc::SYS_fchmodat, Some(0), None),
    #[cfg(target_arch = "x86_64")]
    syscall(libc::SYS_open, None, Some(1)),
    #[cfg(target_arch = "x86_64")]
    syscall(libc::SYS_rename, None, None),
    #[cfg(target_arch = "x86_64")]
    syscall(libc::SYS_mkdir, None, None),
    #[cfg(target_arch = "x86_64")]
    syscall(libc::SYS_rmdir, None, None),
    #[cfg(target_arch = "x86_64")]
    syscall(libc::SYS_unlink, None, None),
    #[cfg(target_arch = "x86_64")]
    syscall(libc::SYS_symlink, None, None),
    #[cfg(target_arch = "x86_64")]
    syscall(libc::SYS_chmod, None, None),
];

/// Every path is absolute and has no `..`. It may still lead through a link.
#[derive(Debug)]
pub(super) struct FileCall {
    pub path: PathBuf,
    pub action: Action,
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Open {
        flags: OFlags,
        mode: Mode,
    },
    /// `from` takes the place of the path.
    Replace {
        from: PathBuf,
        flags: RenameFlags,
    },
    MakeFolder(Mode),
    RemoveFolder,
    Remove,
    /// This holds the link's target.
    Link(PathBuf),
    SetMode(Mode),
}

impl FileCall {
    pub fn read(call: &Call) -> io::Result<Self> {
        let path = |position| Ok::<_, io::Error>(normalize(&call.absolute(&call.text(position)?)?));
        let bits = |position| call.argument(position) as u32;
        // Nothing that the daemon writes for a command runs with other rights.
        let mode = |position| Mode::from_raw_mode(bits(position) & 0o2777);
        let open = |first| Action::Open {
            flags: OFlags::from_bits_retain(bits(first)),
            mode: mode(first + 1),
        };
        let replace = |from, flags| {
            Ok::<_, io::Error>(Action::Replace {
                from: path(from)?,
                flags: RenameFlags::from_bits_retain(flags),
            })
        };
        let has_plain_target = bits(2).cast_signed() == libc::AT_FDCWD;
        let (position, action) = match call.number() {
            libc::SYS_openat => (1, open(2)),
            libc::SYS_renameat if has_plain_target => (3, replace(1, 0)?),
            libc::SYS_renameat2 if has_plain_target => (3, replace(1, bits(4))?),
            libc::SYS_mkdirat => (1, Action::MakeFolder(mode(2))),
            libc::SYS_unlinkat if bits(2) == 0 => (1, Action::Remove),
            libc::SYS_unlinkat => (1, Action::RemoveFolder),
            libc::SYS_symlinkat => (2, Action::Link(call.text(0)?)),
            libc::SYS_fchmodat => (1, Action::SetMode(mode(2))),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => (0, open(1)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_rename => (1, replace(0, 0)?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_mkdir => (0, Action::MakeFolder(mode(1))),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_rmdir => (0, Action::RemoveFolder),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_unlink => (0, Action::Remove),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_symlink => (1, Action::Link(call.text(0)?)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => (0, Action::SetMode(mode(1))),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        };
        Ok(Self {
            path: path(position)?,
            action,
        })
    }

    pub fn source(&self) -> Option<&Path> {
        match &self.action {
            Action::Replace { from, .. } => Some(from),
            _ => None,
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        [self.path.as_path()].into_iter().chain(self.source())
    }

    /// Makes the call on the machine's own files, following no link. An `open` returns its file.
    pub fn carry_out(&self) -> io::Result<Option<File>> {
        let (folder, name) = place_of(&self.path)?;
        match &self.action {
            Action::Open { flags, mode } => {
                let kept = OFlags::ACCMODE
                    | OFlags::CREATE
                    | OFlags::EXCL
                    | OFlags::TRUNC
                    | OFlags::APPEND
                    | OFlags::SYNC;
                let file = File::from(fs::openat(
                    folder,
                    name,
                    (*flags & kept) | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC,
                    *mode,
                )?);
                // From a folder on the machine's own mount, a command could reach every file.
                return if file.metadata()?.is_file() {
                    Ok(Some(file))
                } else {
                    Err(Errno::ISDIR.into())
                };
            }
            Action::Replace { from, flags } => {
                let (old_folder, old_name) = place_of(from)?;
                fs::renameat_with(
                    old_folder,
                    old_name,
                    folder,
                    name,
                    *flags & RenameFlags::NOREPLACE,
                )?;
            }
            Action::MakeFolder(mode) => fs::mkdirat(folder, name, *mode)?,
            Action::RemoveFolder => fs::unlinkat(folder, name, AtFlags::REMOVEDIR)?,
            Action::Remove => fs::unlinkat(folder, name, AtFlags::empty())?,
            Action::Link(target) => fs::symlinkat(target, folder, name)?,
            Action::SetMode(mode) => {
                let file = open_path_plainly(&self.path)?;
                fs::chmod(format!("/proc/self/fd/{}", file.as_raw_fd()), *mode)?;
            }
        }
        Ok(None)
    }
}

/// Opens the folder that holds a path, and returns it with the last name. This fails at any link on the way.
pub(super) fn place_of(path: &Path) -> io::Result<(File, &Path)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::BUSY)?;
    Ok((open_path_plainly(folder)?, name.as_ref()))
}
