//! The one path by which records reach a log.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::entry::{Actor, EncodedEntry};
use super::error::LogError;
use super::reader::Record;
use crate::os::clock::rfc3339_millis;
use crate::os::files::{lock_within, open_private};
use crate::secrets::Redactor;
use crate::wire::json::to_json;
use crate::wire::line::append_escaped;
use crate::wire::message::new_id;

const SCHEMA_VERSION: u32 = 1;
/// A buffer that one huge record has grown is shrunk back to this size.
const KEPT_BUFFER_BYTES: usize = 1 << 20;

/// Appends records to a log. Several writers, in any processes, may share one file.
///
/// Well-known shapes of secrets are masked.
#[derive(Debug)]
pub struct RunLog {
    path: PathBuf,
    file: Option<File>,
    run_id: String,
    redactor: Redactor,
    /// The queued records, one a line, each from its `kind` on. They are numbered under the file's lock.
    queued: Vec<u8>,
    /// The bytes of one write. The buffer is kept to save allocations.
    batch: Vec<u8>,
    /// The end of the file after our latest write.
    known_end: Option<LogEnd>,
}

#[derive(Debug, Clone, Copy)]
struct LogEnd {
    length: u64,
    last_seq: u64,
    /// Whether the last line lacks its line feed, because a writer died in the middle of it.
    is_torn: bool,
}

/// The fields of a record that say who acted, and on what.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Labels<'a> {
    pub actor: Actor,
    pub turn: Option<u64>,
    pub call_id: Option<&'a str>,
}

/// How an attempt to write without waiting ended.
#[derive(Debug, PartialEq)]
pub(crate) enum Flush {
    Written,
    /// Another writer holds the lock. The records are still queued.
    Locked,
}

impl RunLog {
    /// Other writers hold the lock for one write, so one that holds it this long is stuck.
    pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

    /// Opens a log, and creates it and its folders, private to the user, if need be.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, LogError> {
        let path = path.as_ref();
        let file = open_private(path).map_err(|cause| LogError::new("open", path, cause))?;
        Ok(Self {
            file: Some(file),
            ..Self::new(path, Redactor::default())
        })
    }

    /// Makes a log whose file is opened by the first write.
    pub(crate) fn new(path: &Path, redactor: Redactor) -> Self {
        Self {
            path: path.to_owned(),
            file: None,
            run_id: new_id(),
            redactor,
            queued: Vec::new(),
            batch: Vec::new(),
            known_end: None,
        }
    }

    /// Writes one record. It has reached the kernel when this returns.
    pub fn append(
        &mut self,
        kind: &str,
        actor: &str,
        payload: &impl Serialize,
    ) -> Result<(), LogError> {
        let json = serde_json::to_string(payload)
            .map_err(|error| LogError::new("write", &self.path, error.into()))?;
        self.queue_kind_and_actor(kind, actor);
        // A RawValue may be spread over several lines.
        self.queue_payload(&json.replace('\n', " "));
        self.flush()
    }

    /// Waits until the records written so far are on the disk.
    pub fn sync(&mut self) -> Result<(), LogError> {
        self.flush()?;
        match &self.file {
            Some(file) => file
                .sync_data()
                .map_err(|cause| LogError::new("sync", &self.path, cause)),
            None => Ok(()),
        }
    }

    /// Adds a record to the next write.
    pub(crate) fn queue(&mut self, entry: &EncodedEntry, labels: Labels) {
        self.queue_kind_and_actor(entry.kind, labels.actor.name());
        if let Some(turn) = labels.turn {
            self.queued.extend_from_slice(br#","turn":"#);
            self.queued
                .extend_from_slice(itoa::Buffer::new().format(turn).as_bytes());
        }
        if let Some(call_id) = labels.call_id {
            let masked = to_json(&self.redactor.text(call_id));
            self.queued.extend_from_slice(br#","call_id":"#);
            self.queued.extend_from_slice(masked.as_bytes());
        }
        self.queue_payload(&entry.payload);
    }

    fn queue_kind_and_actor(&mut self, kind: &str, actor: &str) {
        for (field, text) in [(r#""kind":"#, kind), (r#","actor":"#, actor)] {
            self.queued.extend_from_slice(field.as_bytes());
            // Writing a string to memory cannot fail.
            _ = serde_json::to_writer(&mut self.queued, text);
        }
    }

    fn queue_payload(&mut self, json: &str) {
        self.queued.extend_from_slice(br#","payload":"#);
        self.queued
            .extend_from_slice(self.redactor.json(json).as_bytes());
        self.queued.extend_from_slice(b"}\n");
    }

    pub(crate) fn has_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    /// Hands the queued records to the kernel in one write. They are dropped if that fails.
    pub(crate) fn flush(&mut self) -> Result<(), LogError> {
        self.flush_within(Self::LOCK_TIMEOUT)
    }

    /// Works like [`Self::flush`], but waits for the lock only as long as `timeout`.
    pub(crate) fn flush_within(&mut self, timeout: Duration) -> Result<(), LogError> {
        let written = self.write_queued(timeout);
        self.drop_queued(written)
    }

    /// Works like [`Self::flush`], but keeps the records and returns at once if the file is locked.
    pub(crate) fn try_flush(&mut self) -> Result<Flush, LogError> {
        match self.write_queued(Duration::ZERO) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(Flush::Locked),
            written => self.drop_queued(written).map(|()| Flush::Written),
        }
    }

    fn drop_queued(&mut self, written: io::Result<()>) -> Result<(), LogError> {
        for buffer in [&mut self.queued, &mut self.batch] {
            buffer.clear();
            buffer.shrink_to(KEPT_BUFFER_BYTES);
        }
        written.map_err(|cause| LogError::new("write", &self.path, cause))
    }

    fn write_queued(&mut self, lock_timeout: Duration) -> io::Result<()> {
        if self.queued.is_empty() {
            return Ok(());
        }
        // The file is put back only on success, so after a failure it is opened afresh.
        let file = match self.file.take() {
            Some(file) => file,
            None => open_private(&self.path)?,
        };
        lock_within(&file, lock_timeout)?;
        let written = self.write_under_lock(&file);
        file.unlock()?;
        written?;
        self.file = Some(file);
        Ok(())
    }

    fn write_under_lock(&mut self, mut file: &File) -> io::Result<()> {
        let known_end = self.known_end.take();
        let metadata = file.metadata()?;
        if metadata.nlink() == 0 {
            return Err(io::Error::other("it was deleted while in use"));
        }
        let end = match known_end {
            Some(end) if end.length == metadata.len() => end,
            _ => read_end(file, metadata.len())?,
        };
        if end.is_torn {
            self.batch.push(b'\n');
        }
        let last_seq = self.number_queued_records(end.last_seq);
        file.write_all(&self.batch)?;
        self.known_end = Some(LogEnd {
            length: end.length + self.batch.len() as u64,
            last_seq,
            is_torn: false,
        });
        Ok(())
    }

    /// Copies the queued records into the batch, each with its first fields. Returns the last `seq`.
    fn number_queued_records(&mut self, mut seq: u64) -> u64 {
        let before_seq = format!(r#"{{"schema_version":{SCHEMA_VERSION},"seq":"#);
        let now = rfc3339_millis(SystemTime::now());
        let after_seq = format!(r#","ts":"{now}","run_id":"{}","#, self.run_id);
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &self.queued) {
            seq = seq.saturating_add(1);
            for part in [&before_seq, itoa::Buffer::new().format(seq), &after_seq] {
                self.batch.extend_from_slice(part.as_bytes());
            }
            append_escaped(&mut self.batch, &self.queued[start..=end]);
            start = end + 1;
        }
        seq
    }
}

/// Reads only as much of the file's end as it takes to find a whole record.
fn read_end(file: &File, length: u64) -> io::Result<LogEnd> {
    let mut window = 16 << 10;
    loop {
        let start = length.saturating_sub(window);
        let mut tail = vec![0; (length - start) as usize];
        file.read_exact_at(&mut tail, start)?;
        let last_record = tail.rsplit(|byte| *byte == b'\n').find_map(Record::parse);
        if last_record.is_some() || start == 0 {
            return Ok(LogEnd {
                length,
                last_seq: last_record.map_or(0, |record| record.seq),
                is_torn: tail.last().is_some_and(|byte| *byte != b'\n'),
            });
        }
        window *= 4;
    }
}
