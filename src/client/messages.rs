//! What a server sends besides events: its requests, and the results of ours.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::ClientError;
use super::events::Event;
use crate::text::clip;
use crate::wire::approval::Offer;
use crate::wire::hook::HookRequest;
use crate::wire::initialize::Peer;
use crate::wire::message::{MessageView, RpcError};
use crate::wire::tool_result::ToolReturn;

/// One message from the server.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Message {
    /// Something happened.
    Event(Event),
    /// The server waits for an answer.
    Request {
        /// The id to answer with.
        id: String,
        /// What it asks.
        request: Request,
    },
    /// The reply to one of our requests.
    Response {
        /// The request's id; `None` if the server could not read it.
        id: Option<String>,
        /// Its result or error.
        outcome: Result<Value, RpcError>,
    },
}

impl Message {
    pub(super) fn decode(message: &Value) -> Result<Self, ClientError> {
        Self::from_view(&MessageView::of(message))
            .ok_or_else(|| ClientError::Malformed(clip(&message.to_string(), 200).into_owned()))
    }

    fn from_view(message: &MessageView) -> Option<Self> {
        let id = message.id.map(str::to_owned);
        Some(match message.method {
            Some("event") => Self::Event(Event::deserialize(message.params).ok()?),
            Some("request") => Self::Request {
                id: id?,
                request: Request::deserialize(message.params).ok()?,
            },
            Some(_) => return None,
            None if message.error.is_null() => Self::Response {
                id,
                outcome: Ok(message.result?.clone()),
            },
            None => Self::Response {
                id,
                outcome: Err(RpcError::deserialize(message.error).ok()?),
            },
        })
    }

    /// Whether this is the response to the request `id`.
    pub fn answers(&self, id: &str) -> bool {
        matches!(self, Self::Response { id: Some(answered), .. } if answered == id)
    }
}

/// A request of the server's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "payload")]
#[non_exhaustive]
pub enum Request {
    /// May a tool run?
    ApprovalRequest(ApprovalRequest),
    /// Run one of the client's external tools.
    ToolCallRequest(ToolCallRequest),
    /// The model asks the user.
    QuestionRequest(QuestionRequest),
    /// Judge an event that the client subscribed to. [`crate::hooks::Verdict::to_response`] makes the answer.
    HookRequest(HookRequest),
    /// Any other request.
    #[serde(untagged)]
    Unknown {
        /// Its `type`.
        #[serde(rename = "type")]
        kind: String,
        /// Its payload, untouched.
        #[serde(default)]
        payload: Value,
    },
}

/// A tool call that waits for a yes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ApprovalRequest {
    /// The request's id.
    pub id: String,
    /// Which call.
    pub tool_call_id: String,
    /// The tool's name.
    pub sender: String,
    /// The kind of thing that it does, such as `run command`.
    pub action: String,
    /// The call in one sentence.
    pub description: String,
    /// Blocks that show the command or the diff.
    #[serde(default)]
    pub display: Vec<Value>,
    /// Only `wireward run` is sent this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) offer: Option<Offer>,
}

impl ApprovalRequest {
    /// The result that lets this call run.
    pub fn approve(&self) -> Value {
        json!({"request_id": self.id, "response": "approve"})
    }

    /// The result that lets this call run, and later ones like it. The server decides which are alike.
    pub fn approve_for_session(&self) -> Value {
        json!({"request_id": self.id, "response": "approve_for_session"})
    }

    pub(crate) fn approve_always(&self) -> Value {
        json!({"request_id": self.id, "response": "approve_always"})
    }

    /// The result that stops the call. With no feedback the turn ends.
    pub fn reject(&self, feedback: &str) -> Value {
        json!({"request_id": self.id, "response": "reject", "feedback": feedback})
    }
}

/// A call of one of the client's external tools.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCallRequest {
    /// The call's id.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// JSON text.
    pub arguments: Option<String>,
}

impl ToolCallRequest {
    /// The result that hands the tool's output to the model.
    pub fn result(&self, output: &str, is_error: bool) -> Value {
        let returned = ToolReturn::new(is_error, output, "", Vec::new());
        json!({"tool_call_id": self.id, "return_value": returned})
    }
}

/// Questions for the user.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QuestionRequest {
    /// The request's id.
    pub id: String,
    /// The call that asks.
    pub tool_call_id: String,
    /// The questions.
    pub questions: Vec<Question>,
}

impl QuestionRequest {
    /// The result with an answer for each question's text. With none, the questions are dismissed.
    pub fn answer(&self, answers: &BTreeMap<String, String>) -> Value {
        json!({"request_id": self.id, "answers": answers})
    }
}

/// One question.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Question {
    /// Its text.
    pub question: String,
    /// What can be chosen.
    pub options: Vec<QuestionOption>,
    /// Whether several labels may be given, joined by commas.
    #[serde(default)]
    pub multi_select: bool,
}

/// One possible answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QuestionOption {
    /// The answer.
    pub label: String,
    /// What it means.
    #[serde(default)]
    pub description: String,
}

/// The result of `initialize`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InitializeResult {
    /// The server's Wire version.
    pub protocol_version: String,
    /// Who answers.
    pub server: Peer,
    /// Each with `name`, `description` and `aliases`.
    #[serde(default)]
    pub slash_commands: Vec<Value>,
    /// `accepted` and `rejected`, if any tools were offered.
    #[serde(default)]
    pub external_tools: Value,
    /// `supported_events` and `configured`.
    #[serde(default)]
    pub hooks: Value,
}

/// How a turn or a replay ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It ran to its end. A turn whose prompt a hook blocked ends so too.
    Finished,
    /// It was cancelled.
    Cancelled,
    /// The turn used up its steps.
    MaxStepsReached,
    /// A status that this release does not know.
    #[serde(untagged)]
    Unknown(String),
}

/// The result of `prompt`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PromptResult {
    /// How the turn ended.
    pub status: Status,
    /// With [`Status::MaxStepsReached`], how many there were.
    pub steps: Option<u64>,
}

/// The result of `replay`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReplayResult {
    /// How the replay ended.
    pub status: Status,
    /// How many events were sent.
    pub events: u64,
    /// How many requests were sent.
    pub requests: u64,
}
