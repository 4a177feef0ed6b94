//! The records of `wireward hook`. An interactive Kimi sends no Wire events, so its hook payloads have to tell.

use serde_json::Value;

use super::story::Item;
use super::{Record, kind};
use crate::wire::hook::{PRE_TOOL_USE, STOP, USER_PROMPT_SUBMIT};
use crate::wire::params::{str_of, text_of};
use crate::wire::tool::{Call, wire_name};

/// Tells those records from a daemon's, as one session can have both.
#[derive(Debug, Default)]
pub(super) struct HookRuns {
    daemon_run: String,
}

impl HookRuns {
    /// Must see every record, in order.
    pub fn wrote(&mut self, record: &Record) -> bool {
        if record.run_id != self.daemon_run
            && matches!(&*record.kind, kind::RUN_STARTED | kind::REQUEST)
        {
            self.daemon_run = record.run_id.to_string();
        }
        record.run_id != self.daemon_run
    }
}

/// What a `hook_triggered` record says has happened.
pub(super) fn happening(triggered: &Value) -> Item {
    let (input, target) = (&triggered["input_data"], str_of(triggered, "target"));
    let call_id = text_of(&input["tool_call_id"]);
    match str_of(triggered, "event") {
        USER_PROMPT_SUBMIT => Item::Prompt(text_of(&input["prompt"])),
        PRE_TOOL_USE => Item::Call(Call {
            id: call_id,
            tool: wire_name(target).into(),
            input: input["tool_input"].clone(),
        }),
        "PostToolUse" => Item::Result {
            call_id,
            is_error: false,
            text: text_of(&input["tool_output"]),
        },
        "PostToolUseFailure" => {
            let error = input["error"].get("message").unwrap_or(&input["error"]);
            Item::Result {
                call_id,
                is_error: true,
                text: text_of(error),
            }
        }
        STOP => Item::Ended("finished".into()),
        event => Item::Note(format!("{event} {}", wire_name(target)).trim_end().into()),
    }
}
