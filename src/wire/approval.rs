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
    /// This is no word of Wire's. Only a client that has been sent an [`Offer`] says it.
    ApproveAlways,
    Reject,
}

/// How long a yes holds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Lasting {
    Once,
    Session,
    Always,
}

/// The answers to a question that would be honoured, beside a plain yes and a no.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Offer {
    /// Whether a yes can hold for the rest of the session.
    pub session: bool,
    /// What "always" would allow in this project, if that is offered.
    pub always: Option<String>,
}

impl Offer {
    pub(crate) fn has(&self, lasting: Lasting) -> bool {
        match lasting {
            Lasting::Once => true,
            Lasting::Session => self.session,
            Lasting::Always => self.always.is_some(),
        }
    }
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
            "approve_always" => ApprovalChoice::ApproveAlways,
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

    pub fn lasting(&self) -> Lasting {
        match self.choice {
            ApprovalChoice::ApproveAlways => Lasting::Always,
            ApprovalChoice::ApproveForSession => Lasting::Session,
            ApprovalChoice::Approve | ApprovalChoice::Reject => Lasting::Once,
        }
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
