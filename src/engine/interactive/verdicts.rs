//! Noticing that Kimi has gone past the hook. It allows a call whenever it cannot start our hook.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::call::ToolCall;

/// A call that Kimi abandons never finishes, so the oldest make room.
const CAPACITY: usize = 1024;

/// Compares the calls that the gate has allowed with those in Kimi's journal.
#[derive(Default)]
pub(super) struct Verdicts {
    /// The allowed calls that have no result yet.
    open: VecDeque<Arc<ToolCall>>,
    /// The allowed calls of this turn that have one.
    finished: VecDeque<Arc<ToolCall>>,
    /// The calls that the journal has shown, and that have no result yet.
    running: Vec<ToolCall>,
}

impl Verdicts {
    pub fn allow(&mut self, call: Arc<ToolCall>) {
        self.open.truncate(CAPACITY);
        self.open.push_front(call);
    }

    pub fn called(&mut self, call: ToolCall) {
        self.running.push(call);
    }

    pub fn finished(&mut self, call: &ToolCall) {
        self.running.retain(|own| own.id != call.id);
        let position = self
            .open
            .iter()
            .position(|own| own.tool == call.tool && own.id == call.id);
        if let Some(allowed) = position.and_then(|position| self.open.remove(position)) {
            self.finished.truncate(CAPACITY);
            self.finished.push_front(allowed);
        }
    }

    /// Forgets a turn. Returns the allowed calls that it has left without a result.
    pub fn end_turn(&mut self) -> impl Iterator<Item = &Arc<ToolCall>> {
        self.running.clear();
        self.finished.clear();
        self.open.iter()
    }

    /// Kimi runs two equal calls of one step only once, so a call's twin counts too. A finished call's id proves nothing,
    /// as the model can use it again.
    pub fn has_allowed(&self, call: &ToolCall) -> bool {
        let is_twin = |own: &Arc<ToolCall>| own.tool == call.tool && own.input == call.input;
        self.open
            .iter()
            .any(|own| own.tool == call.tool && own.id == call.id)
            || self.open.iter().chain(&self.finished).any(is_twin)
    }

    /// Finds a running call that has not been allowed, among those that `could_be_it`.
    pub fn unjudged(&self, could_be_it: impl Fn(&ToolCall) -> bool) -> Option<&ToolCall> {
        self.running
            .iter()
            .find(|call| could_be_it(call) && !self.has_allowed(call))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(id: &str, path: &str) -> ToolCall {
        ToolCall::new(id, "ReadFile", json!({"path": path}))
    }

    #[test]
    fn a_call_outlasts_its_subagents_calls() {
        let mut verdicts = Verdicts::default();
        verdicts.allow(read("long", "a").into());
        for id in (0..2 * CAPACITY).map(|number| number.to_string()) {
            verdicts.allow(read(&id, &id).into());
            verdicts.finished(&read(&id, &id));
        }
        assert!(verdicts.has_allowed(&read("long", "a")));
    }

    #[test]
    fn a_finished_call_covers_only_its_twin_in_that_turn() {
        let mut verdicts = Verdicts::default();
        verdicts.allow(read("1", "a").into());
        verdicts.finished(&read("1", "a"));
        assert!(verdicts.has_allowed(&read("2", "a")) && !verdicts.has_allowed(&read("1", "b")));
        assert_eq!(verdicts.end_turn().count(), 0);
        assert!(!verdicts.has_allowed(&read("2", "a")));
    }
}
