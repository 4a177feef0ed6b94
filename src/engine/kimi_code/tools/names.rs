//! The names under which Kimi Code offers the client's tools to the model, and the way back.

use serde_json::Value;

use crate::call::ToolCall;
use crate::call::hook_payload::add_wire_arguments;
use crate::call::names::wire_name;
use crate::wire::initialize::ExternalTool;

/// The name of the MCP server through which the model reaches the client's tools.
pub(crate) const SERVER: &str = "wire";
const MAX_NAME_BYTES: usize = 64;

/// Returns the name that the model sees. Kimi turns each run of other characters into one underscore.
fn qualified(name: &str) -> String {
    let mut plain = String::new();
    for letter in name.chars() {
        if letter.is_ascii_alphanumeric() || letter == '-' {
            plain.push(letter);
        } else if !plain.ends_with('_') {
            plain.push('_');
        }
    }
    format!("mcp__{SERVER}__{plain}")
}

/// Says why Kimi Code could not offer `tool` beside the `others`, if it could not.
pub(crate) fn reason_to_reject(
    tool: &ExternalTool,
    others: &[ExternalTool],
) -> Option<&'static str> {
    let name = qualified(&tool.name);
    if name.len() > MAX_NAME_BYTES {
        return Some("the name is too long for Kimi Code");
    }
    if others.iter().any(|other| qualified(&other.name) == name) {
        return Some("Kimi Code cannot tell its name from another tool's");
    }
    None
}

/// Translates Kimi Code's name for any tool into Wire's.
#[derive(Debug, Clone, Default)]
pub(crate) struct ToolNames {
    external: Vec<String>,
}

impl ToolNames {
    pub fn new(external: &[ExternalTool]) -> Self {
        Self {
            external: external.iter().map(|tool| tool.name.clone()).collect(),
        }
    }

    pub fn to_wire<'a>(&'a self, name: &'a str) -> &'a str {
        match self
            .external
            .iter()
            .find(|external| qualified(external) == name)
        {
            Some(external) => external,
            None => wire_name(name),
        }
    }

    /// Makes a call from Kimi Code's name and arguments.
    pub fn call(&self, id: &str, name: &str, mut input: Value) -> ToolCall {
        let tool = self.to_wire(name);
        add_wire_arguments(tool, &mut input);
        ToolCall::new(id, tool, input)
    }
}
