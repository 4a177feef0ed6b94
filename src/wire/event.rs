//! Events as they travel: raw JSON with only the type read, and builders for our own.

use std::ops::Range;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// What stands before an event's `params` in a line that we write.
pub(crate) const EVENT_PREFIX: &str = r#"{"jsonrpc":"2.0","method":"event","params":"#;

/// The `{type, payload}` of an event or a server's request, with the payload left raw.
#[derive(Deserialize)]
pub(crate) struct Tagged<'a> {
    #[serde(rename = "type")]
    pub kind: &'a str,
    #[serde(borrow)]
    pub payload: Option<&'a RawValue>,
}

/// An event, kept as the line that it came in so that nothing unknown is lost.
#[derive(Debug, Clone)]
pub(crate) struct RawEvent {
    line: String,
    params: Range<usize>,
    kind: Range<usize>,
}

/// Where an event's parts lie in its line.
pub(crate) struct Layout {
    params: Range<usize>,
    kind: Range<usize>,
}

impl Layout {
    /// `params` must be borrowed from `line`.
    pub fn of(line: &str, params: &RawValue) -> Option<Self> {
        let within_line = |part: &str| {
            let start = part.as_ptr().addr() - line.as_ptr().addr();
            start..start + part.len()
        };
        let tagged: Tagged = serde_json::from_str(params.get())
            .ok()
            .filter(|_| params.get().starts_with('{'))?;
        Some(Self {
            params: within_line(params.get()),
            kind: within_line(tagged.kind),
        })
    }

    pub fn over(self, line: String) -> RawEvent {
        RawEvent {
            line,
            params: self.params,
            kind: self.kind,
        }
    }
}

impl RawEvent {
    pub fn new(kind: &str, payload: Value) -> Self {
        const BEFORE_KIND: &str = r#"{"type":""#;
        let line = format!(r#"{EVENT_PREFIX}{BEFORE_KIND}{kind}","payload":{payload}}}}}"#);
        let kind_start = EVENT_PREFIX.len() + BEFORE_KIND.len();
        Self {
            params: EVENT_PREFIX.len()..line.len() - 1,
            kind: kind_start..kind_start + kind.len(),
            line,
        }
    }

    pub fn line(&self) -> &str {
        &self.line
    }

    /// The JSON text of `{type, payload}`.
    pub fn params(&self) -> &str {
        &self.line[self.params.clone()]
    }

    pub fn kind(&self) -> &str {
        &self.line[self.kind.clone()]
    }

    pub fn payload(&self) -> Value {
        serde_json::from_str::<Value>(self.params())
            .map_or(Value::Null, |mut params| params["payload"].take())
    }

    /// The payload, if this is a `kind` event of the main agent or of a subagent.
    pub fn payload_of_any_agent(&self, kind: &str) -> Option<Value> {
        let is_wrapper = self.kind() == "SubagentEvent" && self.params().contains(kind);
        if self.kind() != kind && !is_wrapper {
            return None;
        }
        let mut params: Value = serde_json::from_str(self.params()).ok()?;
        let inner = innermost(&mut params);
        (inner["type"] == kind).then(|| inner["payload"].take())
    }

    /// This event with another payload, inside the same subagent wrappers.
    pub fn with_inner_payload(&self, payload: Value) -> Self {
        let mut params = json!({"type": self.kind(), "payload": self.payload()});
        innermost(&mut params)["payload"] = payload;
        Self::new(self.kind(), params["payload"].take())
    }

    pub fn turn_begin(input: &Value) -> Self {
        Self::new("TurnBegin", json!({"user_input": input}))
    }

    pub fn turn_end() -> Self {
        Self::new("TurnEnd", json!({}))
    }

    pub fn step_begin(n: u64) -> Self {
        Self::new("StepBegin", json!({"n": n}))
    }

    pub fn steer_input(input: &Value) -> Self {
        Self::new("SteerInput", json!({"user_input": input}))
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

    pub fn tool_result(id: &str, return_value: Value) -> Self {
        Self::new(
            "ToolResult",
            json!({"tool_call_id": id, "return_value": return_value}),
        )
    }

    /// A StatusUpdate with the given fields set and the rest null, as Kimi sends it.
    pub fn status(fields: Value) -> Self {
        let all = [
            "context_usage",
            "context_tokens",
            "max_context_tokens",
            "token_usage",
            "message_id",
            "plan_mode",
            "mcp_status",
        ];
        Self::new(
            "StatusUpdate",
            all.into_iter()
                .map(|name| (name, fields[name].clone()))
                .collect(),
        )
    }
}

/// The `{type, payload}` inside any number of SubagentEvent wrappers.
pub(crate) fn innermost(mut params: &mut Value) -> &mut Value {
    while params["type"] == "SubagentEvent" && params["payload"]["event"].is_object() {
        params = &mut params["payload"]["event"];
    }
    params
}
