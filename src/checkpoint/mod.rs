//! Recording the project's files around each turn, and taking a turn's changes back.
//!
//! Git does the recording, in a store of our own for each project. The user's repository is only ever read.

mod error;
mod history;
mod recorder;
mod snapshot;
mod store;
mod undo;

pub(crate) use history::History;
pub(crate) use recorder::Checkpoints;
pub(crate) use store::Store;
pub(crate) use undo::undo;
