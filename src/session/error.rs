//! The error of a daemon's run.

use std::io;

/// Why a [`Daemon`](crate::Daemon) could not start, or did not end well.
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
    /// A part of wireward has panicked, which is a bug.
    #[error("wireward has crashed: {0}")]
    Crashed(#[from] tokio::task::JoinError),
    /// wireward's own files could not be used.
    #[error("{what}: {cause}")]
    Io {
        /// What was being done.
        what: String,
        /// What the operating system said.
        cause: io::Error,
    },
}
