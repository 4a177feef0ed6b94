//! The interface between the gate and a way to ask a person.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::oneshot;

use crate::call::ToolCall;
use crate::policy::{self, PersonsAnswer};
use crate::wire::approval::{Lasting, Offer};

/// How long a person has to answer, on every channel but the client.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// A tool call, or a limit of the sandbox, that waits for a person.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// Unique to this request.
    pub id: String,
    /// The session that makes the call.
    pub session_id: String,
    /// The session's work dir.
    pub work_dir: String,
    /// The folder in which a shell command would run. It is the work dir unless the call names another.
    #[serde(default)]
    pub cwd: String,
    /// The model's id for the call.
    pub call_id: String,
    /// The tool's Wire name, such as `Shell`. For a limit it is `Sandbox`.
    pub tool: String,
    /// The tool's arguments.
    pub input: Value,
    /// What a hook or a rule gave as its reason to ask; often empty.
    pub reason: String,
    /// For a limit, the whole question as lines of plain text. Parts of it are the model's own words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
    /// Which lasting answers would be honoured.
    #[serde(default)]
    pub offer: Offer,
}

impl Request {
    pub(crate) fn call(&self) -> ToolCall {
        ToolCall::new(&self.call_id, &self.tool, self.input.clone())
    }
}

/// How a request ended: what, who and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decision {
    /// Whether the call may run.
    pub approved: bool,
    /// Who decided: a person, `rule`, `chaos`, `timeout`, and so on.
    pub by: String,
    /// Why; the model is told this when the call is rejected.
    pub reason: String,
}

impl From<&policy::Decision> for Decision {
    fn from(decision: &policy::Decision) -> Self {
        Self {
            approved: decision.allows(),
            by: decision.by.name().into(),
            reason: decision.reason.clone(),
        }
    }
}

/// The one reply to a [`Request`]. Dropping it means that nobody could be reached,
/// which rejects the call unless the config has `on_unreachable = "approve"`.
#[derive(Debug)]
#[must_use]
pub struct Reply(oneshot::Sender<PersonsAnswer>);

impl Reply {
    pub(crate) fn new() -> (Self, oneshot::Receiver<PersonsAnswer>) {
        let (sender, receiver) = oneshot::channel();
        (Self(sender), receiver)
    }

    /// Lets the call run. `by` goes to the log.
    pub fn approve(self, by: impl Into<String>) {
        self.send(PersonsAnswer::Approved {
            by: by.into(),
            lasting: Lasting::Once,
        });
    }

    /// Says yes for the rest of the session. Unless [`Request::offer`] has that, it counts once.
    pub fn approve_for_session(self, by: impl Into<String>) {
        self.send(PersonsAnswer::Approved {
            by: by.into(),
            lasting: Lasting::Session,
        });
    }

    /// Says yes for every session of the project. Unless [`Request::offer`] has that, it counts once.
    pub fn approve_always(self, by: impl Into<String>) {
        self.send(PersonsAnswer::Approved {
            by: by.into(),
            lasting: Lasting::Always,
        });
    }

    /// Stops the call. The model hears the reason and goes on; with an empty one it is told to stop.
    pub fn reject(self, by: impl Into<String>, reason: impl Into<String>) {
        self.send(PersonsAnswer::Rejected {
            by: by.into(),
            feedback: reason.into(),
        });
    }

    /// Like dropping the reply, with the cause.
    pub fn unreachable(self, cause: impl Into<String>) {
        self.send(PersonsAnswer::Unreachable(cause.into()));
    }

    /// Stops the call in no person's name. `on_unreachable` does not apply.
    #[cfg(feature = "discord")]
    pub(super) fn refuse(self, reason: String) {
        self.send(PersonsAnswer::Unattended(reason));
    }

    /// Whether the request has timed out or been cancelled, so that a reply would change nothing.
    pub fn is_withdrawn(&self) -> bool {
        self.0.is_closed()
    }

    /// Returns false if the answer came too late.
    pub(super) fn send(self, answer: PersonsAnswer) -> bool {
        self.0.send(answer).is_ok()
    }
}

/// A way to put a question to a person. Both methods run on the daemon's runtime and must not block.
pub trait Channel: Send + Sync + 'static {
    /// Shows a request. Keep `reply`, on any thread, until the person has answered.
    fn ask(&self, request: Request, reply: Reply);

    /// Tells how a request ended, also by timeout or cancel, so that it can be taken off the screen.
    fn settled(&self, request_id: &str, decision: &Decision) {
        let _ = (request_id, decision);
    }
}
