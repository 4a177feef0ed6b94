//! `--worktree`, as `run` and `kimi` take it.

use std::path::{Path, PathBuf};

use super::exit::Usage;
use crate::config::Home;
use crate::runlog::session_folder::SessionFolder;
use crate::worktree::Worktree;

/// A new worktree that has had no turn is removed when this is dropped, so that a failed start leaves its name free.
pub(super) struct EnteredWorktree {
    /// The worktree's folder that matches the work dir.
    pub folder: PathBuf,
    is_new: bool,
    home: Home,
}

impl EnteredWorktree {
    /// Only a session that is resumed gets a worktree that exists.
    pub fn enter(
        name: &str,
        is_resumed: bool,
        home: &Home,
        work_dir: &Path,
    ) -> Result<Self, Usage> {
        let entered = if is_resumed {
            Worktree::find(name, work_dir)
        } else {
            Worktree::create(name, home, work_dir)
        };
        let folder = entered.map_err(|error| Usage(format!("--worktree {name}: {error}")))?;
        Ok(Self {
            folder,
            is_new: !is_resumed,
            home: home.clone(),
        })
    }
}

impl Drop for EnteredWorktree {
    fn drop(&mut self) {
        let has_had_turn = || {
            SessionFolder::list(&self.home, Some(&self.folder))
                .iter()
                .any(|session| session.last_engine().is_some())
        };
        if self.is_new
            && !has_had_turn()
            && let Some(worktree) =
                Worktree::around(&self.folder).filter(Worktree::holds_nothing_of_its_own)
        {
            // If it stays, the next try says that the name is taken.
            _ = worktree.remove(&self.home);
        }
    }
}
