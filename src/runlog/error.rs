//! The error of the log's reader and writer.

use std::io;
use std::path::{Path, PathBuf};

/// A run log could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} the run log {}: {cause}", path.display())]
#[non_exhaustive]
pub struct LogError {
    action: &'static str,
    /// The log's file.
    pub path: PathBuf,
    /// What the operating system said.
    pub cause: io::Error,
}

impl LogError {
    /// `action` is a verb, such as `read`.
    pub(super) fn new(action: &'static str, path: &Path, cause: io::Error) -> Self {
        Self {
            action,
            path: path.to_owned(),
            cause,
        }
    }
}
