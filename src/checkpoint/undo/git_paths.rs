//! What each path in a git folder is for, as far as undo cares.

use std::path::Path;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum GitPath {
    /// Its name is the hash of its content, so it can always come back, and a new one does no harm.
    Object,
    /// It stores refs, which only git itself reads and moves for us.
    Ref,
    /// It says which objects the repository lacks, or borrows from another.
    SourceOfObjects,
    Reflog,
    Index,
    /// It says that a merge, a rebase or the like is under way, and belongs with `HEAD` and the index.
    Operation,
    /// The config, a hook, or another file that a person may have written.
    Setting,
    /// A lock, a cache or a note of git's own.
    Scratch,
    Other,
}

const OPERATIONS: [&str; 6] = [
    "CHERRY_PICK_HEAD",
    "REBASE_HEAD",
    "REVERT_HEAD",
    "rebase-apply",
    "rebase-merge",
    "sequencer",
];
const SCRATCH: [&str; 9] = [
    "AUTO_MERGE",
    "MERGE_RR",
    "COMMIT_EDITMSG",
    "FETCH_HEAD",
    "ORIG_HEAD",
    "SQUASH_MSG",
    "TAG_EDITMSG",
    "gc.log",
    "gc.pid",
];

impl GitPath {
    /// `inner` is the path from the git folder on.
    pub fn of(inner: &Path) -> Self {
        let text = inner.to_string_lossy();
        match text.split('/').collect::<Vec<_>>()[..] {
            [.., last] if last.ends_with(".lock") => Self::Scratch,
            ["objects", "info", "alternates"] | ["shallow"] => Self::SourceOfObjects,
            ["objects", "info", _, ..] | ["info", "refs"] | ["lfs", "tmp", ..] => Self::Scratch,
            ["objects", .., last]
                if last.starts_with("tmp_") || last.starts_with("multi-pack-index") =>
            {
                Self::Scratch
            }
            ["objects", ..] | ["lfs", "objects", ..] => Self::Object,
            ["HEAD" | "packed-refs"] | ["refs" | "reftable", ..] | ["logs", "refs", "stash"] => {
                Self::Ref
            }
            ["logs", ..] => Self::Reflog,
            ["index"] => Self::Index,
            [name] if name.starts_with("sharedindex.") => Self::Object,
            ["commondir" | "config" | "config.worktree" | "description"]
            | ["hooks" | "info", _, ..] => Self::Setting,
            [name] if SCRATCH.contains(&name) => Self::Scratch,
            [first, ..] if OPERATIONS.contains(&first) => Self::Operation,
            [name] if name.starts_with("MERGE_") || name.starts_with("BISECT_") => Self::Operation,
            _ => Self::Other,
        }
    }
}
