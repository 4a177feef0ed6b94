//! The folders that a session works in.

use std::path::PathBuf;

use crate::call::PathContext;

/// All of these paths are canonical.
#[derive(Debug, Clone)]
pub(crate) struct Workspace {
    /// The project's folder, or the work dir if there is no project.
    pub root: PathBuf,
    /// The folders given with `--add-dir`.
    pub added_folders: Vec<PathBuf>,
    pub paths: PathContext,
}
