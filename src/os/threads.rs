//! Locks, and work that runs on its own thread under a time limit.

use std::cell::Cell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc};
use std::thread::Builder;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

/// A thread cannot be stopped, so work that passes its time limit runs on unobserved. With this many
/// such threads alive, new work is refused.
const MAX_OVERDUE_THREADS: usize = 16;

/// Only the part of this that is used takes memory.
pub(crate) const WORKER_STACK_BYTES: usize = 40 << 20;
const MAX_IDLE_WORKERS: usize = 2;
const WAIT_FOR_WORKER: Duration = Duration::from_millis(5);

/// The deadline of each piece of work that still runs. The work holds the only strong reference.
static RUNNING: Mutex<Vec<Weak<Instant>>> = Mutex::new(Vec::new());

/// Starting a thread takes longer than most work does, so a few wait here for more.
static IDLE_WORKERS: Mutex<Vec<mpsc::Sender<Work>>> = Mutex::new(Vec::new());

thread_local! { static IS_WORKER: Cell<bool> = const { Cell::new(false) }; }

/// Work returns the step that hands over its result. That comes last, so that the worker is idle by then.
type Work = Box<dyn FnOnce() -> HandOver + Send>;
type HandOver = Box<dyn FnOnce()>;

/// Whether this thread runs work for [`run_within`], and so has its time limit and [`WORKER_STACK_BYTES`].
pub(crate) fn is_on_worker() -> bool {
    IS_WORKER.get()
}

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

/// Runs `work` on another thread, so that the async runtime stays free to serve the client.
///
/// Tokio's blocking pool would not do, because a runtime waits for that pool when it shuts down.
pub(crate) async fn run_within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Unfinished> {
    let (sender, receiver) = oneshot::channel();
    let deadline = admit(limit)?;
    let worker = find_worker(*deadline).await?;
    let time_left = deadline.saturating_duration_since(Instant::now());
    let work: Work = Box::new(move || {
        let _held_while_running = deadline;
        let result = work();
        // The receiver has gone if the time limit has passed.
        Box::new(move || _ = sender.send(result))
    });
    worker.send(work).map_err(|_| Unfinished::Panicked)?;
    match tokio::time::timeout(time_left, receiver).await {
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
    let deadline = admit(limit)?;
    spawn(stack_bytes, move || {
        // The receiver has gone if the time limit has passed.
        _ = sender.send(work());
        drop(deadline);
    })?;
    receiver.recv_timeout(limit).map_err(|error| match error {
        mpsc::RecvTimeoutError::Disconnected => Unfinished::Panicked,
        mpsc::RecvTimeoutError::Timeout => Unfinished::TimedOut(limit),
    })
}

/// A burst of work can need more stacks than the process may have. It then waits for a worker to become idle.
async fn find_worker(deadline: Instant) -> Result<mpsc::Sender<Work>, Unfinished> {
    loop {
        if let Some(idle) = lock(&IDLE_WORKERS).pop() {
            return Ok(idle);
        }
        let (worker, inbox) = mpsc::channel();
        match spawn(WORKER_STACK_BYTES, move || serve_as_worker(&inbox)) {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(WAIT_FOR_WORKER).await,
            spawned => return spawned.map(|()| worker),
        }
    }
}

fn serve_as_worker(first_inbox: &mpsc::Receiver<Work>) {
    IS_WORKER.set(true);
    let mut next = first_inbox.recv().ok();
    while let Some(work) = next {
        let hand_over = work();
        let (sender, inbox) = mpsc::channel();
        let mut idle = lock(&IDLE_WORKERS);
        idle.push(sender);
        idle.truncate(MAX_IDLE_WORKERS);
        drop(idle);
        hand_over();
        next = inbox.recv().ok();
    }
}

/// Counts new work as running for as long as the returned value lives.
fn admit(limit: Duration) -> Result<Arc<Instant>, Unfinished> {
    let now = Instant::now();
    let mut running = lock(&RUNNING);
    running.retain(|deadline| deadline.strong_count() > 0);
    let overdue = running
        .iter()
        .filter_map(Weak::upgrade)
        .filter(|deadline| **deadline < now);
    if overdue.count() >= MAX_OVERDUE_THREADS {
        return Err(Unfinished::Overloaded);
    }
    let deadline = Arc::new(now + limit);
    running.push(Arc::downgrade(&deadline));
    Ok(deadline)
}

fn spawn(stack_bytes: usize, work: impl FnOnce() + Send + 'static) -> Result<(), Unfinished> {
    match Builder::new().stack_size(stack_bytes).spawn(work) {
        Ok(_detached) => Ok(()),
        Err(error) => Err(Unfinished::NoThread(error.to_string())),
    }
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
