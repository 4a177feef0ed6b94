//! The file `checkpoints.json`, which lists a session's recorded changes.

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::error::{CheckpointError, Result};
use super::tree::Id;
use crate::os::files::{read_json, replace_private};
use crate::runlog::session_folder::SessionFolder;

const FILE_NAME: &str = "checkpoints.json";
pub(super) const VERSION: u32 = 2;

/// What every version of the file has.
#[derive(Debug, Deserialize)]
pub(crate) struct Header {
    pub(super) version: u32,
    /// The project's folder.
    pub root: PathBuf,
    /// The inode of that folder, by which it is known after a rename.
    pub root_inode: Option<u64>,
}

/// The store's lock must be held from reading this to saving it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct History {
    version: u32,
    pub root: PathBuf,
    pub root_inode: Option<u64>,
    /// The project's git folder, if that lies outside the project.
    pub outer_repository: Option<PathBuf>,
    pub changes: Vec<Change>,
}

/// A turn or an undo, with the snapshots around it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Change {
    /// For an undo, this is the first of the turns that it is about.
    pub turn: u64,
    pub before: Checkpoint,
    /// This is `None` until the change has ended.
    pub after: Option<Checkpoint>,
    /// Whether it never ended, so that `after` is a later checkpoint and includes whatever came in between.
    pub is_cut_off: bool,
    /// Whether the store no longer has its snapshots.
    pub is_expired: bool,
    /// Whether it was converted from version 1, and so knows no ignored file, mode or repository.
    pub is_migrated: bool,
    pub undo: Option<Undo>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub snapshot: Id,
    /// When the scan began, by the clock that stamps files.
    pub time: SystemTime,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Undo {
    /// The positions of the changes that it takes back.
    pub reverts: Vec<usize>,
    /// This is `None` for an undo that was migrated from version 1.
    pub plan: Option<Id>,
    pub moves_commits: bool,
    /// The number of the session's latest turn at the time.
    pub latest_turn: u64,
    pub is_model_told: bool,
}

pub(super) fn path_of(session: &SessionFolder) -> PathBuf {
    session.path.join(FILE_NAME)
}

/// Reads the file as the type of one version. Returns `None` if the session has no checkpoints.
pub(super) fn read_as<T: serde::de::DeserializeOwned>(
    session: &SessionFolder,
) -> Result<Option<T>> {
    let path = path_of(session);
    read_json(&path).map_err(|cause| match cause.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => {
            CheckpointError::DamagedHistory { path, cause }
        }
        _ => cause.into(),
    })
}

impl Header {
    pub fn read(session: &SessionFolder) -> Result<Option<Self>> {
        read_as(session)
    }
}

impl History {
    pub fn new(root: &Path, root_inode: Option<u64>, outer_repository: Option<PathBuf>) -> Self {
        Self {
            version: VERSION,
            root: root.to_owned(),
            root_inode,
            outer_repository,
            changes: Vec::new(),
        }
    }

    /// A file of version 1 must have been migrated.
    pub fn read(session: &SessionFolder) -> Result<Option<Self>> {
        match Header::read(session)? {
            Some(header) if header.version > VERSION => {
                Err(CheckpointError::NewerFormat(path_of(session)))
            }
            _ => read_as(session),
        }
    }

    pub fn save(&self, session: &SessionFolder) -> io::Result<()> {
        replace_private(&path_of(session), serde_json::to_vec(self)?)
    }

    /// Adds a change that has just begun. One that has never ended now reaches up to it.
    pub fn begin(&mut self, turn: u64, before: Checkpoint, undo: Option<Undo>) {
        self.cut_off_at(before);
        self.changes.push(Change {
            turn,
            before,
            after: None,
            is_cut_off: false,
            is_expired: false,
            is_migrated: false,
            undo,
        });
    }

    pub fn cut_off_at(&mut self, checkpoint: Checkpoint) {
        for change in self
            .changes
            .iter_mut()
            .filter(|change| change.after.is_none())
        {
            change.after = Some(checkpoint);
            change.is_cut_off = true;
        }
    }

    pub fn interrupted_undo(&self) -> Option<&Change> {
        let last = self.changes.last()?;
        let is_planned = last.undo.as_ref().is_some_and(|undo| undo.plan.is_some());
        (is_planned && last.after.is_none()).then_some(last)
    }

    /// Lists, for each change, the undos that have taken it back and have not been taken back themselves.
    pub fn undos_in_effect(&self) -> Vec<Vec<&Undo>> {
        let mut undos: Vec<Vec<&Undo>> = vec![Vec::new(); self.changes.len()];
        for (position, change) in self.changes.iter().enumerate().rev() {
            if let Some(undo) = &change.undo
                && undos[position].is_empty()
                && change.has_ended()
            {
                for reverted in undo.reverts.iter().filter(|reverted| **reverted < position) {
                    undos[*reverted].push(undo);
                }
            }
        }
        undos
    }
}

impl Change {
    pub fn has_ended(&self) -> bool {
        self.after.is_some() && !self.is_cut_off
    }

    pub fn end(&mut self, after: Checkpoint) {
        self.after = Some(after);
        self.is_cut_off = false;
    }
}

/// Returns when the session's last undo began, if that has failed or was killed.
pub(crate) fn start_of_interrupted_undo(session: &SessionFolder) -> Option<SystemTime> {
    let history = History::read(session).ok()??;
    history.interrupted_undo().map(|change| change.before.time)
}

/// Lists the turns that an undo has taken back, and that no later undo has brought back.
pub(crate) fn undone_turns(session: &SessionFolder) -> Vec<u64> {
    let Ok(Some(history)) = History::read(session) else {
        return Vec::new();
    };
    let changes = history.changes.iter().zip(history.undos_in_effect());
    changes
        .filter(|(change, undos)| change.undo.is_none() && !undos.is_empty())
        .map(|(change, _)| change.turn)
        .collect()
}
