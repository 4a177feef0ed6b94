//! The thread that answers one command's trapped system calls.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::libc;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::channel::{Channel, exactly};
use super::keeper::Keeper;
use super::sys::Traps;
use crate::sandbox::activity::Activity;

/// What the listener of one command needs of the session.
pub(in crate::sandbox) struct Watcher {
    pub keeper: Arc<Keeper>,
    pub activity: Arc<Activity>,
    pub proxy_port: u16,
}

/// One trapped call, whose thread waits for [`Self::finish`].
pub(super) struct Call {
    traps: Arc<Traps>,
    root: Arc<OwnedFd>,
    notice: libc::seccomp_notif,
}

impl Watcher {
    /// The thread ends with the command's last process. If it ends earlier, every trapped call fails.
    pub(super) fn start(self, from_supervisor: Channel, root: Arc<OwnedFd>) -> io::Result<()> {
        let listen = move || -> io::Result<()> {
            let ((), descriptors) = from_supervisor.receive()?;
            let [listener] = exactly(descriptors)?;
            let traps = Arc::new(Traps(listener));
            traps.take_turns();
            loop {
                let mut waiting = [PollFd::new(&traps.0, PollFlags::IN)];
                rustix::io::retry_on_intr(|| poll(&mut waiting, None))?;
                if !waiting[0].revents().contains(PollFlags::IN) {
                    return Ok(());
                }
                // The caller may have been killed since.
                if let Ok(notice) = traps.receive() {
                    self.serve_connect(Call {
                        traps: traps.clone(),
                        root: root.clone(),
                        notice,
                    });
                }
            }
        };
        std::thread::Builder::new()
            .stack_size(512 << 10)
            .spawn(listen)
            .map(drop)
    }
}

impl Call {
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
            let status = std::fs::read(self.in_proc("status"))?;
            let id = String::from_utf8_lossy(&status)
                .lines()
                .find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
            open(id.ok_or(io::ErrorKind::NotFound)?)
        })?;
        Ok(pidfd_getfd(
            process,
            number as i32,
            PidfdGetfdFlags::empty(),
        )?)
    }

    pub fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(if path.is_absolute() {
            path.into()
        } else {
            self.in_proc("cwd").read_link()?.join(path)
        })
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
