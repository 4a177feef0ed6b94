//! The one answer to "may this happen?".

use super::permit::Permit;
use crate::runlog::entry::{ApprovalDecided, CheckResult, CheckedBy};
use crate::wire::approval::rejection_message;
use crate::wire::hook::{HookAction, STOP};
use crate::wire::tool_result::ToolReturn;

/// There is no default on purpose: every decision is made somewhere, by someone.
#[derive(Debug, PartialEq)]
#[must_use]
pub(crate) struct Decision {
    pub action: Action,
    pub by: Decider,
    pub reason: String,
    /// What the hooks of a prompt, or of the session's start, have for the model.
    pub context: Vec<String>,
    /// Whether the decision gives or denies an approval, which the log records, or only lets a call pass.
    pub is_approval: bool,
    /// An allowed call has this.
    pub permit: Option<Permit>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Action {
    Allow,
    /// The decision waits for an answer. Wherever nobody is asked after all, this does not allow.
    Ask(Whom),
    Block,
}

/// Who is asked, in the order in which they are.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Whom {
    /// What a person has approved for the session, or for always.
    EarlierAnswers,
    PermissionHooks,
    Person,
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
    /// A person's earlier "always", or a grant to run outside the sandbox.
    Grant,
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
            Self::Grant => "grant",
            Self::Person(name) => name,
            Self::Timeout => "timeout",
            Self::Cancel => "cancel",
            Self::Unreachable => "unreachable",
        }
    }
}

impl Decision {
    pub(super) fn new(action: Action, by: Decider, reason: impl Into<String>) -> Self {
        Self {
            action,
            by,
            reason: reason.into(),
            context: Vec::new(),
            is_approval: false,
            permit: None,
        }
    }

    pub(super) fn allow(by: Decider, reason: impl Into<String>) -> Self {
        Self::new(Action::Allow, by, reason)
    }

    pub(super) fn block(by: Decider, reason: impl Into<String>) -> Self {
        Self::new(Action::Block, by, reason)
    }

    /// Stands in for the decision on an event when none was reached.
    ///
    /// That blocks, except on Stop. A blocked Stop means "keep working", and a failure must not prolong a turn.
    pub fn on_failure(event: &str, cause: impl Into<String>) -> Self {
        if event == STOP {
            Self::allow(Decider::Failure, cause)
        } else {
            Self::block(Decider::Failure, cause)
        }
    }

    /// Stands for the rejection that an engine got to an ApprovalRequest of its own.
    pub fn rejected_by_client(feedback: &str) -> Self {
        Self::block(Decider::Person(Decider::CLIENT.into()), feedback)
    }

    pub fn asks(&self) -> bool {
        matches!(self.action, Action::Ask(_))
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
            Action::Ask(_) => CheckResult::Ask,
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
