//! Deciding what goes back in a repository that is still there. What was deleted comes back, and no object is removed.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::changed::{Changed, ChangedFiles};
use super::draft::Draft;
use super::files;
use super::git_paths::GitPath;
use super::plan::{Plan, Target};
use super::ref_moves::{RefMoves, is_checkout_ours};
use super::refs::{has_object, is_gits_failure};
use super::reverted::Repository;
use crate::checkpoint::error::Result;
use crate::checkpoint::tree::{Kind, Node};
use crate::checkpoint::trees::Difference;
use crate::config::repository::Checkout;

const EXPIRED_REFLOG: &str = "The turn has expired entries of a reflog, and they stay gone.";
const OPERATION_STAYS: &str = "A merge, rebase or bisection stays as the turn has left it. `wireward undo --commits` takes that back.";
const SOURCE_OF_OBJECTS: &str = "The turn has changed how deep the history reaches, or where its objects come from. That stays.";
const OUTSIDE_PROJECT: &str = "The turn has used git, and the repository reaches beyond the project. Files out there are not taken back.";

pub(super) fn plan(draft: &mut Draft, repository: &Repository) -> Result<()> {
    let Repository {
        git_dir, change, ..
    } = *repository;
    let mut ordinary = BTreeMap::new();
    let mut lost_objects = Vec::new();
    for difference in repository.differences {
        let is_ordinary = match (&change.plan, repository.kind_of(difference)) {
            (Some(_), GitPath::Object | GitPath::Ref | GitPath::Reflog | GitPath::Index) => false,
            (Some(plan), _) => plan.has_step_to(difference),
            (None, GitPath::Object) => {
                lost_objects.extend(restore_object(draft, repository, difference)?);
                false
            }
            (None, kind) => goes_back_as_a_file(draft, git_dir, difference, kind),
        };
        if is_ordinary {
            let changed = Changed {
                difference: difference.clone(),
                is_edited_in_between: false,
                claim: change.others.claim(&difference.path),
                started: None,
            };
            ordinary.insert(difference.path.clone(), changed);
        }
    }
    let files = ChangedFiles {
        paths: ordinary,
        before: &change.before,
        after: &change.after,
        restored_elsewhere: HashSet::new(),
    };
    files::plan(draft, &files)?;

    if !repository.has_changed(GitPath::Ref) && !repository.has_changed(GitPath::Index) {
        return Ok(());
    }
    let is_around_project =
        |checkout: Checkout| checkout.top != draft.root && checkout.git_dir == git_dir;
    if change.plan.is_none() && Checkout::around(draft.root).is_some_and(is_around_project) {
        draft.note(git_dir, OUTSIDE_PROJECT);
    }
    let planned = match &change.plan {
        Some(plan) => {
            restore_collected_objects(draft, repository, plan)?;
            RefMoves::new(draft, repository).and_then(|moves| moves.plan_redo(draft, plan))
        }
        None => {
            RefMoves::new(draft, repository).and_then(|moves| moves.plan_undo(draft, &lost_objects))
        }
    };
    match planned {
        Err(error) if is_gits_failure(&error) => {
            draft.note(
                git_dir,
                &format!("Branches, the stash and the index stay as they are: {error}."),
            );
            Ok(())
        }
        planned => planned,
    }
}

/// If it does not, and a person would want to know, this notes that it stays.
fn goes_back_as_a_file(
    draft: &mut Draft,
    git_dir: &Path,
    difference: &Difference,
    kind: GitPath,
) -> bool {
    let Difference { before, after, .. } = difference;
    let is_deleted = after.is_none();
    let has_shrunk = before
        .as_ref()
        .zip(after.as_ref())
        .is_some_and(|(old, new)| size_of(new) < size_of(old));
    let note = match kind {
        GitPath::Object | GitPath::Ref | GitPath::Scratch => return false,
        GitPath::Reflog if has_shrunk => EXPIRED_REFLOG,
        GitPath::Reflog => return is_deleted && before.as_ref().is_some_and(Node::is_file),
        GitPath::Index => return is_deleted,
        GitPath::Setting => return true,
        GitPath::Other => return before.is_some(),
        // New commits may depend on what it says now.
        GitPath::SourceOfObjects if !is_deleted => SOURCE_OF_OBJECTS,
        GitPath::SourceOfObjects => return true,
        GitPath::Operation
            if draft.request.moves_commits && is_checkout_ours(draft.root, git_dir) =>
        {
            return true;
        }
        GitPath::Operation => OPERATION_STAYS,
    };
    draft.note(git_dir, note);
    false
}

/// Brings back an object that was deleted or damaged. Returns its path, and that of its copy.
fn restore_object(
    draft: &mut Draft,
    repository: &Repository,
    difference: &Difference,
) -> Result<Option<(PathBuf, PathBuf)>> {
    let Some(object) = difference.before.as_ref().filter(|node| node.is_file()) else {
        return Ok(None);
    };
    let path = &difference.path;
    // Git renews the time of a pack when it finds an object there, and a large pack is known only by its stamp.
    let is_intact = |other: &Node| {
        let is_uncopied =
            matches!(object.kind, Kind::Uncopied(_)) || matches!(other.kind, Kind::Uncopied(_));
        object.has_content_of(other) || (is_uncopied && size_of(object) == size_of(other))
    };
    if difference
        .after
        .iter()
        .chain(&draft.lookup(path)?.found())
        .any(is_intact)
    {
        return Ok(None);
    }
    if let Some(reason) = draft.why_not_restorable(object) {
        draft.keep(path, reason);
        return Ok(None);
    }
    draft.set(path, Some(object.clone()), &repository.change.before)?;
    Ok(draft.copy_of(object).map(|copy| (path.clone(), copy)))
}

/// `git gc` may have deleted a commit since an undo took it off its branch.
fn restore_collected_objects(
    draft: &mut Draft,
    repository: &Repository,
    plan: &Plan,
) -> Result<()> {
    let Repository {
        git_dir, change, ..
    } = *repository;
    let steps = plan.refs.iter().filter(|step| step.git_dir == git_dir);
    let mut old_targets = steps.flat_map(|step| &step.from);
    if old_targets
        .any(|target| matches!(target, Target::Object(id) if !has_object(draft.root, git_dir, id)))
    {
        for difference in draft
            .trees
            .differences_at(git_dir, &change.before, draft.present)?
        {
            if repository.kind_of(&difference) == GitPath::Object {
                restore_object(draft, repository, &difference)?;
            }
        }
    }
    Ok(())
}

fn size_of(node: &Node) -> u64 {
    node.stamp.version.size
}
