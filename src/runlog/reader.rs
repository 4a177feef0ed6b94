//! Reading a log a record at a time, past any damage.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::error::LogError;

/// One line of a run log. Fields that a later release adds are skipped.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The version of the format.
    pub schema_version: u32,
    /// Rises through the file.
    pub seq: u64,
    /// When it was written, in RFC 3339.
    #[serde(borrow)]
    pub ts: Cow<'a, str>,
    /// The process that wrote it.
    #[serde(borrow)]
    pub run_id: Cow<'a, str>,
    /// Such as `wire_event` or `hook_resolved`.
    #[serde(borrow)]
    pub kind: Cow<'a, str>,
    /// Who acted: `client`, `engine`, `worker` or `plugin`.
    #[serde(borrow)]
    pub actor: Cow<'a, str>,
    /// The number of the turn in which it was written, from 1. It is absent between turns, under
    /// `wireward hook`, and in the logs of release 0.1.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<u64>,
    /// The model's id for the tool call that the record is about, if it is about one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    /// What happened, as JSON text.
    #[serde(borrow)]
    pub payload: &'a RawValue,
}

impl<'a> Record<'a> {
    pub(super) fn parse(line: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(line).ok()?;
        serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()
    }

    /// The payload, parsed; null if it nests too deeply for that.
    pub fn value(&self) -> Value {
        serde_json::from_str(self.payload.get()).unwrap_or_default()
    }
}

/// Streams the records of a log. Damaged lines are skipped and counted.
#[derive(Debug)]
pub struct Reader {
    path: PathBuf,
    source: BufReader<File>,
    line: Vec<u8>,
    position: u64,
    damaged: u64,
    is_following: bool,
}

impl Reader {
    /// Opens a log at its first record.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, LogError> {
        let path = path.as_ref();
        let file = File::open(path).map_err(|cause| LogError::new("open", path, cause))?;
        let source = BufReader::with_capacity(64 << 10, file);
        Ok(Self {
            path: path.to_owned(),
            source,
            line: Vec::new(),
            position: 0,
            damaged: 0,
            is_following: false,
        })
    }

    /// Opens a log at a byte offset. If that is inside a line, the line counts as damaged.
    pub(crate) fn open_at(path: &Path, offset: u64) -> Result<Self, LogError> {
        let mut reader = Self::open(path)?;
        reader
            .source
            .seek(SeekFrom::Start(offset))
            .map_err(|cause| LogError::new("read", path, cause))?;
        Ok(reader)
    }

    /// Treats a last line with no end as one that is still being written.
    pub(crate) fn follow(&mut self) {
        self.is_following = true;
    }

    /// The next record, or `None` at the end of the file.
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>, LogError> {
        while self.read_line()? {
            // The line is parsed twice, because the borrow checker lets no record out of the loop.
            // `for_each` parses it once.
            if Record::parse(&self.line).is_some() {
                return Ok(Record::parse(&self.line));
            }
            self.count_damage();
        }
        Ok(None)
    }

    /// Visits each record up to the end of the file, with how many bytes have been read.
    pub(crate) fn for_each<E: From<LogError>>(
        &mut self,
        mut visit: impl FnMut(&Record, u64) -> Result<(), E>,
    ) -> Result<(), E> {
        while self.read_line()? {
            match Record::parse(&self.line) {
                Some(record) => visit(&record, self.position)?,
                None => self.count_damage(),
            }
        }
        Ok(())
    }

    /// How many damaged lines have been skipped so far.
    pub fn damaged_lines(&self) -> u64 {
        self.damaged
    }

    /// Words a warning about the damage met so far, if there was any.
    pub(crate) fn damage_report(&self) -> Option<String> {
        if self.damaged == 0 {
            return None;
        }
        let (count, path) = (self.damaged, self.path.display());
        Some(format!("skipped {count} damaged line(s) in {path}"))
    }

    fn count_damage(&mut self) {
        if !self.line.trim_ascii().is_empty() {
            self.damaged += 1;
        }
    }

    /// Returns whether a whole line was read. A partial one stays in the buffer, to be continued.
    fn read_line(&mut self) -> Result<bool, LogError> {
        if self.has_whole_line() {
            self.line.clear();
        }
        let count = self
            .append_rest_of_line()
            .map_err(|cause| LogError::new("read", &self.path, cause))?;
        self.position += count as u64;
        Ok(count > 0 && self.has_whole_line())
    }

    /// Returns how many bytes it has added to `line`.
    fn append_rest_of_line(&mut self) -> io::Result<usize> {
        // The search in `read_until` does not use vector instructions, and would take a quarter of a replay's time.
        let buffered = self.source.buffer();
        let Some(end) = memchr::memchr(b'\n', buffered) else {
            return self.source.read_until(b'\n', &mut self.line);
        };
        self.line.extend_from_slice(&buffered[..=end]);
        self.source.consume(end + 1);
        Ok(end + 1)
    }

    fn has_whole_line(&self) -> bool {
        !self.is_following || self.line.ends_with(b"\n")
    }
}
