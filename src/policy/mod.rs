//! What is allowed. The gate gathers [`Facts`], and [`decide`] turns them into a [`Decision`].

mod decide;
mod decision;
mod facts;
mod hook_verdict;
pub(crate) mod rules;
pub(crate) mod session_approval;
mod workspace;

pub(crate) use decide::decide;
pub(crate) use decision::{Action, Decider, Decision};
pub(crate) use facts::{ChannelAnswer, Facts, PermissionAnswer, Veto};
pub use hook_verdict::Verdict;
pub(crate) use workspace::Workspace;
