//! Confining the agent's commands, and Kimi itself, with bubblewrap. docs/sandbox.md says what holds.
//!
//! `limits` says what may be touched. `mounts` turns that into a view of the file system, and `command_line`
//! into a command line. `linux` has the parts that run inside the sandbox.

mod command_line;
mod confinement;
mod environment;
mod error;
mod file_tools;
mod git;
mod hints;
mod kimi;
mod limits;
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
pub(crate) mod linux;
mod mounts;
mod network;
mod placeholders;
mod protected_files;
mod proxy;
mod restrictions;
mod state;
mod view;

pub(crate) use command_line::HELPER_PATH;
pub(crate) use confinement::Confinement;
pub(crate) use error::SandboxError;
pub(crate) use hints::Hints;
pub(crate) use kimi::KimiView;
pub(crate) use limits::{Limits, Reach};
pub(crate) use proxy::RefusedHost;
pub(crate) use restrictions::Restrictions;
pub(crate) use state::Sandbox;
