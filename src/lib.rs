//! Lets the Kimi coding agent work without constant questions, behind a policy and a sandbox, and takes its changes back.
//!
//! Most people want the executable, and start with `wireward kimi`. This library is for programs.
//!
//! | To | Use |
//! |---|---|
//! | drive wireward, or `kimi --wire`, from Rust | [`client`] |
//! | embed the daemon | [`Daemon`] |
//! | supply your own approval UI | [`approval`] |
//! | run a project's hooks by themselves | [`hooks`] |
//! | read or append to a run log | [`runlog`] |
//! | fire WASM plugins by themselves | `plugins`, with the feature of that name |

pub mod approval;
mod call;
mod checkpoint;
mod cli;
pub mod client;
mod config;
mod diff;
mod engine;
mod exec;
mod front;
#[cfg(test)]
mod fuzz;
mod gate;
pub mod hooks;
mod os;
mod otlp;
mod policy;
pub mod runlog;
mod sandbox;
mod secrets;
mod session;
mod text;
mod wire;
mod worktree;

#[doc(hidden)]
pub use cli::main as run_command_line;
pub use engine::EngineKind;
pub use front::options::Options;
pub use front::wire::Daemon;
pub use gate::ChaosSwitch;
pub use session::DaemonError;

/// WASM plugins: guards that run in-process, sandboxed.
#[cfg(feature = "plugins")]
pub mod plugins {
    pub use crate::hooks::plugins::{Message, Notification, PluginError, Plugins, ToolOutput};
}
#[cfg(fuzzing)]
pub use policy::fuzz_target::judge_line;
