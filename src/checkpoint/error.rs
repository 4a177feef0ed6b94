//! Why a checkpoint cannot be made or restored.

use std::io;
use std::path::PathBuf;

/// An error names this many paths, and counts the rest.
const MAX_LISTED: usize = 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CheckpointError {
    #[error("git is not installed")]
    NoGit,
    #[error("`git {command}` has failed: {stderr}")]
    Git { command: String, stderr: String },
    #[error("{} holds the home folder, and is too wide to record", .0.display())]
    TooWide(PathBuf),
    #[error("another wireward has kept the project's checkpoints locked for too long")]
    Locked,
    #[error("it was cancelled")]
    Cancelled,
    #[error("a newer wireward wrote {}", .0.display())]
    NewerFormat(PathBuf),
    #[error("{} is damaged: {cause}", path.display())]
    DamagedHistory { path: PathBuf, cause: io::Error },
    #[error("the checkpoints of that turn are damaged; later turns get new ones")]
    Damaged,
    #[error("the checkpoints of turn {0} are gone, because the store was full or damaged")]
    Expired(u64),
    #[error(
        "the session {0} has no checkpoints; they are made unless [log] has `checkpoints = false`"
    )]
    NotRecorded(String),
    #[error(
        "the session has no checkpoint of turn {0}; `wireward log diff` shows its turns, and `--turn` names one"
    )]
    NoSuchTurn(u64),
    #[error("the project's folder {} is gone. If it was renamed or moved, move it back first", .0.display())]
    ProjectGone(PathBuf),
    #[error(
        "the turn has not ended, or was cut off, so its changes cannot be told from later ones; \
         once it has stopped, --force takes back both"
    )]
    Unfinished,
    #[error("a turn of the session is running; undo when it has ended")]
    TurnRunning,
    #[error(
        "nothing was undone, because these have changed since: {}. \
         With --force they are overwritten, and a second undo brings them back",
        listed(.0)
    )]
    ChangedSince(Vec<PathBuf>),
    #[error(
        "nothing was undone, because the session {session} ran at the same time, and either may have changed these: {}. \
         With --force they are taken back, and a second undo brings them back",
        listed(paths)
    )]
    SharedWith {
        session: String,
        paths: Vec<PathBuf>,
    },
    #[error("nothing was undone, because these stand where something must go back: {}. Move them away", listed(.0))]
    InTheWay(Vec<PathBuf>),
    #[error(
        "the undo is not finished, because of {}: {cause}. No file was left half-written. \
         Mend that, and the next undo finishes this one; with --force it goes on without what fails",
        path.display()
    )]
    Interrupted { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(super) type Result<T> = std::result::Result<T, CheckpointError>;

fn listed(paths: &[PathBuf]) -> String {
    let listed = paths.iter().take(MAX_LISTED);
    let names: Vec<_> = listed.map(|path| path.to_string_lossy()).collect();
    match paths.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
