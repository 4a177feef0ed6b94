//! Carrying out a plan on Linux. Nothing here decides what is shown.
//!
//! Bubblewrap runs once a session, and only to make the namespaces. Its one process is the *keeper*. For each plan a
//! helper joins those namespaces and makes the mounts, which gives a *view*. That helper stays on as the view's *spawner*,
//! and forks a supervisor for each command. The daemon's *listener* makes each connection for that command,
//! and each write to a git folder.

mod call;
mod channel;
mod connect;
mod file_call;
mod git;
mod helper;
mod keeper;
mod kimis_writes;
mod listener;
mod mounts;
mod plain_writes;
mod restrict;
mod sockets;
#[allow(unsafe_code)]
mod sys;
mod view;

pub(crate) use git::{detach, run_relay};
pub(crate) use helper::run_helper;
pub(super) use keeper::Keeper;
pub(crate) use keeper::keep;
pub(super) use kimis_writes::trap_writes;
pub(crate) use kimis_writes::{KimisWrite, WriteKind, run_with_trapped_writes};
pub(super) use listener::Watcher;
pub(super) use mounts::{Overlay, open_path};
pub(super) use restrict::Features;
pub(super) use sockets::listening_on_machine;
pub(super) use view::{Invocation, View};
