//! The daemon: one session between a Wire client and an engine, with the gate and the log in between.

pub(crate) mod gate;
mod plugin_mail;
mod session;
pub(crate) mod standalone;
mod start;

use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;

use crate::approval::Channel;
use crate::engine::{EngineKind, KimiFlags};

/// How to run a [`Daemon`]. The fields mirror the command line's flags.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// The folder that the agent works in; by default the current one.
    pub work_dir: PathBuf,
    /// The session to create or resume; by default a new one.
    pub session: Option<String>,
    /// Resume the work dir's latest session.
    pub resume_latest: bool,
    /// Which engine to use.
    pub engine: EngineKind,
    /// The Kimi executable, split as a shell splits words.
    pub engine_cmd: String,
    /// What the script engine plays.
    pub script: Option<PathBuf>,
    /// Chaos mode; `None` keeps what the session had.
    pub chaos: Option<bool>,
    /// Trust the project's config as it is at start, for this run only.
    pub trust_project: bool,
    /// In place of `WIREWARD_HOME`.
    pub home: Option<PathBuf>,
    /// The `wireward` executable, which Kimi Code spawns to reach the daemon; by default found on `PATH`.
    pub executable: PathBuf,
    pub(crate) kimi: KimiFlags,
    /// The input is a file, so requests wait their turn and nobody is there to answer ours.
    pub(crate) input_is_file: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            work_dir: ".".into(),
            session: None,
            resume_latest: false,
            engine: EngineKind::Auto,
            engine_cmd: "kimi".into(),
            script: None,
            chaos: None,
            trust_project: false,
            home: None,
            executable: "wireward".into(),
            kimi: KimiFlags::default(),
            input_is_file: false,
        }
    }
}

/// Why a [`Daemon`] could not start, or did not end well.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DaemonError {
    /// An option cannot be honoured. The text names it.
    #[error("{0}")]
    Usage(String),
    /// Another daemon has the session, whose id this holds.
    #[error("the session {0} is in use by another wireward")]
    SessionInUse(String),
    /// The engine died or stopped answering.
    #[error("{0}")]
    Engine(String),
    /// The client took nothing of our output for too long.
    #[error("the client has stopped reading, so the turn was cancelled")]
    ClientStalled,
    /// wireward's own files could not be used.
    #[error("{what}: {cause}")]
    Io {
        /// What was being done.
        what: String,
        /// What the operating system said.
        cause: io::Error,
    },
}

/// Turns chaos mode on and off for the one session that it came from.
#[derive(Debug, Clone, Default)]
pub struct ChaosSwitch(watch::Sender<Option<bool>>);

impl ChaosSwitch {
    /// Takes effect from the next tool call. The change is logged, and restored when the session resumes.
    pub fn set(&self, enabled: bool) {
        self.0.send_replace(Some(enabled));
    }

    /// Whether calls that no hook or `deny` rule stops are approved without asking.
    pub fn is_on(&self) -> bool {
        *self.0.borrow() == Some(true)
    }
}

type Stop = Pin<Box<dyn Future<Output = &'static str> + Send>>;

/// The Wire server, for programs that embed it.
///
/// ```
/// use wireward::{Daemon, EngineKind, Options};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let mut options = Options::default();
/// options.engine = EngineKind::Script;
/// # options.home = Some(folder.path().into());
/// # options.work_dir = folder.path().into();
/// let input = r#"{"id":"1","method":"prompt","params":{"user_input":"hello"}}"#;
/// let mut output = Vec::new();
/// Daemon::new(options).serve(input.as_bytes(), &mut output).await?;
/// assert!(String::from_utf8(output)?.contains("finished"));
/// # Ok(())
/// # }
/// ```
#[must_use]
pub struct Daemon {
    options: Options,
    channel: Option<Arc<dyn Channel>>,
    chaos: Option<ChaosSwitch>,
    stop: Stop,
}

impl Daemon {
    /// A daemon that has read and started nothing yet.
    pub fn new(options: Options) -> Self {
        Self {
            options,
            channel: None,
            chaos: None,
            stop: Box::pin(std::future::pending()),
        }
    }

    /// Sends approvals to `channel` in place of the configured one.
    pub fn channel(mut self, channel: impl Channel) -> Self {
        self.channel = Some(Arc::new(channel));
        self
    }

    /// The switch for this session's chaos mode. Setting it overrides [`Options::chaos`].
    pub fn chaos_switch(&mut self) -> ChaosSwitch {
        self.chaos.get_or_insert_default().clone()
    }

    /// When `stop` completes, the daemon cancels the turn, blocks what is pending and returns.
    pub fn stop_when(self, stop: impl Future<Output = ()> + Send + 'static) -> Self {
        self.stop_for(async {
            stop.await;
            "stopped"
        })
    }

    /// Like [`Self::stop_when`], with a reason for the log.
    pub(crate) fn stop_for(
        mut self,
        stop: impl Future<Output = &'static str> + Send + 'static,
    ) -> Self {
        self.stop = Box::pin(stop);
        self
    }

    /// Serves one client until its input ends and what it asked for is finished.
    pub async fn serve(
        self,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> Result<(), DaemonError> {
        session::serve(
            start::prepare(self.options, self.channel, self.chaos)?,
            input,
            output,
            self.stop,
        )
        .await
    }
}
