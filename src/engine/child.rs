//! An engine's process: its pipes, its last words, and the watchdog that ends it if we are killed.

use std::io::{self, PipeWriter, Write};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::{ChildStdout, Command};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{Died, Launch};
use crate::os::process;
use crate::os::process_tree::{ProcessGroup, ProcessTree};
use crate::os::threads::lock;
use crate::text::{clip, one_line};
use crate::wire::line::{Line, LineReader};

const KEPT_STDERR_BYTES: usize = 4096;
/// How long output is still read after the engine's exit, when a child of its own holds the pipes.
const LAST_OUTPUT: Duration = Duration::from_millis(200);

/// What happens to the engine when wireward dies with no chance to close it.
#[derive(Clone, Copy)]
pub(super) enum Orphaned {
    /// It is killed before it sees the end of its input, at which kimi-cli would allow what is pending.
    Kill,
    /// It sees the end of its input and gets time to stop its commands, which a kill would leave running.
    CloseThenKill,
}

impl Orphaned {
    /// The watchdog leads the engine's group. Its stdin is a pipe from us, and its stdout the engine's stdin.
    fn watchdog(self) -> &'static str {
        match self {
            Self::Kill => "read _ && { exec >&-; read _; }; kill -KILL 0",
            Self::CloseThenKill => "exec >&-; read _; read _; sleep 7; kill -KILL 0",
        }
    }
}

pub(super) struct Child {
    process: tokio::process::Child,
    lines: LineReader<ChildStdout>,
    stdin: Option<mpsc::Sender<String>>,
    /// The tail of stderr, and of whatever on stdout was not protocol.
    last_words: Arc<Mutex<Vec<u8>>>,
    stderr_reader: AbortOnDropHandle<()>,
    // The group dies before the watchdog is dropped.
    _group: ProcessGroup,
    _watchdog: tokio::process::Child,
    lifeline: PipeWriter,
}

impl Child {
    pub fn command(program: &[String], launch: &Launch) -> Command {
        let mut command = Command::new(&program[0]);
        command.args(&program[1..]);
        process::remove_env(&mut command, &launch.secret_env);
        command
    }

    pub fn spawn(command: Command, orphaned: Orphaned) -> Result<Self, Died> {
        let program = command.as_std().get_program().display().to_string();
        Self::try_spawn(command, orphaned)
            .map_err(|error| Died(format!("The engine `{program}` cannot start: {error}")))
    }

    fn try_spawn(mut command: Command, orphaned: Orphaned) -> io::Result<Self> {
        let ((engine_stdin, to_engine), (watchdog_stdin, lifeline)) = (io::pipe()?, io::pipe()?);
        let watchdog = process::shell(orphaned.watchdog())
            .process_group(0)
            .stdin(watchdog_stdin)
            .stdout(to_engine.try_clone()?)
            .stderr(Stdio::null())
            .spawn()?;
        let group = ProcessGroup::led_by(watchdog.id());
        let leader = watchdog.id().ok_or(io::ErrorKind::NotFound)?.cast_signed();
        let mut process = command
            .process_group(leader)
            .stdin(engine_stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let (Some(stdout), Some(mut stderr)) = (process.stdout.take(), process.stderr.take())
        else {
            return Err(io::Error::other("its pipes are missing"));
        };
        let mut to_engine = pipe::Sender::from_owned_fd(to_engine.into())?;
        let (stdin, mut outgoing) = mpsc::channel::<String>(4096);
        tokio::spawn(async move {
            while let Some(line) = outgoing.recv().await
                && to_engine.write_all(line.as_bytes()).await.is_ok()
            {}
        });
        let last_words = Arc::<Mutex<Vec<u8>>>::default();
        let tail = last_words.clone();
        let stderr_reader = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut chunk = [0; 4096];
            while let Ok(count @ 1..) = stderr.read(&mut chunk).await {
                keep_tail(&tail, &chunk[..count]);
            }
        }));
        Ok(Self {
            process,
            lines: LineReader::new(stdout),
            stdin: Some(stdin),
            last_words,
            stderr_reader,
            _group: group,
            _watchdog: watchdog,
            lifeline,
        })
    }

    /// Queues a message. An engine that has exited is noticed by [`Self::next_line`], not here.
    pub fn send(&self, message: &str) -> Result<(), Died> {
        match self
            .stdin
            .as_ref()
            .map(|stdin| stdin.try_send(format!("{message}\n")))
        {
            Some(Err(mpsc::error::TrySendError::Full(_))) => {
                Err(Died("The engine has stopped reading its input.".into()))
            }
            _ => Ok(()),
        }
    }

    /// The next line, or `None` once the engine has gone. Safe to cancel.
    pub async fn next_line(&mut self) -> Option<Line> {
        tokio::select! {
            biased;
            line = self.lines.next() => line.ok()?,
            _ = self.process.wait() => timeout(LAST_OUTPUT, self.lines.next()).await.ok()?.ok()?,
        }
    }

    /// Deals with a line that is no message and holds no request that could be refused. Returns a warning,
    /// or fails if the line may be a request or a reply, for which someone would wait for ever.
    pub fn junk(&self, line: &str) -> Result<String, Died> {
        let shown = one_line(&clip(line, 200));
        if ["Request", "\"result\"", "\"error\"", "\"id\""]
            .iter()
            .any(|word| line.contains('{') && line.contains(word))
        {
            return Err(Died(format!(
                "The engine sent a message that cannot be read: {shown}"
            )));
        }
        keep_tail(&self.last_words, format!("{shown}\n").as_bytes());
        Ok(format!(
            "the engine printed a line that is not a message: {shown}"
        ))
    }

    /// Why the engine has gone.
    pub async fn epitaph(&mut self) -> Died {
        let status = match timeout(Duration::from_secs(1), self.process.wait()).await {
            Ok(Ok(status)) => status.to_string(),
            _ => "it closed its output".into(),
        };
        _ = timeout(LAST_OUTPUT, &mut self.stderr_reader).await;
        let said = String::from_utf8_lossy(&lock(&self.last_words))
            .trim()
            .to_owned();
        let hint = if said.contains("kimi-cli") && said.contains("no longer") {
            super::detect::NOTICE_ONLY
        } else {
            ""
        };
        Died(
            format!("The engine ended unexpectedly ({status}). {said} {hint}")
                .trim_end()
                .to_owned(),
        )
    }

    /// Ends the engine's input and waits for its exit. The worker bounds the wait.
    pub async fn close(mut self) {
        self.stdin = None;
        _ = self.lifeline.write_all(b"\n");
        while self.next_line().await.is_some() {}
        _ = self.process.wait().await;
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let (Ok(None), Some(id)) = (self.process.try_wait(), self.process.id()) {
            ProcessTree::snapshot().kill_with_descendants(id);
        }
    }
}

fn keep_tail(tail: &Mutex<Vec<u8>>, bytes: &[u8]) {
    let mut tail = lock(tail);
    tail.extend_from_slice(bytes);
    let excess = tail.len().saturating_sub(KEPT_STDERR_BYTES);
    tail.drain(..excess);
}
