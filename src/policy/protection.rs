//! What the policy forbids of a file, in the terms in which a sandbox can enforce it.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::ruling::Strictness;

/// These are ordered from the mildest to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Protection {
    Open,
    /// A rule asks before it is written.
    WriteAsks,
    WriteDenied,
    ReadDenied,
}

impl Protection {
    pub(super) fn of_writing(strictness: Strictness) -> Self {
        match strictness {
            Strictness::Deny => Self::WriteDenied,
            Strictness::Ask => Self::WriteAsks,
            _ => Self::Open,
        }
    }
}

/// These hold many files, and none that is the user's own secret.
const NOT_WATCHED: [&str; 4] = [".git", "node_modules", "site-packages", "__pycache__"];

/// Whether the sandbox looks for protected files at this path of the project.
pub(crate) fn is_watched_by_sandbox(path: &Path) -> bool {
    !path
        .iter()
        .any(|name| NOT_WATCHED.iter().any(|known| name == *known))
}
