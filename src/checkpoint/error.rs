//! Why a checkpoint cannot be made or restored.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CheckpointError {
    #[error("git is not installed")]
    NoGit,
    #[error("`git {command}` has failed: {stderr}")]
    Git { command: String, stderr: String },
    #[error("{} holds the home folder, and is too wide to record", .0.display())]
    TooWide(PathBuf),
    #[error("more than {0} files are new or changed; have git ignore those that are generated")]
    TooManyFiles(usize),
    #[error("the session has no checkpoints; they are made with `checkpoints = true` under [log]")]
    NotRecorded,
    #[error("the session has no checkpoint of that turn; `wireward log diff` shows its turns")]
    NoSuchTurn,
    #[error(
        "the turn has not ended, or was cut off, so its changes cannot be told from later ones; once it has stopped, --force takes back both"
    )]
    Unfinished,
    #[error("nothing was undone, because these files have changed since: {}. With --force they are overwritten, and a second undo brings them back", listed(.0))]
    EditedSince(Vec<PathBuf>),
    #[error("nothing was undone, because these files are in a folder that stands where a file must go: {}. Move them away", listed(.0))]
    InTheWay(Vec<PathBuf>),
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn listed(paths: &[PathBuf]) -> String {
    paths
        .iter()
        .map(|path| path.to_string_lossy())
        .collect::<Vec<_>>()
        .join(", ")
}
