//! From the changes that are to be taken back, and the project as it is, to a plan.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::changed::{Changed, ChangedFiles};
use super::draft::Draft;
use super::other_sessions::OtherSessions;
use super::plan::Plan;
use super::repositories::{self, Reverted};
use super::selection::Request;
use super::{files, unlisted};
use crate::checkpoint::changes::differences_of;
use crate::checkpoint::error::{CheckpointError, Result};
use crate::checkpoint::history::{Change, Checkpoint};
use crate::checkpoint::recorder::{Checkpoints, Opened};
use crate::checkpoint::tree::{Kind, Snapshot, Version, is_same};
use crate::checkpoint::trees::Difference;

/// `changes` are given oldest first, each with its end.
pub(super) fn make_plan(
    checkpoints: &Checkpoints,
    opened: &Opened,
    changes: &[(&Change, Checkpoint)],
    present: &Snapshot,
    request: Request,
) -> Result<Plan> {
    let trees = opened.trees();
    let root = &opened.history.root;
    let mut gathered = Gathered::default();
    let mut reverted = Vec::new();
    for (change, after) in changes {
        let is_undo = change.undo.is_some();
        let mut one = Reverted {
            before: trees.snapshot(change.before.snapshot)?,
            after: trees.snapshot(after.snapshot)?,
            is_undo,
            others: OtherSessions::default(),
            by_repository: BTreeMap::new(),
        };
        if !is_undo {
            one.others = OtherSessions::during(
                &checkpoints.home,
                &checkpoints.session,
                root,
                &trees,
                [change.before, *after],
            );
        }
        for difference in differences_of(&trees, change, after.snapshot, |_| true)? {
            gathered.add(
                difference,
                &mut one,
                (!is_undo).then_some(change.before.time),
            );
        }
        reverted.push(one);
    }
    let (Some(first), Some(last)) = (reverted.first(), reverted.last()) else {
        return Ok(Plan::default());
    };

    hold_moved_files(opened, &gathered.uncopied, present)?;
    let mut draft = Draft::new(&trees, &opened.store.held, root, present, request);
    let files = ChangedFiles {
        paths: gathered.paths,
        before: &first.before,
        after: &last.after,
        restored_elsewhere: gathered.of_repositories,
    };
    files::plan(&mut draft, &files)?;
    repositories::plan(&mut draft, &reverted)?;
    let turns = reverted.iter().filter(|change| !change.is_undo);
    let times: Vec<_> = turns
        .map(|turn| turn.before.taken_at..=turn.after.taken_at)
        .collect();
    if let Some(project) = present.project.as_ref().filter(|_| !times.is_empty()) {
        unlisted::name_changed_folders(&mut draft, Path::new(""), project, &times)?;
    }
    draft.finish()
}

/// The differences of all the changes, as far as they are judged together.
#[derive(Default)]
struct Gathered {
    paths: BTreeMap<PathBuf, Changed>,
    /// For each inode, the start of the first turn that has touched it. A later turn may only have renamed the file.
    first_touched: HashMap<u64, SystemTime>,
    /// The files without a copy that are no longer where they were.
    uncopied: HashSet<Version>,
    /// The files that have left a git folder.
    of_repositories: HashSet<Version>,
}

impl Gathered {
    fn add(&mut self, difference: Difference, change: &mut Reverted, started: Option<SystemTime>) {
        let Difference { before, after, .. } = &difference;
        if let Some(old) = before
            .as_ref()
            .filter(|old| !after.as_ref().is_some_and(|new| new.has_content_of(old)))
        {
            if let Kind::Uncopied(_) = old.kind {
                self.uncopied.insert(old.stamp.version);
            }
            if difference.repository.is_some() && after.is_none() {
                self.of_repositories.insert(old.stamp.version);
            }
        }
        if let Some(git_dir) = &difference.repository {
            return change
                .by_repository
                .entry(git_dir.clone())
                .or_default()
                .push(difference);
        }
        let started = match (started, after.as_ref().map(|node| node.stamp.version.inode)) {
            (Some(started), Some(inode @ 1..)) => {
                Some(*self.first_touched.entry(inode).or_insert(started))
            }
            _ => started,
        };
        let claim = change.others.claim(&difference.path);
        match self.paths.entry(difference.path.clone()) {
            Entry::Vacant(entry) => {
                entry.insert(Changed {
                    difference,
                    is_edited_in_between: false,
                    claim,
                    started,
                });
            }
            Entry::Occupied(entry) => {
                let earlier = entry.into_mut();
                earlier.is_edited_in_between |=
                    !is_same(earlier.difference.after.as_ref(), before.as_ref());
                earlier.difference.after = difference.after;
                earlier.claim = claim.max(earlier.claim.clone());
            }
        }
    }
}

/// A large file that was only moved is held by no link, because it is still in the project. It gets one now.
fn hold_moved_files(opened: &Opened, wanted: &HashSet<Version>, present: &Snapshot) -> Result<()> {
    let held = &opened.store.held;
    opened.trees().for_each_gap(present, |path, gap| {
        let (path, version) = (opened.history.root.join(path), gap.stamp.version);
        if wanted.contains(&version) {
            // If it cannot be held, the plan keeps it where it is, and says so.
            _ = held
                .link(&path, version)
                .or_else(|_| held.copy(&path, version));
        }
    })
}

/// Reads every copy that a plan relies on. Returns false if one is damaged, which is then set aside.
pub(super) fn verify(opened: &Opened, plan: &Plan) -> Result<bool> {
    opened.progress.begin("checking the copies");
    let mut is_whole = true;
    for node in plan
        .steps
        .iter()
        .flat_map(|step| step.from.iter().chain(&step.to))
    {
        if let Kind::File(id) = node.kind {
            match opened.store.objects.copy_to(id, io::sink()) {
                Err(CheckpointError::Damaged) => is_whole = false,
                read => read?,
            }
            opened.progress.count_files(1);
        }
    }
    Ok(is_whole)
}
