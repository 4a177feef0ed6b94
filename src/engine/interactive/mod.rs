//! A Kimi in its own terminal interface, for `wireward kimi`.
//!
//! Here Kimi takes its prompts from the user, and one process may go through several sessions. `process` starts it, and
//! `router` sorts what comes from it by session. Each session is a `conversation`, which `driver` presents as an engine.
//!
//! A call comes as a hook, and an allow leaves a permit in `permits`. Kimi then starts bash, which is our shim, or opens a
//! file, which the sandbox traps. Neither happens without that permit or a verdict on the spot.

mod conversation;
mod driver;
mod inbox;
pub(super) mod interface;
mod permits;
mod process;
mod router;
mod turns;
mod verdicts;

pub(crate) use conversation::Conversation;
pub(super) use driver::run;
pub(crate) use inbox::TypedPrompt;
pub(super) use interface::Interface;
pub(crate) use process::{InteractiveKimi, Progress};
pub(crate) use router::Opening;
