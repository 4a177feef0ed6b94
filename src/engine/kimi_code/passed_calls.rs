//! The latest calls that the gate has let through. Kimi's later requests about a call lack its arguments.

use std::collections::VecDeque;

use serde_json::Value;

use crate::call::ToolCall;

const CAPACITY: usize = 256;

#[derive(Default)]
pub(super) struct PassedCalls(VecDeque<ToolCall>);

impl PassedCalls {
    pub fn add(&mut self, call: ToolCall) {
        if self.0.len() == CAPACITY {
            self.0.pop_front();
        }
        self.0.push_back(call);
    }

    pub fn find(&self, id: &str, tool: &str) -> Option<&ToolCall> {
        self.0
            .iter()
            .rfind(|call| call.id == id && call.tool == tool)
    }

    /// Takes the call behind an MCP `tools/call`, which carries no id.
    pub fn take_external(&mut self, tool: &str, arguments: &Value) -> Option<ToolCall> {
        let exact = self
            .0
            .iter()
            .rposition(|call| call.tool == tool && call.input == *arguments);
        let position = exact.or_else(|| self.0.iter().rposition(|call| call.tool == tool))?;
        self.0.remove(position)
    }
}
