//! Hook events and hook requests, in the form that Kimi writes them.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use super::params::text_of;

pub(crate) const PRE_TOOL_USE: &str = "PreToolUse";
pub(crate) const USER_PROMPT_SUBMIT: &str = "UserPromptSubmit";
pub(crate) const PERMISSION_REQUEST: &str = "PermissionRequest";
pub(crate) const SESSION_START: &str = "SessionStart";
pub(crate) const SESSION_END: &str = "SessionEnd";
pub(crate) const STOP: &str = "Stop";

/// Every event of either Kimi; kimi-cli's come first, in its order.
pub(crate) const EVENTS: [&str; 20] = [
    PRE_TOOL_USE,
    "PostToolUse",
    "PostToolUseFailure",
    USER_PROMPT_SUBMIT,
    STOP,
    "StopFailure",
    SESSION_START,
    SESSION_END,
    "SubagentStart",
    "SubagentStop",
    "PreCompact",
    "PostCompact",
    "Notification",
    PERMISSION_REQUEST,
    "PermissionResult",
    "UserPromptQueued",
    "TurnStarted",
    "Interrupt",
    "SessionHeartbeat",
    "TaskStarted",
];
pub(crate) const KIMI_CLI_EVENTS: &[&str] = EVENTS.split_at(13).0;

/// Whether a hook that fails on this event blocks.
pub(crate) fn is_gate(event: &str) -> bool {
    matches!(event, PRE_TOOL_USE | USER_PROMPT_SUBMIT)
}

/// Whether the event's target is a tool's name.
pub(crate) fn is_about_a_tool(event: &str) -> bool {
    event.contains("ToolUse") || event.starts_with("Permission")
}

/// One event for hooks to judge: the payload of Wire's `HookRequest`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HookRequest {
    /// Returned as the response's `request_id`.
    #[serde(default, deserialize_with = "null_as_default")]
    pub id: String,
    /// Selects every hook with this subscription id, whatever the target.
    #[serde(default, deserialize_with = "null_as_default")]
    pub subscription_id: String,
    /// Such as `PreToolUse`.
    pub event: String,
    /// What matchers are tried on: a tool's name, the prompt's text, and so on.
    #[serde(default, deserialize_with = "null_as_default")]
    pub target: String,
    /// What each hook reads on stdin.
    #[serde(default, deserialize_with = "null_as_default")]
    pub input_data: Map<String, Value>,
}

impl HookRequest {
    /// A request with a fresh id and no `input_data`.
    pub fn new(event: impl Into<String>, target: impl Into<String>) -> Self {
        Self {
            id: super::new_id(),
            event: event.into(),
            target: target.into(),
            ..Self::default()
        }
    }

    /// The request behind a payload that Kimi hands to a hook on stdin.
    pub(crate) fn from_payload(input_data: Map<String, Value>) -> Option<Self> {
        let event = input_data.get("hook_event_name")?.as_str()?.to_owned();
        Some(
            Self {
                input_data,
                ..Self::new(event, "")
            }
            .with_derived_target(),
        )
    }

    /// Fills an empty target from the payload, so that leaving it out dodges no matcher.
    pub(crate) fn with_derived_target(mut self) -> Self {
        if self.target.is_empty() {
            self.target = text_of(self.field(target_field(&self.event)));
        }
        self
    }

    pub(crate) fn field(&self, name: &str) -> &Value {
        self.input_data.get(name).unwrap_or(&Value::Null)
    }

    /// The result that answers this request.
    pub(crate) fn response(id: &str, blocks: bool, reason: &str) -> Value {
        json!({"request_id": id, "action": action(blocks), "reason": reason})
    }
}

pub(crate) fn action(blocks: bool) -> &'static str {
    if blocks { "block" } else { "allow" }
}

/// The field of the payload that the Kimis match on.
pub(crate) fn target_field(event: &str) -> &'static str {
    match event {
        _ if is_about_a_tool(event) => "tool_name",
        USER_PROMPT_SUBMIT | "UserPromptQueued" => "prompt",
        SESSION_START => "source",
        SESSION_END => "reason",
        "StopFailure" => "error_type",
        "SubagentStart" | "SubagentStop" => "agent_name",
        "PreCompact" | "PostCompact" => "trigger",
        "Notification" => "notification_type",
        "TurnStarted" => "origin_kind",
        "TaskStarted" => "kind",
        _ => "",
    }
}

/// The fields that every hook payload of a session starts with.
#[derive(Debug, Clone)]
pub(crate) struct Origin {
    pub session_id: String,
    pub cwd: String,
}

impl Origin {
    pub fn request(&self, event: &str, fields: Value) -> HookRequest {
        let mut request = HookRequest::new(event, "");
        let common = [
            ("hook_event_name", event),
            ("session_id", &self.session_id),
            ("cwd", &self.cwd),
        ];
        request
            .input_data
            .extend(common.map(|(name, value)| (name.to_owned(), value.into())));
        if let Value::Object(fields) = fields {
            request.input_data.extend(fields);
        }
        request.with_derived_target()
    }
}

pub(crate) fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    source: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(source)?.unwrap_or_default())
}
