//! Turning one turn's ACP updates into Wire's steps, calls and results. Nothing here does I/O.

use agent_client_protocol_schema::v1::{self as schema, ToolCallStatus};
use serde_json::Value;

use super::content::texts_in;
use crate::call::ToolCall;
use crate::call::names::SHELL;
use crate::engine::kimi_code::tools::names::ToolNames;
use crate::wire::raw_event::RawEvent;
use crate::wire::tool_result::ToolReturn;

/// A subagent's calls are never announced, so only the latest of those that wait for it are kept.
const MAX_UNANNOUNCED_CALLS: usize = 64;

/// Returns the model's own id for a call, which hooks carry. ACP's id is `<turn number>:<id>`.
pub(crate) fn model_call_id(acp_id: &str) -> &str {
    acp_id.split_once(':').map_or(acp_id, |(_, id)| id)
}

/// A call that ACP has announced, and that has no result yet.
struct OpenCall {
    id: String,
    /// This is the tool's name if the provider streams arguments, and otherwise prose.
    title: String,
    streamed_arguments: String,
    /// The call as its ToolCall event showed it. That event waits until the arguments are complete.
    reported: Option<ToolCall>,
    /// A refusal, or an external tool's own result. These say more than the text that Kimi reports.
    known_result: Option<ToolReturn>,
}

impl OpenCall {
    fn report(&mut self, call: ToolCall) -> RawEvent {
        let event = call_event(&call);
        self.reported = Some(call);
        event
    }

    fn parsed_arguments(&self) -> Value {
        serde_json::from_str(&self.streamed_arguments)
            .unwrap_or_else(|_| self.streamed_arguments.as_str().into())
    }
}

pub(crate) struct FinishedCall {
    pub tool: String,
    pub has_succeeded: bool,
}

pub(crate) struct Steps {
    names: ToolNames,
    pub count: u64,
    /// Whether further output belongs to the current step.
    is_in_step: bool,
    open_calls: Vec<OpenCall>,
    /// The calls that reached the gate before ACP announced them.
    unannounced: Vec<ToolCall>,
    events: Vec<RawEvent>,
}

impl Steps {
    pub fn new(names: ToolNames) -> Self {
        Self {
            names,
            count: 0,
            is_in_step: false,
            open_calls: Vec::new(),
            unannounced: Vec::new(),
            events: Vec::new(),
        }
    }

    /// Takes the events that the other methods have made.
    pub fn take_events(&mut self) -> Vec<RawEvent> {
        std::mem::take(&mut self.events)
    }

    /// Begins a step unless one is open. ACP marks no steps, so one begins when output follows the last
    /// result of the open calls.
    pub fn ensure_step(&mut self) {
        if !self.is_in_step {
            self.is_in_step = true;
            self.count += 1;
            self.events.push(RawEvent::step_begin(self.count));
        }
    }

    pub fn is_between_steps(&self) -> bool {
        !self.is_in_step
    }

    /// Forgets what a cancel has cut off, and begins the first step of a new ACP prompt.
    pub fn restart(&mut self) {
        self.open_calls.clear();
        self.unannounced.clear();
        self.begin_step();
    }

    pub fn call_announced(&mut self, announced: schema::ToolCall) {
        self.ensure_step();
        let mut open = OpenCall {
            id: model_call_id(&announced.tool_call_id.0).to_owned(),
            title: announced.title,
            streamed_arguments: texts_in(&announced.content).concat(),
            reported: None,
            known_result: None,
        };
        let from_gate = self
            .unannounced
            .extract_if(.., |call| call.id == open.id)
            .last();
        if let Some(input) = announced.raw_input {
            // The title may be prose here, so the name that the gate got is the better one.
            let call = from_gate.unwrap_or_else(|| self.names.call(&open.id, &open.title, input));
            self.events.push(open.report(call));
        }
        self.open_calls.push(open);
    }

    /// Notes a call that has reached the gate, which is the first sure word of its name and arguments.
    /// Returns whether the main agent has announced it.
    pub fn call_reached_gate(&mut self, call: &ToolCall, kimi_name: &str) -> bool {
        let is_this_call = |open: &&mut OpenCall| {
            open.id == call.id && open.title == kimi_name && open.reported.is_none()
        };
        if let Some(open) = self.open_calls.iter_mut().find(is_this_call) {
            self.events.push(open.report(call.clone()));
            return true;
        }
        if self.unannounced.len() == MAX_UNANNOUNCED_CALLS {
            self.unannounced.remove(0);
        }
        self.unannounced.push(call.clone());
        false
    }

    pub fn set_known_result(&mut self, call_id: &str, result: ToolReturn) {
        if let Some(open) = self.open_calls.iter_mut().find(|open| open.id == call_id) {
            open.known_result = Some(result);
        }
    }

    /// Returns the call if this update finishes it.
    pub fn call_updated(&mut self, update: schema::ToolCallUpdate) -> Option<FinishedCall> {
        let id = model_call_id(&update.tool_call_id.0);
        let position = self.open_calls.iter().position(|open| open.id == id)?;
        let fields = update.fields;
        let text = fields
            .content
            .as_deref()
            .map(|content| texts_in(content).concat());
        let has_failed = fields.status == Some(ToolCallStatus::Failed);
        let is_final = has_failed || fields.status == Some(ToolCallStatus::Completed);

        let open = &mut self.open_calls[position];
        if open.reported.is_none() {
            if fields.raw_input.is_some() || is_final {
                let input = fields.raw_input.unwrap_or_else(|| open.parsed_arguments());
                self.events
                    .push(open.report(self.names.call(id, &open.title, input)));
            } else if let Some(text) = &text {
                open.streamed_arguments.clone_from(text);
            }
        }
        if !is_final {
            return None;
        }

        let finished = self.open_calls.remove(position);
        let call = finished.reported?;
        let returned = match finished.known_result {
            Some(known) if known.is_error() == has_failed => known,
            _ => result_from_text(&call, &text.unwrap_or_default(), has_failed),
        };
        self.events.push(RawEvent::tool_result(id, &returned));
        self.is_in_step = !self.open_calls.is_empty();
        Some(FinishedCall {
            tool: call.tool,
            has_succeeded: !has_failed,
        })
    }

    /// Reports one piece of a turn that only the journal shows.
    pub fn add_event(&mut self, event: RawEvent) {
        self.events.push(event);
    }

    pub fn begin_step(&mut self) {
        self.is_in_step = false;
        self.ensure_step();
    }
}

pub(crate) fn call_event(call: &ToolCall) -> RawEvent {
    let arguments = match &call.input {
        Value::String(not_json) => not_json.clone(),
        input => input.to_string(),
    };
    RawEvent::tool_call(&call.id, &call.tool, &arguments)
}

/// Kimi Code reports a result as one text. Wire has an output, a message and display blocks.
pub(crate) fn result_from_text(call: &ToolCall, text: &str, has_failed: bool) -> ToolReturn {
    if has_failed {
        return ToolReturn::new(true, text, text, Vec::new());
    }
    let display = if call.tool == SHELL {
        Vec::new()
    } else {
        call.display()
    };
    ToolReturn::new(false, text, "", display)
}
