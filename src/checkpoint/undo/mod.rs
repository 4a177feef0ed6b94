//! Taking recorded changes back, without losing anything.
//!
//! An undo records the project as it is, makes a plan, stores it, and only then changes anything. It is itself a
//! change in the session's history, so a second undo takes it back.

mod apply;
mod changed;
mod databases;
mod draft;
mod files;
mod git_paths;
mod mending;
mod moves;
mod other_sessions;
pub(super) mod plan;
mod planner;
mod ref_moves;
mod ref_words;
mod refs;
mod report;
mod repositories;
mod reverted;
mod selection;
mod unlisted;

use std::io;
use std::path::Path;
use std::time::Duration;

use apply::Setback;
pub(crate) use plan::{Kept, Reason};
use plan::{Plan, note_about};
use refs::LiveRefs;
pub(crate) use report::{Deed, Undone};
pub(crate) use selection::{Request, Turns};
use tokio_util::sync::CancellationToken;

use super::changes::plan_of;
use super::error::{CheckpointError, Result};
use super::history::{Change, Checkpoint, Undo};
use super::recorder::{Checkpoints, Opened};
use super::scan::Purpose;
use super::store::Access;
use super::tree::{Id, Snapshot};
use crate::os::progress::Progress;

const MIGRATED: &str = "Release 0.1.0 made this checkpoint. It holds no ignored files and no repository, so those stay as \
    they are, and a deleted file comes back with the default mode.";

/// Takes changes back, or finishes the session's undo that was interrupted.
///
/// The undo counts as finished only once `tell` has returned, so no crash can swallow what it has left in place.
pub(crate) fn undo(
    checkpoints: &Checkpoints,
    request: Request,
    progress: Progress,
    tell: impl FnOnce(&Undone) -> io::Result<()>,
) -> Result<()> {
    let mut opened = checkpoints.open_recorded(Access::Exclusive, &progress)?;
    let interrupted = interrupted_plan(&opened)?;
    let is_resumed = interrupted.is_some();
    let (plan, reverts) = match interrupted {
        Some(interrupted) => interrupted,
        None => begin(checkpoints, &mut opened, request)?,
    };
    let subject = selection::subject_of(&opened.history, &reverts);
    let turns = || {
        subject
            .turns
            .iter()
            .filter_map(|position| Some(opened.history.changes.get(*position)?.turn))
    };
    let mut undone = Undone {
        turns: turns().min().zip(turns().max()).unwrap_or_default(),
        is_redo: subject.is_undo,
        is_resumed,
        has_acted: !plan.changes_nothing(),
        ..Undone::default()
    };
    carry_out(&opened, &plan, request.is_forced && is_resumed, &mut undone)?;
    if !undone.has_acted {
        progress.end();
        return Ok(tell(&undone)?);
    }

    let position = opened.history.changes.len() - 1;
    let before = opened.history.changes[position].before.snapshot;
    let (after, snapshot) =
        opened.record(Purpose::Closing, Some(before), &CancellationToken::new())?;
    opened.release_held_files(&snapshot)?;
    progress.end();
    tell(&undone)?;
    opened.history.changes[position].end(after);
    opened.save()
}

/// If the plan is damaged, the turn's snapshots still say what is left to do.
fn interrupted_plan(opened: &Opened) -> Result<Option<(Plan, Vec<usize>)>> {
    let Some(undo) = opened
        .history
        .interrupted_undo()
        .and_then(|change| change.undo.as_ref())
    else {
        return Ok(None);
    };
    match plan_of(&opened.trees(), Some(undo)) {
        Err(CheckpointError::Damaged) => Ok(None),
        plan => Ok(plan?.map(|plan| (plan, undo.reverts.clone()))),
    }
}

/// Makes the plan, and adds it to the history unless it changes nothing. Also returns which changes it takes back.
fn begin(
    checkpoints: &Checkpoints,
    opened: &mut Opened,
    request: Request,
) -> Result<(Plan, Vec<usize>)> {
    let session = &checkpoints.session;
    let history = &opened.history;
    let latest_turn = session.read_state()?.turns;
    let reverts = selection::select(history, latest_turn, request)?;
    let changes = || reverts.iter().map(|position| &history.changes[*position]);
    if let Some(expired) = changes().find(|change| change.is_expired) {
        return Err(CheckpointError::Expired(expired.turn));
    }
    let has_open_turn = history
        .changes
        .last()
        .is_some_and(|change| change.after.is_none() && change.undo.is_none());
    if has_open_turn && session.lock(Duration::ZERO).is_err() {
        return Err(CheckpointError::TurnRunning);
    }
    if !request.is_forced && !changes().all(Change::has_ended) {
        return Err(CheckpointError::Unfinished);
    }
    let (Some(first), Some(last)) = (changes().next(), changes().next_back()) else {
        return Err(CheckpointError::NoSuchTurn(latest_turn));
    };
    let turn = first.turn;

    let known = last.after.unwrap_or(last.before).snapshot;
    let (present, mut plan) =
        plan_with_whole_copies(checkpoints, opened, &reverts, known, request)?;
    if changes().any(|change| change.is_migrated) {
        plan.notes.push(MIGRATED.into());
    }
    if let Turns::From(first) = request.turns {
        let unrecorded =
            (first..=latest_turn).filter(|turn| !changes().any(|change| change.turn == *turn));
        plan.notes.extend(unrecorded.map(|turn| {
            format!("Turn {turn} has no checkpoint, so whatever it has changed stays.")
        }));
    }
    if !plan.changes_nothing() {
        let undo = Undo {
            reverts: reverts.clone(),
            plan: Some(opened.store.objects.put(&plan)?),
            moves_commits: request.moves_commits,
            latest_turn,
            is_model_told: false,
        };
        opened.history.begin(turn, present, Some(undo));
        opened.save()?;
    }
    Ok((plan, reverts))
}

/// A damaged copy is set aside when it is found. So a second plan copies that file again, or knows that it is lost.
///
/// `known` is the latest snapshot of the changes.
fn plan_with_whole_copies(
    checkpoints: &Checkpoints,
    opened: &Opened,
    reverts: &[usize],
    known: Id,
    request: Request,
) -> Result<(Checkpoint, Plan)> {
    for _ in 0..2 {
        let (now, present) =
            opened.record(Purpose::Undoing, Some(known), &CancellationToken::new())?;
        refuse_if_project_is_gone(opened, &opened.trees().snapshot(known)?, &present)?;
        opened.progress.begin("comparing checkpoints");
        let planned = planner::make_plan(checkpoints, opened, reverts, (now, &present), request);
        if !planned.as_ref().is_ok_and(|plan| !plan.changes_nothing()) {
            opened.release_held_files(&present)?;
        }
        let plan = planned?;
        if planner::verify(opened, &plan)? {
            return Ok((now, plan));
        }
    }
    Err(CheckpointError::Damaged)
}

/// A project that the turn itself has deleted comes back.
fn refuse_if_project_is_gone(opened: &Opened, known: &Snapshot, present: &Snapshot) -> Result<()> {
    if present.project.is_none() && known.project.is_some() {
        return Err(CheckpointError::ProjectGone(opened.history.root.clone()));
    }
    Ok(())
}

/// With `gives_up`, a step that fails is named and left. Otherwise it leaves the undo unfinished.
fn carry_out(opened: &Opened, plan: &Plan, gives_up: bool, undone: &mut Undone) -> Result<()> {
    let root = &opened.history.root;
    if !root.is_dir()
        && !plan.steps.iter().any(|step| step.path == Path::new(""))
        && undone.is_resumed
    {
        return Err(CheckpointError::ProjectGone(root.clone()));
    }
    opened.progress.begin("restoring");
    let mut setbacks = apply::apply(&plan.steps, root, &opened.store, opened.progress);
    let failed = setbacks
        .iter()
        .find(|(_, setback)| matches!(setback, Setback::Failed(_)));
    if let Some(path) = failed.map(|(path, _)| *path).filter(|_| !gives_up)
        && let Some(Setback::Failed(cause)) = setbacks.remove(path)
    {
        return Err(CheckpointError::Interrupted {
            path: path.to_owned(),
            cause,
        });
    }
    undone.add_files(plan, setbacks);

    let mut failures = Vec::new();
    let mut live = LiveRefs::new(root);
    // Refs are deleted first, because a new `a/b` stands in the way of `a`.
    let (deleted, others): (Vec<_>, Vec<_>) = plan.refs.iter().partition(|step| step.to.is_none());
    for step in deleted.into_iter().chain(others) {
        match live.move_ref(step) {
            Ok(has_moved) => undone.add_ref(step, has_moved),
            Err(error) => failures.push((&step.git_dir, error)),
        }
    }
    for step in &plan.stashes {
        match live.change_stash(step) {
            Ok(()) => undone.notes.push(note_about(
                &step.git_dir,
                "The stash has its earlier entries again.",
            )),
            Err(error) => failures.push((&step.git_dir, error)),
        }
    }
    for (git_dir, error) in failures {
        if !gives_up {
            let (path, cause) = (git_dir.clone(), io::Error::other(error));
            return Err(CheckpointError::Interrupted { path, cause });
        }
        undone.notes.push(note_about(
            git_dir,
            &format!("A ref stays as it is: {error}."),
        ));
    }
    undone.notes.extend_from_slice(&plan.notes);
    Ok(())
}
