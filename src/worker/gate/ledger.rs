//! What the gate made of each call, kept until the engine asks for the call's approval.
//!
//! Ids come from the model, and two subagents may use the same one, so an id alone proves nothing.

use std::collections::VecDeque;
use std::path::Path;

use crate::wire::params::str_of;
use crate::wire::tool::Call;

const CAPACITY: usize = 256;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Standing {
    /// With the reason.
    Blocked(String),
    Approved,
    /// It passed the hooks, and nobody has been asked.
    Open,
}

#[derive(Debug, Default)]
pub(super) struct Ledger(VecDeque<(Call, Standing)>);

impl Ledger {
    pub fn enter(&mut self, call: Call, standing: Standing) {
        self.0.retain(|(earlier, _)| *earlier != call);
        if self.0.len() == CAPACITY {
            self.0.pop_front();
        }
        self.0.push_back((call, standing));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// If several calls have the id, there is no telling which has finished, so all stay.
    pub fn forget(&mut self, call_id: &str) {
        if self.0.iter().filter(|(call, _)| call.id == call_id).count() == 1 {
            self.0.retain(|(call, _)| call.id != call_id);
        }
    }

    /// A block that no result has cleared must not stop a later turn's call with the same id.
    pub fn forget_blocked(&mut self) {
        self.0
            .retain(|(_, standing)| !matches!(standing, Standing::Blocked(_)));
    }

    /// The entry behind an approval that shows `shown`. A block wins; any other doubt gives `None`.
    pub fn find(&self, shown: &Call) -> Option<(Call, Standing)> {
        let file_name = |call: &Call| {
            Path::new(str_of(&call.input, "path"))
                .file_name()
                .map(ToOwned::to_owned)
        };
        let fits = |(call, _): &&(Call, Standing)| {
            let same_command =
                shown.input["command"].is_null() || shown.input["command"] == call.input["command"];
            call.id == shown.id
                && call.tool == shown.tool
                && same_command
                && (shown.input["path"].is_null() || file_name(call) == file_name(shown))
        };
        let candidates: Vec<_> = self.0.iter().filter(fits).collect();
        let blocked = candidates
            .iter()
            .find(|(_, standing)| matches!(standing, Standing::Blocked(_)));
        let all_approved = candidates
            .iter()
            .all(|(_, standing)| *standing == Standing::Approved);
        blocked
            .or(candidates
                .first()
                .filter(|_| candidates.len() == 1 || all_approved))
            .map(|entry| (*entry).clone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_approved_call_does_not_cover_another_with_its_id() {
        let shell = |command: &str| Call {
            id: "Shell:0".into(),
            tool: "Shell".into(),
            input: json!({"command": command}),
        };
        let mut ledger = Ledger::default();
        ledger.enter(shell("rm -r x"), Standing::Open);
        ledger.enter(shell("ls"), Standing::Approved);
        assert_eq!(
            ledger.find(&shell("rm -r x")),
            Some((shell("rm -r x"), Standing::Open))
        );
        assert_eq!(ledger.find(&shell("never gated")), None);
    }
}
