//! One turn or undo that is taken back, and one git folder that it has changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::git_paths::GitPath;
use super::other_sessions::OtherSessions;
use super::plan::Plan;
use crate::checkpoint::tree::Snapshot;
use crate::checkpoint::trees::Difference;

pub(super) struct Reverted {
    pub before: Snapshot,
    pub after: Snapshot,
    /// This is set if the change is itself an undo.
    pub plan: Option<Plan>,
    pub others: OtherSessions,
    /// The differences in git's folders, by the innermost of those.
    pub by_repository: BTreeMap<PathBuf, Vec<Difference>>,
}

pub(super) struct Repository<'a> {
    pub git_dir: &'a Path,
    pub differences: &'a [Difference],
    pub change: &'a Reverted,
    /// The snapshot that has the repository as the steps so far would leave it, apart from its refs and index.
    pub present: &'a Snapshot,
}

impl Repository<'_> {
    pub fn kind_of(&self, difference: &Difference) -> GitPath {
        let git_dir = difference.repository.as_deref().unwrap_or(self.git_dir);
        let inner = difference.path.strip_prefix(git_dir);
        GitPath::of(inner.unwrap_or(&difference.path))
    }

    pub fn has_changed(&self, kind: GitPath) -> bool {
        self.differences
            .iter()
            .any(|difference| self.kind_of(difference) == kind)
    }
}
