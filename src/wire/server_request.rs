//! The requests that a server sends to its client.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

use super::approval::Offer;
use super::hook::HookRequest;
use super::json::{items_of, str_of};
use super::message::{self, new_id};
use super::tool_result::DisplayBlock;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum RequestKind {
    Approval,
    Hook,
    Question,
    ToolCall,
    Other,
}

/// A request for the client. Clients answer with the payload's id, so the JSON-RPC id is the same.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ServerRequest {
    pub id: String,
    /// The request's `{type, payload}`.
    params: Value,
}

/// The parts of an ApprovalRequest that describe the call.
pub(crate) struct ApprovalSubject {
    pub tool_call_id: String,
    pub tool: String,
    /// A phrase such as `run command`.
    pub action: String,
    pub description: String,
    pub display: Vec<DisplayBlock>,
}

impl ServerRequest {
    /// Wraps a request that an engine sent. Returns `None` if it has no type.
    pub fn from_engine(id: &str, params: Value) -> Option<Self> {
        params["type"].is_string().then(|| Self {
            id: id.into(),
            params,
        })
    }

    /// Wraps the `{type, payload}` that the log holds of a request.
    pub fn from_log(params: Value) -> Self {
        Self {
            id: str_of(&params["payload"], "id").into(),
            params,
        }
    }

    fn new(kind: &str, payload: impl Serialize) -> Self {
        Self::from_log(json!({"type": kind, "payload": payload}))
    }

    /// Makes an ApprovalRequest with all the fields that kimi-cli sends.
    pub fn approval(subject: ApprovalSubject) -> Self {
        let payload = json!({
            "id": new_id(),
            "tool_call_id": subject.tool_call_id,
            "sender": subject.tool,
            "action": subject.action,
            "description": subject.description,
            "source_kind": "foreground_turn",
            "source_id": null,
            "agent_id": null,
            "subagent_type": null,
            "source_description": null,
            "display": subject.display,
        });
        Self::new("ApprovalRequest", payload)
    }

    pub fn hook(request: &HookRequest) -> Self {
        Self::new("HookRequest", request)
    }

    /// Asks the client to run one of its external tools.
    pub fn tool_call(call_id: &str, tool: &str, arguments: &Value) -> Self {
        Self::new(
            "ToolCallRequest",
            json!({"id": call_id, "name": tool, "arguments": arguments.to_string()}),
        )
    }

    /// Makes a QuestionRequest from the `questions` argument of an AskUserQuestion call.
    pub fn question(call_id: &str, questions: &Value) -> Self {
        let option = |option: &Value| json!({"label": str_of(option, "label"), "description": str_of(option, "description")});
        let question = |question: &Value| {
            json!({
                "question": str_of(question, "question"),
                "header": str_of(question, "header"),
                "options": items_of(&question["options"]).iter().map(option).collect::<Value>(),
                "multi_select": question["multi_select"] == true,
                "body": "",
                "other_label": "",
                "other_description": "",
            })
        };
        let questions: Value = items_of(questions).iter().map(question).collect();
        Self::new(
            "QuestionRequest",
            json!({"id": new_id(), "tool_call_id": call_id, "questions": questions}),
        )
    }

    pub fn kind(&self) -> RequestKind {
        match str_of(&self.params, "type") {
            "ApprovalRequest" => RequestKind::Approval,
            "HookRequest" => RequestKind::Hook,
            "QuestionRequest" => RequestKind::Question,
            "ToolCallRequest" => RequestKind::ToolCall,
            _ => RequestKind::Other,
        }
    }

    fn payload(&self) -> &Value {
        &self.params["payload"]
    }

    /// Whether a background agent asks. Such a request outlives the turn.
    pub fn is_from_background(&self) -> bool {
        self.payload()["source_kind"] == "background_agent"
    }

    /// Returns the id of the tool call that the request is about, if it is about one.
    pub fn call_id(&self) -> Option<&str> {
        match self.kind() {
            RequestKind::ToolCall => self.payload()["id"].as_str(),
            RequestKind::Hook => self.payload()["input_data"]["tool_call_id"].as_str(),
            _ => self.payload()["tool_call_id"].as_str(),
        }
    }

    /// Returns the name of the tool, if this is a ToolCallRequest.
    pub fn external_tool(&self) -> Option<&str> {
        (self.kind() == RequestKind::ToolCall).then(|| str_of(self.payload(), "name"))
    }

    /// Reads the payload of a HookRequest.
    pub fn to_hook_request(&self) -> Option<HookRequest> {
        serde::Deserialize::deserialize(self.payload()).ok()
    }

    /// Reads what an ApprovalRequest says of its call. Display blocks of unknown types are left out.
    pub fn approval_subject(&self) -> ApprovalSubject {
        let payload = self.payload();
        let blocks = items_of(&payload["display"]).iter();
        ApprovalSubject {
            tool_call_id: str_of(payload, "tool_call_id").into(),
            tool: str_of(payload, "sender").into(),
            action: str_of(payload, "action").into(),
            description: str_of(payload, "description").into(),
            display: blocks
                .filter_map(|block| serde::Deserialize::deserialize(block).ok())
                .collect(),
        }
    }

    /// Fills in the text that the first diff of an ApprovalRequest would replace.
    pub fn set_replaced_text(&mut self, text: String) {
        if let Some(old_text) = self.params.pointer_mut("/payload/display/0/old_text") {
            *old_text = text.into();
        }
    }

    /// Adds a display block that says why an ApprovalRequest is made, if there is a reason.
    pub fn show_reason(&mut self, reason: &str) {
        if let Some(Value::Array(blocks)) = self.params.pointer_mut("/payload/display")
            && !reason.is_empty()
        {
            blocks.push(json!({"type": "brief", "text": reason}));
        }
    }

    /// Adds to an ApprovalRequest which answers would be honoured. Kimi's own requests have no such field.
    pub fn set_offer(&mut self, offer: &Offer) {
        self.params["payload"]["offer"] = json!(offer);
    }

    pub fn offer(&self) -> Offer {
        serde::Deserialize::deserialize(&self.payload()["offer"]).unwrap_or_default()
    }

    /// Returns the request as a line, without its end.
    pub fn to_line(&self) -> String {
        message::request(&self.id, "request", &self.params)
    }

    /// Returns what the log keeps of the request. A hook's input is in the log already, and it may hold
    /// tool output that a plugin would mask.
    pub fn for_log(&self) -> Cow<'_, Value> {
        if self.kind() != RequestKind::Hook {
            return Cow::Borrowed(&self.params);
        }
        let payload = self.payload();
        let heading = json!({"id": self.id, "subscription_id": payload["subscription_id"], "event": payload["event"]});
        Cow::Owned(json!({"type": "HookRequest", "payload": heading}))
    }
}
