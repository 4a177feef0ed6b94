//! Approvals: the rules, and the channels that put a question to a person.
//!
//! A program supplies its own user interface by implementing [`Channel`]:
//!
//! ```
//! use wireward::approval::{Channel, Reply, Request};
//!
//! struct OnlyWrites;
//!
//! impl Channel for OnlyWrites {
//!     fn ask(&self, request: Request, reply: Reply) {
//!         match request.tool.as_str() {
//!             "WriteFile" => reply.approve("my-bot"),
//!             _ => reply.reject("my-bot", "this bot only writes files"),
//!         }
//!     }
//! }
//!
//! let daemon = wireward::Daemon::new(wireward::Options::default()).channel(OnlyWrites);
//! ```

#[cfg(feature = "discord")]
mod discord;
pub(crate) mod preview;
pub(crate) mod rules;
pub(crate) mod terminal;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::oneshot;

use crate::config::Home;
use crate::config::schema::{ApprovalSettings, ChannelKind};
use crate::runlog::redact::Redactor;

/// How long a person has to answer, on every channel but the client.
pub(crate) const DEFAULT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(300);

/// A tool call that waits for a person.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// Unique to this request.
    pub id: String,
    /// The session that makes the call.
    pub session_id: String,
    /// The session's work dir.
    pub work_dir: String,
    /// The model's id for the call.
    pub call_id: String,
    /// The tool's Wire name, such as `Shell`.
    pub tool: String,
    /// The tool's arguments.
    pub input: Value,
    /// What a hook or a rule gave as its reason to ask; often empty.
    pub reason: String,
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

impl Decision {
    pub(crate) fn approve(by: impl Into<String>, reason: impl Into<String>) -> Self {
        Self {
            approved: true,
            by: by.into(),
            reason: reason.into(),
        }
    }

    pub(crate) fn reject(by: impl Into<String>, reason: impl Into<String>) -> Self {
        Self {
            approved: false,
            by: by.into(),
            reason: reason.into(),
        }
    }
}

/// A decision, or why nobody could be reached for one.
pub(crate) type Answer = Result<Decision, String>;

/// The one reply to a [`Request`]. Dropping it means that nobody could be reached,
/// which rejects the call unless the config has `on_unreachable = "approve"`.
#[derive(Debug)]
#[must_use]
pub struct Reply(oneshot::Sender<Answer>);

impl Reply {
    pub(crate) fn new() -> (Self, oneshot::Receiver<Answer>) {
        let (sender, receiver) = oneshot::channel();
        (Self(sender), receiver)
    }

    /// Lets the call run. `by` goes to the log.
    pub fn approve(self, by: impl Into<String>) {
        self.send(Ok(Decision::approve(by, "")));
    }

    /// Stops the call. The model hears the reason and goes on; with an empty one it is told to stop.
    pub fn reject(self, by: impl Into<String>, reason: impl Into<String>) {
        self.send(Ok(Decision::reject(by, reason)));
    }

    /// Like dropping the reply, with the cause.
    pub fn unreachable(self, cause: impl Into<String>) {
        self.send(Err(cause.into()));
    }

    /// Whether the request has timed out or been cancelled, so that a reply would change nothing.
    pub fn is_withdrawn(&self) -> bool {
        self.0.is_closed()
    }

    /// Returns false if it came too late.
    fn send(self, answer: Answer) -> bool {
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

/// A channel that cannot be used, for a reason known at start.
struct Unavailable(String);

impl Channel for Unavailable {
    fn ask(&self, _: Request, reply: Reply) {
        reply.unreachable(&self.0);
    }
}

/// The configured channel, or `None` for the client. The terminal refuses answers from below `agent_pid`.
pub(crate) fn configured(
    settings: &ApprovalSettings,
    home: &Home,
    redactor: &Redactor,
    agent_pid: fn() -> u32,
) -> Option<Arc<dyn Channel>> {
    Some(match settings.channel.unwrap_or_default() {
        ChannelKind::Client => return None,
        ChannelKind::Terminal => Arc::new(terminal::Terminal::new(home, agent_pid)),
        ChannelKind::Discord => {
            discord_channel(settings, redactor).unwrap_or_else(|cause| Arc::new(Unavailable(cause)))
        }
    })
}

#[cfg(feature = "discord")]
pub(crate) fn discord_channel(
    settings: &ApprovalSettings,
    redactor: &Redactor,
) -> Result<Arc<dyn Channel>, String> {
    Ok(Arc::new(discord::Discord::new(settings, redactor)?))
}

#[cfg(not(feature = "discord"))]
pub(crate) fn discord_channel(
    _: &ApprovalSettings,
    _: &Redactor,
) -> Result<Arc<dyn Channel>, String> {
    Err(
        "this wireward was built without Discord; install it again with `--features discord`"
            .into(),
    )
}
