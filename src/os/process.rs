//! Running a command under one deadline, with bounded output.

use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ExitStatus, Output, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process_group, setrlimit};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::{sleep, timeout};

use super::process_tree::ProcessGroup;

/// How much of each output stream is kept. The rest is read and dropped.
const KEPT_OUTPUT_BYTES: usize = 1 << 20;
/// Every pipe holds at least this much, so a write of this size never waits for a reader.
const SMALLEST_PIPE_BYTES: usize = 4096;
/// How long output is still read after the exit, if a background child holds the pipe open.
const DRAIN_AFTER_EXIT: Duration = Duration::from_millis(50);
/// How long such a child may go on writing before its pipe is closed.
const BACKGROUND_PIPE_LIFETIME: Duration = Duration::from_secs(300);

/// How long a command that is past its deadline gets between SIGTERM and SIGKILL.
const CLEAN_UP_TIME: Duration = Duration::from_millis(500);

/// The start of an output stream.
#[derive(Debug, Default)]
pub(crate) struct Captured {
    bytes: Vec<u8>,
    pub is_truncated: bool,
    /// Whether one of the watched words stood in the part that was dropped.
    pub dropped_watched_word: bool,
}

impl Captured {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    /// Reads to the end of the stream. It is safe to cancel this and call it again.
    async fn read_from(&mut self, source: &mut (impl AsyncRead + Unpin), watched: &[&str]) {
        // This many bytes are kept from the end as well, to find a word that two reads split.
        let overlap = watched.iter().map(|word| word.len()).max().unwrap_or(0);
        while let Ok(1..) = source.read_buf(&mut self.bytes).await {
            if self.bytes.len() <= KEPT_OUTPUT_BYTES + overlap {
                continue;
            }
            let excess = &self.bytes[KEPT_OUTPUT_BYTES - overlap..];
            if watched
                .iter()
                .any(|word| memchr::memmem::find(excess, word.as_bytes()).is_some())
            {
                self.dropped_watched_word = true;
            }
            self.is_truncated = true;
            self.bytes
                .drain(KEPT_OUTPUT_BYTES..self.bytes.len() - overlap);
        }
    }
}

#[derive(Debug)]
pub(crate) struct Finished {
    /// This is `None` if the command was killed at its deadline.
    pub status: Option<ExitStatus>,
    pub stdout: Captured,
    pub stderr: Captured,
}

/// A command's two output pipes, and what has been read from them.
struct Outputs<'a> {
    stdout_pipe: ChildStdout,
    stderr_pipe: ChildStderr,
    stdout: Captured,
    stderr: Captured,
    watched: &'a [&'a str],
}

impl Outputs<'_> {
    async fn read_to_end(&mut self) {
        tokio::join!(
            self.stdout.read_from(&mut self.stdout_pipe, self.watched),
            self.stderr.read_from(&mut self.stderr_pipe, &[])
        );
    }
}

/// Runs a command in its own process group. Writing `input` and reading both outputs share one deadline.
///
/// The group is killed at the deadline, or when the future is dropped. After a normal exit it is left
/// alone. `watched` lists words that the caller must hear of even if they are in dropped output.
pub(crate) async fn run(
    mut command: Command,
    input: &[u8],
    deadline: Duration,
    watched: &[&str],
) -> io::Result<Finished> {
    command
        .process_group(0)
        .stdin(stdin_for(input)?)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn()?;
    // The command holds our copy of the child's stdin.
    drop(command);
    let mut group = ProcessGroup::led_by(child.id());
    let stdin = child.stdin.take();
    let mut outputs = Outputs {
        stdout_pipe: child.stdout.take().ok_or_else(missing_pipe)?,
        stderr_pipe: child.stderr.take().ok_or_else(missing_pipe)?,
        stdout: Captured::default(),
        stderr: Captured::default(),
        watched,
    };

    let serve_pipes = async {
        tokio::join!(write_input(stdin, input), outputs.read_to_end());
        std::future::pending().await
    };
    let status = tokio::select! {
        biased;
        exit = timeout(deadline, child.wait()) => exit.ok().transpose()?,
        never = serve_pipes => never,
    };
    if status.is_some_and(|status| status.code().is_some()) {
        group.detach();
    } else {
        if status.is_none() {
            let_clean_up(&group, &mut child).await;
        }
        group.kill();
        child.wait().await?;
    }

    if timeout(DRAIN_AFTER_EXIT, outputs.read_to_end())
        .await
        .is_err()
    {
        // It may have been this process that was slow, and not a background child that holds the pipe.
        _ = timeout(Duration::from_millis(1), outputs.read_to_end()).await;
    }
    tokio::spawn(discard_later_output(
        outputs.stdout_pipe,
        outputs.stderr_pipe,
    ));
    Ok(Finished {
        status,
        stdout: outputs.stdout,
        stderr: outputs.stderr,
    })
}

/// Works like `Command::output` and blocks the thread, but kills a command that takes longer than `limit`.
pub(crate) fn output_within(
    command: &mut std::process::Command,
    limit: Duration,
) -> io::Result<Output> {
    // The whole group is killed, as a wrapper's child would hold the pipes open.
    let child = command
        .process_group(0)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let id = Pid::from_child(&child);
    let (ended, wait_for_end) = mpsc::channel::<()>();
    let watchdog = std::thread::Builder::new().spawn(move || {
        let is_late = wait_for_end.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout);
        is_late && kill_process_group(id, Signal::KILL).is_ok()
    })?;
    let output = child.wait_with_output();
    drop(ended);
    if watchdog.join().is_ok_and(|has_killed| has_killed) {
        let program = command.get_program().display();
        let message = format!("{program} took longer than {} s", limit.as_secs());
        return Err(io::Error::new(io::ErrorKind::TimedOut, message));
    }
    output
}

/// Sends SIGTERM, and waits a moment for the whole group to end.
async fn let_clean_up(group: &ProcessGroup, leader: &mut Child) {
    group.terminate();
    let all_ended = async {
        _ = leader.wait().await;
        while group.is_alive() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    // Whatever is still there afterwards is killed.
    _ = timeout(CLEAN_UP_TIME, all_ended).await;
}

/// A shell exits with this code when it cannot start a command.
pub(crate) const CANNOT_START: u8 = 126;

/// Returns the code that a shell would report.
pub(crate) fn shell_exit_code(status: ExitStatus) -> u8 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8
}

pub(crate) fn missing_pipe() -> io::Error {
    io::Error::other("its pipes are missing")
}

/// A short input is put into the pipe before the spawn, which saves waking up to write it.
fn stdin_for(input: &[u8]) -> io::Result<Stdio> {
    if input.len() > SMALLEST_PIPE_BYTES {
        return Ok(Stdio::piped());
    }
    let (reader, mut writer) = io::pipe()?;
    writer.write_all(input)?;
    Ok(reader.into())
}

async fn write_input(stdin: Option<ChildStdin>, input: &[u8]) {
    if let Some(mut stdin) = stdin {
        // A command need not read its input, so a broken pipe is not an error.
        _ = stdin.write_all(input).await;
    }
}

/// Keeps the pipes open for a background child, which would otherwise die of SIGPIPE.
async fn discard_later_output(stdout: ChildStdout, stderr: ChildStderr) {
    // Closing pipes takes system calls, and the caller's result should go out first.
    tokio::task::yield_now().await;
    let discard_both = async { tokio::join!(discard(stdout), discard(stderr)) };
    _ = timeout(BACKGROUND_PIPE_LIFETIME, discard_both).await;
}

async fn discard(mut source: impl AsyncRead + Unpin) {
    _ = tokio::io::copy(&mut source, &mut tokio::io::sink()).await;
}

/// Returns `sh -c script`. It is never a login shell, whose greeting would end up in the output.
pub(crate) fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(script);
    command
}

/// Keeps the named variables of our environment from a child.
pub(crate) fn remove_env(command: &mut Command, variables: &[String]) {
    for name in variables {
        // Any change makes the spawn copy the whole environment, so absent names are skipped.
        if std::env::var_os(name).is_some() {
            command.env_remove(name);
        }
    }
}

/// Raises the soft limit on open files. Each running hook holds four, and the usual limit is 1,024.
pub(crate) fn allow_open_files(wanted: u64) {
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < wanted) {
        let current = Some(wanted.min(limit.maximum.unwrap_or(wanted)));
        // If this fails, a hook that cannot start blocks like any other failed hook.
        _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_hangs_is_killed_at_its_limit() {
        let mut hanging = std::process::Command::new("sh");
        let error = output_within(
            hanging.args(["-c", "sleep 987; true"]),
            Duration::from_millis(100),
        )
        .unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    }
}
