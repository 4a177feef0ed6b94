//! Locks, and work that runs on its own thread under a time limit.

use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

/// A thread cannot be stopped, so work that passes its time limit runs on unobserved. With this many
/// such threads alive, new work is refused.
const MAX_OVERDUE_THREADS: usize = 16;

/// The threads that this module started and that may still run, each with its deadline.
static RUNNING: Mutex<Vec<(Instant, JoinHandle<()>)>> = Mutex::new(Vec::new());

/// Locks a mutex whose data stays usable when a holder panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Why work gave no result.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) enum Unfinished {
    #[error("it took longer than {} s", .0.as_secs_f64())]
    TimedOut(Duration),
    #[error("too much earlier work is still running past its time limit")]
    Overloaded,
    #[error("it crashed")]
    Panicked,
    #[error("no thread could be started for it: {0}")]
    NoThread(String),
}

/// Runs `work` on a new thread, so that the async runtime stays free to serve the client.
///
/// Tokio's blocking pool would not do, because a runtime waits for that pool when it shuts down.
pub(crate) async fn run_within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Unfinished> {
    let (sender, receiver) = oneshot::channel();
    spawn(Builder::new(), limit, move || {
        // The receiver has gone if the time limit has passed.
        _ = sender.send(work());
    })?;
    match tokio::time::timeout(limit, receiver).await {
        Ok(Ok(result)) => Ok(result),
        Ok(Err(_)) => Err(Unfinished::Panicked),
        Err(_) => Err(Unfinished::TimedOut(limit)),
    }
}

/// Runs deeply recursive `work` on a new thread with a stack of `stack_bytes`, and waits for it.
pub(crate) fn run_on_large_stack<T: Send + 'static>(
    limit: Duration,
    stack_bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Unfinished> {
    let (sender, receiver) = mpsc::channel();
    spawn(Builder::new().stack_size(stack_bytes), limit, move || {
        // The receiver has gone if the time limit has passed.
        _ = sender.send(work());
    })?;
    receiver.recv_timeout(limit).map_err(|error| match error {
        mpsc::RecvTimeoutError::Disconnected => Unfinished::Panicked,
        mpsc::RecvTimeoutError::Timeout => Unfinished::TimedOut(limit),
    })
}

fn spawn(
    builder: Builder,
    limit: Duration,
    work: impl FnOnce() + Send + 'static,
) -> Result<(), Unfinished> {
    let now = Instant::now();
    let mut running = lock(&RUNNING);
    running.retain(|(_, thread)| !thread.is_finished());
    let overdue = running.iter().filter(|(deadline, _)| *deadline < now);
    if overdue.count() >= MAX_OVERDUE_THREADS {
        return Err(Unfinished::Overloaded);
    }
    let thread = builder
        .spawn(work)
        .map_err(|error| Unfinished::NoThread(error.to_string()))?;
    running.push((now + limit, thread));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn work_that_hangs_or_panics_is_an_error() {
        let long = Duration::from_secs(90);
        assert_eq!(run_within(long, || 7).await, Ok(7));
        assert_eq!(
            run_within(long, || -> u8 { panic!("on purpose") }).await,
            Err(Unfinished::Panicked)
        );

        let short = Duration::from_millis(1);
        let (_release, released) = mpsc::channel::<()>();
        let hanging = run_within(short, move || released.recv().is_ok());
        assert_eq!(hanging.await, Err(Unfinished::TimedOut(short)));
    }
}
