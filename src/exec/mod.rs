//! Carrying out what the gate has allowed: commands, and reads and writes of files.
//!
//! Nothing here decides whether a call may run. Everything takes the permit that an allow has yielded.

mod command;
mod executor;
mod files;
mod output;
mod supervised;
#[cfg(target_os = "linux")]
pub(crate) mod supervisor;

pub(crate) use command::{CommandSpec, RunningCommand};
pub(crate) use executor::Executor;
pub(crate) use output::WhenFull;
pub(crate) use supervised::Supervised;
