//! Keeping a SQLite database and its journal together. To mix the files of two moments corrupts a database.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::changed::ChangedFiles;
use super::draft::Draft;
use super::plan::Reason;
use crate::checkpoint::error::Result;
use crate::checkpoint::tree::{Node, is_same};
use crate::os::folder::Folder;

/// SQLite rebuilds this file whenever it is the first to open the database.
const SHARED_MEMORY: &str = "-shm";
const JOURNAL_SUFFIXES: [&str; 3] = ["-wal", "-journal", SHARED_MEMORY];

#[derive(Debug, PartialEq)]
pub(super) enum Database {
    /// Nothing speaks against judging the path as any other file.
    NoConcern,
    JournalGoesBack,
    Stays(Reason),
}

/// Returns the database of a journal. Any other path is its own.
pub(super) fn main_file_of(path: &Path) -> &Path {
    let name = path.as_os_str().as_bytes();
    let main = JOURNAL_SUFFIXES
        .iter()
        .find_map(|suffix| name.strip_suffix(suffix.as_bytes()));
    Path::new(OsStr::from_bytes(main.unwrap_or(name)))
}

pub(super) fn database_of(draft: &Draft, changed: &ChangedFiles, path: &Path) -> Result<Database> {
    let main = main_file_of(path);
    let member =
        |suffix: &str| PathBuf::from(OsString::from_iter([main.as_os_str(), suffix.as_ref()]));
    // Its program would go on writing to the file that undo had replaced, and all of that would be lost.
    if draft
        .lookup(main)?
        .found()
        .is_some_and(|node| node.is_file())
        && is_locked(&draft.root.join(main))
    {
        return Ok(Database::Stays(Reason::Locked));
    }
    if !draft
        .trees
        .node_at(changed.before, main)?
        .is_some_and(|node| node.is_file())
    {
        return Ok(Database::NoConcern);
    }
    let mut has_journal = false;
    let mut can_go_back = true;
    for suffix in [""].into_iter().chain(JOURNAL_SUFFIXES) {
        let path = member(suffix);
        let nodes = [
            draft.trees.node_at(changed.before, &path)?,
            draft.trees.node_at(changed.after, &path)?,
            draft.lookup(&path)?.found(),
        ];
        has_journal |= !suffix.is_empty() && nodes.iter().flatten().any(Node::is_file);
        // Merely reading a database leaves an empty journal.
        let holds_data = |node: &Node| {
            suffix.is_empty() || (suffix != SHARED_MEMORY && node.stamp.version.size > 0)
        };
        let [before, after, present] = nodes.map(|node| node.filter(holds_data));
        let is_restorable = before
            .as_ref()
            .is_none_or(|node| draft.why_not_restorable(node).is_none());
        can_go_back &= is_same(present.as_ref(), before.as_ref())
            || (is_same(present.as_ref(), after.as_ref()) && is_restorable);
    }
    Ok(match (has_journal, can_go_back) {
        (true, false) => Database::Stays(Reason::DatabaseChanged),
        (true, true) if main != path => Database::JournalGoesBack,
        _ => Database::NoConcern,
    })
}

/// Whether another process has locked a part of the file, as SQLite and DuckDB do with a database that is open.
fn is_locked(path: &Path) -> bool {
    let file = Folder::around(path).and_then(|(folder, name)| folder.open(name, OFlags::RDONLY));
    file.is_ok_and(|file| {
        matches!(
            fcntl_getlk(file, &Flock::from(FlockType::WriteLock)),
            Ok(Some(_))
        )
    })
}
