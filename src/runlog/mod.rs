//! The run log: one JSON record a line, written before the message that it records is sent.
//!
//! ```
//! use wireward::runlog::{Reader, RunLog};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("events.jsonl");
//! let mut log = RunLog::open(&path)?;
//! log.append("note", "my-bot", &serde_json::json!({"text": "hello"}))?;
//!
//! let mut reader = Reader::open(&path)?;
//! let record = reader.next_record()?.ok_or("the log is empty")?;
//! assert_eq!((record.seq, &*record.kind), (1, "note"));
//! # Ok(())
//! # }
//! ```

mod hook_runs;
pub(crate) mod past_gates;
mod reader;
pub(crate) mod redact;
pub(crate) mod report;
pub(crate) mod session;
pub(crate) mod stats;
pub(crate) mod story;
mod writer;

use std::io;
use std::path::{Path, PathBuf};

pub use reader::{Reader, Record};
pub use writer::RunLog;

const SCHEMA_VERSION: u32 = 1;

/// The kinds of record that wireward writes; docs/run-log.md gives their payloads.
pub(crate) mod kind {
    pub const RUN_STARTED: &str = "run_started";
    pub const RUN_ENDED: &str = "run_ended";
    pub const REQUEST: &str = "request";
    pub const RESPONSE: &str = "response";
    pub const WIRE_EVENT: &str = "wire_event";
    pub const WIRE_REQUEST: &str = "wire_request";
    pub const HOOK_TRIGGERED: &str = "hook_triggered";
    pub const HOOK_RESOLVED: &str = "hook_resolved";
    pub const GATE_CHECKED: &str = "gate_checked";
    pub const APPROVAL_REQUESTED: &str = "approval_requested";
    pub const APPROVAL_DECIDED: &str = "approval_decided";
    pub const CHAOS_MODE: &str = "chaos_mode";
    pub const PLUGIN: &str = "plugin";
    pub const DIAGNOSTIC: &str = "diagnostic";
}

/// A run log could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} the run log {}: {cause}", path.display())]
#[non_exhaustive]
pub struct LogError {
    action: &'static str,
    /// The log's file.
    pub path: PathBuf,
    /// What the operating system said.
    pub cause: io::Error,
}

impl LogError {
    fn while_trying(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self {
            action,
            path: path.to_owned(),
            cause,
        }
    }
}
