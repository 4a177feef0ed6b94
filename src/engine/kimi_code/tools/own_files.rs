//! The files that Kimi Code reads or writes for itself, with no PreToolUse hook before it.

use std::path::Path;

use crate::config::kimi_folders::kimi_code_home;
use crate::os::paths::canonical_or_same;

/// Kimi looks for these around every path that a call names. It reads a worktree's `.git` file to find
/// where that search starts.
const INSTRUCTION_FILES: [&str; 3] = ["AGENTS.md", "agents.md", ".git"];

pub(crate) fn is_instruction_file(path: &Path) -> bool {
    INSTRUCTION_FILES.iter().any(|name| path.ends_with(name))
}

/// Whether a path with no links in it is `sessions/*/<session_id>/agents/*/plans/*.md` in Kimi's home.
pub(crate) fn is_plan_file(real_path: &Path, session_id: &str) -> bool {
    let sessions = canonical_or_same(&kimi_code_home().join("sessions"));
    let Some(inside) = real_path.strip_prefix(sessions).ok().and_then(Path::to_str) else {
        return false;
    };
    match inside.split('/').collect::<Vec<_>>()[..] {
        [_, session, "agents", _, "plans", name] => session == session_id && name.ends_with(".md"),
        _ => false,
    }
}
