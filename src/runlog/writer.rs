//! The one path by which records reach a log.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::redact::Redactor;
use super::{LogError, Record, SCHEMA_VERSION};
use crate::os::files::{lock_within, open_private};
use crate::wire::line::append_escaped;
use crate::wire::new_id;

/// Other writers hold the lock for one write; one that holds it this long is stuck.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
/// Buffers that one huge record has grown are given back down to this size.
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
    /// Records from their `kind` on, one a line; they are numbered under the file's lock.
    pending: Vec<u8>,
    batch: Vec<u8>,
    /// The file's length and last `seq` after our latest write.
    end: Option<(u64, u64)>,
}

impl RunLog {
    /// Opens a log, and creates it and its folders, private to the user, if need be.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, LogError> {
        let mut log = Self::new(path.as_ref(), Redactor::default());
        log.file =
            Some(open_private(&log.path).map_err(LogError::while_trying("open", &log.path))?);
        Ok(log)
    }

    /// A log that is opened by its first write.
    pub(crate) fn new(path: &Path, redactor: Redactor) -> Self {
        Self {
            path: path.to_owned(),
            file: None,
            run_id: new_id(),
            redactor,
            pending: Vec::new(),
            batch: Vec::new(),
            end: None,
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
            .map_err(|error| LogError::while_trying("write", &self.path)(error.into()))?;
        // A RawValue may be spread over lines.
        self.queue(kind, actor, &json.replace('\n', " "));
        self.flush()
    }

    /// Adds a record to the next write. `payload` is JSON text on one line.
    pub(crate) fn queue(&mut self, kind: &str, actor: &str, payload: &str) {
        for (field, text) in [(r#""kind":"#, kind), (r#","actor":"#, actor)] {
            self.pending.extend_from_slice(field.as_bytes());
            // Writing a string to memory cannot fail.
            _ = serde_json::to_writer(&mut self.pending, text);
        }
        self.pending.extend_from_slice(br#","payload":"#);
        self.pending
            .extend_from_slice(self.redactor.json(payload).as_bytes());
        self.pending.extend_from_slice(b"}\n");
    }

    pub(crate) fn has_queued(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Hands the queued records to the kernel in one write. They are dropped if that fails.
    pub(crate) fn flush(&mut self) -> Result<(), LogError> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let written = self.write_locked();
        for buffer in [&mut self.pending, &mut self.batch] {
            buffer.clear();
            buffer.shrink_to(KEPT_BUFFER_BYTES);
        }
        written.map_err(LogError::while_trying("write", &self.path))
    }

    /// Waits until the records written so far are on the disk.
    pub fn sync(&mut self) -> Result<(), LogError> {
        self.flush()?;
        self.file
            .as_ref()
            .map_or(Ok(()), File::sync_data)
            .map_err(LogError::while_trying("sync", &self.path))
    }

    fn write_locked(&mut self) -> io::Result<()> {
        // After a failure the file is opened afresh, and its end is read again.
        let file = self
            .file
            .take()
            .map_or_else(|| open_private(&self.path), Ok)?;
        lock_within(&file, LOCK_PATIENCE)?;
        let written = self.write_batch(&file);
        file.unlock()?;
        written?;
        self.file = Some(file);
        Ok(())
    }

    fn write_batch(&mut self, mut file: &File) -> io::Result<()> {
        let known_end = self.end.take();
        let metadata = file.metadata()?;
        if std::os::unix::fs::MetadataExt::nlink(&metadata) == 0 {
            return Err(io::Error::other("it was deleted while in use"));
        }
        let length = metadata.len();
        let mut seq = match known_end {
            Some((known_length, seq)) if known_length == length => seq,
            _ => {
                let (seq, is_torn) = read_end(file, length)?;
                self.batch.extend(is_torn.then_some(b'\n'));
                seq
            }
        };
        let before_seq = format!(r#"{{"schema_version":{SCHEMA_VERSION},"seq":"#);
        let after_seq = format!(
            r#","ts":"{}","run_id":"{}","#,
            crate::os::clock::rfc3339_millis(SystemTime::now()),
            self.run_id
        );
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &self.pending) {
            seq = seq.saturating_add(1);
            for part in [&before_seq, itoa::Buffer::new().format(seq), &after_seq] {
                self.batch.extend_from_slice(part.as_bytes());
            }
            append_escaped(&mut self.batch, &self.pending[start..=end]);
            start = end + 1;
        }
        file.write_all(&self.batch)?;
        self.end = Some((length + self.batch.len() as u64, seq));
        Ok(())
    }
}

/// The last `seq` in a file, and whether its last line is torn. Only the end is read, however long the log.
fn read_end(file: &File, length: u64) -> io::Result<(u64, bool)> {
    let mut window = 16 << 10;
    loop {
        let start = length.saturating_sub(window);
        let mut tail = vec![0; (length - start) as usize];
        file.read_exact_at(&mut tail, start)?;
        let seq = tail
            .rsplit(|byte| *byte == b'\n')
            .find_map(|line| Some(Record::parse(line)?.seq));
        if seq.is_some() || start == 0 {
            return Ok((
                seq.unwrap_or(0),
                tail.last().is_some_and(|byte| *byte != b'\n'),
            ));
        }
        window *= 4;
    }
}
