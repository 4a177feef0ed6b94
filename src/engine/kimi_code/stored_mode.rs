//! Keeping yolo mode out of a stored session. Plain `kimi` would resume that with no guard and no questions.
//!
//! Kimi keeps its mode in memory, and notes each change in the journal. That note is overwritten as soon as it appears,
//! so that even a crash leaves a session that asks. Nothing is appended, because Kimi counts the journal's lines.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde_json::Value;

use crate::os::growing_file::GrowingFile;

const RECORD_TYPE: &str = "permission.set_mode";
const ASKING_MODE: &str = "manual";

pub(super) struct StoredMode(GrowingFile);

impl StoredMode {
    pub fn in_journal(main_file: PathBuf) -> Self {
        Self(GrowingFile::from_start(main_file))
    }

    pub fn keep_asking(&mut self) {
        let mut latest = None;
        self.0.read_new(|offset, line| {
            if memchr::memmem::find(&line, RECORD_TYPE.as_bytes()).is_some()
                && let Ok(record) = serde_json::from_slice::<Value>(&line)
                && record["type"] == RECORD_TYPE
            {
                latest = Some((offset, line.len() - 1, record));
            }
        });
        let Some((offset, length, mut record)) =
            latest.filter(|(.., record)| record["mode"] != ASKING_MODE)
        else {
            return;
        };
        // The time makes room for the longer word.
        (record["mode"], record["time"]) = (ASKING_MODE.into(), 0.into());
        let line = format!("{:length$}", record.to_string());
        let overwrite = |file: File| match line.len() == length {
            true => file.write_all_at(line.as_bytes(), offset),
            false => Err(std::io::Error::other("its record has an unknown form")),
        };
        if let Err(error) = File::options()
            .write(true)
            .open(&self.0.path)
            .and_then(overwrite)
        {
            tracing::warn!(
                "Plain `kimi` would resume this session in yolo mode, because {} cannot be changed: {error}.",
                self.0.path.display()
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_mode_is_overwritten_and_no_byte_moves() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mode = |mode: &str| {
            format!(
                r#"{{"type":"permission.set_mode","agentId":"main","mode":"{mode}","time":1798574400000}}"#
            )
        };
        let quoted = r#"{"type":"turn.prompt","input":"permission.set_mode"}"#;
        let before = format!("{}\n{}\n{quoted}\n{{\"half", mode("manual"), mode("yolo"));
        std::fs::write(&file, &before).unwrap();
        StoredMode::in_journal(file.path().into()).keep_asking();
        let after = std::fs::read_to_string(&file).unwrap();
        let lines: Vec<_> = after.lines().collect();
        assert_eq!(after.len(), before.len());
        assert_eq!(
            (lines[0], lines[2], lines[3]),
            (&*mode("manual"), quoted, "{\"half")
        );
        assert_eq!(
            serde_json::from_str::<Value>(lines[1]).unwrap()["mode"],
            "manual"
        );
    }
}
