//! The parameters of the client's requests, and the parts of the answers that we act on.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::hook::null_as_default;
use super::message::Outcome;

/// The parameters of `initialize`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InitializeParams {
    /// The Wire version that the client speaks.
    pub protocol_version: String,
    /// Who is connecting.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<Peer>,
    /// What the client can show.
    #[serde(default, deserialize_with = "null_as_default")]
    pub capabilities: Capabilities,
    /// Tools that the client runs for the model.
    #[serde(default, deserialize_with = "null_as_default")]
    pub external_tools: Vec<ExternalTool>,
    /// Events that the client wants to judge.
    #[serde(default, deserialize_with = "null_as_default")]
    pub hooks: Vec<HookSubscription>,
}

impl Default for InitializeParams {
    fn default() -> Self {
        Self {
            protocol_version: super::PROTOCOL_VERSION.into(),
            client: None,
            capabilities: Capabilities::default(),
            external_tools: Vec::new(),
            hooks: Vec::new(),
        }
    }
}

/// The name and version of a client or a server.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Peer {
    /// The program's name.
    pub name: String,
    /// Its version, if it gives one.
    pub version: Option<String>,
}

impl Peer {
    /// A peer with a version.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            version: Some(version.into()),
        }
    }
}

/// What a client can show its user.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Capabilities {
    /// It answers `QuestionRequest`.
    pub supports_question: bool,
    /// The model may enter and leave plan mode.
    pub supports_plan_mode: bool,
}

/// A tool that the client runs when the model calls it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ExternalTool {
    /// The name that the model calls.
    pub name: String,
    /// What the model is told about it.
    pub description: String,
    /// A JSON Schema of its arguments.
    pub parameters: Map<String, Value>,
}

impl ExternalTool {
    /// A tool whose arguments fit the JSON Schema `parameters`.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        parameters: Map<String, Value>,
    ) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            parameters,
        }
    }
}

/// A client's own hook: it gets a `HookRequest` for each event that matches.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HookSubscription {
    /// Comes back as the request's `subscription_id`.
    pub id: String,
    /// Such as `PreToolUse`.
    pub event: String,
    /// A regex on the target; empty matches all.
    #[serde(default)]
    pub matcher: String,
    /// Seconds that the client has to answer.
    #[serde(default = "default_timeout")]
    pub timeout: i64,
}

impl HookSubscription {
    /// A subscription to every target of `event`, with 30 seconds to answer.
    pub fn new(id: impl Into<String>, event: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            event: event.into(),
            matcher: String::new(),
            timeout: default_timeout(),
        }
    }
}

fn default_timeout() -> i64 {
    30
}

/// Whether `input` is text or a list of content parts.
pub(crate) fn is_user_input(input: &Value) -> bool {
    // kimi-cli exits on a type of part that it does not know.
    let is_part = |part: &Value| match str_of(part, "type") {
        kind @ ("text" | "think") => part[kind].is_string(),
        kind @ ("image_url" | "audio_url" | "video_url") => part[kind]["url"].is_string(),
        _ => false,
    };
    input.is_string()
        || input
            .as_array()
            .is_some_and(|parts| parts.iter().all(is_part))
}

/// User input as a list of content parts.
pub(crate) fn parts_of(input: &Value) -> Vec<Value> {
    match input {
        Value::Array(parts) => parts.clone(),
        text => vec![json!({"type": "text", "text": text})],
    }
}

/// The text of a string, or of the text parts in a list.
pub(crate) fn text_of(input: &Value) -> String {
    match input {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts
            .iter()
            .filter_map(|part| part["text"].as_str())
            .collect::<Vec<_>>()
            .join("\n"),
        _ => String::new(),
    }
}

/// A string field of a JSON value, or the empty string.
pub(crate) fn str_of<'a>(value: &'a Value, field: &str) -> &'a str {
    value[field].as_str().unwrap_or_default()
}

/// A tool's `return_value`.
pub(crate) fn return_value(
    is_error: bool,
    output: &str,
    message: &str,
    display: Vec<Value>,
) -> Value {
    json!({"is_error": is_error, "output": output, "message": message, "display": display, "extras": null})
}

/// A failed tool's `return_value`.
pub(crate) fn tool_error(message: &str, brief: &str) -> Value {
    return_value(
        true,
        "",
        message,
        vec![json!({"type": "brief", "text": brief})],
    )
}

/// The `return_value` in the client's answer to a ToolCallRequest, with Kimi's words for a bad one.
pub(crate) fn external_result(answer: Outcome) -> Value {
    match answer {
        Ok(mut result) if result["return_value"]["is_error"].is_boolean() => {
            let mut value = result["return_value"].take();
            value["extras"] = value["extras"].take();
            value
        }
        Ok(_) => tool_error(
            "Invalid tool result payload from client.",
            "Invalid tool result",
        ),
        Err(error) => tool_error(&error.message, "External tool error"),
    }
}

/// What the model is told of a rejected call, in Kimi's words, which clients compare.
pub(crate) fn rejection_message(feedback: &str) -> String {
    match feedback {
        "" => "The tool call is rejected by the user. \
               Stop what you are doing and wait for the user to tell you how to proceed."
            .into(),
        _ => format!("The tool call is rejected by the user. User feedback: {feedback}"),
    }
}

/// The payload of a QuestionRequest for the arguments of an AskUserQuestion call.
pub(crate) fn question_request(call_id: &str, questions: &Value) -> Value {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default().into_iter();
    let option = |option: Value| json!({"label": str_of(&option, "label"), "description": str_of(&option, "description")});
    let question = |question: Value| {
        json!({
            "question": str_of(&question, "question"),
            "header": str_of(&question, "header"),
            "options": items(&question["options"]).map(option).collect::<Value>(),
            "multi_select": question["multi_select"] == true,
            "body": "", "other_label": "", "other_description": "",
        })
    };
    json!({
        "id": super::new_id(), "tool_call_id": call_id, "questions": items(questions).map(question).collect::<Value>(),
    })
}
