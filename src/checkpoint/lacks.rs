//! What keeps undo from working in full in a project, for `wireward check`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::git::Git;
use super::recorder::is_too_wide;
use crate::config::Home;

/// Each message names its cure.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Lack {
    #[error(
        "The project holds the home folder, and is too wide to record. Work in a project's own folder."
    )]
    TooWide,
    #[error("Without git, undo cannot bring back branches, tags or stashes. Install git.")]
    NoGit,
    #[error(
        "The state folder is on another file system, so undo cannot bring back a file of more than \
         64 MiB. Set WIREWARD_HOME to a folder on the project's."
    )]
    NoHardLinks,
}

pub(crate) fn lacks(root: &Path, home: &Home) -> Vec<Lack> {
    let device = |path: &Path| {
        Some(
            path.ancestors()
                .find_map(|above| above.metadata().ok())?
                .dev(),
        )
    };
    let candidates = [
        (is_too_wide(root), Lack::TooWide),
        (Git::at(root, root).is_err(), Lack::NoGit),
        (device(root) != device(home.state_dir()), Lack::NoHardLinks),
    ];
    candidates
        .into_iter()
        .filter_map(|(holds, lack)| holds.then_some(lack))
        .collect()
}
