//! The paths that an undo is about, and what can become of each.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::SystemTime;

use super::other_sessions::Claim;
use super::plan::Reason;
use crate::checkpoint::tree::{Node, Snapshot, Version, is_same};
use crate::checkpoint::trees::Difference;

/// What one or more changes have done to a path.
#[derive(Debug)]
pub(super) struct Changed {
    /// From before the first of them to after the last.
    pub difference: Difference,
    /// Whether something else has changed the path between two of them.
    pub is_edited_in_between: bool,
    pub claim: Claim,
    /// When the first of them began that has touched the file now at the path.
    ///
    /// This is `None` for an undo, which brings nothing into the project.
    pub started: Option<SystemTime>,
}

/// Changed paths, and the snapshots from before and after all of them.
pub(super) struct ChangedFiles<'a> {
    pub paths: BTreeMap<PathBuf, Changed>,
    pub before: &'a Snapshot,
    pub after: &'a Snapshot,
    /// The files that come back with their repositories.
    pub restored_elsewhere: HashSet<Version>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Remedy {
    AsItWas,
    Keep(Reason),
    /// The path gets this state.
    Set(Option<Node>),
    /// The same for the journal of a database, which follows its database whatever has happened to it since.
    SetJournal(Option<Node>),
    /// The content stays for the reason, if there is one, and the node has the mode that comes back.
    SetMode(Node, Option<Reason>),
}

impl Changed {
    /// A folder's mode is no work that could be lost.
    pub fn has_changed_since(&self, present: Option<&Node>) -> bool {
        let after = self.difference.after.as_ref();
        let is_still_folder =
            after.is_some_and(Node::is_folder) && present.is_some_and(Node::is_folder);
        !is_still_folder && (self.is_edited_in_between || !is_same(present, after))
    }
}
