//! The client's answer to an ApprovalRequest.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::json::str_of;
use super::message::RpcResult;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ApprovalChoice {
    Approve,
    ApproveForSession,
    Reject,
}

/// The result of an ApprovalRequest, and the payload of the ApprovalResponse event that repeats it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct ApprovalResponse {
    pub request_id: String,
    #[serde(rename = "response")]
    pub choice: ApprovalChoice,
    pub feedback: String,
}

impl ApprovalResponse {
    pub fn new(request_id: &str, choice: ApprovalChoice, feedback: &str) -> Self {
        Self {
            request_id: request_id.into(),
            choice,
            feedback: feedback.into(),
        }
    }

    /// Reads a result or an event's payload. Anything but an explicit yes is a rejection.
    pub fn read(result: &Value) -> Self {
        let choice = match str_of(result, "response") {
            "approve" => ApprovalChoice::Approve,
            "approve_for_session" => ApprovalChoice::ApproveForSession,
            _ => ApprovalChoice::Reject,
        };
        let id = str_of(result, "request_id");
        Self::new(id, choice, str_of(result, "feedback"))
    }

    /// Works like [`Self::read`]. An error is a rejection with no feedback.
    pub fn from_answer(answer: &RpcResult) -> Self {
        Self::read(answer.as_ref().unwrap_or(&Value::Null))
    }

    pub fn approves(&self) -> bool {
        self.choice != ApprovalChoice::Reject
    }

    pub fn to_answer(&self) -> RpcResult {
        Ok(serde_json::json!(self))
    }
}

/// Words what the model is told of a rejected call. These are Kimi's words, which clients compare.
pub(crate) fn rejection_message(feedback: &str) -> String {
    let advice = if feedback.is_empty() {
        "Stop what you are doing and wait for the user to tell you how to proceed.".into()
    } else {
        format!("User feedback: {feedback}")
    };
    format!("The tool call is rejected by the user. {advice}")
}
