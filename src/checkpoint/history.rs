//! The file `checkpoints.json`, which lists a session's recorded changes.

use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::os::files::{read_json, replace_private};
use crate::runlog::session_folder::SessionFolder;

const FILE_NAME: &str = "checkpoints.json";
const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct History {
    version: u32,
    /// The project's folder.
    pub root: PathBuf,
    /// The folder from which the recorded paths start. It is the top of the repository around the project.
    pub(super) work_tree: PathBuf,
    pub changes: Vec<Change>,
}

/// The ids of the git trees before and after a turn, or an undo.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Change {
    pub turn: u64,
    pub is_undo: bool,
    pub before: String,
    /// This is `None` while the turn runs, and if it was cut off.
    pub after: Option<String>,
    /// No file that the turn has created is older than this. An undo has no such time.
    pub(super) started: Option<SystemTime>,
    /// The files that were too large or unreadable when the turn began.
    pub(super) skipped: Vec<String>,
}

impl History {
    pub(super) fn new(root: PathBuf, work_tree: PathBuf) -> Self {
        Self {
            version: VERSION,
            root,
            work_tree,
            changes: Vec::new(),
        }
    }

    pub fn read(session: &SessionFolder) -> io::Result<Option<Self>> {
        let path = session.path.join(FILE_NAME);
        read_json(&path)
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
    }

    /// Returns the tree that a change has led to. One that was cut off reaches to the next checkpoint, if there is one.
    pub(super) fn tree_after(&self, position: usize) -> Option<&String> {
        let next = self.changes.get(position + 1);
        self.changes[position]
            .after
            .as_ref()
            .or(next.map(|next| &next.before))
    }

    pub(super) fn save(&self, session: &SessionFolder) -> io::Result<()> {
        replace_private(&session.path.join(FILE_NAME), serde_json::to_vec(self)?)
    }
}
