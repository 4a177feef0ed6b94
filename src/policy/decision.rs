//! The one answer to "may this happen?".

use crate::runlog::entry::{ApprovalDecided, CheckResult, CheckedBy};
use crate::wire::approval::{ApprovalResponse, rejection_message};
use crate::wire::hook::{HookAction, STOP};
use crate::wire::tool_result::ToolReturn;

/// There is no default on purpose: every decision is made somewhere, by someone.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub(crate) struct Decision {
    pub action: Action,
    pub by: Decider,
    pub reason: String,
    /// What the hooks of a prompt, or of the session's start, have for the model.
    pub context: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Action {
    Allow,
    /// A person must decide. Wherever nobody is asked after all, this does not allow.
    Ask,
    Block,
}

/// Who, or what, made a decision.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Decider {
    /// Nothing applied, so the call is treated as the engine would treat it.
    Default,
    /// The config is broken or untrusted, or wireward cannot guard the call.
    Veto,
    /// A hook, a plugin, or a client's own hook.
    Hook,
    Rule,
    Sandbox,
    Chaos,
    /// The client's earlier `approve_for_session`.
    SessionApproval,
    /// Whoever answered on the approval channel, under the name that the channel gives.
    Person(String),
    Timeout,
    Cancel,
    Unreachable,
    /// wireward itself failed, so no verdict was reached.
    Failure,
}

impl Decider {
    /// The name under which the client's answers are logged.
    pub const CLIENT: &str = "client";

    /// Returns the `by` of the log's `approval_decided` record.
    pub fn name(&self) -> &str {
        match self {
            Self::Default => "default",
            // Whatever stops a call at PreToolUse looks like a hook to the engine and to the client.
            Self::Veto | Self::Hook | Self::Failure => "hook",
            Self::Rule => ApprovalDecided::BY_RULE,
            Self::Sandbox => "sandbox",
            Self::Chaos => "chaos",
            Self::SessionApproval => Self::CLIENT,
            Self::Person(name) => name,
            Self::Timeout => "timeout",
            Self::Cancel => "cancel",
            Self::Unreachable => "unreachable",
        }
    }
}

impl Decision {
    pub fn allow(by: Decider, reason: impl Into<String>) -> Self {
        Self {
            action: Action::Allow,
            by,
            reason: reason.into(),
            context: Vec::new(),
        }
    }

    pub(super) fn ask(by: Decider, reason: impl Into<String>) -> Self {
        Self {
            action: Action::Ask,
            by,
            reason: reason.into(),
            context: Vec::new(),
        }
    }

    pub fn block(by: Decider, reason: impl Into<String>) -> Self {
        Self {
            action: Action::Block,
            by,
            reason: reason.into(),
            context: Vec::new(),
        }
    }

    /// Stands in for the verdict on an event when none was reached.
    ///
    /// That blocks, except on Stop. A blocked Stop means "keep working", and a failure must not prolong a turn.
    pub fn without_verdict(event: &str, cause: impl Into<String>) -> Self {
        if event == STOP {
            Self::allow(Decider::Failure, cause)
        } else {
            Self::block(Decider::Failure, cause)
        }
    }

    /// Reads the answer that an engine got to an ApprovalRequest of its own.
    pub fn of_approval(response: &ApprovalResponse) -> Self {
        let by = Decider::Person(Decider::CLIENT.into());
        if response.approves() {
            Self::allow(by, "")
        } else {
            Self::block(by, &response.feedback)
        }
    }

    pub fn allows(&self) -> bool {
        self.action == Action::Allow
    }

    pub fn hook_action(&self) -> HookAction {
        HookAction::allow_if(self.allows())
    }

    pub fn checked_by(&self) -> CheckedBy {
        match self.by {
            Decider::Veto | Decider::Failure => CheckedBy::Veto,
            Decider::Hook => CheckedBy::Hook,
            _ => CheckedBy::Rules,
        }
    }

    pub fn check_result(&self) -> CheckResult {
        match self.action {
            Action::Allow if matches!(self.by, Decider::Rule | Decider::Sandbox) => {
                CheckResult::Approve
            }
            Action::Allow => CheckResult::Allow,
            Action::Ask => CheckResult::Ask,
            Action::Block => CheckResult::Block,
        }
    }

    /// Whether a person has said no. Kimi words that differently from a block.
    fn is_rejection(&self) -> bool {
        !self.allows() && matches!(self.by, Decider::Person(_))
    }

    /// Whether the turn should end, as it does on Kimi when a call is rejected with no feedback.
    pub fn ends_turn(&self) -> bool {
        self.is_rejection() && self.reason.is_empty()
    }

    /// Returns the reason in the words that the model is told.
    pub fn message(&self) -> String {
        if self.is_rejection() {
            rejection_message(&self.reason)
        } else {
            self.reason.clone()
        }
    }

    /// Makes the result of a call that this decision has stopped.
    pub fn to_tool_error(&self) -> ToolReturn {
        let brief = if self.ends_turn() {
            "Rejected by user".into()
        } else if self.is_rejection() {
            format!("Rejected: {}", self.reason)
        } else if matches!(self.by, Decider::Timeout | Decider::Cancel) {
            "Not approved".into()
        } else {
            "Hook blocked".into()
        };
        ToolReturn::error(&self.message(), &brief)
    }
}
