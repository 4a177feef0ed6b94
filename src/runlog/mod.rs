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

pub(crate) mod entry;
mod error;
pub(crate) mod overview;
pub(crate) mod past_checks;
mod reader;
pub(crate) mod report;
mod runs;
pub(crate) mod session_folder;
pub(crate) mod stats;
pub(crate) mod transcript;
pub(crate) mod work_dirs;
mod writer;

pub use error::LogError;
pub use reader::{Reader, Record};
pub use writer::RunLog;
pub(crate) use writer::{Flush, Labels};
