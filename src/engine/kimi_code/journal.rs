//! Kimi Code's own record of a session. It tells what ACP does not: how a turn ended, what it cost,
//! and whether a background task has started one.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};

use serde_json::Value;

use crate::config::home::kimi_code_home;
use crate::os::files::entries;
use crate::wire::json::str_of;
use crate::wire::line::decode;
use crate::wire::raw_event::StepTokens;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum TurnOrigin {
    /// A prompt of ours started the turn.
    Prompt,
    /// Kimi started the turn by itself, as it does when a background task ends.
    Kimi,
}

#[derive(Debug)]
pub(super) enum JournalEntry {
    TurnBegan(TurnOrigin),
    TurnEnded(Option<TurnFailure>),
    Usage(StepTokens),
    /// The start of a step, a piece of text, a call or a result.
    LoopEvent(Value),
}

#[derive(Debug, Clone)]
pub(super) struct TurnFailure {
    /// The name of the error's class in Kimi Code.
    pub name: String,
    pub message: String,
}

impl JournalEntry {
    /// Returns `None` for a record that a turn has no use for.
    pub fn read(record: &Value) -> Option<Self> {
        Some(match str_of(record, "type") {
            "turn.prompt" => Self::TurnBegan(match str_of(&record["origin"], "kind") {
                "user" | "skill_activation" | "plugin_command" => TurnOrigin::Prompt,
                _ => TurnOrigin::Kimi,
            }),
            "turn.ended" if record["reason"] == "failed" => Self::TurnEnded(Some(TurnFailure {
                name: str_of(&record["error"], "name").into(),
                message: str_of(&record["error"], "message").into(),
            })),
            "turn.ended" => Self::TurnEnded(None),
            "usage.record" => {
                let count = |name: &str| record["usage"][name].as_u64().unwrap_or(0);
                Self::Usage(StepTokens {
                    input_other: count("inputOther"),
                    output: count("output"),
                    input_cache_read: count("inputCacheRead"),
                    input_cache_creation: count("inputCacheCreation"),
                })
            }
            "context.append_loop_event" => Self::LoopEvent(record["event"].clone()),
            _ => return None,
        })
    }
}

pub(super) struct Journal {
    session_id: String,
    /// This is `None` until Kimi has created the file.
    file: Option<BufReader<File>>,
    /// The start of a line that Kimi is still writing.
    partial_line: Vec<u8>,
}

impl Journal {
    /// Starts at the journal's present end.
    pub fn follow(session_id: &str) -> Self {
        let mut journal = Self {
            session_id: session_id.into(),
            file: None,
            partial_line: Vec::new(),
        };
        if let Some(mut file) = journal.open()
            && file.seek(SeekFrom::End(0)).is_ok()
        {
            journal.file = Some(file);
        }
        journal
    }

    fn open(&self) -> Option<BufReader<File>> {
        entries(&kimi_code_home().join("sessions"))
            .map(|workspace| {
                workspace
                    .join(&self.session_id)
                    .join("agents/main/wire.jsonl")
            })
            .find_map(|path| File::open(path).ok())
            .map(BufReader::new)
    }

    /// Returns the entries that have been written since the last call.
    pub fn read_new(&mut self) -> Vec<JournalEntry> {
        if self.file.is_none() {
            self.file = self.open();
        }
        let mut new_entries = Vec::new();
        let Some(file) = &mut self.file else {
            return new_entries;
        };
        while file.read_until(b'\n', &mut self.partial_line).is_ok()
            && self.partial_line.ends_with(b"\n")
        {
            let line = decode(std::mem::take(&mut self.partial_line));
            if let Ok(record) = serde_json::from_str(&line) {
                new_entries.extend(JournalEntry::read(&record));
            }
        }
        new_entries
    }
}
