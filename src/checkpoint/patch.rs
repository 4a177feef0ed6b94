//! A session's changes as diffs in git's format. They are for reading, and leave out what git ignores.

use std::collections::{HashMap, HashSet};
use std::io::Cursor;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tokio_util::sync::CancellationToken;

use super::changes::{differences_of, names_of};
use super::error::{CheckpointError, Result};
use super::history::History;
use super::recorder::Checkpoints;
use super::scan::Purpose;
use super::store::{Access, Objects};
use super::tree::{Kind, Node};
use super::trees::{Difference, Trees};
use crate::diff::{Sink, Text, USUAL_CONTEXT, write_hunks};
use crate::os::progress::Progress;
use crate::text::one_line;

/// A session's changes. The store is not locked meanwhile, because a reader may take their time.
pub(crate) struct Patches {
    objects: Objects,
    history: History,
}

/// What one turn, or one undo, has changed.
pub(crate) struct Patch<'a> {
    pub turn: u64,
    pub is_undo: bool,
    /// If it has not, the patch includes whatever was changed up to the next checkpoint, or up to now.
    pub has_ended: bool,
    differences: Vec<Difference>,
    objects: &'a Objects,
}

impl Patches {
    pub fn of(checkpoints: &Checkpoints, progress: &Progress) -> Result<Self> {
        let mut opened = checkpoints.open_recorded(Access::Shared, progress)?;
        if let Some(open) = opened
            .history
            .changes
            .last()
            .filter(|change| change.after.is_none())
        {
            let previous = Some(open.before.snapshot);
            let (now, snapshot) =
                opened.record(Purpose::Closing, previous, &CancellationToken::new())?;
            // A project that was renamed or deleted since says nothing of what the turn has done.
            if snapshot.project.is_some() {
                opened.history.cut_off_at(now);
            }
        }
        Ok(Self {
            objects: opened.store.unlock(),
            history: opened.history,
        })
    }

    /// Changes that show nothing are left out. One whose checkpoints are gone gives [`CheckpointError::Expired`].
    pub fn iter(&self) -> impl Iterator<Item = Result<Patch<'_>>> {
        let trees = Trees::new(&self.objects, None);
        self.history.changes.iter().filter_map(move |change| {
            let differences = match differences_of(
                &trees,
                change,
                change.after?.snapshot,
                Difference::is_shown,
            ) {
                _ if change.is_expired => return Some(Err(CheckpointError::Expired(change.turn))),
                Err(CheckpointError::Damaged) => {
                    return Some(Err(CheckpointError::Expired(change.turn)));
                }
                Err(error) => return Some(Err(error)),
                Ok(differences) => differences,
            };
            (!differences.is_empty()).then_some(Ok(Patch {
                turn: change.turn,
                is_undo: change.undo.is_some(),
                has_ended: change.has_ended(),
                differences,
                objects: &self.objects,
            }))
        })
    }
}

/// A file or a link on one side of a diff.
type Side<'a> = Option<(&'a Path, &'a Node)>;

fn sides(difference: &Difference) -> [Side<'_>; 2] {
    [&difference.before, &difference.after].map(|node| {
        let node = node
            .as_ref()
            .filter(|node| !node.is_folder() && node.kind != Kind::Special)?;
        Some((difference.path.as_path(), node))
    })
}

impl Patch<'_> {
    pub fn files(&self) -> Vec<String> {
        names_of(&self.differences)
    }

    /// Gives each line of the diff to `sink`, until that fails.
    pub fn write(&self, sink: Sink) -> std::io::Result<()> {
        let renames = self.renames();
        let sources: HashSet<_> = renames.values().map(|(path, _)| *path).collect();
        for [before, after] in self.differences.iter().map(sides) {
            match (before, after) {
                (Some((path, _)), None) if sources.contains(path) => {}
                (None, Some((path, _))) => {
                    self.write_file(renames.get(path).copied(), after, sink)?
                }
                _ => self.write_file(before, after, sink)?,
            }
        }
        Ok(())
    }

    /// Pairs new files with deleted ones that had the same content.
    fn renames(&self) -> HashMap<&Path, (&Path, &Node)> {
        let id_of = |node: &Node| match node.kind {
            Kind::File(id) if node.stamp.version.size > 0 => Some(id),
            _ => None,
        };
        let mut deleted = HashMap::new();
        for sides in self.differences.iter().map(sides) {
            if let [Some(old), None] = sides {
                deleted.extend(id_of(old.1).map(|id| (id, old)));
            }
        }
        let renamed = self
            .differences
            .iter()
            .map(sides)
            .filter_map(|sides| match sides {
                [None, Some((path, node))] => Some((path, deleted.remove(&id_of(node)?)?)),
                _ => None,
            });
        renamed.collect()
    }

    fn write_file(&self, before: Side, after: Side, sink: Sink) -> std::io::Result<()> {
        let name = |side: Side, other: Side| {
            side.or(other)
                .map(|(path, _)| one_line(&path.to_string_lossy()))
        };
        let (old_name, new_name) = (
            name(before, after).unwrap_or_default(),
            name(after, before).unwrap_or_default(),
        );
        let (old, new) = (before.map(|(_, node)| node), after.map(|(_, node)| node));
        sink(&format!("diff --git a/{old_name} b/{new_name}"))?;
        match (old.map(git_mode), new.map(git_mode)) {
            (None, Some(mode)) => sink(&format!("new file mode {mode:o}"))?,
            (Some(mode), None) => sink(&format!("deleted file mode {mode:o}"))?,
            (Some(old), Some(new)) if old != new => {
                sink(&format!("old mode {old:o}"))?;
                sink(&format!("new mode {new:o}"))?;
            }
            _ => {}
        }
        if old_name != new_name {
            sink(&format!("rename from {old_name}"))?;
            sink(&format!("rename to {new_name}"))?;
        }
        if old
            .zip(new)
            .is_some_and(|(old, new)| old.has_content_of(new))
        {
            return Ok(());
        }

        let old_label = old.map_or("/dev/null".into(), |_| format!("a/{old_name}"));
        let new_label = new.map_or("/dev/null".into(), |_| format!("b/{new_name}"));
        let (Some(mut old), Some(mut new)) = (self.text_of(old), self.text_of(new)) else {
            return sink(&format!(
                "Files {old_label} and {new_label} differ, and the checkpoints lack the content"
            ));
        };
        if old.is_binary()? || new.is_binary()? {
            return sink(&format!("Binary files {old_label} and {new_label} differ"));
        }
        sink(&format!("--- {old_label}"))?;
        sink(&format!("+++ {new_label}"))?;
        write_hunks(old, new, USUAL_CONTEXT, sink)
    }

    /// Returns `None` if the store lacks the content.
    fn text_of(&self, node: Option<&Node>) -> Option<Text<'_>> {
        let Some(node) = node else {
            return Some(Text::new(Cursor::new([])));
        };
        match &node.kind {
            Kind::File(id) if self.objects.has(*id, node.stamp.version.size) => {
                self.objects.open(*id).ok().map(Text::new)
            }
            Kind::Link(target) => Some(Text::new(Cursor::new(target.as_bytes().to_vec()))),
            _ => None,
        }
    }
}

fn git_mode(node: &Node) -> u32 {
    match node.kind {
        Kind::Link(_) => 0o120_000,
        _ => 0o100_000 | node.mode,
    }
}
