//! One system call that a command waits in, and what the daemon can read and do for it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use nix::libc;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::sys::Traps;
use crate::os::paths::MAX_PATH_BYTES;

/// A read that crosses the end of a page fails if the next one is not mapped. Most paths fit into one piece.
const PIECE_BYTES: u64 = 512;

/// After one of these calls, what is known of a [`Caller`] may be wrong.
pub(super) const CHANGE_A_CALLER: [i64; 4] = [
    libc::SYS_chdir,
    libc::SYS_fchdir,
    libc::SYS_execve,
    libc::SYS_execveat,
];

/// What has been read about a thread. Reading it for each call would take a third of a trap's time.
#[derive(Default)]
pub(super) struct Caller {
    folder: OnceLock<Option<PathBuf>>,
    is_git: OnceLock<bool>,
}

/// One trapped call, whose thread waits for [`Self::finish`].
pub(super) struct Call {
    pub traps: Arc<Traps>,
    pub root: Arc<OwnedFd>,
    pub caller: Arc<Caller>,
    pub notice: libc::seccomp_notif,
}

impl Call {
    pub fn number(&self) -> i64 {
        self.notice.data.nr.into()
    }

    pub fn thread(&self) -> u32 {
        self.notice.pid
    }

    /// Reads the path that an argument points to, as it is written.
    pub fn text(&self, position: usize) -> io::Result<PathBuf> {
        let (mut address, mut bytes) = (self.argument(position), Vec::new());
        while bytes.len() < MAX_PATH_BYTES {
            let length = PIECE_BYTES - address % PIECE_BYTES;
            let piece = self.read(address, length as usize)?;
            bytes.extend(piece.iter().take_while(|byte| **byte != 0));
            if piece.contains(&0) {
                return Ok(OsString::from_vec(bytes).into());
            }
            address = address.wrapping_add(length);
        }
        Err(io::ErrorKind::InvalidFilename.into())
    }

    pub fn argument(&self, position: usize) -> u64 {
        self.notice.data.args[position]
    }

    /// Returns a file about the calling thread.
    pub fn in_proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.notice.pid).into()
    }

    pub fn read(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let thread = nix::unistd::Pid::from_raw(self.notice.pid.cast_signed());
        let count = process_vm_readv(
            thread,
            &mut [IoSliceMut::new(&mut bytes)],
            &[RemoteIoVec {
                base: address as usize,
                len: length,
            }],
        )?;
        bytes.truncate(count);
        Ok(bytes)
    }

    /// Returns a copy of one of the caller's descriptors.
    pub fn descriptor(&self, number: u64) -> io::Result<OwnedFd> {
        let open = |id: i32| {
            Ok::<_, io::Error>(pidfd_open(
                Pid::from_raw(id).ok_or(io::ErrorKind::NotFound)?,
                PidfdFlags::empty(),
            )?)
        };
        // Only a process's first thread has the id that this takes.
        let process = open(self.notice.pid.cast_signed()).or_else(|_| {
            open(
                process_of_thread(self.thread())
                    .ok_or(io::ErrorKind::NotFound)?
                    .cast_signed(),
            )
        })?;
        Ok(pidfd_getfd(
            process,
            number as i32,
            PidfdGetfdFlags::empty(),
        )?)
    }

    /// A relative path starts at the folder that the caller has open under this number, or at its own with `AT_FDCWD`.
    pub fn absolute_from(&self, folder: i32, path: &Path) -> io::Result<PathBuf> {
        match folder {
            _ if path.is_absolute() => Ok(path.into()),
            libc::AT_FDCWD => {
                let own = self
                    .caller
                    .folder
                    .get_or_init(|| self.in_proc("cwd").read_link().ok());
                Ok(own.as_ref().ok_or(io::ErrorKind::NotFound)?.join(path))
            }
            number => Ok(self
                .in_proc(&format!("fd/{number}"))
                .read_link()?
                .join(path)),
        }
    }

    pub fn is_from_git(&self) -> bool {
        *self.caller.is_git.get_or_init(|| is_git(self.thread()))
    }

    /// Finds what an absolute path names in the caller's view.
    pub fn find(&self, path: &Path) -> io::Result<File> {
        Ok(openat2(
            &self.root,
            path,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
            ResolveFlags::IN_ROOT,
        )?
        .into())
    }

    /// A process's id can be reused. So this must hold after the last thing has been read through it.
    pub fn is_waiting(&self) -> bool {
        self.traps.is_waiting(self.notice.id)
    }

    /// Leaves the call to the kernel. The caller may have changed its arguments since, so only the mounts protect anything.
    pub fn proceed(self) {
        self.traps.respond(libc::seccomp_notif_resp {
            id: self.notice.id,
            val: 0,
            error: 0,
            flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        });
    }

    /// Has the call return a copy of our descriptor.
    pub fn return_descriptor(self, file: BorrowedFd, closes_on_exec: bool) {
        match self
            .traps
            .add_descriptor(self.notice.id, file, None, closes_on_exec)
        {
            Ok(number) => self.traps.respond(libc::seccomp_notif_resp {
                id: self.notice.id,
                val: number.into(),
                error: 0,
                flags: 0,
            }),
            Err(error) => self.finish(Err(error)),
        }
    }

    /// Puts a copy of our descriptor in the place of the one in the first argument, and has the call succeed.
    pub fn replace_descriptor(self, file: BorrowedFd) {
        let added =
            self.traps
                .add_descriptor(self.notice.id, file, Some(self.argument(0) as u32), true);
        self.finish(added.map(drop));
    }

    pub fn finish(self, result: io::Result<()>) {
        let error = result
            .err()
            .map_or(0, |error| -error.raw_os_error().unwrap_or(libc::EPERM));
        self.traps.respond(libc::seccomp_notif_resp {
            id: self.notice.id,
            val: 0,
            error,
            flags: 0,
        });
    }
}

pub(super) fn process_of_thread(thread: u32) -> Option<u32> {
    status_field(thread, "Tgid:")
}

pub(super) fn status_field(thread: u32, name: &str) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
}

pub(super) fn is_git(thread: u32) -> bool {
    std::fs::read_link(format!("/proc/{thread}/exe")).is_ok_and(|program| program.ends_with("git"))
}

/// Waits for the next trapped call. Returns `None` once every process that could make one has gone.
pub(super) fn next_notice(traps: &Traps) -> io::Result<Option<libc::seccomp_notif>> {
    loop {
        let mut waiting = [PollFd::new(&traps.0, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut waiting, None))?;
        if !waiting[0].revents().contains(PollFlags::IN) {
            return Ok(None);
        }
        // The caller may have been killed since.
        if let Ok(notice) = traps.receive() {
            return Ok(Some(notice));
        }
    }
}
