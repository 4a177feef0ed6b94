//! The hook executor: find a project's hooks, run those that match, and reach one verdict.
//!
//! Trust is left to the caller: [`Hooks::run`] runs whatever the directory's config says.
//!
//! ```
//! use wireward::hooks::{HookRequest, Hooks};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let project = folder.path();
//! # std::fs::create_dir(project.join(".kimi"))?;
//! std::fs::write(
//!     project.join(".kimi/config.toml"),
//!     "[[hooks]]\nevent = 'PreToolUse'\nmatcher = 'Shell'\ncommand = 'exit 42'",
//! )?;
//! let hooks = Hooks::discover(project);
//! assert_eq!(hooks.subscriptions()[0].id, "pre_tool_use-shell");
//!
//! let request = HookRequest::new("PreToolUse", "Shell");
//! let verdict = hooks.run(&request).await;
//! assert_eq!(verdict.to_response(&request)["action"], "block");
//! # Ok(())
//! # }
//! ```

mod claude_code;
mod command;
pub(crate) mod dialect;
mod executor;
pub(crate) mod lint;
mod outcome;
pub(crate) mod plugins;
mod report;
#[cfg(test)]
mod tests;

pub use executor::Hooks;
pub(crate) use executor::{HookEnvironment, Selected};
pub(crate) use outcome::Outcome;
pub(crate) use report::{HookKind, HookReport, context_of, permission_answer, verdict_of};

pub use crate::config::Subscription;
pub use crate::policy::Verdict;
pub use crate::wire::hook::HookRequest;
