//! What the first process in a sandbox checks and gives up before it runs a command.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Paths are kept as `OsString`s, which serde can write even if they are not UTF-8.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Restrictions {
    pub(super) writable: Vec<OsString>,
    /// The mounts in folders that a command may have been changing while bubblewrap was at work.
    pub(super) mounts: Vec<ExpectedMount>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ExpectedMount {
    pub path: OsString,
    /// This is `None` if the mount hides a file.
    pub shows: Option<FileId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileId {
    pub device: u64,
    pub inode: u64,
}

impl Restrictions {
    pub(super) fn new(writable: &[PathBuf], mounts: Vec<ExpectedMount>) -> Self {
        Self {
            writable: writable.iter().map(OsString::from).collect(),
            mounts,
        }
    }

    /// One argument can hold only 128 KiB, so the text is cut into several.
    pub(super) fn to_args(&self) -> Vec<String> {
        let json = crate::wire::json::to_json(self);
        json.as_bytes()
            .chunks(64 << 10)
            .map(|chunk| String::from_utf8_lossy(chunk).into_owned())
            .collect()
    }

    pub fn from_args(args: &[OsString]) -> serde_json::Result<Self> {
        serde_json::from_slice(
            &args
                .iter()
                .flat_map(|arg| arg.as_encoded_bytes())
                .copied()
                .collect::<Vec<_>>(),
        )
    }
}
