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
mod moves;
mod other_sessions;
pub(super) mod plan;
mod planner;
mod ref_moves;
mod refs;
mod report;
mod repositories;
mod selection;
mod unlisted;

use std::io;
use std::path::Path;
use std::time::Duration;

use apply::Setback;
pub(crate) use plan::Kept;
use plan::{Plan, note_about};
use refs::LiveRefs;
pub(crate) use report::{Deed, Undone};
pub(crate) use selection::{Request, Turns};
use tokio_util::sync::CancellationToken;

use super::error::{CheckpointError, Result};
use super::history::{Change, Checkpoint, Undo};
use super::recorder::{Checkpoints, Opened};
use super::scan::Purpose;
use super::store::Access;
use super::tree::Snapshot;
use crate::os::progress::Progress;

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
    let interrupted = opened
        .history
        .interrupted_undo()
        .and_then(|change| change.undo.clone());
    let is_resumed = interrupted.is_some();
    let (plan, reverts) = match interrupted {
        Some(Undo {
            plan: Some(plan),
            reverts,
            ..
        }) => (opened.store.objects.get(plan)?, reverts),
        _ => begin(checkpoints, &mut opened, request)?,
    };
    let reverted = || {
        reverts
            .iter()
            .filter_map(|position| opened.history.changes.get(*position))
    };
    let turns = || reverted().map(|change| change.turn);
    let mut undone = Undone {
        turns: match (turns().min().zip(turns().max()), request.turns) {
            (Some(turns), _) => turns,
            (None, Turns::From(turn) | Turns::Only(turn)) => (turn, turn),
            (None, Turns::Latest) => Default::default(),
        },
        is_redo: reverted().any(|change| change.undo.is_some()),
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

/// Makes the plan, and adds it to the history unless it changes nothing. Also returns which changes it takes back.
fn begin(
    checkpoints: &Checkpoints,
    opened: &mut Opened,
    request: Request,
) -> Result<(Plan, Vec<usize>)> {
    let session = &checkpoints.session;
    let latest_turn = session.read_state()?.turns;
    let reverts = selection::select(&opened.history, latest_turn, request)?;
    let changes: Vec<_> = reverts
        .iter()
        .map(|position| &opened.history.changes[*position])
        .collect();
    if let Some(expired) = changes.iter().find(|change| change.is_expired) {
        return Err(CheckpointError::Expired(expired.turn));
    }
    let has_open_turn = opened
        .history
        .changes
        .last()
        .is_some_and(|change| change.after.is_none());
    if has_open_turn && session.lock(Duration::ZERO).is_err() {
        return Err(CheckpointError::TurnRunning);
    }
    if !request.is_forced && !changes.iter().all(|change| change.has_ended()) {
        return Err(CheckpointError::Unfinished);
    }
    let (Some(first), Some(last)) = (changes.first(), changes.last()) else {
        return Ok((Plan::default(), reverts));
    };
    let turn = first.turn;

    let (present, mut plan) = plan_with_whole_copies(checkpoints, opened, &changes, last, request)?;
    if let Turns::From(first) = request.turns {
        let is_recorded = |turn: &u64| {
            opened
                .history
                .changes
                .iter()
                .any(|change| change.turn == *turn)
        };
        let unrecorded = (first..=latest_turn).filter(|turn| !is_recorded(turn));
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
fn plan_with_whole_copies(
    checkpoints: &Checkpoints,
    opened: &Opened,
    changes: &[&Change],
    last: &Change,
    request: Request,
) -> Result<(Checkpoint, Plan)> {
    let known = last.after.unwrap_or(last.before).snapshot;
    for _ in 0..2 {
        let (present, snapshot) =
            opened.record(Purpose::Undoing, Some(known), &CancellationToken::new())?;
        refuse_if_project_is_gone(opened, &opened.trees().snapshot(known)?, &snapshot)?;
        opened.progress.begin("comparing checkpoints");
        let ended: Vec<_> = changes
            .iter()
            .map(|change| (*change, change.after.unwrap_or(present)))
            .collect();
        let planned = planner::make_plan(checkpoints, opened, &ended, &snapshot, request);
        if !planned.as_ref().is_ok_and(|plan| !plan.changes_nothing()) {
            opened.release_held_files(&snapshot)?;
        }
        let plan = planned?;
        if planner::verify(opened, &plan)? {
            return Ok((present, plan));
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
        match live.restore_stash(step) {
            Ok(()) => undone.notes.push(note_about(
                &step.git_dir,
                "Brought back what the turn had taken from the stash.",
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
