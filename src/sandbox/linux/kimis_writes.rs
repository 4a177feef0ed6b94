//! Stopping Kimi at each file that it opens for writing, and at each folder that it creates.
//!
//! This guards against a hook that has failed, and not against a hostile Kimi.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::sync::mpsc;

use super::call::{Call, next_notice, process_of_thread};
use super::channel::{Channel, exactly};
use super::file_call::{Action, FileCall};
use super::mounts::open_path;
use super::restrict::writing_filter;
use super::sys::{self, Traps};
use crate::config::kimi_folders::KimiFolders;

/// Both Kimis keep their journal under this name.
const JOURNAL: &str = "wire.jsonl";

#[derive(Clone, Copy)]
pub(crate) enum WriteKind {
    File { appends: bool },
    Folder,
}

/// A call in which a thread of Kimi's waits.
pub(crate) struct KimisWrite {
    call: Call,
    path: PathBuf,
    kind: WriteKind,
}

impl KimisWrite {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn kind(&self) -> WriteKind {
        self.kind
    }

    /// Leaves the call to the kernel, and so to the mounts of Kimi's view.
    pub fn proceed(self) {
        self.call.proceed();
    }

    pub fn return_file(self, opened: io::Result<File>) {
        match opened {
            Ok(file) => self.call.return_descriptor(file.as_fd(), true),
            Err(error) => self.finish(Err(error)),
        }
    }

    pub fn finish(self, result: io::Result<()>) {
        self.call.finish(
            result.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::ACCESS).into()),
        );
    }
}

/// `helper` is wireward with no arguments yet. It installs the traps, and then runs the helper that is named next.
pub(in crate::sandbox) fn trap_writes(
    helper: &mut Command,
    own_folders: KimiFolders,
    writes: mpsc::Sender<KimisWrite>,
) -> io::Result<()> {
    let (channel, theirs) = Channel::pair()?;
    let program = helper.get_program().to_owned();
    helper.arg("trap-writes").arg(program).stdin(theirs);
    std::thread::Builder::new()
        .spawn(move || listen(&channel, &own_folders, &writes))
        .map(drop)
}

/// This is the helper. It returns only if it fails.
pub(crate) fn run_with_trapped_writes(program: &OsString, args: &[OsString]) -> io::Result<u8> {
    // Without the daemon every write would fail, so Kimi could not even save its session.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let traps = sys::install_trapping_filter(&writing_filter()?)?;
    Channel::of_stdin()?.send(&std::process::id(), &[traps.as_fd()])?;
    Err(Command::new(program).args(args).exec())
}

/// Returns when Kimi and all that it has started have gone.
fn listen(
    channel: &Channel,
    own_folders: &KimiFolders,
    writes: &mpsc::Sender<KimisWrite>,
) -> io::Result<()> {
    let (first_process, descriptors): (u32, _) = channel.receive()?;
    let [listener] = exactly(descriptors)?;
    let (traps, root) = (
        Arc::new(Traps(listener)),
        Arc::new(open_path("/".as_ref())?.into()),
    );
    traps.take_turns();
    // MCP servers, hooks and the user's editor write as before. Behind a launcher, Kimi is known by its journal.
    let mut kimis = vec![first_process];
    while let Some(notice) = next_notice(&traps)? {
        let call = Call {
            traps: traps.clone(),
            root: Arc::clone(&root),
            caller: Arc::default(),
            notice,
        };
        let is_kimis = kimis
            .iter()
            .any(|id| Path::new(&format!("/proc/{id}/task/{}", call.thread())).exists());
        match FileCall::read(&call) {
            Ok(FileCall { path, .. }) if own_folders.contains(&path) => {
                kimis.extend(
                    (!is_kimis && path.ends_with(JOURNAL))
                        .then(|| process_of_thread(call.thread()))
                        .flatten(),
                );
                call.proceed();
            }
            _ if !is_kimis => call.proceed(),
            Ok(FileCall { path, .. }) if path.starts_with("/dev") || path.starts_with("/proc") => {
                call.proceed()
            }
            Ok(FileCall { path, action }) => {
                let kind = match action {
                    Action::Open { flags, .. } => WriteKind::File {
                        appends: flags.contains(OFlags::APPEND),
                    },
                    _ => WriteKind::Folder,
                };
                if let Err(unsent) = writes.blocking_send(KimisWrite { call, path, kind }) {
                    unsent.0.finish(Err(Errno::ACCESS.into()));
                }
            }
            Err(error) => call.finish(Err(error)),
        }
    }
    Ok(())
}
