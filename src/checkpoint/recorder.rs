//! A session's checkpoints, one before and one after each turn. Everything here blocks the thread.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use tokio_util::sync::CancellationToken;

use super::changes::{differences_of, names_of};
use super::coverage::{Coverage, TurnWithGaps};
use super::error::{CheckpointError, Result};
use super::history::{self, Checkpoint, Header, History};
use super::scan::{self, Exclusions, Limits, Purpose};
use super::store::{self, Access, Store, set_aside};
use super::tree::{Id, Kind, Node, Omission, Snapshot};
use super::trees::{Difference, Trees};
use super::{migration, sweep};
use crate::config::Home;
use crate::os::paths::{canonical_or_same, user_home};
use crate::os::progress::Progress;
use crate::policy::Policy;
use crate::runlog::session_folder::SessionFolder;

pub(crate) struct Checkpoints {
    pub(super) home: Home,
    pub(super) session: SessionFolder,
    pub(super) limits: Limits,
    pub coverage: Arc<Coverage>,
    exclusions: Exclusions,
    root: PathBuf,
}

/// What the checkpoint before a turn has found.
#[derive(Debug, Default)]
pub(crate) struct TurnStart {
    /// The files that undo has changed since the model was last told.
    pub undone_files: Vec<String>,
    /// The first of the paths that are too much to copy and cannot be held either.
    pub unprotected: Option<PathBuf>,
}

/// A locked store, with the session's history.
pub(super) struct Opened<'a> {
    pub store: Store,
    pub history: History,
    pub progress: &'a Progress,
    checkpoints: &'a Checkpoints,
}

impl Checkpoints {
    pub fn new(root: &Path, policy: Arc<Policy>, home: &Home, session: &SessionFolder) -> Self {
        Self {
            home: home.clone(),
            session: session.clone(),
            limits: Limits::DEFAULT,
            coverage: Arc::default(),
            exclusions: Exclusions::new(root, policy, home),
            root: root.to_owned(),
        }
    }

    pub(super) fn open<'a>(
        &'a self,
        access: Access,
        progress: &'a Progress,
        cancelled: &CancellationToken,
    ) -> Result<Opened<'a>> {
        migration::migrate(&self.home, &self.session, progress, cancelled)?;
        let root = match Header::read(&self.session)? {
            Some(header) => header.root,
            None if is_too_wide(&self.root) => {
                return Err(CheckpointError::TooWide(self.root.clone()));
            }
            None => self.root.clone(),
        };
        progress.begin("waiting for another wireward that uses the checkpoints");
        let store = Store::open(store::folder_of(&self.home, &root), access, cancelled)?;
        let history = History::read(&self.session)?.unwrap_or_else(|| {
            let inode = root.metadata().ok().map(|folder| folder.ino());
            History::new(&root, inode, scan::outer_repository(&root))
        });
        Ok(Opened {
            store,
            history,
            progress,
            checkpoints: self,
        })
    }

    /// Works like [`Self::open`], for a session that must have checkpoints already.
    pub(super) fn open_recorded<'a>(
        &'a self,
        access: Access,
        progress: &'a Progress,
    ) -> Result<Opened<'a>> {
        Header::read(&self.session)?
            .ok_or_else(|| CheckpointError::NotRecorded(self.session.id.clone()))?;
        self.open(access, progress, &CancellationToken::new())
    }

    pub fn begin_turn(
        &self,
        turn: u64,
        progress: &Progress,
        cancelled: &CancellationToken,
    ) -> Result<TurnStart> {
        self.coverage.end();
        let mut opened = match self.open(Access::Shared, progress, cancelled) {
            Err(CheckpointError::DamagedHistory { .. }) => {
                set_aside(&history::path_of(&self.session));
                self.open(Access::Shared, progress, cancelled)?
            }
            opened => opened?,
        };
        opened.store.register(&self.home, &self.session)?;
        let hold = opened.store.held.begin()?;
        let (before, snapshot) =
            opened.record(Purpose::Opening, opened.store.summary().latest, cancelled)?;
        let unprotected = opened.hold_uncopied_files(&snapshot)?;
        opened.history.begin(turn, before, None);
        opened.save()?;
        let undone_files = opened.undone_files_to_announce();
        let mut tops = snapshot.project.iter().chain(&snapshot.outer_repository);
        let has_gaps = tops.any(Node::has_gaps);
        self.coverage.begin(has_gaps.then(|| TurnWithGaps {
            root: opened.history.root,
            snapshot,
            held: opened.store.held.clone(),
            objects: opened.store.unlock(),
            _hold: hold,
        }));
        Ok(TurnStart {
            undone_files,
            unprotected,
        })
    }

    /// Returns the files that the turn has changed. `cancelled` ends only the wait for the store.
    pub fn end_turn(
        &self,
        turn: u64,
        is_model_told: bool,
        progress: &Progress,
        cancelled: &CancellationToken,
    ) -> Result<Vec<String>> {
        self.coverage.end();
        let mut opened = self.open(Access::Shared, progress, cancelled)?;
        let changes = &opened.history.changes;
        let position = changes
            .iter()
            .rposition(|change| change.turn == turn && change.after.is_none());
        let position = position.ok_or(CheckpointError::NoSuchTurn(turn))?;
        let before = changes[position].before.snapshot;
        let (after, snapshot) =
            opened.record(Purpose::Closing, Some(before), &CancellationToken::new())?;
        opened.history.changes[position].end(after);
        let changes = opened.history.changes.iter_mut();
        for undo in changes.filter_map(|change| change.undo.as_mut()) {
            undo.is_model_told |= is_model_told;
        }
        opened.save()?;
        opened.release_held_files(&snapshot)?;
        let changed =
            opened
                .trees()
                .differences_where(before, after.snapshot, Difference::is_shown)?;

        let folder = store::folder_of(&self.home, &opened.history.root);
        let is_full = opened.store.summary().bytes > self.limits.store_bytes;
        drop(opened);
        // If another session is using the store, a later turn makes room.
        if is_full && let Some(store) = Store::try_open(&folder, Access::Exclusive)? {
            progress.begin("deleting old checkpoints");
            let known = sweep::sessions_by_store(&self.home)
                .remove(&folder)
                .unwrap_or_default();
            sweep::sweep(&self.home, store, &known, self.limits.store_bytes / 4 * 3)?;
        }
        Ok(names_of(&changed))
    }
}

impl Opened<'_> {
    pub fn trees(&self) -> Trees<'_> {
        Trees::new(
            &self.store.objects,
            self.history.outer_repository.as_deref(),
        )
    }

    pub fn save(&self) -> Result<()> {
        Ok(self.history.save(&self.checkpoints.session)?)
    }

    pub fn record(
        &self,
        purpose: Purpose,
        previous: Option<Id>,
        cancelled: &CancellationToken,
    ) -> Result<(Checkpoint, Snapshot)> {
        self.progress.begin("taking a checkpoint");
        let snapshot = scan::scan(&scan::Request {
            store: &self.store,
            history: &self.history,
            exclusions: &self.checkpoints.exclusions,
            limits: &self.checkpoints.limits,
            purpose,
            previous,
            progress: self.progress,
            cancelled,
        })?;
        let checkpoint = Checkpoint {
            snapshot: self.store.objects.put(&snapshot)?,
            time: UNIX_EPOCH + Duration::from_nanos(snapshot.taken_at.max(0) as u64),
        };
        self.store.update_summary(Some(checkpoint.snapshot))?;
        Ok((checkpoint, snapshot))
    }

    /// Returns the first path that is too much to copy, and could not be held.
    fn hold_uncopied_files(&self, snapshot: &Snapshot) -> Result<Option<PathBuf>> {
        let mut links_left = self.checkpoints.limits.links;
        let mut unprotected = None;
        self.trees()
            .for_each_gap(snapshot, |path: &Path, gap: &Node| {
                let may_link = match gap.kind {
                    Kind::Uncopied(Omission::OverBudget) => links_left
                        .checked_sub(1)
                        .map(|left| links_left = left)
                        .is_some(),
                    Kind::Uncopied(_) => true,
                    _ => false,
                };
                let file = self.history.root.join(path);
                let is_held = may_link && self.store.held.link(&file, gap.stamp.version).is_ok();
                let is_too_much = matches!(
                    gap.kind,
                    Kind::Uncopied(Omission::Large | Omission::OverBudget)
                        | Kind::Unlisted(Omission::OverBudget)
                );
                if is_too_much && !is_held {
                    unprotected.get_or_insert_with(|| self.history.root.join(path));
                }
            })?;
        Ok(unprotected)
    }

    pub fn release_held_files(&self, present: &Snapshot) -> Result<()> {
        if self.store.held.is_empty() {
            return Ok(());
        }
        let mut in_project = HashSet::new();
        self.trees().for_each_gap(present, |_, gap| {
            in_project.insert(gap.stamp.version);
        })?;
        Ok(self.store.held.release(&in_project)?)
    }

    /// Lists the files that were changed by undos of which the model has not been told.
    fn undone_files_to_announce(&self) -> Vec<String> {
        let trees = self.trees();
        let is_file = |difference: &Difference| {
            difference.repository.is_none() && difference.nodes().any(|node| !node.is_folder())
        };
        let mut differences = Vec::new();
        for change in &self.history.changes {
            if let (Some(undo), Some(after)) = (&change.undo, change.after)
                && !undo.is_model_told
            {
                // A damaged undo must not cost this turn its checkpoint.
                differences.extend(
                    differences_of(&trees, change, after.snapshot, is_file).unwrap_or_default(),
                );
            }
        }
        let mut names = names_of(&differences);
        names.dedup();
        names
    }
}

pub(super) fn is_too_wide(root: &Path) -> bool {
    canonical_or_same(&user_home()).starts_with(root)
}
