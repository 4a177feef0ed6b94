//! What the policy forbids of a file, in the terms in which a sandbox can enforce it.

use serde::{Deserialize, Serialize};

/// These are ordered from the mildest to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Protection {
    Open,
    /// A rule asks before it is written.
    WriteAsks,
    WriteDenied,
    ReadDenied,
}
