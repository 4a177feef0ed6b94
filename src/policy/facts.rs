//! Everything that a decision depends on.

use std::time::Duration;

use super::hook_verdict::Verdict;
use super::ruling::Ruling;

/// What is known about one event. Two of the facts cost a process or a person's time, so the gate
/// gathers them only after [`decide`](super::decide) has answered with an ask.
#[derive(Debug, Clone)]
pub(crate) struct Facts {
    pub veto: Option<Veto>,
    /// What the event's hooks and plugins said.
    pub hooks: Verdict,
    /// What the rules and presets make of the call.
    pub rules: Ruling,
    /// Whether the call needs a yes even if nothing objects to it.
    pub needs_approval: bool,
    /// Whether the call is a command that will run in the sandbox.
    pub is_confined: bool,
    pub is_chaos_on: bool,
    pub is_approved_for_session: bool,
    /// This is `None` until the PermissionRequest hooks have run.
    pub permission_hooks: Option<PermissionAnswer>,
    /// This is `None` until the channel has been asked.
    pub channel: Option<ChannelAnswer>,
    /// Whether the config has `on_unreachable = "approve"`.
    pub approves_if_unreachable: bool,
}

impl Facts {
    /// Starts from what the hooks said, with nothing else known.
    pub fn of_hooks(veto: Option<Veto>, hooks: Verdict) -> Self {
        Self {
            veto,
            hooks,
            rules: Ruling::HARMLESS,
            needs_approval: false,
            is_confined: false,
            is_chaos_on: false,
            is_approved_for_session: false,
            permission_hooks: None,
            channel: None,
            approves_if_unreachable: false,
        }
    }
}

/// A reason to block that nothing can overrule, such as a project that is not trusted.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Veto(pub String);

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

/// What came of putting the question to the approval channel.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum ChannelAnswer {
    Approved {
        by: String,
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
    /// The event is a prompt, and only a tool call can be approved.
    NotACall,
}

/// How much the user wants to be asked. These are ordered by how much they allow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    #[default]
    Ask,
    /// Only what a rule or a hook asks about needs an approval.
    Auto,
    /// Only what a hook or the `destructive` preset asks about needs one.
    Chaos,
}
