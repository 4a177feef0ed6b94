//! The async runtime and the signals of a subcommand.

use std::io;

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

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

/// Returns a future that completes with the name of the first signal that asks us to stop.
pub(super) fn stop_signal() -> io::Result<impl Future<Output = &'static str>> {
    // Once this signal has a handler, a write past the file size limit fails and no longer kills us.
    drop(signal(SignalKind::from_raw(
        rustix::process::Signal::XFSZ.as_raw(),
    ))?);
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => "SIGINT",
            _ = terminate.recv() => "SIGTERM",
            _ = hangup.recv() => "SIGHUP",
        }
    })
}
