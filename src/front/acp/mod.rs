//! `wireward acp`: an agent for editors.
//!
//! Each of the editor's sessions has its own project, and so its own gate, log, sandbox and Kimi. `router` hands each
//! message to the session that it is about, and `connection` translates between ACP and that session's port.

mod connection;
mod modes;
mod opening;
mod router;

pub(crate) use router::serve;
