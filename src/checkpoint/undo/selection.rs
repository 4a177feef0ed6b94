//! Which of a session's changes an undo takes back.

use crate::checkpoint::error::{CheckpointError, Result};
use crate::checkpoint::history::History;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Request {
    pub turns: Turns,
    /// Whether branches, `HEAD` and the index move back too.
    pub moves_commits: bool,
    /// Whether to go on where later work would be overwritten. A second undo brings that back.
    pub is_forced: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Turns {
    /// The session's last change, which may itself be an undo.
    Latest,
    /// The last change that is about this turn.
    Only(u64),
    /// This turn, and all later ones.
    From(u64),
}

/// Returns the positions of the changes, oldest first. `latest_turn` may be a turn that has no checkpoint.
pub(super) fn select(history: &History, latest_turn: u64, request: Request) -> Result<Vec<usize>> {
    let changes = &history.changes;
    // An undo that was never finished has not taken its turn back.
    let mut candidates = (0..changes.len()).filter(|position| {
        let change = &changes[*position];
        change.undo.is_none() || change.has_ended()
    });
    let position = match request.turns {
        Turns::Latest => candidates
            .next_back()
            .filter(|position| {
                let change = &changes[*position];
                change
                    .undo
                    .as_ref()
                    .map_or(change.turn, |undo| undo.latest_turn)
                    >= latest_turn
            })
            .ok_or(CheckpointError::NoSuchTurn(latest_turn))?,
        Turns::Only(turn) => candidates
            .rfind(|position| changes[*position].turn == turn)
            .ok_or(CheckpointError::NoSuchTurn(turn))?,
        Turns::From(first) => return turns_from(history, first, request),
    };
    let with_commits =
        turns_whose_commits_stayed(history, position).filter(|_| request.moves_commits);
    Ok(with_commits.map_or(vec![position], <[usize]>::to_vec))
}

fn turns_from(history: &History, first: u64, request: Request) -> Result<Vec<usize>> {
    let changes = &history.changes;
    if !changes.iter().any(|change| change.turn == first) {
        return Err(CheckpointError::NoSuchTurn(first));
    }
    let stands = history.standing();
    let again =
        turns_whose_commits_stayed(history, changes.len() - 1).filter(|_| request.moves_commits);
    let is_selected = |position: &usize| {
        let change = &changes[*position];
        let is_open = stands[*position] || again.is_some_and(|turns| turns.contains(position));
        is_open && change.undo.is_none() && change.turn >= first
    };
    Ok((0..changes.len()).filter(is_selected).collect())
}

/// Whoever is told that commits stay, and then types `undo --commits`, does not want the files to come back.
fn turns_whose_commits_stayed(history: &History, position: usize) -> Option<&[usize]> {
    let undo = history.changes[position].undo.as_ref()?;
    let is_turn = |position: &usize| {
        history
            .changes
            .get(*position)
            .is_some_and(|change| change.undo.is_none())
    };
    (!undo.moves_commits && undo.reverts.iter().all(is_turn)).then_some(&undo.reverts)
}
