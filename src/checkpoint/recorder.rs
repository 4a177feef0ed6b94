//! A session's checkpoints, one before and one after each turn. Everything here blocks the thread.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::error::CheckpointError;
use super::history::{Change, History};
use super::snapshot::{Exclusions, Snapshot};
use super::store::{Store, find_git, git_in};
use crate::config::repository::Checkout;
use crate::config::{Config, Home};
use crate::os::paths::{canonical_or_same, user_home};
use crate::runlog::session_folder::SessionFolder;

/// The times of files come from a clock that ticks this coarsely at worst.
const FILE_CLOCK_LAG: Duration = Duration::from_millis(10);

pub(crate) struct Checkpoints {
    pub(super) home: Home,
    pub(super) session: SessionFolder,
    pub(super) exclusions: Exclusions,
    root: PathBuf,
}

impl Checkpoints {
    pub fn new(config: &Config, home: &Home, session: &SessionFolder) -> Self {
        Self {
            home: home.clone(),
            session: session.clone(),
            exclusions: Exclusions::new(config, home),
            root: config.root.clone(),
        }
    }

    /// The history is read under the store's lock, because `wireward undo` may run beside a session.
    pub(super) fn open(&self) -> Result<(Store, History), CheckpointError> {
        let first_read = match History::read(&self.session)? {
            Some(history) => history,
            None => History::new(self.root.clone(), self.work_tree()?),
        };
        let store = Store::open(&self.home, &first_read)?;
        Ok((store, History::read(&self.session)?.unwrap_or(first_read)))
    }

    /// The repository around a project has a say in what is ignored, unless it ignores the whole project.
    fn work_tree(&self) -> Result<PathBuf, CheckpointError> {
        if canonical_or_same(&user_home()).starts_with(&self.root) {
            return Err(CheckpointError::TooWide(self.root.clone()));
        }
        let Some(checkout) =
            Checkout::around(&self.root).filter(|checkout| checkout.top != self.root)
        else {
            return Ok(self.root.clone());
        };
        let checked = git_in(&find_git(&self.root)?, &self.root)
            .args(["check-ignore", "-q", "."])
            .stderr(Stdio::null())
            .status()?;
        Ok(if checked.code() == Some(1) {
            checkout.top
        } else {
            self.root.clone()
        })
    }

    pub(super) fn record(
        &self,
        store: &Store,
        required: &[PathBuf],
    ) -> Result<String, CheckpointError> {
        Ok(self.take_snapshot(store, required)?.tree)
    }

    fn take_snapshot(
        &self,
        store: &Store,
        required: &[PathBuf],
    ) -> Result<Snapshot, CheckpointError> {
        let snapshot = store.snapshot(&self.exclusions, required)?;
        store.keep(&self.session, &snapshot.tree)?;
        Ok(snapshot)
    }

    pub fn begin_turn(&self, turn: u64) -> Result<(), CheckpointError> {
        let (store, mut history) = self.open()?;
        let started = SystemTime::now()
            .checked_sub(FILE_CLOCK_LAG)
            .filter(|time| *time > UNIX_EPOCH);
        let snapshot = self.take_snapshot(&store, &[])?;
        history.changes.push(Change {
            turn,
            is_undo: false,
            before: snapshot.tree,
            after: None,
            started,
            skipped: snapshot
                .skipped
                .iter()
                .map(|path| path.to_string_lossy().into_owned())
                .collect(),
        });
        Ok(history.save(&self.session)?)
    }

    /// Returns the files that the turn has changed.
    pub fn end_turn(&self, turn: u64) -> Result<Vec<String>, CheckpointError> {
        let (store, mut history) = self.open()?;
        let change = history
            .changes
            .iter_mut()
            .rfind(|change| change.turn == turn && change.after.is_none())
            .ok_or(CheckpointError::NoSuchTurn)?;
        let after = change.after.insert(self.record(&store, &[])?);
        let changed_files = store.changed_files(&change.before, after)?;
        history.save(&self.session)?;
        Ok(changed_files)
    }

    /// Returns the store, and each change with its tree after it. A turn that has not ended reaches to the next
    /// checkpoint, or to the present.
    pub fn changes(&self) -> Result<(Store, Vec<(Change, String)>), CheckpointError> {
        History::read(&self.session)?.ok_or(CheckpointError::NotRecorded)?;
        let (store, history) = self.open()?;
        let mut changes = Vec::new();
        for (position, change) in history.changes.iter().enumerate() {
            let after = match history.tree_after(position) {
                Some(tree) => tree.clone(),
                None => self.record(&store, &[])?,
            };
            changes.push((change.clone(), after));
        }
        Ok((store, changes))
    }
}
