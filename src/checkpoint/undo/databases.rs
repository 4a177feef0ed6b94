//! Keeping a SQLite database and its journal together. To mix the files of two moments corrupts a database.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::changed::ChangedFiles;
use super::draft::Draft;
use crate::checkpoint::error::Result;
use crate::checkpoint::tree::{Node, is_same};

const JOURNAL_SUFFIXES: [&str; 3] = ["-wal", "-shm", "-journal"];

#[derive(Debug, PartialEq)]
pub(super) enum Database {
    /// The path is no part of a database with a journal, or of one that was there before.
    None,
    /// All of its files can go back together.
    Restored,
    Unsafe,
}

pub(super) fn database_of(draft: &Draft, changed: &ChangedFiles, path: &Path) -> Result<Database> {
    let name = path.as_os_str().as_bytes();
    let main = JOURNAL_SUFFIXES
        .iter()
        .find_map(|suffix| name.strip_suffix(suffix.as_bytes()))
        .unwrap_or(name);
    let member =
        |suffix: &str| PathBuf::from(OsStr::from_bytes(&[main, suffix.as_bytes()].concat()));
    let mut has_journal = false;
    let mut is_safe = true;
    for suffix in [""].into_iter().chain(JOURNAL_SUFFIXES) {
        let path = member(suffix);
        let before = draft.trees.node_at(changed.before, &path)?;
        let after = draft.trees.node_at(changed.after, &path)?;
        let present = draft.lookup(&path)?.found();
        if suffix.is_empty() && !before.as_ref().is_some_and(Node::is_file) {
            return Ok(Database::None);
        }
        has_journal |= !suffix.is_empty()
            && [&before, &after, &present]
                .into_iter()
                .flatten()
                .any(Node::is_file);
        let can_go_back = is_same(present.as_ref(), after.as_ref())
            && before
                .as_ref()
                .is_none_or(|node| draft.why_not_restorable(node).is_none());
        is_safe &= can_go_back || is_same(present.as_ref(), before.as_ref());
    }
    Ok(match (has_journal, is_safe) {
        (false, _) => Database::None,
        (true, true) => Database::Restored,
        (true, false) => Database::Unsafe,
    })
}
