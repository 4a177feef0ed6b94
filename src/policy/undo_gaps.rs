//! What the policy needs to know of the checkpoints, which lie in a layer above it.

use std::fmt::Debug;
use std::path::{Path, PathBuf};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Harm {
    /// The file loses its name, and a hard link still has its content.
    Deletion,
    Overwriting,
}

pub(crate) trait UndoGaps: Debug + Send + Sync {
    /// Whether the running turn has a checkpoint at all.
    fn has_checkpoint(&self) -> bool;

    /// Returns a file at a real path, or below it, that undo could not bring back after this harm.
    fn first_lost(&self, path: &Path, harm: Harm) -> Option<PathBuf>;
}
