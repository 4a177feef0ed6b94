//! Turning one turn's ACP updates into Wire's steps, calls and results.

use agent_client_protocol_schema::v1::{
    ContentBlock, ToolCall, ToolCallContent, ToolCallStatus, ToolCallUpdateFields,
};
use serde_json::Value;

use crate::engine::Outlet;
use crate::engine::builtin::ExternalTools;
use crate::wire::event::RawEvent;
use crate::wire::params::return_value;
use crate::wire::tool::{Call, add_wire_arguments, wire_name};

/// ACP's id is `<turn number>:<id>`; hooks carry the model's own.
pub(super) fn bare_id(acp_id: &str) -> &str {
    acp_id.split_once(':').map_or(acp_id, |(_, id)| id)
}

/// A call as Kimi Code makes it, under Wire's names.
pub(super) fn wire_call(id: &str, name: &str, mut input: Value, external: &ExternalTools) -> Call {
    let external = external
        .accepted
        .iter()
        .find(|tool| super::mcp::qualified(&tool.name) == name);
    let tool = external.map_or(wire_name(name), |tool| &tool.name);
    add_wire_arguments(tool, &mut input);
    Call {
        id: id.to_owned(),
        tool: tool.to_owned(),
        input,
    }
}

pub(super) fn text_in(content: &[ToolCallContent]) -> Vec<&str> {
    let texts = content.iter().filter_map(|item| match item {
        ToolCallContent::Content(item) => match &item.content {
            ContentBlock::Text(block) => Some(block.text.as_str()),
            _ => None,
        },
        _ => None,
    });
    texts.collect()
}

struct OpenCall {
    id: String,
    /// The tool's name, unless the provider does not stream arguments; then it is prose.
    title: String,
    streamed_arguments: String,
    /// Set once the ToolCall event has gone out.
    sent: Option<Call>,
}

#[derive(Default)]
pub(super) struct Steps {
    pub count: u64,
    /// Further output belongs to the current step.
    in_step: bool,
    open: Vec<OpenCall>,
    /// Calls that reached the gate before ACP announced them. A subagent's are never announced.
    unannounced: Vec<Call>,
    /// Results that we know better than Kimi's text tells: refusals, and external tools' own.
    known_results: Vec<(String, Value)>,
}

impl Steps {
    /// ACP marks no steps: one begins when output follows the last result of the open calls.
    pub fn begin_output(&mut self, outlet: &mut Outlet) {
        if !std::mem::replace(&mut self.in_step, true) {
            self.count += 1;
            outlet.event(RawEvent::step_begin(self.count));
        }
    }

    pub fn is_between_steps(&self) -> bool {
        !self.in_step
    }

    /// Forgets what a cancel has cut off.
    pub fn interrupted(&mut self) {
        *self = Self {
            count: self.count,
            ..Self::default()
        };
    }

    pub fn announced(&mut self, call: ToolCall, external: &ExternalTools, outlet: &mut Outlet) {
        self.begin_output(outlet);
        let id = bare_id(&call.tool_call_id.0).to_owned();
        let gated = self
            .unannounced
            .extract_if(.., |gated| gated.id == id)
            .last()
            .filter(|_| call.raw_input.is_some());
        let mut open = OpenCall {
            id,
            title: call.title,
            streamed_arguments: text_in(&call.content).concat(),
            sent: None,
        };
        if let Some(known) =
            gated.or_else(|| Some(wire_call(&open.id, &open.title, call.raw_input?, external)))
        {
            open.send(known, outlet);
        }
        self.open.push(open);
    }

    /// A call has reached the gate, which is the first sure word of its name and arguments.
    /// Returns whether it is one of the main agent's.
    pub fn gated(&mut self, call: &Call, kimi_name: &str, outlet: &mut Outlet) -> bool {
        let open = self
            .open
            .iter_mut()
            .find(|open| open.id == call.id && open.title == kimi_name && open.sent.is_none());
        let is_announced = open.map(|open| open.send(call.clone(), outlet)).is_some();
        if !is_announced {
            self.unannounced
                .drain(..self.unannounced.len().saturating_sub(64));
            self.unannounced.push(call.clone());
        }
        is_announced
    }

    pub fn know_result(&mut self, id: &str, result: Value) {
        if self.open.iter().any(|open| open.id == id) {
            self.known_results.push((id.to_owned(), result));
        }
    }

    /// Returns the call, and whether it succeeded, if this update finishes it.
    pub fn updated(
        &mut self,
        id: &str,
        update: ToolCallUpdateFields,
        external: &ExternalTools,
        outlet: &mut Outlet,
    ) -> Option<(Call, bool)> {
        let at = self.open.iter().position(|open| open.id == id)?;
        let open = &mut self.open[at];
        let text = update
            .content
            .as_deref()
            .map(|content| text_in(content).concat());
        let failed = update.status == Some(ToolCallStatus::Failed);
        let is_final = failed || update.status == Some(ToolCallStatus::Completed);
        if open.sent.is_none() {
            if update.raw_input.is_some() || is_final {
                let streamed = || {
                    serde_json::from_str(&open.streamed_arguments)
                        .unwrap_or_else(|_| open.streamed_arguments.as_str().into())
                };
                open.send(
                    wire_call(
                        id,
                        &open.title,
                        update.raw_input.unwrap_or_else(streamed),
                        external,
                    ),
                    outlet,
                );
            } else if let Some(text) = &text {
                open.streamed_arguments.clone_from(text);
            }
        }
        let call = is_final.then(|| self.open.remove(at))?.sent?;
        let known = self
            .known_results
            .extract_if(.., |(known, _)| known == id)
            .last()
            .map(|(_, result)| result);
        let text = text.unwrap_or_default();
        let display = if failed || call.tool == "Shell" {
            Vec::new()
        } else {
            call.display()
        };
        let result = known
            .filter(|known| known["is_error"] == failed)
            .unwrap_or_else(|| {
                return_value(failed, &text, if failed { &text } else { "" }, display)
            });
        outlet.event(RawEvent::tool_result(id, result));
        self.in_step = !self.open.is_empty();
        Some((call, !failed))
    }

    /// One piece of a turn that only the journal shows.
    pub fn journaled(&mut self, event: &Value, external: &ExternalTools, outlet: &mut Outlet) {
        use crate::wire::params::{str_of, text_of};
        let id = str_of(event, "toolCallId");
        match str_of(event, "type") {
            "step.begin" => {
                self.in_step = false;
                self.begin_output(outlet);
            }
            "content.part" if event["part"]["type"] == "text" => {
                outlet.event(RawEvent::text(str_of(&event["part"], "text")))
            }
            "content.part" if event["part"]["type"] == "think" => {
                outlet.event(RawEvent::think(str_of(&event["part"], "think")))
            }
            "tool.call" => {
                let call = wire_call(id, str_of(event, "name"), event["args"].clone(), external);
                outlet.event(RawEvent::tool_call(id, &call.tool, &call.input.to_string()));
            }
            "tool.result" => {
                let result = return_value(
                    event["result"]["isError"] == true,
                    &text_of(&event["result"]["output"]),
                    "",
                    Vec::new(),
                );
                outlet.event(RawEvent::tool_result(id, result));
            }
            _ => {}
        }
    }
}

impl OpenCall {
    fn send(&mut self, call: Call, outlet: &mut Outlet) {
        let arguments = call
            .input
            .as_str()
            .map_or_else(|| call.input.to_string(), str::to_owned);
        outlet.event(RawEvent::tool_call(&call.id, &call.tool, &arguments));
        self.sent = Some(call);
    }
}
