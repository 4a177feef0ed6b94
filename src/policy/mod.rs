//! What is allowed. The gate gathers [`Facts`], and [`decide`] turns them into a [`Decision`].

mod asking;
mod command_rules;
mod decide;
mod decision;
mod effect_rules;
mod environment;
mod facts;
mod file_rules;
#[cfg(fuzzing)]
pub(crate) mod fuzz_target;
mod grants;
mod hook_verdict;
mod hosts;
mod permit;
pub(crate) mod presets;
mod protection;
mod rule_set;
mod rules;
mod ruling;
pub(crate) mod session_approval;
#[cfg(test)]
mod tests;
mod tool_rules;
mod undo_gaps;
mod workspace;

pub(crate) use asking::{Answerer, Asking, Mode, Occasion};
pub(crate) use decide::decide;
pub(crate) use decision::{Action, Decider, Decision, Whom};
pub(crate) use facts::{EarlierAnswer, Facts, PermissionAnswer, PersonsAnswer, Veto};
pub use hook_verdict::Verdict;
pub(crate) use hosts::HostVerdict;
pub(crate) use permit::{Permit, Sandboxing};
pub(crate) use presets::workspace::is_control_path;
pub(crate) use protection::{Protection, is_watched_by_sandbox};
pub(crate) use rules::Policy;
pub(crate) use ruling::{Ruling, Strictness};
pub(crate) use undo_gaps::{Harm, UndoGaps};
pub(crate) use workspace::Workspace;
