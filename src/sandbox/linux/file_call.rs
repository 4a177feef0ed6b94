//! The system calls that change a file, as one type: reading one from a trap, and carrying one out.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use nix::libc;
use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::call::Call;
use super::mounts::open_path_plainly;
use crate::os::paths::normalize;

/// Each call, with the position of its flags if it is an `open`.
pub(super) const FILE_SYSCALLS: &[(i64, Option<u8>)] = &[
    (libc::SYS_openat, Some(2)),
    (libc::SYS_renameat, None),
    (libc::SYS_renameat2, None),
    (libc::SYS_mkdirat, None),
    (libc::SYS_unlinkat, None),
    (libc::SYS_symlinkat, None),
    (libc::SYS_linkat, None),
    (libc::SYS_fchmodat, None),
    (libc::SYS_utimensat, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, Some(1)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mkdir, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rmdir, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_unlink, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_symlink, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_link, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, None),
];

pub(super) const OPEN_AND_MKDIR: &[i64] = &[
    libc::SYS_openat,
    libc::SYS_mkdirat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_open,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mkdir,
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
    HardLink,
    SetMode(Mode),
    /// These are the times of the last access and of the last change.
    SetTimes([Timespec; 2]),
}

impl FileCall {
    pub fn read(call: &Call) -> io::Result<Self> {
        let bits = |position| call.argument(position) as u32;
        let path_from = |folder, position| {
            Ok::<_, io::Error>(normalize(
                &call.absolute_from(folder, &call.text(position)?)?,
            ))
        };
        // A call whose name ends in `at` has an open folder before each path.
        let at = |position: usize| path_from(bits(position - 1).cast_signed(), position);
        #[cfg(target_arch = "x86_64")]
        let plain = |position| path_from(libc::AT_FDCWD, position);
        // Nothing that the daemon writes for a command runs with other rights.
        let mode = |position| Mode::from_raw_mode(bits(position) & 0o2777);
        let open = |flags, position| Action::Open {
            flags: OFlags::from_bits_retain(flags),
            mode: mode(position),
        };
        let replace = |from, flags| Action::Replace {
            from,
            flags: RenameFlags::from_bits_retain(flags),
        };
        let (path, action) = match call.number() {
            libc::SYS_openat => (at(1)?, open(bits(2), 3)),
            libc::SYS_renameat => (at(3)?, replace(at(1)?, 0)),
            libc::SYS_renameat2 => (at(3)?, replace(at(1)?, bits(4))),
            libc::SYS_mkdirat => (at(1)?, Action::MakeFolder(mode(2))),
            libc::SYS_unlinkat if bits(2) == 0 => (at(1)?, Action::Remove),
            libc::SYS_unlinkat => (at(1)?, Action::RemoveFolder),
            libc::SYS_symlinkat => (at(2)?, Action::Link(call.text(0)?)),
            libc::SYS_linkat => (at(3)?, Action::HardLink),
            libc::SYS_fchmodat => (at(1)?, Action::SetMode(mode(2))),
            libc::SYS_utimensat => (
                at(1)?,
                Action::SetTimes(read_times(call, call.argument(2))?),
            ),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => (plain(0)?, open(bits(1), 2)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_creat => (
                plain(0)?,
                open((OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC).bits(), 1),
            ),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_rename => (plain(1)?, replace(plain(0)?, 0)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_mkdir => (plain(0)?, Action::MakeFolder(mode(1))),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_rmdir => (plain(0)?, Action::RemoveFolder),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_unlink => (plain(0)?, Action::Remove),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_symlink => (plain(1)?, Action::Link(call.text(0)?)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_link => (plain(1)?, Action::HardLink),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => (plain(0)?, Action::SetMode(mode(1))),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        };
        Ok(Self { path, action })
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
            // The other name could be that of any file of the machine.
            Action::HardLink => return Err(Errno::XDEV.into()),
            Action::SetMode(mode) => {
                let file = open_path_plainly(&self.path)?;
                fs::chmod(format!("/proc/self/fd/{}", file.as_raw_fd()), *mode)?;
            }
            &Action::SetTimes([last_access, last_modification]) => fs::utimensat(
                folder,
                name,
                &Timestamps {
                    last_access,
                    last_modification,
                },
                AtFlags::SYMLINK_NOFOLLOW,
            )?,
        }
        Ok(None)
    }
}

fn read_times(call: &Call, address: u64) -> io::Result<[Timespec; 2]> {
    if address == 0 {
        return Ok([Timespec {
            tv_sec: 0,
            tv_nsec: fs::UTIME_NOW,
        }; 2]);
    }
    let bytes = call.read(address, 32)?;
    let ([a, b, c, d], []) = bytes.as_chunks() else {
        return Err(Errno::FAULT.into());
    };
    let time = |seconds: &[u8; 8], nanoseconds: &[u8; 8]| Timespec {
        tv_sec: i64::from_ne_bytes(*seconds),
        tv_nsec: i64::from_ne_bytes(*nanoseconds),
    };
    Ok([time(a, b), time(c, d)])
}

/// Opens the folder that holds a path, and returns it with the last name. This fails at any link on the way.
pub(super) fn place_of(path: &Path) -> io::Result<(File, &Path)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::BUSY)?;
    Ok((open_path_plainly(folder)?, name.as_ref()))
}
