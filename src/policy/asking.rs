//! When a call needs an approval although nothing objects to it, and who gives approvals.

use crate::call::{Operation, ToolCall, names};

/// The point at which the gate is consulted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Occasion {
    /// The event is no tool call but a prompt, for example. Nobody can be asked about it.
    NotACall,
    /// The call belongs to an agent that wireward does not run, and that asks its own questions.
    OutsideSession,
    /// The engine will send an approval request later, if it thinks that the call needs one.
    BeforeEngineAsks,
    /// The call runs as soon as it is allowed.
    LastChance,
    /// The engine makes the call for itself, as when it reads the project's instructions.
    Housekeeping,
    /// The user has typed the command into the agent's interface.
    TypedByUser,
    /// The engine has asked for an approval.
    ApprovalRequest,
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

/// Who gets the questions that are meant for a person.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Answerer {
    #[default]
    Client,
    /// The client gets them, but no person is behind it.
    UnattendedClient,
    /// A terminal, Discord, or a channel of the program that embeds wireward.
    Channel,
}

/// How a session is set up to ask.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Asking {
    pub mode: Mode,
    pub answerer: Answerer,
    pub has_timeout: bool,
    pub has_permission_hooks: bool,
    /// Whether a system policy has hooks, whose questions no other hook may answer.
    pub has_system_hooks: bool,
    /// Whether the engine may have stopped asking for approvals.
    pub engine_may_approve_itself: bool,
    /// Whether the config has `on_unreachable = "approve"`.
    pub approves_if_unreachable: bool,
}

impl Asking {
    /// Whether the gate approves every call that is not a read itself, without waiting for the engine to ask.
    pub fn takes_over_approvals(&self) -> bool {
        self.answerer == Answerer::Channel || self.engine_may_approve_itself
    }

    /// Whether a call may be rejected by something other than a person.
    pub fn may_reject_without_person(&self) -> bool {
        let is_unattended = self.answerer == Answerer::UnattendedClient;
        self.mode != Mode::Chaos && (is_unattended || self.has_timeout || self.has_permission_hooks)
    }

    /// Whether a call needs a yes on this occasion, even if nothing objects to it.
    pub(super) fn needs_approval(&self, occasion: Occasion, call: Option<&ToolCall>) -> bool {
        // What is not known to need no approval needs one.
        let is = |test: fn(&ToolCall) -> bool| call.is_none_or(test);
        match occasion {
            Occasion::NotACall | Occasion::OutsideSession | Occasion::TypedByUser => false,
            // The agent can stop only what it has started.
            _ if call.is_some_and(|call| call.tool == names::TASK_STOP) => false,
            Occasion::ApprovalRequest => true,
            _ if self.takes_over_approvals() && is(|call| !call.only_reads()) => true,
            Occasion::Housekeeping => false,
            Occasion::LastChance => {
                self.mode != Mode::Auto && is(|call| names::needs_approval(&call.tool))
            }
            // An engine that has asked tells the model that the user has said no, whoever it was.
            Occasion::BeforeEngineAsks => is(runs_or_writes) && self.may_reject_without_person(),
        }
    }
}

fn runs_or_writes(call: &ToolCall) -> bool {
    matches!(
        call.operation(),
        Operation::Command { .. } | Operation::Write { .. } | Operation::Edit { .. }
    )
}
