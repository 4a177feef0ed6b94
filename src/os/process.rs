//! Process groups, process trees, and running a command under one deadline.

use std::io::{self, Write};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{
    Pid, Resource, Rlimit, Signal, getrlimit, kill_process, kill_process_group, setrlimit,
};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::time::timeout;

/// How much of each output stream is kept. The rest is read and dropped.
pub(crate) const KEPT_OUTPUT_BYTES: usize = 1 << 20;
const SMALLEST_PIPE_BYTES: usize = 4096;
/// How long output is still read after exit, when a background child holds the pipe.
const DRAIN_AFTER_EXIT: Duration = Duration::from_millis(50);
/// How long such a child may go on writing before its pipe is closed.
const HELPER_PIPE_LIFE: Duration = Duration::from_secs(300);

/// Kills a process group when dropped.
pub(crate) struct Group(Option<Pid>);

impl Group {
    pub fn led_by(leader: Option<u32>) -> Self {
        Self(leader.and_then(to_pid))
    }

    pub fn kill(&mut self) {
        if let Some(leader) = self.0.take() {
            // The group may be gone already.
            _ = kill_process_group(leader, Signal::KILL);
        }
    }

    fn spare(&mut self) {
        self.0 = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}

fn to_pid(id: u32) -> Option<Pid> {
    Pid::from_raw(id.try_into().ok()?)
}

/// A snapshot of who started whom.
pub(crate) struct Tree(System);

impl Tree {
    pub fn now() -> Self {
        let mut system = System::new();
        system.refresh_processes_specifics(
            ProcessesToUpdate::All,
            true,
            ProcessRefreshKind::nothing().without_tasks(),
        );
        Self(system)
    }

    /// The id and name of a process and of each of its ancestors, nearest first.
    pub fn lineage(&self, id: u32) -> impl Iterator<Item = (u32, String)> {
        std::iter::successors(self.0.process(sysinfo::Pid::from_u32(id)), |process| {
            self.0.process(process.parent()?)
        })
        .take(self.0.processes().len())
        .map(|process| {
            (
                process.pid().as_u32(),
                process.name().to_string_lossy().into_owned(),
            )
        })
    }

    /// Kills a process and its descendants, also those that left its group.
    pub fn kill_from(&self, root: u32) {
        let ids = self.0.processes().keys().map(|id| id.as_u32());
        for id in ids
            .filter(|id| self.lineage(*id).any(|(ancestor, _)| ancestor == root))
            .filter_map(to_pid)
        {
            _ = kill_process(id, Signal::KILL);
        }
    }
}

/// The start of an output stream.
#[derive(Debug, Default)]
pub(crate) struct Captured {
    pub bytes: Vec<u8>,
    pub truncated: bool,
    /// One of the watched words stood in the part that was dropped.
    pub dropped_watched_word: bool,
}

impl Captured {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    /// Reads to the end. Safe to cancel and call again.
    async fn read_from(&mut self, source: &mut (impl AsyncRead + Unpin), watched: &[&str]) {
        let overlap = watched.iter().map(|word| word.len()).max().unwrap_or(0);
        while source
            .read_buf(&mut self.bytes)
            .await
            .is_ok_and(|count| count > 0)
        {
            if self.bytes.len() > KEPT_OUTPUT_BYTES + overlap {
                let excess = &self.bytes[KEPT_OUTPUT_BYTES - overlap..];
                self.dropped_watched_word |= watched
                    .iter()
                    .any(|word| memchr::memmem::find(excess, word.as_bytes()).is_some());
                self.truncated = true;
                // The last bytes stay, for a word that two reads split.
                self.bytes
                    .drain(KEPT_OUTPUT_BYTES..self.bytes.len() - overlap);
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct Finished {
    /// `None` when the deadline passed.
    pub status: Option<ExitStatus>,
    pub stdout: Captured,
    pub stderr: Captured,
}

/// Runs a command in its own group, writing `input` and reading both outputs under one deadline.
///
/// The group is killed at the deadline or when the future is dropped. After a normal exit it is left alone.
pub(crate) async fn run(
    mut command: Command,
    input: &[u8],
    deadline: Duration,
    watched: &[&str],
) -> io::Result<Finished> {
    let mut child = command
        .process_group(0)
        .stdin(stdin_for(input)?)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    drop(command);
    let mut group = Group::led_by(child.id());
    let (stdin, Some(mut out), Some(mut err)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(io::Error::other("its pipes are missing"));
    };
    let (mut stdout, mut stderr) = (Captured::default(), Captured::default());
    let pipes = async {
        // A command need not read its input, so a broken pipe is no fault.
        let write = async move { stdin?.write_all(input).await.ok() };
        tokio::join!(
            write,
            stdout.read_from(&mut out, watched),
            stderr.read_from(&mut err, &[])
        );
        std::future::pending().await
    };
    let exit = tokio::select! {
        biased;
        exit = timeout(deadline, child.wait()) => exit.ok().transpose()?,
        never = pipes => never,
    };
    if exit.is_some_and(|status| status.code().is_some()) {
        group.spare();
    } else {
        group.kill();
        child.wait().await?;
    }
    let rest = async {
        tokio::join!(
            stdout.read_from(&mut out, watched),
            stderr.read_from(&mut err, &[])
        )
    };
    if timeout(DRAIN_AFTER_EXIT, rest).await.is_err() {
        // One more pass, in case it was this process that was slow and not a helper that holds the pipe.
        let rest = async {
            tokio::join!(
                stdout.read_from(&mut out, watched),
                stderr.read_from(&mut err, &[])
            )
        };
        _ = timeout(Duration::from_millis(1), rest).await;
    }
    // A helper that the command left behind may go on writing. Closing the pipes later also gets the verdict out
    // sooner.
    tokio::spawn(async move {
        tokio::task::yield_now().await;
        timeout(HELPER_PIPE_LIFE, async {
            tokio::join!(discard(out), discard(err))
        })
        .await
    });
    Ok(Finished {
        status: exit,
        stdout,
        stderr,
    })
}

/// A short input is put into the pipe beforehand, which saves waking up to write it.
fn stdin_for(input: &[u8]) -> io::Result<Stdio> {
    if input.len() > SMALLEST_PIPE_BYTES {
        return Ok(Stdio::piped());
    }
    let (reader, mut writer) = io::pipe()?;
    writer.write_all(input)?;
    Ok(reader.into())
}

async fn discard(mut source: impl AsyncRead + Unpin) {
    _ = tokio::io::copy(&mut source, &mut tokio::io::sink()).await;
}

/// `sh -c`, never a login shell, whose greeting would spoil the output.
pub(crate) fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(script);
    command
}

/// Keeps secrets in our environment from a child.
pub(crate) fn withhold(command: &mut Command, variables: &[String]) {
    // Any change makes the spawn copy the whole environment, so absent names are skipped.
    for name in variables
        .iter()
        .filter(|name| std::env::var_os(name).is_some())
    {
        command.env_remove(name);
    }
}

/// Each running hook holds four descriptors, and the usual soft limit is 1,024 or less.
pub(crate) fn allow_open_files(wanted: u64) {
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < wanted) {
        // If this fails, a hook that cannot start blocks like any other.
        _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(wanted.min(limit.maximum.unwrap_or(wanted))),
                ..limit
            },
        );
    }
}
