//! Which writes and removals the `destructive` preset puts to a person.

use std::path::Path;

use super::super::rule_set::RuleSet;
use super::super::undo_gaps::Harm;
use super::super::workspace::Workspace;
use crate::call::{FileAccess, ResolvedPath, Tree, Writing};

const DISKS: [&str; 10] = [
    "/dev/dm-",
    "/dev/md",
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
            (FileAccess::Remove, Some(inner)) if inner == Path::new("") && !tree.is_narrowed => {
                Some("which is the whole project")
            }
            (FileAccess::Remove, Some(inner))
                if inner.iter().any(|name| name == ".git") || tree.globs == [".git"] =>
            {
                Some("which holds a repository's history")
            }
            (FileAccess::Remove, Some(_)) if tree.is_searched && !workspace.can_undo_at(real) => {
                Some("where nobody has seen what the search will find")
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

/// Says which file this access would destroy for good, because the checkpoints lack it.
pub(in crate::policy) fn loss_of(
    access: FileAccess,
    writing: Writing,
    path: &ResolvedPath,
    tree: Option<&Tree>,
    workspace: &Workspace,
) -> Option<String> {
    let gaps = workspace.undo_gaps.as_ref()?;
    let harm = match (access, writing) {
        (FileAccess::Read, _) | (FileAccess::Write, Writing::OnlyMetadata) => return None,
        (FileAccess::Write, Writing::InPlace) => Harm::Overwriting,
        (FileAccess::Write, Writing::ByReplacing | Writing::ByCompressing)
        | (FileAccess::Remove, _) => Harm::Deletion,
    };
    let mut reached = path
        .after_links
        .iter()
        .filter(|real| tree.is_some() || !real.is_dir());
    let mut lost = reached.find_map(|real| gaps.first_lost(real, harm))?;
    let picks_files =
        |tree: &&Tree| tree.copied_from.is_some() || tree.skips_ignored || !tree.globs.is_empty();
    if let Some(tree) = tree
        .filter(picks_files)
        .filter(|_| path.after_links.iter().all(|real| real.is_dir()))
    {
        let picked = tree.find(|file, is_folder| {
            if is_folder {
                None
            } else {
                gaps.first_lost(file, harm)
            }
        });
        // In a folder that is too large to look through, the file counts as picked.
        lost = picked.unwrap_or(Some(lost))?;
    }
    Some(format!(
        "and undo could not bring back {}, as no checkpoint has a copy",
        lost.display()
    ))
}
