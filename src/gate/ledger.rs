//! What the gate made of each call, kept until the engine asks for the call's approval.
//!
//! Ids come from the model, and two subagents may use the same one, so an id alone proves nothing.

use std::collections::VecDeque;

use crate::call::{ToolCall, is_shown_as};

const CAPACITY: usize = 256;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum CallState {
    Blocked {
        reason: String,
    },
    Approved,
    /// The call has passed the hooks, and nobody has been asked.
    PassedHooks,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct LedgerEntry {
    pub call: ToolCall,
    pub state: CallState,
}

impl LedgerEntry {
    fn is_blocked(&self) -> bool {
        matches!(self.state, CallState::Blocked { .. })
    }
}

#[derive(Debug, Default)]
pub(super) struct Ledger(VecDeque<LedgerEntry>);

impl Ledger {
    pub fn add(&mut self, call: ToolCall, state: CallState) {
        self.0.retain(|earlier| earlier.call != call);
        if self.0.len() == CAPACITY {
            self.0.pop_front();
        }
        self.0.push_back(LedgerEntry { call, state });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// If several calls have the id, there is no telling which has finished, so all of them stay.
    pub fn forget(&mut self, call_id: &str) {
        if self
            .0
            .iter()
            .filter(|entry| entry.call.id == call_id)
            .count()
            == 1
        {
            self.0.retain(|entry| entry.call.id != call_id);
        }
    }

    /// A block that no result has cleared must not stop a later turn's call with the same id.
    pub fn forget_blocked(&mut self) {
        self.0.retain(|entry| !entry.is_blocked());
    }

    /// Finds the entry behind an approval request that shows `shown`. If several fit, a block wins, and
    /// any other doubt gives `None`.
    pub fn find(&self, shown: &ToolCall) -> Option<LedgerEntry> {
        let candidates: Vec<_> = self
            .0
            .iter()
            .filter(|entry| is_shown_as(&entry.call, shown))
            .collect();
        if let Some(blocked) = candidates.iter().find(|entry| entry.is_blocked()) {
            return Some((*blocked).clone());
        }
        let are_all_approved = candidates
            .iter()
            .all(|entry| entry.state == CallState::Approved);
        if candidates.len() > 1 && !are_all_approved {
            return None;
        }
        candidates.first().copied().cloned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_approved_call_does_not_cover_another_with_its_id() {
        let shell = |command: &str| ToolCall::new("Shell:0", "Shell", json!({"command": command}));
        let mut ledger = Ledger::default();
        ledger.add(shell("rm -r x"), CallState::PassedHooks);
        ledger.add(shell("ls"), CallState::Approved);
        assert_eq!(
            ledger.find(&shell("rm -r x")),
            Some(LedgerEntry {
                call: shell("rm -r x"),
                state: CallState::PassedHooks
            })
        );
        assert_eq!(ledger.find(&shell("never gated")), None);
    }
}
