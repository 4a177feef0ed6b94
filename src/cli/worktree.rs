//! `--worktree`, as `run` and `kimi` take it.

use std::path::{Path, PathBuf};

use super::exit::Usage;
use crate::config::Home;
use crate::worktree::Worktree;

/// Returns the folder of the worktree that matches `work_dir`. Only a session that is resumed gets one that exists.
pub(super) fn enter_worktree(
    name: &str,
    is_resumed: bool,
    home: &Home,
    work_dir: &Path,
) -> Result<PathBuf, Usage> {
    let entered = if is_resumed {
        Worktree::find(name, work_dir)
    } else {
        Worktree::create(name, home, work_dir)
    };
    entered.map_err(|error| Usage(format!("--worktree {name}: {error}")))
}
