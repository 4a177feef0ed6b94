//! Git in a running command.
//!
//! The git folder is read-only. `guard` sees each write, and makes the harmless ones there for the command. It keeps a
//! `journal` for each of the `chains` of git processes, to take one back whole when it meets a protected path.
//!
//! Git and its hooks stay confined. Where git would need the user's credentials it starts the `relay`, and `server` runs
//! only the program that needs them outside.

mod chains;
mod git_folder;
mod guard;
mod http;
mod journal;
mod outside;
mod pushes;
mod relay;
mod remotes;
mod server;
mod signing;

pub(super) use guard::Guard;
pub(crate) use outside::detach;
pub(crate) use relay::run_relay;
pub(super) use server::RelayServer;
