//! Plugins in the session: the events that they see, the results that they rewrite, and their mail.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::jobs::{Done, Job};
use super::{Activity, Worker};
use crate::os::threads::lock;
use crate::runlog::kind;
use crate::wire::event::{RawEvent, Tagged};
use crate::wire::params::{str_of, text_of};
use crate::worker::gate::{Arrival, Gate};
use crate::worker::plugin_mail;

const MAX_KEPT_MESSAGES: usize = 256;
/// With this many jobs open, a plugin's notification goes to the log alone.
const MAX_JOBS_FOR_NOTIFICATIONS: usize = 64;

#[derive(Default)]
pub(super) struct Rewrites {
    /// The tool behind each call that has no result yet.
    tools: HashMap<String, String>,
    /// Calls whose result the plugins saw on its way to the engine.
    pub done: Arc<Mutex<HashSet<String>>>,
    /// A result is with the plugins, and the engine's later output waits behind it.
    pub is_holding: bool,
}

impl Worker {
    /// Sends an event to the client, the log and the plugins.
    pub(super) fn send_event(&mut self, actor: &str, event: &RawEvent) {
        self.outbox.event(actor, event);
        if self.gate.plugins.may_export("on_agent_event")
            && let Ok(tagged) = serde_json::from_str::<Tagged>(event.params())
        {
            self.gate
                .plugins
                .on_agent_event(tagged.kind, &tagged.payload);
        }
    }

    /// Hands a ToolResult to the plugins, and returns any other event.
    pub(super) fn unless_rewritten(&mut self, event: RawEvent) -> Option<RawEvent> {
        if !self.gate.plugins.may_export("on_tool_result") {
            return Some(event);
        }
        if let Some(call) = event.payload_of_any_agent("ToolCall") {
            self.rewrites.tools.insert(
                str_of(&call, "id").into(),
                str_of(&call["function"], "name").into(),
            );
        }
        let Some(mut result) = event.payload_of_any_agent("ToolResult") else {
            return Some(event);
        };
        let id = str_of(&result, "tool_call_id").to_owned();
        let tool = self.rewrites.tools.remove(&id).unwrap_or_default();
        if lock(&self.rewrites.done).remove(&id) {
            return Some(event);
        }
        self.rewrites.is_holding = true;
        self.jobs
            .spawn(Job::Rewrite(event.clone()), None, |gate, _| async move {
                if rewrite(&gate, &tool, &id, &mut result).await {
                    Done::Event(event.with_inner_payload(result))
                } else {
                    Done::Nothing
                }
            });
        None
    }

    pub(super) fn take_plugin_mail(&mut self) {
        if self.gate.plugins.count() == 0 {
            return;
        }
        let mail = plugin_mail::collect(&self.gate);
        mail.records
            .iter()
            .for_each(|payload| self.outbox.record(kind::PLUGIN, "plugin", payload));
        for request in mail.notifications {
            if self.jobs.len() < MAX_JOBS_FOR_NOTIFICATIONS
                && self.gate.hook_counts().contains_key(&request.event)
            {
                self.jobs
                    .pass(Job::Observer, request, Arrival::default(), None);
            }
        }
        for message in mail.user_messages {
            if self.takes_steers()
                && matches!(&self.activity, Activity::Turn(turn) if !turn.is_over)
            {
                let ticket = self.outbox.ticket();
                self.plugin_steers.push((ticket, message.clone()));
                self.steer(ticket, message.into());
            } else if self.plugin_messages.len() < MAX_KEPT_MESSAGES {
                self.plugin_messages.push(message);
            }
        }
    }
}

/// Rewrites the client's answer to a ToolCallRequest, so that the model gets what the plugins made of it.
pub(super) async fn rewrite_external(
    gate: &Gate,
    tool: &str,
    id: &str,
    mut result: Value,
    done: &Mutex<HashSet<String>>,
) -> Value {
    if gate.plugins.may_export("on_tool_result") {
        rewrite(gate, tool, id, &mut result).await;
        lock(done).insert(id.to_owned());
    }
    result
}

/// Returns whether a plugin changed the `return_value` in `result`.
async fn rewrite(gate: &Gate, tool: &str, id: &str, result: &mut Value) -> bool {
    let Some(value) = result
        .get_mut("return_value")
        .filter(|value| value.is_object())
    else {
        return false;
    };
    let content = text_of(&value["output"]);
    let Some(output) = gate
        .plugins
        .on_tool_result(tool, id, &content, value["is_error"] == true)
        .await
    else {
        return false;
    };
    if output.content != content {
        // Kimi Code's errors come as one text, which is both.
        if value["message"] == content && !content.is_empty() {
            value["message"] = output.content.as_str().into();
        }
        value["output"] = output.content.into();
    }
    value["is_error"] = output.is_error.into();
    true
}
