//! Kimi Code's own record of a session, which says what ACP does not: how a turn ended, what it cost,
//! and whether a background task has started one.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};

use serde_json::{Value, json};

use crate::config::home::kimi_code_home;
use crate::os::files::entries;
use crate::wire::line::decode;
use crate::wire::params::str_of;

pub(super) enum Entry {
    /// A turn has begun: one that a prompt started, or one of Kimi's own.
    Began { by_prompt: bool },
    /// Holds the `error` of a turn that failed.
    Ended(Option<Failure>),
    /// A step's tokens, in Wire's form.
    Usage(Value),
    /// Text, a call or a result.
    Output(Value),
}

#[derive(Debug, Clone)]
pub(super) struct Failure {
    pub name: String,
    pub message: String,
}

pub(super) struct Journal {
    session_id: String,
    source: Option<BufReader<File>>,
    line: Vec<u8>,
}

impl Journal {
    /// Starts at the journal's present end.
    pub fn follow(session_id: &str) -> Self {
        let mut journal = Self {
            session_id: session_id.into(),
            source: None,
            line: Vec::new(),
        };
        journal.source = journal
            .open()
            .and_then(|mut source| source.seek(SeekFrom::End(0)).ok().and(Some(source)));
        journal
    }

    fn open(&self) -> Option<BufReader<File>> {
        let in_workspace = |workspace: std::path::PathBuf| {
            File::open(
                workspace
                    .join(&self.session_id)
                    .join("agents/main/wire.jsonl"),
            )
            .ok()
        };
        entries(&kimi_code_home().join("sessions"))
            .find_map(in_workspace)
            .map(BufReader::new)
    }

    /// What has been written since the last call.
    pub fn news(&mut self) -> Vec<Entry> {
        self.source = self.source.take().or_else(|| self.open());
        let mut news = Vec::new();
        while self
            .source
            .as_mut()
            .is_some_and(|source| source.read_until(b'\n', &mut self.line).is_ok())
            && self.line.ends_with(b"\n")
        {
            news.extend(
                serde_json::from_str(&decode(std::mem::take(&mut self.line)))
                    .ok()
                    .and_then(entry),
            );
        }
        news
    }
}

fn entry(record: Value) -> Option<Entry> {
    Some(match str_of(&record, "type") {
        "turn.prompt" => Entry::Began {
            by_prompt: matches!(
                str_of(&record["origin"], "kind"),
                "user" | "skill_activation" | "plugin_command"
            ),
        },
        "turn.ended" => {
            let error = &record["error"];
            Entry::Ended((record["reason"] == "failed").then(|| Failure {
                name: str_of(error, "name").into(),
                message: str_of(error, "message").into(),
            }))
        }
        "usage.record" => {
            let count = |name: &str| record["usage"][name].as_u64().unwrap_or(0);
            Entry::Usage(json!({
                "input_other": count("inputOther"), "output": count("output"),
                "input_cache_read": count("inputCacheRead"), "input_cache_creation": count("inputCacheCreation"),
            }))
        }
        "context.append_loop_event" => Entry::Output(record["event"].clone()),
        _ => return None,
    })
}
