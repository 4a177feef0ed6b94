//! Noticing that Kimi has gone past the hook. It allows a call whenever it cannot start our hook.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::call::ToolCall;

const CAPACITY: usize = 256;

/// Compares the calls that the gate has allowed with those in Kimi's journal.
#[derive(Default)]
pub(super) struct Verdicts {
    allowed: VecDeque<Arc<ToolCall>>,
    /// The calls that the journal has shown, and that have no result yet.
    running: Vec<ToolCall>,
}

impl Verdicts {
    pub fn allow(&mut self, call: Arc<ToolCall>) {
        self.allowed.truncate(CAPACITY);
        self.allowed.push_front(call);
    }

    pub fn called(&mut self, call: ToolCall) {
        self.running.push(call);
    }

    pub fn finished(&mut self, call: &ToolCall) {
        self.running.retain(|own| own.id != call.id);
    }

    pub fn forget_running(&mut self) {
        self.running.clear();
    }

    /// Kimi runs two equal calls of one step only once, so a call's twin counts too.
    pub fn has_allowed(&self, call: &ToolCall) -> bool {
        self.allowed
            .iter()
            .any(|own| own.tool == call.tool && (own.id == call.id || own.input == call.input))
    }

    /// Finds a running call that has not been allowed, among those that `could_be_it`.
    pub fn unjudged(&self, could_be_it: impl Fn(&ToolCall) -> bool) -> Option<&ToolCall> {
        self.running
            .iter()
            .find(|call| could_be_it(call) && !self.has_allowed(call))
    }
}
