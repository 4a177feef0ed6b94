//! A session's folder: its log, its lock, and the state that outlives one run.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::reader::Reader;
use crate::config::Home;
use crate::os::files::{entries, lock_within, open_private, read_json, replace_private, sha256};

const STATE_FILE: &str = "session.json";
const FAILED_SEARCH_FILE: &str = "failed-search";
const START_CONTEXT_FILE: &str = "start-context.json";
const STATE_VERSION: u32 = 1;
const MAX_ID_BYTES: usize = 200;

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a session id: it must be 1 to 200 bytes, with no slash or control character, and not `.` or `..`"
)]
pub(crate) struct BadSessionId(String);

/// What a resumed session remembers. This is the content of `session.json`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SessionState {
    version: u32,
    /// The engine that last took a prompt. This is `None` before the first.
    pub engine: Option<String>,
    pub chaos: bool,
    /// Whether the engine was once told to approve every call itself, and remembers that.
    #[serde(rename = "engine_approves_alone")]
    pub engine_auto_approves: bool,
    /// Whether the engine had turns of this session before the log began.
    #[serde(rename = "older_than_log")]
    pub has_unlogged_turns: bool,
    /// The keys of what the client approved for the whole session.
    pub approved_actions: BTreeSet<String>,
    /// The number of the latest turn, which the log's records carry.
    pub turns: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct SessionFolder {
    pub id: String,
    pub path: PathBuf,
}

impl SessionFolder {
    /// Names the folder of a session, which need not exist yet.
    pub fn new(home: &Home, work_dir: &Path, id: &str) -> Result<Self, BadSessionId> {
        let has_bad_character =
            id.contains(|letter: char| letter.is_control() || matches!(letter, '/' | '\\'));
        if matches!(id, "" | "." | "..") || id.len() > MAX_ID_BYTES || has_bad_character {
            return Err(BadSessionId(id.to_owned()));
        }
        Ok(Self {
            id: id.to_owned(),
            path: sessions_of(home, work_dir).join(id),
        })
    }

    /// Lists the sessions that have a log, newest first. They are those of one work dir, or else all.
    pub fn list(home: &Home, work_dir: Option<&Path>) -> Vec<Self> {
        let parents = match work_dir {
            Some(work_dir) => vec![sessions_of(home, work_dir)],
            None => entries(&home.sessions()).collect(),
        };
        let folders = parents.iter().flat_map(|parent| entries(parent));
        let mut sessions: Vec<_> = folders.filter_map(Self::with_log_at).collect();
        sessions.sort_by_cached_key(|session| std::cmp::Reverse(session.modified()));
        sessions
    }

    pub fn with_log_at(path: PathBuf) -> Option<Self> {
        let id = path.file_name()?.to_str()?.to_owned();
        let session = Self { id, path };
        session.log_path().is_file().then_some(session)
    }

    pub fn log_path(&self) -> PathBuf {
        self.path.join("events.jsonl")
    }

    pub fn log_bytes(&self) -> u64 {
        self.log_path().metadata().map_or(0, |log| log.len())
    }

    pub fn modified(&self) -> SystemTime {
        let modified = self.log_path().metadata().and_then(|log| log.modified());
        modified.unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// Returns the work dir, as the log's first record gives it.
    pub fn work_dir(&self) -> Option<String> {
        let mut reader = Reader::open(self.log_path()).ok()?;
        let first = reader.next_record().ok()??;
        match Entry::decode(&first)? {
            Entry::RunStarted(started) => Some(started.work_dir),
            Entry::HookTriggered(triggered) => triggered.into_request().cwd().map(str::to_owned),
            _ => None,
        }
    }

    /// Locks the session until the returned file is closed. Fails with `WouldBlock` if a daemon has it.
    pub fn lock(&self, timeout: Duration) -> io::Result<File> {
        let file = open_private(&self.path.join("daemon.lock"))?;
        lock_within(&file, timeout)?;
        Ok(file)
    }

    pub fn read_state(&self) -> io::Result<SessionState> {
        Ok(read_json(&self.path.join(STATE_FILE))?.unwrap_or_default())
    }

    /// Returns the engine that last took a prompt, if the state can be read and names one.
    pub fn last_engine(&self) -> Option<String> {
        self.read_state().ok()?.engine
    }

    /// Keeps what SessionStart hooks have for the model, for the process that will judge the first prompt.
    pub fn save_start_context(&self, context: &[String]) -> io::Result<()> {
        replace_private(
            &self.path.join(START_CONTEXT_FILE),
            serde_json::to_vec(context)?,
        )
    }

    pub fn take_start_context(&self) -> io::Result<Vec<String>> {
        let path = self.path.join(START_CONTEXT_FILE);
        let Some(context) = read_json(&path)? else {
            return Ok(Vec::new());
        };
        std::fs::remove_file(path)?;
        Ok(context)
    }

    /// Tells the processes that judge the rest of the turn whether the search for secrets has failed.
    pub fn set_search_failed(&self, has_failed: bool) -> io::Result<()> {
        let mark = self.path.join(FAILED_SEARCH_FILE);
        if has_failed {
            replace_private(&mark, "")
        } else {
            std::fs::remove_file(mark)
        }
    }

    pub fn has_search_failed(&self) -> bool {
        self.path.join(FAILED_SEARCH_FILE).exists()
    }

    /// Finds a session that has this id and has had a turn, in any work dir.
    pub fn find_anywhere(home: &Home, id: &str) -> Option<Self> {
        entries(&home.sessions())
            .filter_map(|parent| Self::with_log_at(parent.join(id)))
            .find(|session| session.last_engine().is_some())
    }

    pub fn save_state(&self, state: &SessionState) -> io::Result<()> {
        let versioned = SessionState {
            version: STATE_VERSION,
            ..state.clone()
        };
        replace_private(&self.path.join(STATE_FILE), serde_json::to_vec(&versioned)?)
    }
}

/// Returns the folder of a work dir's sessions. Its name is for people, and its hash makes it unique.
fn sessions_of(home: &Home, work_dir: &Path) -> PathBuf {
    let name = work_dir.file_name().unwrap_or_default().to_string_lossy();
    let plain = |letter: char| {
        if letter.is_ascii_alphanumeric() {
            letter
        } else {
            '_'
        }
    };
    let name: String = name.chars().take(32).map(plain).collect();
    let hash = sha256(work_dir.as_os_str().as_encoded_bytes());
    home.sessions().join(format!("{name}-{}", &hash[..16]))
}
