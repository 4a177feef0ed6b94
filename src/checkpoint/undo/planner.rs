//! From the changes that are to be taken back, and the project as it is, to a plan.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::changed::{Changed, ChangedFiles};
use super::draft::Draft;
use super::other_sessions::OtherSessions;
use super::plan::{Plan, Reason};
use super::reverted::Reverted;
use super::selection::Request;
use super::{files, repositories, unlisted};
use crate::checkpoint::changes::{differences_of, plan_of};
use crate::checkpoint::error::{CheckpointError, Result};
use crate::checkpoint::history::{Change, Checkpoint, Undo};
use crate::checkpoint::recorder::{Checkpoints, Opened};
use crate::checkpoint::tree::{Kind, Snapshot, Version, is_same};
use crate::checkpoint::trees::{Difference, Trees};

/// `positions` are those of the changes in the history, oldest first. One that has not ended reaches up to `now`.
pub(super) fn make_plan(
    checkpoints: &Checkpoints,
    opened: &Opened,
    positions: &[usize],
    (now, present): (Checkpoint, &Snapshot),
    request: Request,
) -> Result<Plan> {
    let trees = opened.trees();
    let root = &opened.history.root;
    let undos = opened.history.undos_in_effect();
    let mut gathered = Gathered::default();
    let mut reverted = Vec::new();
    for position in positions {
        let change = &opened.history.changes[*position];
        let after = change.after.unwrap_or(now);
        let mut one = Reverted {
            before: trees.snapshot(change.before.snapshot)?,
            after: trees.snapshot(after.snapshot)?,
            plan: plan_of(&trees, change.undo.as_ref())?,
            others: OtherSessions::default(),
            by_repository: BTreeMap::new(),
        };
        let started = change.undo.is_none().then_some(change.before.time);
        if started.is_some() {
            let (home, session) = (&checkpoints.home, &checkpoints.session);
            let span = [change.before, after];
            one.others = OtherSessions::during(home, session, root, &trees, span);
        }
        for difference in differences_left(&trees, change, after, &undos[*position])? {
            gathered.add(difference, &mut one, started);
        }
        reverted.push(one);
    }
    let (Some(first), Some(last)) = (reverted.first(), reverted.last()) else {
        return Ok(Plan::default());
    };

    hold_moved_files(opened, &gathered.uncopied, present)?;
    let files = ChangedFiles {
        paths: gathered.paths,
        before: &first.before,
        after: &last.after,
        restored_elsewhere: gathered.of_repositories,
    };
    // That a file is blocked shows only at the end, when its twin has been planned to go. So the plan is made again.
    let mut blocked = BTreeSet::new();
    loop {
        let mut draft = Draft::new(&trees, &opened.store.held, root, present, request);
        draft.blocked.clone_from(&blocked);
        files::plan(&mut draft, &files)?;
        repositories::plan(&mut draft, &reverted)?;
        name_changes_in_unlisted_folders(&mut draft, &reverted)?;
        let plan = draft.finish()?;
        let known = blocked.len();
        let in_the_way = plan
            .kept
            .iter()
            .filter(|kept| kept.reason == Reason::InTheWay);
        blocked.extend(in_the_way.map(|kept| kept.path.clone()));
        if blocked.len() == known {
            return Ok(plan);
        }
    }
}

/// Lists a change's differences, without those that `undos` have taken back already.
fn differences_left(
    trees: &Trees,
    change: &Change,
    after: Checkpoint,
    undos: &[&Undo],
) -> Result<Vec<Difference>> {
    let plans: Vec<_> = undos
        .iter()
        .map(|undo| plan_of(trees, Some(undo)))
        .collect::<Result<_>>()?;
    // To a migrated checkpoint, a repository that was there all along would seem new.
    let skips_repositories = change.is_migrated || undos.iter().any(|undo| undo.moves_commits);
    let is_left = |Difference {
                       path, repository, ..
                   }: &Difference| {
        // A migrated undo has no plan, and has left nothing that could be taken back.
        let has_left_it = |plan: &Option<Plan>| {
            plan.as_ref()
                .is_some_and(|plan| plan.step_at(path).is_none() && !plan.replaces(path))
        };
        (repository.is_none() || !skips_repositories) && plans.iter().all(has_left_it)
    };
    differences_of(trees, change, after.snapshot, is_left)
}

fn name_changes_in_unlisted_folders(draft: &mut Draft, reverted: &[Reverted]) -> Result<()> {
    let turns = reverted.iter().filter(|change| change.plan.is_none());
    let times: Vec<_> = turns
        .map(|turn| turn.before.taken_at..=turn.after.taken_at)
        .collect();
    match draft.present.project.as_ref().filter(|_| !times.is_empty()) {
        Some(project) => unlisted::name_changed_folders(draft, Path::new(""), project, &times),
        None => Ok(()),
    }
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
            let of_repository = change.by_repository.entry(git_dir.clone());
            return of_repository.or_default().push(difference);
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
