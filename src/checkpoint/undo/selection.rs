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
                let undo = change.undo.as_ref();
                undo.map_or(change.turn, |undo| undo.latest_turn) >= latest_turn
            })
            .ok_or(CheckpointError::NoSuchTurn(latest_turn))?,
        Turns::Only(turn) => candidates
            .rfind(|position| changes[*position].turn == turn)
            .ok_or(CheckpointError::NoSuchTurn(turn))?,
        Turns::From(first) => return turns_from(history, first),
    };
    // Whoever is told that commits stay, and then types `undo --commits`, does not want the files to come back.
    let Subject { turns, is_undo } = subject_of(history, &[position]);
    let has_moved_commits = changes[position]
        .undo
        .as_ref()
        .is_some_and(|undo| undo.moves_commits);
    let takes_all = request.moves_commits && !(is_undo && has_moved_commits);
    Ok(if takes_all { turns } else { vec![position] })
}

/// A turn that has been undone is among them, because that undo may have left something.
fn turns_from(history: &History, first: u64) -> Result<Vec<usize>> {
    if !history.changes.iter().any(|change| change.turn == first) {
        return Err(CheckpointError::NoSuchTurn(first));
    }
    let numbered = history.changes.iter().enumerate();
    let turns = numbered.filter(|(_, change)| change.undo.is_none() && change.turn >= first);
    Ok(turns.map(|(position, _)| position).collect())
}

/// What some changes come to, through any chain of undos of undos.
pub(super) struct Subject {
    /// The positions of the turns at the end of the chain.
    pub turns: Vec<usize>,
    /// Whether the changes take those turns back.
    pub is_undo: bool,
}

pub(super) fn subject_of(history: &History, positions: &[usize]) -> Subject {
    let mut subject = Subject {
        turns: positions.to_vec(),
        is_undo: false,
    };
    while let [position] = subject.turns[..]
        && let Some(undo) = history
            .changes
            .get(position)
            .and_then(|change| change.undo.as_ref())
    {
        let reverted = undo.reverts.iter().copied();
        subject.turns = reverted.filter(|earlier| *earlier < position).collect();
        subject.is_undo = !subject.is_undo;
    }
    subject
}
