//! What wireward asks of the operating system: processes, private files and sockets.

pub(crate) mod files;
pub(crate) mod process;
pub(crate) mod scratch;
pub(crate) mod stdio;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex whose data stays usable when a holder panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
