//! The proof that a call has been allowed.

use std::path::Path;
use std::sync::Arc;

use crate::call::ToolCall;

/// How a call stands to the sandbox.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Sandboxing {
    /// There is no sandbox, or the call is not a command.
    Unavailable,
    Confined,
    /// A rule with `sandbox = false` lets the command run outside.
    Exempt,
    /// A grant lets it run outside, unless another command has used that up first.
    LetOut,
    /// The line is a `wireward request`. Allowing it is all that there is to do.
    Request,
}

/// The executor carries out nothing without a permit. For a call of the agent's, only an allow yields one. It cannot be copied.
#[derive(Debug, PartialEq)]
pub(crate) struct Permit {
    pub(super) call: Arc<ToolCall>,
    pub(super) sandboxing: Sandboxing,
}

impl Permit {
    /// Makes the permit for a line that the user has given as a run's check. The policy is about the agent's calls.
    pub fn for_check(line: &str) -> Self {
        Self {
            call: ToolCall::shell(line).into(),
            sandboxing: Sandboxing::Confined,
        }
    }

    /// This needs no decision either. Kimi keeps its plan in a file in its own home, which
    /// it may read, and create empty. What it writes there is judged.
    pub fn for_plan_file(path: &Path) -> Self {
        Self {
            call: ToolCall::write_file(path, "").into(),
            sandboxing: Sandboxing::Unavailable,
        }
    }

    pub fn call(&self) -> &Arc<ToolCall> {
        &self.call
    }

    pub fn sandboxing(&self) -> Sandboxing {
        self.sandboxing
    }
}
