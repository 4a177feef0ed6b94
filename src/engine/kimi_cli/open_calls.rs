//! The calls that the gate has judged and Kimi has not finished.
//!
//! Ids come from the model, and two subagents may use the same one, so an id alone proves nothing.

use std::collections::VecDeque;

use crate::call::{ToolCall, is_shown_as};
use crate::engine::for_gate::{JudgedCall, Standing};
use crate::policy::Permit;
use crate::wire::raw_event::RawEvent;

const CAPACITY: usize = 256;

struct OpenCall {
    judged: JudgedCall,
    /// The shim takes this when Kimi starts the call's command.
    permit: Option<Permit>,
}

#[derive(Default)]
pub(super) struct OpenCalls(VecDeque<OpenCall>);

impl OpenCalls {
    pub fn add(&mut self, judged: JudgedCall, permit: Option<Permit>) {
        self.0.retain(|open| open.judged.call != judged.call);
        if self.0.len() == CAPACITY {
            self.0.pop_front();
        }
        self.0.push_back(OpenCall { judged, permit });
    }

    /// Keeps the permit of a call that was approved after its PreToolUse, or without one. A twin with the
    /// same id must still ask for itself, so the call only counts as passed.
    pub fn add_approved(&mut self, permit: Permit) {
        let call = permit.call().clone();
        self.add(
            JudgedCall {
                call,
                standing: Standing::Passed,
            },
            Some(permit),
        );
    }

    /// Forgets the call whose result this is. If several have its id, there is no telling which it is.
    pub fn forget_finished(&mut self, event: &RawEvent) {
        let Some(id) = event.finished_call_id() else {
            return;
        };
        let mut with_id = self.0.iter_mut().filter(|open| open.judged.call.id == id);
        let (Some(open), None) = (with_id.next(), with_id.next()) else {
            return;
        };
        let has_succeeded = || {
            event
                .tool_return()
                .is_some_and(|returned| !returned.is_error())
        };
        if open.permit.is_some() && open.judged.call.runs_in_background() && has_succeeded() {
            // The command of a background task starts after the call's result, and its approval is spent.
            open.judged.standing = Standing::Passed;
            return;
        }
        let unused = open.permit.take();
        self.0.retain(|open| open.judged.call.id != id);
        // The shim knows only the line, so this call may have spent the permit of another that runs the same.
        if let Some(permit) = unused
            && let Some(other) = self.0.iter_mut().find(|open| lacks(open, &permit))
        {
            other.permit = Some(permit);
        }
    }

    /// A block that no result has cleared must not stop a later turn's call with the same id.
    pub fn forget_blocked(&mut self) {
        self.0.retain(|open| !is_blocked(&open.judged));
    }

    /// Finds the call behind an approval request that shows `shown`. If several fit, a block wins, and
    /// any other doubt gives `None`.
    pub fn find(&self, shown: &ToolCall) -> Option<JudgedCall> {
        let judged = self.0.iter().map(|open| &open.judged);
        let fitting: Vec<_> = judged
            .filter(|judged| is_shown_as(&judged.call, shown))
            .collect();
        let is_clear = fitting.len() == 1
            || fitting
                .iter()
                .all(|judged| judged.standing == Standing::Approved);
        let blocked = fitting.iter().find(|judged| is_blocked(judged));
        blocked
            .or(fitting.first().filter(|_| is_clear))
            .copied()
            .cloned()
    }

    /// Takes the permit of the latest call that runs this line.
    pub fn take_permit(&mut self, command: &str) -> Option<Permit> {
        let runs_it = |permit: &mut Permit| permit.call().command_line() == Some(command);
        self.0
            .iter_mut()
            .rev()
            .find_map(|open| open.permit.take_if(runs_it))
    }
}

fn lacks(open: &OpenCall, permit: &Permit) -> bool {
    let runs_the_same = open.judged.call.command_line() == permit.call().command_line();
    runs_the_same && open.permit.is_none() && !is_blocked(&open.judged)
}

fn is_blocked(judged: &JudgedCall) -> bool {
    matches!(judged.standing, Standing::Blocked(_))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::{Facts, decide};
    use crate::wire::tool_result::ToolReturn;

    fn judged(input: serde_json::Value, standing: Standing) -> JudgedCall {
        let call = ToolCall::new("Shell:0", "Shell", input).into();
        JudgedCall { call, standing }
    }

    #[test]
    fn an_approved_call_does_not_cover_another_with_its_id() {
        let shell = |command: &str, standing| judged(json!({"command": command}), standing);
        let mut calls = OpenCalls::default();
        let passed = shell("rm -r x", Standing::Passed);
        calls.add(passed.clone(), None);
        calls.add(shell("ls", Standing::Approved), None);

        assert_eq!(calls.find(&passed.call), Some(passed));
        assert_eq!(
            calls.find(&shell("never gated", Standing::Passed).call),
            None
        );
    }

    #[test]
    fn two_calls_with_the_same_line_each_get_a_permit() {
        let mut calls = OpenCalls::default();
        for id in ["first", "second"] {
            let call = ToolCall::new(id, "Shell", json!({"command": "make"}));
            calls.add_approved(decide(&Facts::about(Some(call.into()))).permit.unwrap());
        }
        assert!(calls.take_permit("make").is_some());
        let returned = ToolReturn::new(false, "", "", Vec::new());
        calls.forget_finished(&RawEvent::tool_result("first", &returned));

        assert!(calls.take_permit("make").is_some());
        assert!(calls.take_permit("make").is_none());
    }

    #[test]
    fn a_permit_serves_once_and_outlasts_only_a_call_that_went_to_the_background() {
        for in_background in [true, false] {
            let input = json!({"command": "make", "run_in_background": in_background});
            let judged = judged(input, Standing::Approved);
            let permit = decide(&Facts::about(Some(judged.call.clone()))).permit;
            let mut calls = OpenCalls::default();
            calls.add(judged, permit);
            let returned = ToolReturn::new(false, "", "", Vec::new());
            calls.forget_finished(&RawEvent::tool_result("Shell:0", &returned));

            assert!(calls.take_permit("make all").is_none());
            assert_eq!(calls.take_permit("make").is_some(), in_background);
            assert!(calls.take_permit("make").is_none());
        }
    }
}
