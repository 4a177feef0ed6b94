//! Hook events, requests and responses, in the form that Kimi writes them.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::json::{null_as_default, str_of, text_of};
use super::message::new_id;

pub(crate) const PRE_TOOL_USE: &str = "PreToolUse";
pub(crate) const USER_PROMPT_SUBMIT: &str = "UserPromptSubmit";
pub(crate) const PERMISSION_REQUEST: &str = "PermissionRequest";
pub(crate) const SESSION_START: &str = "SessionStart";
pub(crate) const SESSION_END: &str = "SessionEnd";
pub(crate) const STOP: &str = "Stop";
pub(crate) const POST_TOOL_USE: &str = "PostToolUse";
pub(crate) const POST_TOOL_USE_FAILURE: &str = "PostToolUseFailure";
pub(crate) const STOP_FAILURE: &str = "StopFailure";
pub(crate) const NOTIFICATION: &str = "Notification";

/// Every event of either Kimi. Those of kimi-cli come first, in its order.
pub(crate) const EVENTS: [&str; 20] = [
    PRE_TOOL_USE,
    POST_TOOL_USE,
    POST_TOOL_USE_FAILURE,
    USER_PROMPT_SUBMIT,
    STOP,
    STOP_FAILURE,
    SESSION_START,
    SESSION_END,
    "SubagentStart",
    "SubagentStop",
    "PreCompact",
    "PostCompact",
    NOTIFICATION,
    PERMISSION_REQUEST,
    "PermissionResult",
    "UserPromptQueued",
    "TurnStarted",
    "Interrupt",
    "SessionHeartbeat",
    "TaskStarted",
];
pub(crate) const KIMI_CLI_EVENTS: &[&str] = EVENTS.split_at(13).0;

/// Whether the event is a gate, which means that a hook that fails on it blocks.
pub(crate) fn is_gate_event(event: &str) -> bool {
    matches!(event, PRE_TOOL_USE | USER_PROMPT_SUBMIT)
}

/// Whether what a hook prints on this event is passed to the model.
pub(crate) fn takes_context(event: &str) -> bool {
    matches!(event, USER_PROMPT_SUBMIT | SESSION_START)
}

/// Whether the event's target is a tool's name.
pub(crate) fn is_about_a_tool(event: &str) -> bool {
    event.contains("ToolUse") || event.starts_with("Permission")
}

/// Returns the field of an event's payload that holds its target, if it has one.
fn target_field(event: &str) -> Option<&'static str> {
    match event {
        _ if is_about_a_tool(event) => Some("tool_name"),
        USER_PROMPT_SUBMIT | "UserPromptQueued" => Some("prompt"),
        SESSION_START => Some("source"),
        SESSION_END => Some("reason"),
        STOP_FAILURE => Some("error_type"),
        "SubagentStart" | "SubagentStop" => Some("agent_name"),
        "PreCompact" | "PostCompact" => Some("trigger"),
        NOTIFICATION => Some("notification_type"),
        "TurnStarted" => Some("origin_kind"),
        "TaskStarted" => Some("kind"),
        _ => None,
    }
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
            id: new_id(),
            event: event.into(),
            target: target.into(),
            ..Self::default()
        }
    }

    /// Reads the payload that Kimi gives a hook on stdin. Returns `None` if it names no event.
    pub(crate) fn from_payload(input_data: Map<String, Value>) -> Option<Self> {
        let event = input_data.get("hook_event_name")?.as_str()?.to_owned();
        let request = Self {
            input_data,
            ..Self::new(event, "")
        };
        Some(request.with_derived_target())
    }

    /// Fills an empty target from the payload, so that leaving it out gets round no matcher.
    pub(crate) fn with_derived_target(mut self) -> Self {
        if self.target.is_empty()
            && let Some(field) = target_field(&self.event)
        {
            self.target = text_of(self.field(field));
        }
        self
    }

    /// Returns a field of the payload, or null. Only `wire`, `call` and `engine` may use this.
    pub(crate) fn field(&self, name: &str) -> &Value {
        self.input_data.get(name).unwrap_or(&Value::Null)
    }

    pub(crate) fn session_id(&self) -> Option<&str> {
        self.field("session_id").as_str()
    }

    pub(crate) fn set_cwd(&mut self, cwd: &str) {
        self.input_data.insert("cwd".into(), cwd.into());
    }

    /// Tells the hooks of a Stop what the model has said last, under Claude Code's name for that.
    pub(crate) fn set_last_answer(&mut self, text: &str) {
        if self.event == STOP {
            self.input_data
                .entry("last_assistant_message")
                .or_insert(text.into());
        }
    }

    pub(crate) fn cwd(&self) -> Option<&str> {
        self.field("cwd").as_str()
    }

    pub(crate) fn call_id(&self) -> Option<&str> {
        self.field("tool_call_id").as_str()
    }

    pub(crate) fn prompt(&self) -> String {
        text_of(self.field("prompt"))
    }

    /// Returns whether a person has approved, and what they have added, if this event tells of an answer in Kimi's own interface.
    pub(crate) fn persons_answer(&self) -> Option<(bool, String)> {
        let decision = self.field("decision").as_str().filter(|decision| {
            self.event == "PermissionResult" && matches!(*decision, "approved" | "rejected")
        })?;
        Some((decision == "approved", text_of(self.field("feedback"))))
    }

    /// Returns the output of a PostToolUse, or the error of a PostToolUseFailure.
    pub(crate) fn tool_output(&self) -> String {
        if self.event == POST_TOOL_USE_FAILURE {
            // Kimi Code sends an object here, and kimi-cli a string.
            let error = self.field("error");
            return text_of(error.get("message").unwrap_or(error));
        }
        text_of(self.field("tool_output"))
    }

    /// Returns the payload without the fields that [`Self::tool_output`] reads.
    pub(crate) fn input_without_tool_output(&self) -> Map<String, Value> {
        let mut input = self.input_data.clone();
        input.retain(|name, _| !matches!(name.as_str(), "tool_output" | "error"));
        input
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum HookAction {
    Allow,
    Block,
}

impl HookAction {
    pub fn allow_if(is_allowed: bool) -> Self {
        if is_allowed { Self::Allow } else { Self::Block }
    }
}

/// The result that answers a hook request.
#[derive(Debug, Serialize)]
pub(crate) struct HookResponse<'a> {
    pub request_id: &'a str,
    pub action: HookAction,
    pub reason: &'a str,
}

#[derive(Debug, thiserror::Error)]
#[error("its action is {0}, not \"allow\" or \"block\"")]
pub(crate) struct BadAction(Value);

impl<'a> HookResponse<'a> {
    pub fn block(request_id: &'a str, reason: &'a str) -> Self {
        Self {
            request_id,
            action: HookAction::Block,
            reason,
        }
    }

    /// Reads a client's result.
    pub fn read(result: &'a Value) -> Result<Self, BadAction> {
        let action = match result["action"].as_str() {
            Some("allow") => HookAction::Allow,
            Some("block") => HookAction::Block,
            _ => return Err(BadAction(result["action"].clone())),
        };
        Ok(Self {
            request_id: str_of(result, "request_id"),
            action,
            reason: str_of(result, "reason"),
        })
    }

    pub fn to_value(&self) -> Value {
        json!(self)
    }
}

/// The fields that every hook payload of a session starts with. It makes the requests that wireward
/// fires itself.
#[derive(Debug, Clone)]
pub(crate) struct HookContext {
    pub session_id: String,
    pub cwd: String,
}

impl HookContext {
    /// Makes a request whose payload has `fields`, which must be a JSON object, after the common ones.
    pub fn request(&self, event: &str, fields: Value) -> HookRequest {
        let mut request = HookRequest::new(event, "");
        for (name, value) in [
            ("hook_event_name", event),
            ("session_id", &self.session_id),
            ("cwd", &self.cwd),
        ] {
            request.input_data.insert(name.into(), value.into());
        }
        if let Value::Object(fields) = fields {
            request.input_data.extend(fields);
        }
        request.with_derived_target()
    }

    pub fn prompt_submitted(&self, prompt: &str) -> HookRequest {
        self.request(USER_PROMPT_SUBMIT, json!({"prompt": prompt}))
    }

    pub fn session_started(&self, is_resumed: bool) -> HookRequest {
        let source = if is_resumed { "resume" } else { "startup" };
        self.request(SESSION_START, json!({"source": source}))
    }

    pub fn session_ended(&self) -> HookRequest {
        self.request(SESSION_END, json!({"reason": "exit"}))
    }

    /// Makes the Notification for what a plugin passed to `notify`. It has both Kimi's field names and
    /// the plugin's.
    pub fn plugin_notification(&self, plugin: &str, message: &str, level: &str) -> HookRequest {
        let fields = json!({
            "sink": "plugin",
            "notification_type": "plugin",
            "title": plugin,
            "body": message,
            "severity": level,
            "extension": plugin,
            "message": message,
            "level": level,
        });
        self.request(NOTIFICATION, fields)
    }

    /// Makes a request from what a person typed. `input` holds a tool's arguments, or else fields of the
    /// payload.
    pub fn trial_request(
        &self,
        event: &str,
        target: Option<&str>,
        input: Map<String, Value>,
    ) -> HookRequest {
        let mut fields = Value::Object(input);
        if is_about_a_tool(event) && fields.get("tool_input").is_none() {
            fields = json!({"tool_input": fields, "tool_call_id": "check"});
        }
        if let Some(field) = target_field(event)
            && let Some(target) = target
        {
            fields[field] = target.into();
        }
        self.request(event, fields)
    }
}
