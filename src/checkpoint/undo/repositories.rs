//! Deciding which git folders go back whole, file by file: those that a change has destroyed, moved or created.
//!
//! Any other is mended, and keeps what was added to it.

use std::collections::BTreeMap;
use std::path::Path;

use super::draft::{Draft, why_untouchable};
use super::git_paths::GitPath;
use super::mending;
use super::other_sessions::Claim;
use super::plan::{Plan, Reason};
use super::refs::{
    Unpacked, common_dir_of, dot_git_of_worktree, has_commits_of_its_own, is_gits_failure,
};
use super::reverted::{Repository, Reverted};
use crate::checkpoint::error::Result;
use crate::checkpoint::tree::{Class, Node, Snapshot};
use crate::checkpoint::trees::{Difference, Lookup};

/// Takes the changes back one by one, newest first. The files outside git's folders must have been planned.
pub(super) fn plan(draft: &mut Draft, changes: &[Reverted]) -> Result<()> {
    // A repository that comes back whole is, to the changes before that one, as this snapshot has it.
    let mut replaced: BTreeMap<&Path, &Snapshot> = BTreeMap::new();
    for change in changes.iter().rev() {
        let mut settled: Vec<&Path> = Vec::new();
        for (git_dir, differences) in &change.by_repository {
            if settled.iter().any(|outer| git_dir.starts_with(outer)) {
                continue;
            }
            draft.touch_repository(git_dir);
            let as_planned = git_dir
                .ancestors()
                .find_map(|folder| replaced.get(folder).copied());
            let repository = Repository {
                git_dir,
                differences,
                change,
                present: as_planned.unwrap_or(draft.present),
            };
            match judge(draft, &repository)? {
                Fate::Mended => {
                    mending::plan(draft, &repository)?;
                    continue;
                }
                Fate::Replaced => {
                    replace(draft, &repository)?;
                    replaced.insert(git_dir, &change.before);
                }
                Fate::Kept(reason) => draft.keep(git_dir, reason),
                Fate::AsItWas => {}
            }
            settled.push(git_dir);
        }
    }
    Ok(())
}

enum Fate {
    AsItWas,
    Kept(Reason),
    Replaced,
    /// The git folders inside it are still to be looked at.
    Mended,
}

fn judge(draft: &mut Draft, repository: &Repository) -> Result<Fate> {
    let Repository {
        git_dir, change, ..
    } = *repository;
    match &change.plan {
        Some(plan) if plan.replaces(git_dir) => judge_redo(draft, repository, plan),
        Some(_) => Ok(Fate::Mended),
        None if draft.trees.node_at(&change.before, git_dir)?.is_none() => {
            judge_new(draft, repository)
        }
        None if is_destroyed(draft, repository)? => judge_destroyed(draft, repository),
        None => Ok(Fate::Mended),
    }
}

/// An undo that was interrupted may have had the user's own work in its middle.
fn judge_redo(draft: &Draft, repository: &Repository, plan: &Plan) -> Result<Fate> {
    let Reverted { before, after, .. } = repository.change;
    let mut unplanned = draft
        .trees
        .differences_at(repository.git_dir, before, after)?;
    unplanned.retain(|difference| !plan.has_step_to(difference));
    if is_work(repository, &unplanned) || differs_now_from(draft, repository, after)? {
        return Ok(Fate::Kept(Reason::ChangedSince));
    }
    Ok(Fate::Replaced)
}

fn judge_destroyed(draft: &mut Draft, repository: &Repository) -> Result<Fate> {
    let Repository {
        git_dir, change, ..
    } = *repository;
    let is_another =
        identity(draft, &change.before, git_dir)? != identity(draft, &change.after, git_dir)?;
    if is_another && is_from_elsewhere(draft, repository)? && !draft.request.is_forced {
        return Ok(Fate::Kept(Reason::MovedHere));
    }
    if differs_now_from(draft, repository, &change.after)? {
        if !differs_now_from(draft, repository, &change.before)? {
            return Ok(Fate::AsItWas);
        }
        draft.object_to_overwriting(git_dir);
    }
    match change.others.claim(git_dir) {
        Claim::Theirs(session) => return Ok(Fate::Kept(Reason::OtherSession(session))),
        Claim::Shared(session) => draft.object_to_sharing(git_dir, &session),
        Claim::Ours => {}
    }
    let is_new_object = |difference: &Difference| {
        repository.kind_of(difference) == GitPath::Object && difference.before.is_none()
    };
    if repository.differences.iter().any(is_new_object) {
        draft.note(git_dir, "The turn has replaced or wrecked the repository, so it goes back whole, without any new commits.");
    }
    Ok(Fate::Replaced)
}

fn judge_new(draft: &Draft, repository: &Repository) -> Result<Fate> {
    let Repository {
        git_dir, change, ..
    } = *repository;
    if draft.trees.node_at(repository.present, git_dir)?.is_none() {
        return Ok(Fate::AsItWas);
    }
    let is_twin = was_moved_within_project(draft, repository)?;
    let reason = match change.others.claim(git_dir) {
        Claim::Theirs(session) | Claim::Shared(session) => Reason::OtherSession(session),
        Claim::Ours if is_from_elsewhere(draft, repository)? => Reason::MovedHere,
        Claim::Ours if differs_now_from(draft, repository, &change.after)? => Reason::ChangedSince,
        Claim::Ours if is_twin => return Ok(Fate::Replaced),
        Claim::Ours if has_files_that_stay(draft, git_dir)? => Reason::StillInUse,
        Claim::Ours
            if !draft.request.moves_commits && has_commits_of_its_own(draft.root, git_dir) =>
        {
            Reason::NewRepository
        }
        Claim::Ours => return Ok(Fate::Replaced),
    };
    Ok(Fate::Kept(reason))
}

/// Whether a new git folder belongs to a checkout that is ignored, or that lies outside the project.
fn has_files_that_stay(draft: &Draft, git_dir: &Path) -> Result<bool> {
    if common_dir_of(git_dir) == git_dir {
        let folder = draft.lookup(git_dir.parent().unwrap_or(git_dir))?.found();
        return Ok(folder.is_some_and(|folder| folder.class == Class::Ignored));
    }
    let Some(dot_git) = dot_git_of_worktree(&draft.root.join(git_dir)) else {
        return Ok(false);
    };
    Ok(match dot_git.strip_prefix(draft.root) {
        Ok(inner) => draft.lookup(inner)? != Lookup::Absent,
        Err(_) => true,
    })
}

/// Returns the inode of a git folder, and when it was created.
fn identity(draft: &Draft, snapshot: &Snapshot, git_dir: &Path) -> Result<Option<(u64, i64)>> {
    let node = draft.trees.node_at(snapshot, git_dir)?;
    Ok(node.and_then(|node| Some((node.stamp.version.inode, node.subtree()?.repository?))))
}

/// Whether the change has only moved it from another place in the project, where it comes back.
fn was_moved_within_project(draft: &Draft, repository: &Repository) -> Result<bool> {
    let Repository {
        git_dir, change, ..
    } = *repository;
    let moved = identity(draft, &change.after, git_dir)?;
    for old_place in change.by_repository.keys().filter(|_| moved.is_some()) {
        if identity(draft, &change.before, old_place)? == moved {
            let nodes = [
                draft.trees.node_at(&change.before, old_place)?,
                draft.trees.node_at(&change.after, git_dir)?,
            ];
            return Ok(!is_work(
                repository,
                &draft.trees.differences_between(git_dir, nodes)?,
            ));
        }
    }
    Ok(false)
}

/// Whether what the change has left there is older than the change, and may be the only copy.
fn is_from_elsewhere(draft: &Draft, repository: &Repository) -> Result<bool> {
    let Repository {
        git_dir, change, ..
    } = *repository;
    let is_older = identity(draft, &change.after, git_dir)?
        .is_some_and(|(_, born)| (1..change.before.taken_at).contains(&born));
    Ok(is_older && !was_moved_within_project(draft, repository)?)
}

fn is_destroyed(draft: &Draft, repository: &Repository) -> Result<bool> {
    let Repository {
        git_dir, change, ..
    } = *repository;
    let Reverted { before, after, .. } = change;
    let new_identity = identity(draft, after, git_dir)?;
    // Some file systems give a folder a new inode at any time, so that alone proves nothing.
    let is_lost_object = |difference: &Difference| {
        repository.kind_of(difference) == GitPath::Object && difference.after.is_none()
    };
    if new_identity != identity(draft, before, git_dir)?
        && (new_identity.is_none() || repository.differences.iter().any(is_lost_object))
    {
        return Ok(true);
    }
    for name in ["HEAD", "objects", "refs"] {
        let path = git_dir.join(name);
        let (old, new) = (
            draft.trees.node_at(before, &path)?,
            draft.trees.node_at(after, &path)?,
        );
        let is_emptied = name == "objects"
            && !holds_a_file(draft, new.as_ref())?
            && holds_a_file(draft, old.as_ref())?;
        if old.is_some() && (new.is_none() || is_emptied) {
            return Ok(true);
        }
    }
    if !repository.has_changed(GitPath::Ref) && !repository.has_changed(GitPath::Setting) {
        return Ok(false);
    }
    let is_readable =
        |snapshot| Unpacked::new(draft.trees, snapshot, draft.root, git_dir)?.is_readable();
    match is_readable(after)
        .and_then(|is_readable_after| Ok(!is_readable_after && is_readable(before)?))
    {
        Err(error) if is_gits_failure(&error) => Ok(false),
        is_wrecked => is_wrecked,
    }
}

fn holds_a_file(draft: &Draft, node: Option<&Node>) -> Result<bool> {
    if node.is_some_and(|node| node.subtree().is_none()) {
        return Ok(true);
    }
    for (_, child) in draft.trees.listing(node)?.entries {
        if holds_a_file(draft, Some(&child))? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// An index counts only by what it stages, because every `git status` may rewrite it.
fn differs_now_from(draft: &Draft, repository: &Repository, snapshot: &Snapshot) -> Result<bool> {
    let since = draft
        .trees
        .differences_at(repository.git_dir, snapshot, repository.present)?;
    let is_staged_anew = |index: &Difference| {
        let git_dir = index.repository.as_deref().unwrap_or(repository.git_dir);
        let staged = |snapshot, index: &Option<Node>| {
            Unpacked::new(draft.trees, snapshot, draft.root, git_dir)?
                .staged(draft.trees, index.as_ref())
        };
        staged(snapshot, &index.before).ok() != staged(repository.present, &index.after).ok()
    };
    let mut indexes = since
        .iter()
        .filter(|difference| repository.kind_of(difference) == GitPath::Index);
    Ok(is_work(repository, &since) || indexes.any(is_staged_anew))
}

fn is_work(repository: &Repository, differences: &[Difference]) -> bool {
    differences.iter().any(|difference| {
        !matches!(
            repository.kind_of(difference),
            GitPath::Index | GitPath::Scratch
        )
    })
}

fn replace(draft: &mut Draft, repository: &Repository) -> Result<()> {
    let original = &repository.change.before;
    draft.begin_replacing(repository.git_dir);
    for Difference {
        path,
        before: present,
        after: wanted,
        ..
    } in draft
        .trees
        .differences_at(repository.git_dir, draft.present, original)?
    {
        let has_content = present
            .as_ref()
            .zip(wanted.as_ref())
            .is_some_and(|(one, other)| one.has_content_of(other));
        let obstacle = present.as_ref().and_then(why_untouchable);
        match wanted
            .as_ref()
            .and_then(|node| draft.why_not_restorable(node))
            .or(obstacle)
        {
            Some(reason) if !has_content => draft.keep(&path, reason),
            _ => draft.set(&path, wanted, original)?,
        }
    }
    Ok(())
}
