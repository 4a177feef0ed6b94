//! Recording the project around each turn, and taking a turn's changes back.
//!
//! | Part | Job |
//! |---|---|
//! | `tree`, `trees` | What a snapshot holds, and reading and comparing snapshots. |
//! | `scan` | Takes a snapshot. |
//! | `store`, `sweep` | Keeps a project's snapshots, and deletes those that are no longer needed. |
//! | `history`, `recorder` | A session's list of changes, and the checkpoints around its turns. |
//! | `coverage`, `lacks` | Tell the policy and `check` what undo could not bring back. |
//! | `changes`, `patch` | What a change has changed, as paths and as a diff. |
//! | `undo` | Plans an undo, and carries the plan out. |
//! | `migration` | Converts what earlier releases stored. |

mod changes;
mod coverage;
mod error;
mod git;
mod history;
mod lacks;
mod migration;
mod patch;
mod recorder;
mod scan;
mod store;
mod sweep;
#[cfg(test)]
mod tests;
mod tree;
mod trees;
mod undo;

pub(crate) use coverage::{Coverage, ExpectedCoverage};
pub(crate) use error::CheckpointError;
pub(crate) use history::{Header, start_of_interrupted_undo, undone_turns};
pub(crate) use lacks::lacks;
pub(crate) use patch::{Patch, Patches};
pub(crate) use recorder::Checkpoints;
pub(crate) use sweep::prune;
pub(crate) use undo::{Deed, Kept, Reason, Request, Turns, Undone, undo};
