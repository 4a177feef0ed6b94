//! What a scan is given.

use tokio_util::sync::CancellationToken;

use super::budget::Limits;
use super::exclusions::Exclusions;
use crate::checkpoint::history::History;
use crate::checkpoint::store::Store;
use crate::checkpoint::tree::Id;
use crate::os::progress::Progress;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::checkpoint) enum Purpose {
    /// The snapshot begins a change.
    Opening,
    /// It will be compared with the previous one, so the same folders are listed even if the ignore rules have changed.
    Closing,
    /// Works like `Closing`, and makes sure of every copy, because undo is about to replace the files.
    Undoing,
}

pub(in crate::checkpoint) struct Request<'a> {
    pub store: &'a Store,
    pub history: &'a History,
    pub exclusions: &'a Exclusions,
    pub limits: &'a Limits,
    pub purpose: Purpose,
    pub previous: Option<Id>,
    pub progress: &'a Progress,
    pub cancelled: &'a CancellationToken,
}
