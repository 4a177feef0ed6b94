//! Which writes the `workspace` preset allows, and which it asks about.

use std::path::{Path, PathBuf};

use super::super::rule_set::RuleSet;
use super::super::ruling::{Ruling, Strictness};
use super::super::workspace::Workspace;
use crate::call::{ResolvedPath, Tree};
use crate::config::Preset;

/// These decide which programs git, Kimi and wireward run.
const CONTROL_NAMES: [&str; 4] = [".git", ".kimi", ".kimi-code", ".mcp.json"];

/// Returns `None` where the preset neither allows nor asks.
pub(in crate::policy) fn judge_write(
    path: &ResolvedPath,
    tree: Option<&Tree>,
    deed: &str,
    rules: &RuleSet,
    workspace: &Workspace,
) -> Option<Ruling> {
    let allow = || Ruling::by_preset(Preset::Workspace, Strictness::Allow, "");
    let ask = |place: &str| {
        let deed = format!("{deed}, {place}");
        Ruling::by_preset(Preset::Workspace, Strictness::Ask, &deed)
    };
    if path
        .certain()
        .is_some_and(|real| rules.kimi_folders.is_plan(real))
    {
        return Some(allow());
    }
    let is_temporary = path
        .certain()
        .is_some_and(|real| workspace.is_temporary(real, rules.bases.real_home()));
    let is_inside = workspace.contains(path);
    if !is_inside && !is_temporary {
        return Some(ask("which is outside the project"));
    }
    // Whole folders among the temporary files may be somebody else's work.
    if !is_inside && tree.is_some() {
        return None;
    }
    let spellings = path.before_links.iter().chain(&path.after_links);
    let mut inner_paths = spellings.map(|path| workspace.relative(path).unwrap_or(path));
    let is_run_by_git = |real: &PathBuf| {
        rules
            .run_by_git
            .touches(real, tree.is_some_and(|tree| !tree.is_narrowed))
    };
    if inner_paths.clone().any(is_control_path) || path.after_links.iter().any(is_run_by_git) {
        return Some(ask("where the settings of git or of the agent are kept"));
    }
    // The whole of a project includes its control folders, and git takes any folder with a `HEAD` for a repository.
    if inner_paths
        .any(|inner| (tree.is_some() && inner == Path::new("")) || inner.ends_with("HEAD"))
    {
        return None;
    }
    Some(allow())
}

/// The file systems of macOS ignore case.
pub(crate) fn is_control_path(path: &Path) -> bool {
    path.iter().any(|name| {
        CONTROL_NAMES
            .iter()
            .any(|control| name.eq_ignore_ascii_case(control))
    })
}
