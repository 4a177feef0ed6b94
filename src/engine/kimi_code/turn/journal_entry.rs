//! The records of Kimi Code's journals that wireward has a use for. Nothing here does I/O.

use std::collections::HashMap;

use serde_json::Value;

use super::steps::{call_event, result_from_text};
use crate::call::ToolCall;
use crate::engine::kimi_code::tools::names::ToolNames;
use crate::wire::json::{str_of, text_of};
use crate::wire::raw_event::{RawEvent, StatusUpdate, StepTokens, Subagent};
use crate::wire::tool_result::ToolReturn;
use crate::wire::user_input::UserInput;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum TurnOrigin {
    /// A prompt of ours started the turn.
    Prompt,
    /// A goal started the turn, and will start the next as soon as this one ends.
    Goal,
    /// Kimi started the turn for another reason, as it does when a background task ends.
    Kimi,
}

#[derive(Debug, Clone)]
pub(crate) struct TurnFailure {
    /// The name of the error's class in Kimi Code.
    pub name: String,
    pub message: String,
}

#[derive(Debug)]
pub(crate) enum JournalEntry {
    TurnBegan {
        origin: TurnOrigin,
        input: String,
    },
    TurnEnded(Option<TurnFailure>),
    StepBegan(u64),
    Text(String),
    Think(String),
    Call(ToolCall),
    Result {
        call: ToolCall,
        returned: ToolReturn,
    },
    Usage(StepTokens),
    SubagentSpawned(Subagent),
    /// A command or a subagent has gone on in the background.
    TaskStarted,
    /// The model has reached its limit of tokens in mid-answer.
    AnswerCut,
    /// The user has interrupted the turn, whose end follows.
    TurnCancelled,
    /// The user has added these words to the running turn.
    Steered(String),
    /// The user has typed this line after a `!`.
    UsersCommand(String),
}

impl JournalEntry {
    /// Returns the Wire event that tells the same, if there is one.
    pub fn to_event(&self) -> Option<RawEvent> {
        Some(match self {
            Self::TurnBegan { input, .. } => {
                RawEvent::turn_begin(&UserInput::from_text(input.clone()))
            }
            Self::TurnEnded(_) => RawEvent::turn_end(),
            Self::StepBegan(number) => RawEvent::step_begin(*number),
            Self::Text(text) => RawEvent::text(text),
            Self::Think(think) => RawEvent::think(think),
            Self::Call(call) => call_event(call),
            Self::Result { call, returned } => RawEvent::tool_result(&call.id, returned),
            Self::Usage(tokens) => RawEvent::status(StatusUpdate {
                token_usage: Some(*tokens),
                ..StatusUpdate::default()
            }),
            Self::Steered(words) => RawEvent::steer_input(&UserInput::from_text(words.clone())),
            Self::SubagentSpawned(_)
            | Self::TaskStarted
            | Self::AnswerCut
            | Self::TurnCancelled
            | Self::UsersCommand(_) => return None,
        })
    }
}

/// Reads the records of one agent's journal, in order.
pub(crate) struct JournalParser {
    names: ToolNames,
    /// The calls that have no result yet, by their ids.
    open_calls: HashMap<String, ToolCall>,
}

impl JournalParser {
    pub fn new(names: ToolNames) -> Self {
        Self {
            names,
            open_calls: HashMap::new(),
        }
    }

    pub fn read(&mut self, record: &Value) -> Option<JournalEntry> {
        Some(match str_of(record, "type") {
            "turn.prompt" => {
                self.open_calls.clear();
                JournalEntry::TurnBegan {
                    origin: origin_of(&record["origin"]),
                    input: text_of(&record["input"]),
                }
            }
            "turn.ended" if record["reason"] == "failed" => {
                JournalEntry::TurnEnded(Some(TurnFailure {
                    name: str_of(&record["error"], "name").into(),
                    message: str_of(&record["error"], "message").into(),
                }))
            }
            "turn.ended" => JournalEntry::TurnEnded(None),
            "usage.record" => {
                let count = |name: &str| record["usage"][name].as_u64().unwrap_or(0);
                JournalEntry::Usage(StepTokens {
                    input_other: count("inputOther"),
                    output: count("output"),
                    input_cache_read: count("inputCacheRead"),
                    input_cache_creation: count("inputCacheCreation"),
                })
            }
            "subagent.spawned" => JournalEntry::SubagentSpawned(Subagent {
                parent_tool_call_id: str_of(record, "parentToolCallId").into(),
                agent_id: str_of(record, "subagentId").into(),
                subagent_type: str_of(record, "subagentName").into(),
            }),
            "turn.cancel" if record["target"] != "queued" => JournalEntry::TurnCancelled,
            "turn.steer" if origin_of(&record["origin"]) == TurnOrigin::Prompt => {
                JournalEntry::Steered(text_of(&record["input"]))
            }
            "context.append_message" => {
                JournalEntry::UsersCommand(users_command(&record["message"])?)
            }
            "task.started" => JournalEntry::TaskStarted,
            "context.append_loop_event" => return self.read_loop_event(&record["event"]),
            _ => return None,
        })
    }

    fn read_loop_event(&mut self, event: &Value) -> Option<JournalEntry> {
        let call_id = str_of(event, "toolCallId");
        let part = &event["part"];
        Some(match str_of(event, "type") {
            "step.begin" => JournalEntry::StepBegan(event["step"].as_u64().unwrap_or(0)),
            "step.end" if matches!(str_of(event, "finishReason"), "max_tokens" | "truncated") => {
                JournalEntry::AnswerCut
            }
            "content.part" if part["type"] == "text" => {
                JournalEntry::Text(str_of(part, "text").into())
            }
            "content.part" if part["type"] == "think" => {
                JournalEntry::Think(str_of(part, "think").into())
            }
            "tool.call" => {
                let call = self
                    .names
                    .call(call_id, str_of(event, "name"), event["args"].clone());
                self.open_calls.insert(call.id.clone(), call.clone());
                JournalEntry::Call(call)
            }
            "tool.result" => {
                let call = self.open_calls.remove(call_id)?;
                let result = &event["result"];
                let output = text_of(&result["output"]);
                let returned = result_from_text(&call, &output, result["isError"] == true);
                JournalEntry::Result { call, returned }
            }
            _ => return None,
        })
    }
}

fn users_command(message: &Value) -> Option<String> {
    if message["origin"]["kind"] != "shell_command" {
        return None;
    }
    let text = text_of(&message["content"]);
    let escaped = text
        .strip_prefix("<bash-input>\n")?
        .strip_suffix("\n</bash-input>")?;
    Some(html_escape::decode_html_entities(escaped).into())
}

fn origin_of(origin: &Value) -> TurnOrigin {
    match str_of(origin, "kind") {
        "user" | "skill_activation" | "plugin_command" => TurnOrigin::Prompt,
        _ if origin["name"] == "goal_continuation" => TurnOrigin::Goal,
        _ => TurnOrigin::Kimi,
    }
}
