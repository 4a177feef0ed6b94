//! Telling a file that a turn has made from one that it has only moved or packed.
//!
//! One that was moved within the project goes, because it comes back under its old name. One that came from where no
//! checkpoint looks stays, because it may be the last copy.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::changed::{Changed, ChangedFiles, Remedy};
use super::draft::Draft;
use super::other_sessions::Claim;
use super::plan::Reason;
use crate::checkpoint::error::Result;
use crate::checkpoint::tree::{Id, Kind, Node, Omission, Version};
use crate::checkpoint::trees::Difference;

type Remedies<'a> = BTreeMap<&'a Path, Remedy>;

pub(super) fn revise(draft: &Draft, changed: &ChangedFiles, remedies: &mut Remedies) -> Result<()> {
    // A file that is kept may be in the place of another's twin, which then does not come back after all.
    while keep_older_files(draft, changed, remedies) {}
    remove_twins_with_ignored_names(draft, changed, remedies)?;
    if !draft.request.is_forced {
        keep_what_may_hold_lost_files(draft, changed, remedies);
    }
    Ok(())
}

/// The files that come back.
#[derive(Default)]
struct Restored {
    versions: HashSet<Version>,
    inodes: HashSet<u64>,
    /// A migrated checkpoint has no inodes, so its files are known by their content.
    contents: HashSet<Id>,
}

impl Restored {
    fn by(changed: &ChangedFiles, remedies: &Remedies) -> Self {
        let mut restored = Self {
            versions: changed.restored_elsewhere.clone(),
            ..Self::default()
        };
        for remedy in remedies.values() {
            match remedy {
                Remedy::Set(Some(
                    node @ Node {
                        kind: Kind::File(id),
                        ..
                    },
                )) if is_migrated(node) => restored.contents.insert(*id),
                Remedy::Set(Some(node)) => restored.versions.insert(node.stamp.version),
                _ => continue,
            };
        }
        restored
            .inodes
            .extend(restored.versions.iter().map(|version| version.inode));
        restored
    }
}

fn is_migrated(node: &Node) -> bool {
    node.stamp.version.inode == 0
}

/// Returns whether it has kept any.
fn keep_older_files(draft: &Draft, changed: &ChangedFiles, remedies: &mut Remedies) -> bool {
    let restored = Restored::by(changed, remedies);
    let mut has_kept = false;
    for (path, remedy) in remedies {
        let Remedy::Set(to) = remedy else { continue };
        // Nothing tells whether a migrated file was edited or replaced, and an edit is far more likely.
        let may_overwrite = to.as_ref().is_some_and(|before| {
            draft.request.is_forced || (is_migrated(before) && !before.is_folder())
        });
        if !may_overwrite && is_last_copy(&draft.root.join(path), &changed.paths[*path], &restored)
        {
            *remedy = Remedy::Keep(Reason::MovedHere);
            has_kept = true;
        }
    }
    has_kept
}

fn is_last_copy(path: &Path, change: &Changed, restored: &Restored) -> bool {
    let (Some(after), Some(started), Ok(file)) = (
        &change.difference.after,
        change.started,
        path.symlink_metadata(),
    ) else {
        return false;
    };
    let has_twin = [file.ino(), after.stamp.version.inode]
        .iter()
        .any(|inode| restored.inodes.contains(inode))
        || matches!(after.kind, Kind::File(id) if restored.contents.contains(&id));
    // Where the file system has no time of creation, that of the last write survives a move too.
    let created = file.created().or_else(|_| file.modified());
    !file.is_dir() && !has_twin && created.is_ok_and(|created| created < started)
}

/// After `mv data data.bak`, the files under the ignored name are not new ones.
fn remove_twins_with_ignored_names(
    draft: &Draft,
    changed: &ChangedFiles,
    remedies: &mut Remedies,
) -> Result<()> {
    let restored = Restored::by(changed, remedies);
    let mut emptied = HashSet::new();
    for (path, remedy) in remedies.iter_mut().rev() {
        let change = &changed.paths[*path];
        let is_twin = |node: &Node| {
            if node.is_folder() {
                emptied.contains(path)
            } else {
                restored.versions.contains(&node.stamp.version)
            }
        };
        if *remedy == Remedy::Keep(Reason::NewAndIgnored)
            && change.difference.after.as_ref().is_some_and(is_twin)
            && change.claim == Claim::Ours
            && !change.has_changed_since(draft.lookup(path)?.found().as_ref())
        {
            *remedy = Remedy::Set(None);
            emptied.extend(path.parent());
        }
    }
    Ok(())
}

/// What was deleted may have been packed into any new file. Of what was overwritten, only a plain copy is looked for,
/// because a database that is in use changes in every turn.
fn keep_what_may_hold_lost_files(draft: &Draft, changed: &ChangedFiles, remedies: &mut Remedies) {
    let restored = Restored::by(changed, remedies);
    let lost = lost_files(draft, changed, remedies);
    for (path, remedy) in remedies
        .iter_mut()
        .filter(|(_, remedy)| **remedy == Remedy::Set(None))
    {
        let change = &changed.paths[*path];
        let after = change.difference.after.as_ref();
        let new_file = after.filter(|node| node.is_file() && change.started.is_some());
        let Some(new) = new_file
            .map(|node| node.stamp.version)
            .filter(|version| !restored.versions.contains(version))
        else {
            continue;
        };
        let may_be_in_it = |lost: &&&Difference| {
            let old = lost.before.as_ref();
            lost.after.is_none() || old.is_some_and(|old| old.stamp.version.size == new.size)
        };
        if let Some(lost) = lost.iter().find(may_be_in_it) {
            *remedy = Remedy::Keep(Reason::MayHoldLost(
                lost.path.to_string_lossy().into_owned(),
            ));
        }
    }
}

/// Lists what the turn has deleted or overwritten, and does not come back.
fn lost_files<'a>(
    draft: &Draft,
    changed: &'a ChangedFiles,
    remedies: &Remedies,
) -> Vec<&'a Difference> {
    let differences = || changed.paths.values().map(|change| &change.difference);
    let only_moved: HashSet<_> = differences()
        .flat_map(|moved| &moved.after)
        .map(|node| node.stamp.version)
        .collect();
    let is_lost = |Difference {
                       path,
                       before,
                       after,
                       ..
                   }: &&Difference| {
        let is_worth_keeping = |old: &Node| {
            let has_content = old.is_file() || (old.is_folder() && after.is_none());
            has_content
                && old.kind != Kind::Unlisted(Omission::Rebuilt)
                && !only_moved.contains(&old.stamp.version)
        };
        let is_gone = match &remedies[path.as_path()] {
            Remedy::Keep(reason) => matches!(
                reason,
                Reason::Denied | Reason::Damaged | Reason::NotRecorded(_)
            ),
            Remedy::Set(Some(node)) => draft.was_written_to(node),
            _ => false,
        };
        is_gone && before.as_ref().is_some_and(is_worth_keeping)
    };
    differences().filter(is_lost).collect()
}
