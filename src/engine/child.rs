//! An engine's process: its pipes, its error output, and the watchdog that ends it if wireward is killed.

use std::io::{self, PipeWriter, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::{ChildStderr, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TrySendError;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::detect::NOTICE_ONLY;
use super::error::EngineFailure;
use super::launch::Launch;
use crate::os::files::read_text;
use crate::os::process::{self, missing_pipe};
use crate::os::process_tree::{ProcessGroup, ProcessTree};
use crate::os::threads::lock;
use crate::sandbox::{Confinement, KimiView};
use crate::text::{clip, one_line};
use crate::wire::line::{Line, LineReader};

const KEPT_ERROR_BYTES: usize = 4096;
const INPUT_QUEUE_LENGTH: usize = 4096;
/// Output is read for this long after the engine's exit, because a child of its own may hold the pipes open.
const OUTPUT_AFTER_EXIT: Duration = Duration::from_millis(200);

/// What happens to the engine when wireward dies with no chance to close it.
#[derive(Clone, Copy)]
pub(super) enum IfOrphaned {
    /// It is killed before it sees the end of its input, at which kimi-cli would allow what is pending.
    Kill,
    /// It sees the end of its input and gets time to stop its commands, which a kill would leave running.
    CloseThenKill,
}

impl IfOrphaned {
    /// Returns the shell script of the watchdog, which leads the engine's process group.
    ///
    /// Its stdout is the engine's stdin. Its stdin is a pipe from wireward, on which a line means an
    /// orderly close, and the end of input means that wireward has gone.
    fn watchdog_script(self) -> &'static str {
        match self {
            Self::Kill => "read _ && { exec >&-; read _; }; kill -KILL 0",
            Self::CloseThenKill => "exec >&-; read _; read _; sleep 7; kill -KILL 0",
        }
    }
}

/// The end of the engine's stderr, together with whatever on its stdout was not protocol.
#[derive(Clone, Default)]
struct ErrorOutput(Arc<Mutex<Vec<u8>>>);

impl ErrorOutput {
    fn append(&self, bytes: &[u8]) {
        let mut kept = lock(&self.0);
        kept.extend_from_slice(bytes);
        let excess = kept.len().saturating_sub(KEPT_ERROR_BYTES);
        kept.drain(..excess);
    }

    async fn collect(self, mut stderr: ChildStderr) {
        let mut chunk = [0; 4096];
        while let Ok(count @ 1..) = stderr.read(&mut chunk).await {
            self.append(&chunk[..count]);
        }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&lock(&self.0)).trim().to_owned()
    }
}

pub(super) struct Child {
    process: tokio::process::Child,
    lines: LineReader<ChildStdout>,
    input: Option<mpsc::Sender<String>>,
    error_output: ErrorOutput,
    stderr_reader: AbortOnDropHandle<()>,
    // Fields are dropped in order, and the group must be killed before the watchdog is dropped.
    _group: ProcessGroup,
    _watchdog: tokio::process::Child,
    to_watchdog: PipeWriter,
}

impl Child {
    /// Starts a command from the words of the engine's program, of which there is at least one.
    pub fn command(program: &[String], launch: &Launch) -> Command {
        let mut command = Command::new(absolute_if_file(&program[0]));
        command.args(program[1..].iter().map(|word| absolute_if_file(word)));
        process::remove_env(&mut command, &launch.secret_env);
        command
    }

    /// Puts the engine's command into a sandbox beside that of its commands.
    pub fn confine(
        command: &mut Command,
        launch: &Launch,
        confinement: &Confinement,
        mut needs: KimiView,
    ) -> Result<(), EngineFailure> {
        needs.mentions.extend(launch.flags.to_args());
        // An MCP server's own files may lie in a hidden place too.
        let mut server_lists = launch.flags.mcp_config_file.clone();
        server_lists.push(needs.home.join("mcp.json"));
        let texts = server_lists.iter().filter_map(|file| read_text(file).ok());
        needs.mentions.extend(texts.map(Into::into));
        Ok(confinement.around_kimi(command.as_std_mut(), needs)?)
    }

    pub fn spawn(command: Command, if_orphaned: IfOrphaned) -> Result<Self, EngineFailure> {
        let program = command.as_std().get_program().display().to_string();
        Self::try_spawn(command, if_orphaned)
            .map_err(|cause| EngineFailure::CannotStart { program, cause })
    }

    fn try_spawn(mut command: Command, if_orphaned: IfOrphaned) -> io::Result<Self> {
        let (engine_stdin, to_engine) = io::pipe()?;
        let (watchdog_stdin, to_watchdog) = io::pipe()?;
        let watchdog = process::shell(if_orphaned.watchdog_script())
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
        let stdout = process.stdout.take().ok_or_else(missing_pipe)?;
        let stderr = process.stderr.take().ok_or_else(missing_pipe)?;

        let (input, queued_input) = mpsc::channel(INPUT_QUEUE_LENGTH);
        tokio::spawn(write_lines(
            queued_input,
            pipe::Sender::from_owned_fd(to_engine.into())?,
        ));
        let error_output = ErrorOutput::default();
        let stderr_reader = tokio::spawn(error_output.clone().collect(stderr));
        Ok(Self {
            process,
            lines: LineReader::new(stdout),
            input: Some(input),
            error_output,
            stderr_reader: AbortOnDropHandle::new(stderr_reader),
            _group: group,
            _watchdog: watchdog,
            to_watchdog,
        })
    }

    /// Queues a message. An engine that has exited is noticed by [`Self::next_line`], not here.
    pub fn send(&self, message: &str) -> Result<(), EngineFailure> {
        if let Some(input) = &self.input
            && let Err(TrySendError::Full(_)) = input.try_send(format!("{message}\n"))
        {
            return Err(EngineFailure::NotReading);
        }
        Ok(())
    }

    /// Returns the next line, or `None` once the engine has gone. It is safe to cancel this.
    pub async fn next_line(&mut self) -> Option<Line> {
        tokio::select! {
            biased;
            line = self.lines.next() => line.ok()?,
            _ = self.process.wait() => timeout(OUTPUT_AFTER_EXIT, self.lines.next()).await.ok()?.ok()?,
        }
    }

    /// Words a warning about a line that is not a message.
    ///
    /// Fails if the line may be a broken request or reply, because someone would wait for it for ever.
    pub fn warn_of_stray_line(&self, line: &str) -> Result<String, EngineFailure> {
        const MESSAGE_WORDS: [&str; 4] = ["Request", "\"result\"", "\"error\"", "\"id\""];
        let shown = one_line(&clip(line, 200));
        if line.contains('{') && MESSAGE_WORDS.iter().any(|word| line.contains(word)) {
            return Err(EngineFailure::Unreadable(shown));
        }
        self.error_output.append(format!("{shown}\n").as_bytes());
        Ok(format!(
            "the engine printed a line that is not a message: {shown}"
        ))
    }

    /// Explains why the engine has gone, by its exit status and its error output.
    pub async fn explain_exit(&mut self) -> EngineFailure {
        let status = match timeout(Duration::from_secs(1), self.process.wait()).await {
            Ok(Ok(status)) => status.to_string(),
            _ => "it closed its output".into(),
        };
        // Whatever has been read by then will have to do.
        _ = timeout(OUTPUT_AFTER_EXIT, &mut self.stderr_reader).await;
        let mut said = self.error_output.text();
        if said.contains("kimi-cli") && said.contains("no longer") {
            said += &format!(" {NOTICE_ONLY}");
        }
        EngineFailure::Exited { status, said }
    }

    /// Ends the engine's input and waits for its exit. The session limits how long that may take.
    pub async fn close(&mut self) {
        self.input = None;
        // If the watchdog has gone, it no longer holds the engine's input open either.
        _ = self.to_watchdog.write_all(b"\n");
        while self.next_line().await.is_some() {}
        _ = self.process.wait().await;
    }

    /// Kills the engine and its descendants, unless it has exited.
    pub fn kill(&mut self) {
        if let Ok(None) = self.process.try_wait()
            && let Some(id) = self.process.id()
        {
            ProcessTree::snapshot().kill_with_descendants(id);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Kimi may run in the work dir, where a relative path in its command would no longer resolve.
pub(super) fn absolute_if_file(word: &str) -> PathBuf {
    let absolute = std::path::absolute(word)
        .ok()
        .filter(|path| word.contains('/') && path.is_file());
    absolute.unwrap_or_else(|| word.into())
}

async fn write_lines(mut lines: mpsc::Receiver<String>, mut pipe: pipe::Sender) {
    while let Some(line) = lines.recv().await {
        if pipe.write_all(line.as_bytes()).await.is_err() {
            return;
        }
    }
}
