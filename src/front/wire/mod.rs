//! The Wire daemon, which serves an SDK, a bot or `wireward run`.

mod connection;
mod daemon;
mod incoming;

pub use daemon::Daemon;
