//! Finding a program that runs outside the sandbox.

use std::path::{Path, PathBuf};

use super::paths::canonical_or_same;

/// Searches the PATH, and passes over a program that the agent could have written, as in a project's `.venv/bin`.
pub(crate) fn find_unless(name: &str, is_agents: impl Fn(&Path) -> bool) -> Option<PathBuf> {
    which::which_all_global(name).ok()?.find(|program| {
        program.is_absolute() && !is_agents(program) && !is_agents(&canonical_or_same(program))
    })
}
