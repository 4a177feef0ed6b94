//! The parts of an event that a transcript or a count needs.
//!
//! A field that is missing or of another type reads as empty, so that an odd event is still shown.

use serde::Deserialize;
use serde_json::Value;

use super::approval::ApprovalResponse;
use super::json::{str_of, text_of};
use super::raw_event::{StepTokens, innermost};
use super::tool_result::ToolReturn;

/// An event, and which agent it comes from.
pub(crate) struct AgentEvent {
    /// This is `None` for the main agent.
    pub subagent: Option<String>,
    pub event: EventView,
}

pub(crate) enum EventView {
    TurnBegin(String),
    TurnEnd,
    StepBegin,
    SteerInput(String),
    Text(String),
    Think(String),
    Plan(String),
    StatusUpdate(StepTokens),
    ToolCall {
        id: String,
        tool: String,
        arguments: String,
    },
    /// More of the arguments of the agent's last call.
    ToolCallPart(String),
    ToolResult {
        call_id: String,
        returned: ToolReturn,
    },
    ApprovalResponse(ApprovalResponse),
    HookResolved {
        event: String,
        target: String,
        is_blocked: bool,
        reason: String,
        duration_ms: u64,
    },
    Other,
}

impl AgentEvent {
    /// Reads the JSON text of an event's `{type, payload}`.
    pub fn parse(params: &str) -> Self {
        let mut params: Value = serde_json::from_str(params).unwrap_or_default();
        let is_wrapped = params["type"] == "SubagentEvent";
        let subagent = is_wrapped.then(|| str_of(&params["payload"], "agent_id").to_owned());
        let event = &*innermost(&mut params);
        Self {
            subagent,
            event: EventView::read(str_of(event, "type"), &event["payload"]),
        }
    }
}

impl EventView {
    fn read(kind: &str, payload: &Value) -> Self {
        let field = |name| str_of(payload, name).to_owned();
        match kind {
            "TurnBegin" => Self::TurnBegin(text_of(&payload["user_input"])),
            "TurnEnd" => Self::TurnEnd,
            "StepBegin" => Self::StepBegin,
            "SteerInput" => Self::SteerInput(text_of(&payload["user_input"])),
            "ContentPart" if payload["type"] == "think" => Self::Think(field("think")),
            "ContentPart" => Self::Text(field("text")),
            "PlanDisplay" => Self::Plan(field("content")),
            "StatusUpdate" => Self::StatusUpdate(
                StepTokens::deserialize(&payload["token_usage"]).unwrap_or_default(),
            ),
            "ToolCall" => Self::ToolCall {
                id: field("id"),
                tool: str_of(&payload["function"], "name").into(),
                arguments: str_of(&payload["function"], "arguments").into(),
            },
            "ToolCallPart" => Self::ToolCallPart(field("arguments_part")),
            "ToolResult" => match ToolReturn::within(payload) {
                Some(returned) => Self::ToolResult {
                    call_id: field("tool_call_id"),
                    returned,
                },
                None => Self::Other,
            },
            "ApprovalResponse" => Self::ApprovalResponse(ApprovalResponse::read(payload)),
            "HookResolved" => Self::HookResolved {
                event: field("event"),
                target: field("target"),
                is_blocked: payload["action"] == "block",
                reason: field("reason"),
                duration_ms: payload["duration_ms"].as_u64().unwrap_or(0),
            },
            _ => Self::Other,
        }
    }
}

/// Whether the JSON text of `{type, payload}` is certainly a piece of streamed text. Most records are,
/// and a reader that has no use for them can skip parsing them.
pub(crate) fn is_content_part(params: &str) -> bool {
    params.starts_with(r#"{"type":"ContentPart""#)
}

/// Whether the JSON text of `{type, payload}` is a HookTriggered or a HookResolved of any agent.
pub(crate) fn is_hook_event(params: &str) -> bool {
    if !params.contains("\"Hook") {
        return false;
    }
    let mut params: Value = serde_json::from_str(params).unwrap_or_default();
    matches!(
        str_of(innermost(&mut params), "type"),
        "HookTriggered" | "HookResolved"
    )
}
