//! The work dir of each session that `wireward hook` has seen start.
//!
//! Under `kimi web` or an editor, Kimi Code names the session's folder only in SessionStart. Its other
//! events name the folder of its process.

use std::path::PathBuf;
use std::{fs, io};

use crate::config::Home;
use crate::os::files::{is_absent, replace_private, sha256};

fn record_path(home: &Home, session_id: &str) -> PathBuf {
    home.work_dirs().join(sha256(session_id))
}

pub(crate) fn remember(home: &Home, session_id: &str, work_dir: &str) -> io::Result<()> {
    replace_private(&record_path(home, session_id), work_dir)
}

pub(crate) fn recall(home: &Home, session_id: &str) -> io::Result<Option<String>> {
    match fs::read_to_string(record_path(home, session_id)) {
        Ok(work_dir) => Ok(Some(work_dir)),
        Err(error) if is_absent(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

pub(crate) fn forget(home: &Home, session_id: &str) {
    // Most sessions have no record.
    _ = fs::remove_file(record_path(home, session_id));
}
