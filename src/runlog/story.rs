//! A session as a person reads it: records and events folded into a few kinds of item.

use std::collections::BTreeMap;

use serde_json::Value;

use super::hook_runs::{HookRuns, happening};
use super::{Record, kind};
use crate::wire::event::innermost;
use crate::wire::params::{str_of, text_of};
use crate::wire::tool::{Call, wire_name};

#[derive(Debug, PartialEq)]
pub(crate) enum Item {
    Prompt(String),
    Steer(String),
    /// One streamed part.
    Text(String),
    Think(String),
    Call(Call),
    Result {
        call_id: String,
        is_error: bool,
        text: String,
    },
    /// `subject` is the call's command or path; `hooks` names each hook with its outcome.
    Hook {
        event: String,
        target: String,
        subject: String,
        blocked: bool,
        reason: String,
        duration_ms: u64,
        hooks: String,
    },
    Approval {
        tool: String,
        approved: bool,
        by: String,
        reason: String,
    },
    /// A prompt's status.
    Ended(String),
    Error(String),
    Note(String),
}

#[derive(Default)]
pub(crate) struct Story {
    /// Each agent's call whose arguments are still streaming: its id, tool and arguments so far.
    streaming: BTreeMap<String, [String; 3]>,
    /// The subject of each gate request that is still open.
    subjects: BTreeMap<String, String>,
    /// A blocked call's result repeats this.
    last_block_reason: Option<String>,
    hook_runs: HookRuns,
}

impl Story {
    pub fn record(&mut self, record: &Record) -> Vec<Item> {
        let has_no_events = self.hook_runs.wrote(record);
        if record.kind == kind::WIRE_EVENT {
            // Its own record tells more.
            let mut items = self.event(record.value());
            items.retain(|item| !matches!(item, Item::Hook { .. } | Item::Approval { .. }));
            return items;
        }
        let payload = record.value();
        let field = |name| str_of(&payload, name).to_owned();
        let item = match &*record.kind {
            kind::RUN_STARTED => Some(Item::Note(format!(
                "run started on the {} engine in {}",
                field("engine"),
                field("work_dir")
            ))),
            kind::RUN_ENDED => Some(payload["error"].as_str().map_or_else(
                || Item::Note(format!("run ended: {}", field("reason"))),
                |error| Item::Error(error.into()),
            )),
            kind::CHAOS_MODE => Some(Item::Note(format!(
                "chaos mode {}",
                if payload["enabled"] == true {
                    "on"
                } else {
                    "off"
                }
            ))),
            kind::DIAGNOSTIC => Some(Item::Note(field("message"))),
            kind::PLUGIN => plugin_note(&payload),
            kind::HOOK_TRIGGERED => {
                let input = payload["input_data"]["tool_input"].clone();
                let subject = input.is_object().then(|| {
                    Call {
                        id: String::new(),
                        tool: wire_name(str_of(&payload, "target")).into(),
                        input,
                    }
                    .summary()
                });
                self.subjects
                    .extend(subject.map(|subject| (field("request_id"), subject)));
                has_no_events.then(|| happening(&payload))
            }
            kind::HOOK_RESOLVED => {
                let subject = self
                    .subjects
                    .remove(&field("request_id"))
                    .unwrap_or_default();
                let is_news = !has_no_events
                    || payload["action"] == "block"
                    || payload["hooks"][0].is_object();
                is_news.then(|| self.hook(&payload, subject))
            }
            kind::APPROVAL_DECIDED => {
                let approved = payload["outcome"] == "approve";
                if !approved {
                    self.last_block_reason = Some(field("reason"));
                }
                Some(Item::Approval {
                    tool: field("tool"),
                    approved,
                    by: field("by"),
                    reason: field("reason"),
                })
            }
            kind::RESPONSE if record.actor == "worker" => {
                match payload["result"]["status"].as_str() {
                    Some(status @ ("finished" | "cancelled" | "max_steps_reached"))
                        if payload["result"]["events"].is_null() =>
                    {
                        Some(Item::Ended(status.into()))
                    }
                    _ => payload["error"]["message"]
                        .as_str()
                        .map(|message| Item::Error(message.into())),
                }
            }
            _ => None,
        };
        let is_about_a_call = matches!(item, Some(Item::Hook { .. } | Item::Approval { .. }));
        is_about_a_call
            .then(|| self.finish_call(""))
            .flatten()
            .into_iter()
            .chain(item)
            .collect()
    }

    /// `params` is an event's `{type, payload}`.
    pub fn event(&mut self, mut params: Value) -> Vec<Item> {
        let agent = if params["type"] == "SubagentEvent" {
            format!("sub:{}", params["payload"]["agent_id"])
        } else {
            String::new()
        };
        let event = &*innermost(&mut params);
        let (kind, payload) = (str_of(event, "type"), &event["payload"]);
        let field = |name| str_of(payload, name).to_owned();
        if kind == "ToolCallPart" {
            self.streaming.entry(agent).and_modify(|[_, _, arguments]| {
                arguments.push_str(str_of(payload, "arguments_part"))
            });
            return Vec::new();
        }
        // An earlier call's hook or result may come while this one's arguments still stream.
        let is_whole = |[_, _, arguments]: &[String; 3]| {
            serde_json::from_str::<serde::de::IgnoredAny>(arguments).is_ok()
        };
        let ends_call = matches!(kind, "ToolCall" | "StatusUpdate" | "StepBegin" | "TurnEnd")
            || self.streaming.get(&agent).is_some_and(is_whole);
        let finished = ends_call.then(|| self.take_call(&agent)).flatten();
        let item = match kind {
            "ToolCall" => {
                let function = &payload["function"];
                self.streaming.insert(
                    agent,
                    [
                        field("id"),
                        str_of(function, "name").into(),
                        str_of(function, "arguments").into(),
                    ],
                );
                None
            }
            "ToolResult" => {
                let value = &payload["return_value"];
                let (message, output) = (text_of(&value["message"]), text_of(&value["output"]));
                let is_error = value["is_error"] == true;
                let text = if output.is_empty() {
                    message
                } else if is_error && message != output {
                    format!("{message}\n{output}")
                } else {
                    output
                };
                let is_told = is_error && self.last_block_reason.as_ref() == Some(&text);
                let text = if is_told {
                    "Blocked, so it did not run.".into()
                } else {
                    text
                };
                Some(Item::Result {
                    call_id: field("tool_call_id"),
                    is_error,
                    text,
                })
            }
            "HookResolved" => Some(self.hook(payload, String::new())),
            "ApprovalResponse" => Some(Item::Approval {
                tool: String::new(),
                approved: payload["response"] != "reject",
                by: "client".into(),
                reason: field("feedback"),
            }),
            // A subagent's words come back in its result.
            _ if !agent.is_empty() => None,
            "TurnBegin" => Some(Item::Prompt(text_of(&payload["user_input"]))),
            "SteerInput" => Some(Item::Steer(text_of(&payload["user_input"]))),
            "ContentPart" if payload["type"] == "think" => Some(Item::Think(field("think"))),
            "ContentPart" => Some(Item::Text(field("text"))),
            "PlanDisplay" => Some(Item::Text(field("content") + "\n")),
            _ => None,
        };
        finished.into_iter().chain(item).collect()
    }

    /// The agent's last call, if all of its arguments have come.
    pub fn finish_call(&mut self, agent: &str) -> Option<Item> {
        serde_json::from_str::<serde::de::IgnoredAny>(&self.streaming.get(agent)?[2]).ok()?;
        self.take_call(agent)
    }

    fn take_call(&mut self, agent: &str) -> Option<Item> {
        let [id, tool, arguments] = self.streaming.remove(agent)?;
        Some(Item::Call(Call {
            id,
            tool,
            input: serde_json::from_str(&arguments).unwrap_or(Value::String(arguments)),
        }))
    }

    fn hook(&mut self, payload: &Value, subject: String) -> Item {
        let each = payload["hooks"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|hook| format!("{}: {}", str_of(hook, "name"), str_of(hook, "outcome")));
        let blocked = payload["action"] == "block";
        if blocked {
            self.last_block_reason = Some(str_of(payload, "reason").into());
        }
        Item::Hook {
            event: str_of(payload, "event").into(),
            target: wire_name(str_of(payload, "target")).into(),
            subject,
            blocked,
            reason: if blocked {
                str_of(payload, "reason").into()
            } else {
                String::new()
            },
            duration_ms: payload["duration_ms"].as_u64().unwrap_or(0),
            hooks: each.collect::<Vec<_>>().join(", "),
        }
    }
}

fn plugin_note(payload: &Value) -> Option<Item> {
    let said = match str_of(payload, "type") {
        "events_dropped" => format!("missed {} events", payload["dropped"]),
        _ => ["message", "content", "error"]
            .iter()
            .find_map(|name| payload[name].as_str())?
            .to_owned(),
    };
    Some(Item::Note(format!(
        "plugin {}: {said}",
        str_of(payload, "extension")
    )))
}
