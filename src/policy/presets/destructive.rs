//! Which writes and removals the `destructive` preset puts to a person.

use std::path::Path;

use super::super::rule_set::RuleSet;
use super::super::workspace::Workspace;
use crate::call::{FileAccess, ResolvedPath, Tree};

const DISKS: [&str; 8] = [
    "/dev/sd",
    "/dev/hd",
    "/dev/vd",
    "/dev/xvd",
    "/dev/nvme",
    "/dev/mmcblk",
    "/dev/disk",
    "/dev/mapper/",
];

/// Says what makes this access destructive, if anything does.
pub(in crate::policy) fn danger_of(
    access: FileAccess,
    path: &ResolvedPath,
    tree: Option<&Tree>,
    rules: &RuleSet,
    workspace: &Workspace,
) -> Option<&'static str> {
    if path.after_links.iter().any(|real| {
        DISKS
            .iter()
            .any(|disk| real.to_string_lossy().starts_with(disk))
    }) {
        return Some("which is a disk");
    }
    let tree = tree?;
    let is_temporary = |real: &Path| workspace.is_temporary(real, rules.bases.real_home());
    path.after_links
        .iter()
        .find_map(|real| match (access, workspace.relative(real)) {
            (FileAccess::Remove, None) if !is_temporary(real) => {
                Some("which is outside the project, with all that is in it")
            }
            (FileAccess::Remove, Some(inner))
                if inner == Path::new("") && tree.globs.is_empty() =>
            {
                Some("which is the whole project")
            }
            (FileAccess::Remove, Some(inner)) if inner.iter().any(|name| name == ".git") => {
                Some("which holds a repository's history")
            }
            // A recursive `chmod` or `chown` of these cannot be taken back.
            (FileAccess::Write, None)
                if tree.copied_from.is_none()
                    && (real.iter().count() <= 2 || real == rules.bases.real_home())
                    && !is_temporary(real) =>
            {
                Some("with all that is in it")
            }
            _ => None,
        })
}
