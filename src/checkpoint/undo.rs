//! Taking a recorded change back, without losing anything that came later.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::error::CheckpointError;
use super::history::{Change, History};
use super::recorder::Checkpoints;
use super::store::{Difference, Store, paths_in};

const INDEX: &str = "undo.index";
const EXECUTE_BITS: u32 = 0o111;

pub(crate) struct Undone {
    pub change: Change,
    pub files: Vec<String>,
    /// Those of `files` that are now gone.
    pub removed: BTreeSet<String>,
    /// The files that the turn has changed, and that cannot be taken back.
    pub kept: Vec<String>,
}

/// Takes back the change of `turn`, or else the session's last. That may itself be an undo.
pub(crate) fn undo(
    checkpoints: &Checkpoints,
    turn: Option<u64>,
    force: bool,
) -> Result<Undone, CheckpointError> {
    History::read(&checkpoints.session)?.ok_or(CheckpointError::NotRecorded)?;
    let (store, mut history) = checkpoints.open()?;
    let undone_position = history
        .changes
        .iter()
        .rposition(|change| turn.is_none_or(|turn| change.turn == turn));
    let undone_position = undone_position.ok_or(CheckpointError::NoSuchTurn)?;
    let change = history.changes[undone_position].clone();
    let after = match history.tree_after(undone_position) {
        Some(after) if change.after.is_some() || force => after.clone(),
        None if force && checkpoints.session.lock(Duration::ZERO).is_ok() => {
            checkpoints.record(&store, &[])?
        }
        _ => return Err(CheckpointError::Unfinished),
    };
    let unrecorded = unrecorded_before(&store, &change, &after)?;
    let (kept, mut differences): (Vec<_>, Vec<_>) = store
        .differences(&change.before, &after)?
        .into_iter()
        .partition(|difference| unrecorded.contains(&difference.path));
    let kept = kept
        .iter()
        .map(|difference| store.name_from_root(&difference.path))
        .collect();
    differences.retain(|difference| {
        !checkpoints
            .exclusions
            .has(&store.work_tree.join(&difference.path))
    });
    if differences.is_empty() {
        return Ok(Undone {
            change,
            files: Vec::new(),
            removed: BTreeSet::new(),
            kept,
        });
    }

    // A file may now stand where one of the folders must be, so the folders count too.
    let affected: BTreeSet<_> = differences
        .iter()
        .flat_map(|difference| difference.path.ancestors())
        .filter(|path| path.file_name().is_some())
        .map(Path::to_owned)
        .collect();
    let affected: Vec<_> = affected.into_iter().collect();
    let present = checkpoints.record(&store, &affected)?;
    let edited: Vec<_> = store
        .differences(&after, &present)?
        .into_iter()
        .map(|difference| difference.path)
        .filter(|path| affected.binary_search(path).is_ok())
        .collect();
    if !edited.is_empty() && !force {
        return Err(CheckpointError::EditedSince(edited));
    }
    refuse_if_in_the_way(&store, &differences)?;

    // This is saved first, so that an undo that is cut off can be undone too.
    let position = history.changes.len();
    history.changes.push(Change {
        turn: change.turn,
        is_undo: true,
        before: present.clone(),
        after: None,
        started: None,
        skipped: Vec::new(),
    });
    history.save(&checkpoints.session)?;
    restore(&store, &change.before, &differences)?;
    let restored = checkpoints.record(&store, &affected)?;
    let files = store.changed_files(&present, &restored)?;
    let removed = store
        .differences(&restored, &present)?
        .iter()
        .filter(|difference| difference.is_new)
        .map(|difference| store.name_from_root(&difference.path))
        .collect();
    history.changes[position].after = Some(restored);
    history.save(&checkpoints.session)?;
    Ok(Undone {
        change,
        files,
        removed,
        kept,
    })
}

/// Lists the files that were there before a turn, although its first checkpoint lacks them or has an old version.
/// To remove or restore one would lose the user's data.
fn unrecorded_before(
    store: &Store,
    change: &Change,
    after: &str,
) -> Result<BTreeSet<PathBuf>, CheckpointError> {
    let mut paths: BTreeSet<_> = change.skipped.iter().map(PathBuf::from).collect();
    let Some(started) = change.started else {
        return Ok(paths);
    };
    // A file that seems new and is older than the turn was ignored until then, or was moved here.
    for path in store.added_files(&change.before, after)? {
        let created = store
            .work_tree
            .join(&path)
            .symlink_metadata()
            .and_then(|file| file.created());
        if created.is_ok_and(|created| created < started) {
            paths.insert(path);
        }
    }
    Ok(paths)
}

/// To put a file back, git would delete a folder of that name with all that is in it.
fn refuse_if_in_the_way(store: &Store, differences: &[Difference]) -> Result<(), CheckpointError> {
    let to_remove: BTreeSet<_> = differences
        .iter()
        .filter(|difference| difference.is_new)
        .map(|difference| store.work_tree.join(&difference.path))
        .collect();
    let places = differences
        .iter()
        .filter(|difference| !difference.is_new)
        .map(|difference| store.work_tree.join(&difference.path));
    let folders = places.filter(|place| place.symlink_metadata().is_ok_and(|found| found.is_dir()));
    let contents = folders.flat_map(|folder| {
        ignore::WalkBuilder::new(folder)
            .standard_filters(false)
            .build()
            .flatten()
    });
    let others: Vec<_> = contents
        .filter(|entry| {
            entry.file_type().is_some_and(|kind| !kind.is_dir())
                && !to_remove.contains(entry.path())
        })
        .map(|entry| entry.into_path())
        .take(20)
        .collect();
    if others.is_empty() {
        Ok(())
    } else {
        Err(CheckpointError::InTheWay(others))
    }
}

fn restore(store: &Store, tree: &str, differences: &[Difference]) -> Result<(), CheckpointError> {
    let paths_where = |is_new| {
        differences
            .iter()
            .filter(|difference| difference.is_new == is_new)
            .map(|difference| difference.path.clone())
            .collect::<Vec<_>>()
    };
    let old_paths = paths_where(false);
    let modes: Vec<_> = old_paths
        .iter()
        .filter(|path| store.is_recordable(path))
        .filter_map(|path| {
            Some((
                store.work_tree.join(path),
                mode_of_file(&store.work_tree.join(path))?,
            ))
        })
        .collect();
    store.run(INDEX, &["read-tree", tree], &[])?;
    if !old_paths.is_empty() {
        store.run(
            INDEX,
            &["checkout-index", "--force", "-z", "--stdin"],
            &old_paths,
        )?;
    }
    // Git records only whether a file is executable, and would make a private file readable.
    for (path, private_mode) in modes {
        if let Some(mode) = mode_of_file(&path) {
            let execute_bits = mode & EXECUTE_BITS & (private_mode >> 2);
            fs::set_permissions(
                path,
                PermissionsExt::from_mode(private_mode & !EXECUTE_BITS | execute_bits),
            )?;
        }
    }

    let (lists, others): (Vec<_>, Vec<_>) = paths_where(true)
        .into_iter()
        .partition(|path| path.ends_with(".gitignore"));
    for list in &lists {
        remove(store, list)?;
    }
    // If the turn has changed what git ignores, a file may seem new that was there before and was only not recorded.
    let has_changed_lists = differences
        .iter()
        .any(|difference| difference.path.ends_with(".gitignore"));
    let ignored = if has_changed_lists {
        ignored_files(store)?
    } else {
        BTreeSet::new()
    };
    others
        .iter()
        .filter(|path| !ignored.contains(*path))
        .try_for_each(|path| remove(store, path))
}

fn mode_of_file(path: &Path) -> Option<u32> {
    path.symlink_metadata()
        .ok()
        .filter(fs::Metadata::is_file)
        .map(|file| file.permissions().mode())
}

fn ignored_files(store: &Store) -> Result<BTreeSet<PathBuf>, CheckpointError> {
    let args = [
        ["ls-files", "-z", "--others", "--ignored"]
            .map(OsString::from)
            .to_vec(),
        store.ignore_options(),
    ]
    .concat();
    Ok(paths_in(&store.run(INDEX, &args, &[])?)
        .map(Path::to_owned)
        .collect())
}

/// Removes a file, and the folders that this leaves empty.
fn remove(store: &Store, path: &Path) -> Result<(), CheckpointError> {
    if !store.is_recordable(path) {
        return Ok(());
    }
    let path = store.work_tree.join(path);
    fs::remove_file(&path)?;
    for folder in path
        .ancestors()
        .skip(1)
        .take_while(|folder| *folder != store.root)
    {
        if fs::remove_dir(folder).is_err() {
            break;
        }
    }
    Ok(())
}
