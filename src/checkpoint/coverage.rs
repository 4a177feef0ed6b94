//! Telling the policy which files undo could not bring back.

use std::fmt;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::error::Result;
use super::scan::{Limits, is_made_by_tool};
use super::store::{Held, Hold, Objects};
use super::tree::{Kind, Node, Snapshot};
use super::trees::{Lookup, Trees};
use crate::config::Home;
use crate::os::threads::lock;
use crate::policy::{Harm, UndoGaps};

/// What the checkpoint of the running turn lacks. Between turns, and in most projects, that is nothing.
#[derive(Default)]
pub(crate) struct Coverage {
    with_gaps: Mutex<Option<Arc<TurnWithGaps>>>,
    has_checkpoint: AtomicBool,
}

pub(super) struct TurnWithGaps {
    pub root: PathBuf,
    pub snapshot: Snapshot,
    pub objects: Objects,
    pub held: Held,
    pub _hold: Hold,
}

impl fmt::Debug for Coverage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Coverage").finish_non_exhaustive()
    }
}

impl Coverage {
    pub(super) fn begin(&self, turn: Option<TurnWithGaps>) {
        *lock(&self.with_gaps) = turn.map(Arc::new);
        self.has_checkpoint.store(true, Ordering::Relaxed);
    }

    pub(super) fn end(&self) {
        self.has_checkpoint.store(false, Ordering::Relaxed);
        *lock(&self.with_gaps) = None;
    }

    fn turn(&self) -> Option<Arc<TurnWithGaps>> {
        lock(&self.with_gaps).clone()
    }

    pub fn has_gaps(&self) -> bool {
        lock(&self.with_gaps).is_some()
    }

    /// Holds a file by a copy instead of a link, for a program that refuses a file with two names.
    pub fn unlink(&self, path: &Path) -> io::Result<()> {
        let Some(turn) = self.turn() else {
            return Ok(());
        };
        match turn.lookup(path).map_err(io::Error::other)?.found() {
            Some(node) if turn.is_held(&node) && path.metadata()?.nlink() > 1 => {
                turn.held.copy(path, node.stamp.version)
            }
            _ => Ok(()),
        }
    }
}

impl TurnWithGaps {
    fn trees(&self) -> Trees<'_> {
        Trees::new(&self.objects, None)
    }

    fn lookup(&self, path: &Path) -> Result<Lookup> {
        match path.strip_prefix(&self.root) {
            Ok(inner) => self.trees().lookup(&self.snapshot, inner),
            Err(_) => Ok(Lookup::Absent),
        }
    }

    fn is_held(&self, node: &Node) -> bool {
        matches!(node.kind, Kind::Uncopied(_)) && self.held.has(node.stamp.version)
    }

    fn first_lost(&self, path: &Path, harm: Harm) -> Result<Option<PathBuf>> {
        let node = match self.lookup(path)? {
            Lookup::Found(node) => node,
            Lookup::Below(folder) if folder.is_gap() && path.exists() => {
                return Ok(Some(path.to_owned()));
            }
            Lookup::Below(_) | Lookup::Absent => return Ok(None),
        };
        self.trees().find_gap(path, &node, &mut |path, gap| {
            let is_gone = path.symlink_metadata().is_err();
            if is_gone || (harm == Harm::Deletion && self.is_held(gap)) {
                return ControlFlow::Continue(());
            }
            ControlFlow::Break(path.to_owned())
        })
    }
}

impl UndoGaps for Coverage {
    fn has_checkpoint(&self) -> bool {
        self.has_checkpoint.load(Ordering::Relaxed)
    }

    /// If the checkpoint cannot be read, the path itself counts as lost.
    fn first_lost(&self, path: &Path, harm: Harm) -> Option<PathBuf> {
        let found = self.turn()?.first_lost(path, harm);
        found.unwrap_or_else(|_| Some(path.to_owned()))
    }
}

/// What a checkpoint would lack if it were taken now, for `wireward check`. Only the sizes of files are looked at.
#[derive(Debug)]
pub(crate) struct ExpectedCoverage {
    root: PathBuf,
    /// The device on which files can be held by a link.
    store_device: Option<u64>,
}

impl ExpectedCoverage {
    pub fn new(root: &Path, home: &Home) -> Self {
        let existing = home
            .checkpoints()
            .ancestors()
            .find_map(|folder| folder.metadata().ok());
        Self {
            root: root.to_owned(),
            store_device: existing.map(|folder| folder.dev()),
        }
    }
}

impl UndoGaps for ExpectedCoverage {
    fn has_checkpoint(&self) -> bool {
        true
    }

    fn first_lost(&self, path: &Path, harm: Harm) -> Option<PathBuf> {
        let inner = path.strip_prefix(&self.root).ok()?;
        let can_be_held = Some(path.metadata().ok()?.dev()) == self.store_device;
        let mut folders = inner
            .ancestors()
            .filter(|folder| folder.file_name().is_some());
        if (harm == Harm::Deletion && can_be_held)
            || folders.any(|folder| is_made_by_tool(&self.root.join(folder)))
        {
            return None;
        }
        let mut walker = ignore::WalkBuilder::new(path);
        walker
            .standard_filters(false)
            .filter_entry(|entry| !is_made_by_tool(entry.path()));
        let is_large = |entry: &ignore::DirEntry| {
            entry
                .metadata()
                .is_ok_and(|file| file.len() > Limits::DEFAULT.file_bytes)
        };
        Some(walker.build().flatten().find(is_large)?.into_path())
    }
}
