//! A session's folder: its log, its lock, and what outlives one run.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::config::Home;
use crate::os::files::{entries, lock_within, open_private, read_json, replace_private, sha256};

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a session id: it must be 1 to 200 bytes, with no slash or control character, and not `.` or `..`"
)]
pub(crate) struct BadSessionId(String);

/// What a resumed session remembers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SessionState {
    pub version: u32,
    /// The engine that last took a prompt; `None` before the first.
    pub engine: Option<String>,
    pub chaos: bool,
    /// Kimi was once started with `--yolo`, which it remembers too.
    pub engine_approves_alone: bool,
    /// The engine had turns of this session before the log began.
    pub older_than_log: bool,
    /// Actions that the client approved for the whole session.
    pub approved_actions: BTreeSet<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Session {
    pub id: String,
    pub folder: PathBuf,
}

impl Session {
    pub fn new(home: &Home, work_dir: &Path, id: &str) -> Result<Self, BadSessionId> {
        if matches!(id, "" | "." | "..")
            || id.len() > 200
            || id.contains(|c: char| c.is_control() || matches!(c, '/' | '\\'))
        {
            return Err(BadSessionId(id.to_owned()));
        }
        Ok(Self {
            id: id.to_owned(),
            folder: folder_of(home, work_dir).join(id),
        })
    }

    /// The sessions that have a log, newest first; of one work dir, or of all.
    pub fn list(home: &Home, work_dir: Option<&Path>) -> Vec<Self> {
        let folders = work_dir.map_or_else(
            || entries(&home.sessions()).collect(),
            |dir| vec![folder_of(home, dir)],
        );
        let mut sessions: Vec<_> = folders
            .iter()
            .flat_map(|folder| entries(folder))
            .filter_map(|folder| {
                Some(Self {
                    id: folder.file_name()?.to_str()?.to_owned(),
                    folder,
                })
            })
            .filter(|session| session.log_path().is_file())
            .collect();
        sessions.sort_by_cached_key(|session| std::cmp::Reverse(session.modified()));
        sessions
    }

    pub fn log_path(&self) -> PathBuf {
        self.folder.join("events.jsonl")
    }

    pub fn log_bytes(&self) -> u64 {
        self.log_path().metadata().map_or(0, |log| log.len())
    }

    pub fn modified(&self) -> SystemTime {
        self.log_path()
            .metadata()
            .and_then(|log| log.modified())
            .unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// The work dir, as the log's first record gives it.
    pub fn work_dir(&self) -> Option<String> {
        let first = super::Reader::open(self.log_path())
            .ok()?
            .next_record()
            .ok()??
            .value();
        Some(
            first["work_dir"]
                .as_str()
                .or(first["input_data"]["cwd"].as_str())?
                .to_owned(),
        )
    }

    /// Claims the session until the file is closed. Fails with `WouldBlock` if a daemon has it.
    pub fn claim(&self, patience: Duration) -> io::Result<File> {
        let file = open_private(&self.folder.join("daemon.lock"))?;
        lock_within(&file, patience)?;
        Ok(file)
    }

    pub fn state(&self) -> io::Result<SessionState> {
        Ok(read_json(&self.folder.join("session.json"))?.unwrap_or_default())
    }

    pub fn save(&self, state: &SessionState) -> io::Result<()> {
        replace_private(
            &self.folder.join("session.json"),
            serde_json::to_vec(&SessionState {
                version: 1,
                ..state.clone()
            })?,
        )
    }
}

/// Named for people by the work dir's last part, and made unique by a hash of its path.
fn folder_of(home: &Home, work_dir: &Path) -> PathBuf {
    let name = work_dir.file_name().unwrap_or_default().to_string_lossy();
    let name: String = name
        .chars()
        .take(32)
        .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })
        .collect();
    home.sessions().join(format!(
        "{name}-{}",
        &sha256(work_dir.as_os_str().as_encoded_bytes())[..16]
    ))
}
