//! Everything that a decision depends on.

use std::sync::Arc;
use std::time::Duration;

use super::asking::{Asking, Occasion};
use super::hook_verdict::Verdict;
use super::permit::Sandboxing;
use super::ruling::Ruling;
use crate::call::ToolCall;
use crate::wire::approval::Lasting;

/// What is known about one event or question.
///
/// The last three facts cost a look at the disk, a process or a person's time. So each is `None` until
/// [`decide`](super::decide) has asked for it.
#[derive(Debug, Clone)]
pub(crate) struct Facts {
    pub call: Option<Arc<ToolCall>>,
    pub occasion: Occasion,
    pub asking: Asking,
    pub veto: Option<Veto>,
    /// What the event's hooks and plugins said.
    pub hooks: Verdict,
    /// What the rules and presets make of the call.
    pub rules: Ruling,
    pub sandboxing: Sandboxing,
    pub earlier_answer: Option<EarlierAnswer>,
    pub permission_hooks: Option<PermissionAnswer>,
    pub persons_answer: Option<PersonsAnswer>,
}

impl Facts {
    /// Starts with nothing known against the call, and no session around it.
    pub fn about(call: Option<Arc<ToolCall>>) -> Self {
        Self {
            call,
            occasion: Occasion::OutsideSession,
            asking: Asking::default(),
            veto: None,
            hooks: Verdict::Allow(String::new()),
            rules: Ruling::HARMLESS,
            sandboxing: Sandboxing::Unavailable,
            earlier_answer: None,
            permission_hooks: None,
            persons_answer: None,
        }
    }
}

/// A reason to block that nothing can overrule, such as a project that is not trusted.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Veto(pub String);

/// Which of a person's earlier answers covers the call.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum EarlierAnswer {
    None,
    ForSession,
    Always,
    /// A grant lets this very line run outside the sandbox.
    Outside,
}

/// What the PermissionRequest hooks said together.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum PermissionAnswer {
    Approved(String),
    Refused(String),
    /// A hook wants a person to decide.
    AskPerson,
    /// No hook matched, none took a side, or one failed.
    Undecided,
}

/// What came of putting the question to a person, on the client or on another channel.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum PersonsAnswer {
    Approved {
        by: String,
        lasting: Lasting,
    },
    Rejected {
        by: String,
        feedback: String,
    },
    TimedOut(Duration),
    /// The turn was cancelled while the question was open.
    Withdrawn,
    /// The channel is closed or broken. The string says how.
    Unreachable(String),
    /// There is no channel that could be asked, as under `wireward hook` with the `client` channel.
    Absent,
    /// A client with no person behind it has rejected the call. The string is its reason.
    Unattended(String),
}
