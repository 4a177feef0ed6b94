//! One running command: its output, its exit, and the task that tends both.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::output::{OutputBuffer, WhenFull};
use super::supervised::Supervised;
use crate::sandbox::Hints;

const CHUNK_BYTES: usize = 64 << 10;

/// Output is read for this long after the exit, if a child in the background holds the pipe open.
const OUTPUT_AFTER_EXIT: Duration = Duration::from_millis(250);

/// How an engine wants a command to be run. The command line itself comes from the permit.
pub(crate) struct CommandSpec {
    /// The program that gets `-c` and the line.
    pub shell: String,
    /// What goes before the line, such as a `cd` to its folder.
    pub prefix: String,
    pub folder: PathBuf,
    /// These variables are added to wireward's own.
    pub env: Vec<(String, String)>,
    pub when_full: WhenFull,
}

/// Dropping this stops the command if it still runs. What a finished command has left in the
/// background goes on until [`Executor::stop_commands`](super::Executor::stop_commands).
pub(crate) struct RunningCommand {
    output: Arc<OutputBuffer>,
    exit: watch::Receiver<Option<ExitStatus>>,
    stop: CancellationToken,
}

impl RunningCommand {
    /// `start` gets the command's stdout and stderr. `note` is added to its output. The returned future must be run to its end.
    pub(super) fn spawn(
        start: &mut dyn FnMut(OwnedFd, OwnedFd) -> io::Result<Supervised>,
        output: OutputBuffer,
        note: String,
        stop_all: CancellationToken,
    ) -> io::Result<(Self, impl Future<Output = ()> + use<>)> {
        // One pipe serves stdout and stderr, which keeps their lines in order.
        let (reader, writer) = io::pipe()?;
        let pipe = pipe::Receiver::from_owned_fd(reader.into())?;
        let process = start(writer.try_clone()?.into(), writer.into())?;
        let (exit_sender, exit) = watch::channel(None);
        let running = Self {
            output: Arc::new(output),
            exit,
            stop: stop_all.child_token(),
        };
        let task = CommandTask {
            process,
            pipe,
            output: running.output.clone(),
            note,
            exit: exit_sender,
            stop: running.stop.clone(),
            stop_all,
        };
        Ok((running, task.run()))
    }

    /// Stands for a line that has been answered and not run.
    pub(super) fn succeeded(output: OutputBuffer) -> Self {
        Self {
            output: output.into(),
            exit: watch::channel(Some(ExitStatus::default())).1,
            stop: CancellationToken::new(),
        }
    }

    /// Takes what has been printed since the last call.
    pub fn take_output(&self) -> String {
        self.output.take_text(self.status().is_some())
    }

    /// Waits for more output. Gives `None` once the command has exited and all of it has been taken.
    pub async fn next_output(&self) -> Option<String> {
        loop {
            let has_exited = self.status().is_some();
            let text = self.take_output();
            if !text.is_empty() {
                return Some(text);
            }
            if has_exited {
                return None;
            }
            tokio::select! {
                () = self.output.wait_for_more() => {}
                status = self.wait() => {
                    status?;
                }
            }
        }
    }

    /// Returns the exit status, once the command has exited and all of its output can be taken.
    pub fn status(&self) -> Option<ExitStatus> {
        *self.exit.borrow()
    }

    /// Waits for [`Self::status`]. Gives `None` if the runtime is shutting down.
    pub fn wait(&self) -> impl Future<Output = Option<ExitStatus>> + use<> {
        let mut exit = self.exit.clone();
        async move { *exit.wait_for(Option::is_some).await.ok()? }
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        self.stop();
    }
}

struct CommandTask {
    process: Supervised,
    pipe: pipe::Receiver,
    output: Arc<OutputBuffer>,
    note: String,
    exit: watch::Sender<Option<ExitStatus>>,
    stop: CancellationToken,
    stop_all: CancellationToken,
}

impl CommandTask {
    async fn run(mut self) {
        let is_confined = self.process.hints().is_some();
        let status = loop {
            tokio::select! {
                status = self.process.wait() => break status,
                () = self.stop.cancelled() => break self.process.stop().await,
                () = sleep(Hints::NEWS_INTERVAL), if is_confined && self.output.has_room() => {
                    self.output.append_note(&self.process.hints().map(Hints::news).unwrap_or_default());
                }
                never = and_then_wait(copy_output(&mut self.pipe, &self.output)) => never,
            }
        };
        self.read_last_output().await;
        if let Some(hints) = self.process.hints() {
            self.stop.run_until_cancelled(hints.ask_for_git()).await;
        }
        self.note.extend(
            self.process
                .hints()
                .map(|hints| hints.explain(&self.output.tail(), status)),
        );
        self.output.append_note(&self.note);
        self.exit.send_replace(Some(status));
        drop(self.output);

        // The pipe stays open, or a server in the background would die of SIGPIPE.
        let mut sink = tokio::io::sink();
        tokio::select! {
            () = self.process.wait_for_leftovers() => {}
            () = self.stop_all.cancelled() => {
                self.process.stop().await;
            }
            never = and_then_wait(tokio::io::copy(&mut self.pipe, &mut sink)) => never,
        }
        self.process.hints().inspect(|hints| hints.conclude());
    }

    async fn read_last_output(&mut self) {
        // What is in the pipe now was printed before the exit, so it is kept even if the buffer is full.
        let mut in_pipe = vec![0; rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0) as usize];
        if self.pipe.read_exact(&mut in_pipe).await.is_ok() {
            self.output.append(&in_pipe);
        }
        _ = timeout(OUTPUT_AFTER_EXIT, copy_output(&mut self.pipe, &self.output)).await;
    }
}

/// Reads to the end of the pipe. It is safe to cancel this.
async fn copy_output(pipe: &mut pipe::Receiver, output: &OutputBuffer) {
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    while let Ok(1..) = pipe.read_buf(&mut chunk).await {
        output.append(&chunk);
        chunk.clear();
        output.wait_for_room().await;
    }
}

/// Runs `work` in a `select!` without ever ending it.
async fn and_then_wait<T>(work: impl Future) -> T {
    work.await;
    std::future::pending().await
}
