//! The async runtime and the signals of a subcommand.

use std::io;

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub(super) fn new_runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Runs async work to its end, on one thread.
pub(super) fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = new_runtime()?;
    let result = runtime.block_on(work);
    // A blocked read of the terminal would otherwise hold up the exit.
    runtime.shutdown_background();
    result
}

/// The signals that ask us to stop. Once this has been made, they no longer kill the process.
pub(super) struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
}

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        // Once this signal has a handler, a write past the file size limit fails and no longer kills us.
        drop(signal(SignalKind::from_raw(
            rustix::process::Signal::XFSZ.as_raw(),
        ))?);
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Returns the name of the next signal.
    pub async fn next(&mut self) -> &'static str {
        tokio::select! {
            _ = self.interrupt.recv() => "SIGINT",
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.hangup.recv() => "SIGHUP",
        }
    }
}

/// Returns a future that completes with the name of the first signal that asks us to stop.
pub(super) fn stop_signal() -> io::Result<impl Future<Output = &'static str>> {
    let mut signals = StopSignals::listen()?;
    Ok(async move { signals.next().await })
}
