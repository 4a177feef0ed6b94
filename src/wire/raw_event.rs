//! Events as they travel: one line of JSON, of which only the type has been read.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::approval::ApprovalResponse;
use super::hook::HookAction;
use super::json::{str_of, to_json};
use super::tool_result::ToolReturn;
use super::user_input::{InputParams, UserInput};

/// The text that stands before an event's `params` in a line that we write.
pub(crate) const EVENT_PREFIX: &str = r#"{"jsonrpc":"2.0","method":"event","params":"#;

/// The `{type, payload}` of an event or of a server's request, with the payload left raw.
#[derive(Deserialize)]
pub(crate) struct Tagged<'a> {
    #[serde(rename = "type")]
    pub kind: &'a str,
    #[serde(borrow)]
    pub payload: Option<&'a RawValue>,
}

impl<'a> Tagged<'a> {
    pub fn parse(params: &'a str) -> Option<Self> {
        // Serde would also fill a struct from a list.
        if !params.starts_with('{') {
            return None;
        }
        serde_json::from_str(params).ok()
    }

    /// Whether `params` has the type `kind`. Most texts are ruled out without being parsed.
    pub fn is(params: &str, kind: &str) -> bool {
        params.contains(kind) && Tagged::parse(params).is_some_and(|tagged| tagged.kind == kind)
    }
}

/// An event, kept as the line that it came in, so that nothing unknown is lost.
#[derive(Debug, Clone)]
pub(crate) struct RawEvent {
    line: String,
    layout: EventLayout,
    /// Whether the event belongs to no turn of the client's, so that it is logged and not sent.
    pub is_log_only: bool,
}

/// Which subagent a SubagentEvent is about.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Subagent {
    pub parent_tool_call_id: String,
    pub agent_id: String,
    pub subagent_type: String,
}

/// Where an event's parts are in its line.
#[derive(Debug, Clone)]
pub(crate) struct EventLayout {
    params: Range<usize>,
    kind: Range<usize>,
}

impl EventLayout {
    /// `params` must be borrowed from `line`.
    pub fn find(line: &str, params: &RawValue) -> Option<Self> {
        let range_in_line = |part: &str| {
            let start = part.as_ptr().addr() - line.as_ptr().addr();
            start..start + part.len()
        };
        let tagged = Tagged::parse(params.get())?;
        Some(Self {
            params: range_in_line(params.get()),
            kind: range_in_line(tagged.kind),
        })
    }
}

/// The tokens that one step used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StepTokens {
    pub input_other: u64,
    pub output: u64,
    pub input_cache_read: u64,
    pub input_cache_creation: u64,
}

impl StepTokens {
    pub fn plus(self, other: Self) -> Self {
        Self {
            input_other: self.input_other.saturating_add(other.input_other),
            output: self.output.saturating_add(other.output),
            input_cache_read: self.input_cache_read.saturating_add(other.input_cache_read),
            input_cache_creation: self
                .input_cache_creation
                .saturating_add(other.input_cache_creation),
        }
    }

    pub fn input(&self) -> u64 {
        self.input_other
            .saturating_add(self.input_cache_read)
            .saturating_add(self.input_cache_creation)
    }
}

/// The payload of a StatusUpdate. Kimi sends every field, with null for those that have not changed.
#[derive(Default, Serialize)]
pub(crate) struct StatusUpdate {
    pub context_usage: Option<f64>,
    pub context_tokens: Option<u64>,
    pub max_context_tokens: Option<u64>,
    pub token_usage: Option<StepTokens>,
    pub message_id: Option<String>,
    pub plan_mode: Option<bool>,
    pub mcp_status: Option<Value>,
}

impl RawEvent {
    pub fn from_line(line: String, layout: EventLayout) -> Self {
        Self {
            line,
            layout,
            is_log_only: false,
        }
    }

    /// Makes the event whose `{type, payload}` this is.
    pub fn from_params(params: &RawValue) -> Option<Self> {
        let tagged = Tagged::parse(params.get())?;
        Some(Self::new(tagged.kind, tagged.payload))
    }

    fn new(kind: &str, payload: impl Serialize) -> Self {
        const BEFORE_KIND: &str = r#"{"type":""#;
        let payload = to_json(&payload);
        let line = format!(r#"{EVENT_PREFIX}{BEFORE_KIND}{kind}","payload":{payload}}}}}"#);
        let kind_start = EVENT_PREFIX.len() + BEFORE_KIND.len();
        let layout = EventLayout {
            params: EVENT_PREFIX.len()..line.len() - 1,
            kind: kind_start..kind_start + kind.len(),
        };
        Self::from_line(line, layout)
    }

    pub fn log_only(self) -> Self {
        Self {
            is_log_only: true,
            ..self
        }
    }

    /// Wraps this event in a SubagentEvent.
    pub fn of_subagent(&self, subagent: &Subagent) -> Self {
        let mut payload = json!(subagent);
        payload["event"] = json!({"type": self.kind(), "payload": self.payload()});
        Self::new("SubagentEvent", payload)
    }

    pub fn turn_begin(user_input: &UserInput) -> Self {
        Self::new("TurnBegin", InputParams { user_input })
    }

    pub fn turn_end() -> Self {
        Self::new("TurnEnd", json!({}))
    }

    pub fn step_begin(number: u64) -> Self {
        Self::new("StepBegin", json!({"n": number}))
    }

    pub fn steer_input(user_input: &UserInput) -> Self {
        Self::new("SteerInput", InputParams { user_input })
    }

    pub fn text(text: &str) -> Self {
        Self::new("ContentPart", json!({"type": "text", "text": text}))
    }

    pub fn think(think: &str) -> Self {
        Self::new(
            "ContentPart",
            json!({"type": "think", "think": think, "encrypted": null}),
        )
    }

    pub fn tool_call(id: &str, name: &str, arguments: &str) -> Self {
        let function = json!({"name": name, "arguments": arguments});
        Self::new(
            "ToolCall",
            json!({"type": "function", "id": id, "function": function, "extras": null}),
        )
    }

    pub fn tool_result(id: &str, returned: &ToolReturn) -> Self {
        Self::new(
            "ToolResult",
            json!({"tool_call_id": id, "return_value": returned}),
        )
    }

    pub fn status(update: StatusUpdate) -> Self {
        Self::new("StatusUpdate", update)
    }

    pub fn plan_mode(enabled: bool) -> Self {
        Self::status(StatusUpdate {
            plan_mode: Some(enabled),
            ..StatusUpdate::default()
        })
    }

    pub fn plan_display(content: &str, file_path: &str) -> Self {
        Self::new(
            "PlanDisplay",
            json!({"content": content, "file_path": file_path}),
        )
    }

    pub fn approval_response(response: &ApprovalResponse) -> Self {
        Self::new("ApprovalResponse", response)
    }

    pub fn hook_triggered(event: &str, target: &str, hook_count: usize) -> Self {
        Self::new(
            "HookTriggered",
            json!({"event": event, "target": target, "hook_count": hook_count}),
        )
    }

    pub fn hook_resolved(
        event: &str,
        target: &str,
        action: HookAction,
        reason: &str,
        duration_ms: u64,
    ) -> Self {
        let payload = json!({"event": event, "target": target, "action": action, "reason": reason, "duration_ms": duration_ms});
        Self::new("HookResolved", payload)
    }

    pub fn line(&self) -> &str {
        &self.line
    }

    /// Returns the JSON text of `{type, payload}`.
    pub fn params(&self) -> &str {
        &self.line[self.layout.params.clone()]
    }

    pub fn kind(&self) -> &str {
        &self.line[self.layout.kind.clone()]
    }

    pub fn payload(&self) -> Value {
        let mut params: Value = serde_json::from_str(self.params()).unwrap_or_default();
        params["payload"].take()
    }

    /// Returns the payload, if this is a `kind` event of the main agent or of a subagent.
    pub fn payload_of_any_agent(&self, kind: &str) -> Option<Value> {
        let may_wrap_it = self.kind() == "SubagentEvent" && self.params().contains(kind);
        if self.kind() != kind && !may_wrap_it {
            return None;
        }
        let mut params: Value = serde_json::from_str(self.params()).ok()?;
        let event = innermost(&mut params);
        (event["type"] == kind).then(|| event["payload"].take())
    }

    /// Whether this event of any agent shows that the model has said all of its step.
    pub fn ends_model_output(&self) -> bool {
        let is_end = |kind: &str| {
            kind.starts_with("Step") || kind.starts_with("Turn") || kind == "StatusUpdate"
        };
        match self.kind() {
            "SubagentEvent" => {
                let mut params = json!({"type": self.kind(), "payload": self.payload()});
                is_end(str_of(innermost(&mut params), "type"))
            }
            kind => is_end(kind),
        }
    }

    /// Returns the call's id and tool, if this is a ToolCall of any agent.
    pub fn started_call(&self) -> Option<StartedCall> {
        let payload = self.payload_of_any_agent("ToolCall")?;
        Some(StartedCall {
            id: str_of(&payload, "id").into(),
            tool: str_of(&payload["function"], "name").into(),
        })
    }

    /// Returns the call's id, if this is a ToolResult of any agent.
    pub fn finished_call_id(&self) -> Option<String> {
        let payload = self.payload_of_any_agent("ToolResult")?;
        Some(str_of(&payload, "tool_call_id").into())
    }

    /// Returns the call's id, if this is a ToolCall or a ToolResult of any agent.
    pub fn call_id(&self) -> Option<String> {
        match self.started_call() {
            Some(call) => Some(call.id),
            None => self.finished_call_id(),
        }
    }

    /// Returns what the tool returned, if this is a ToolResult of any agent.
    pub fn tool_return(&self) -> Option<ToolReturn> {
        ToolReturn::within(&self.payload_of_any_agent("ToolResult")?)
    }

    /// Returns this ToolResult with another `return_value`, inside the same subagent wrappers.
    pub fn with_tool_return(&self, returned: ToolReturn) -> Self {
        let mut params = json!({"type": self.kind(), "payload": self.payload()});
        returned.put_into(&mut innermost(&mut params)["payload"]);
        Self {
            is_log_only: self.is_log_only,
            ..Self::new(self.kind(), &params["payload"])
        }
    }
}

pub(crate) struct StartedCall {
    pub id: String,
    pub tool: String,
}

/// Returns the `{type, payload}` inside any number of SubagentEvent wrappers.
pub(super) fn innermost(mut params: &mut Value) -> &mut Value {
    while params["type"] == "SubagentEvent" && params["payload"]["event"].is_object() {
        params = &mut params["payload"]["event"];
    }
    params
}
