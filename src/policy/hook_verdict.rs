//! What the hooks say together. This is one of the facts behind a decision, and the result of the
//! public hook executor.

use serde_json::Value;

use crate::wire::hook::{HookAction, HookRequest, HookResponse};

/// What all the hooks of one request come to.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// No hook objects. Holds what a hook printed, if anything.
    Allow(String),
    /// A hook wants a person to decide. Holds its reason.
    Ask(String),
    /// A hook refused, or a gate's hook failed. Holds the first such hook's reason.
    Block(String),
}

impl Verdict {
    /// Whether the action may go ahead as things stand.
    pub fn allows(&self) -> bool {
        matches!(self, Self::Allow(_))
    }

    /// The text that goes with the verdict.
    pub fn reason(&self) -> &str {
        let (Self::Allow(reason) | Self::Ask(reason) | Self::Block(reason)) = self;
        reason
    }

    /// The result that answers `request` on the wire: `{request_id, action, reason}`.
    ///
    /// Wire has no way to ask here, so [`Verdict::Ask`] blocks.
    pub fn to_response(&self, request: &HookRequest) -> Value {
        let response = HookResponse {
            request_id: &request.id,
            action: HookAction::allow_if(self.allows()),
            reason: self.reason(),
        };
        response.to_value()
    }
}
