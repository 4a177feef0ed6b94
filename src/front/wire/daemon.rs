//! The daemon: one session between a Wire client and an engine, with the gate and the log in between.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

use super::connection::WireConnection;
use crate::approval::Channel;
use crate::front::options::Options;
use crate::front::start::prepare;
use crate::gate::ChaosSwitch;
use crate::session::{self, DaemonError};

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
    /// This completes with the reason for the log.
    stop: BoxFuture<'static, &'static str>,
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
        let mut client = WireConnection::new(input, output, self.options.client.is_file);
        let setup = prepare(self.options, self.channel, self.chaos)?;
        session::serve(setup, &mut client, self.stop).await
    }
}
