//! Plugins in the session: the events that they see, the results that they rewrite, and their messages.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::jobs::{Job, JobResult, Jobs};
use super::outbox::Outbox;
use crate::engine::Ticket;
use crate::gate::Gate;
use crate::hooks::plugins::Export;
use crate::os::threads::lock;
use crate::runlog::entry::{Actor, Entry};
use crate::wire::hook::NOTIFICATION;
use crate::wire::message::{RpcError, RpcResult};
use crate::wire::raw_event::{RawEvent, Tagged};
use crate::wire::tool_result::ToolReturn;
use crate::wire::user_input::UserInput;

const MAX_KEPT_MESSAGES: usize = 256;
/// With this many jobs open, a plugin's notification goes to the log alone.
const MAX_JOBS_FOR_NOTIFICATIONS: usize = 64;

pub(super) struct PluginBridge {
    gate: Arc<Gate>,
    rewriter: ResultRewriter,
    /// The tool of each call that has no result yet, by the call's id.
    open_tools: HashMap<String, String>,
    /// Whether a result is with the plugins, so that the engine's later output must wait behind it.
    is_rewriting: bool,
    /// Plugin messages that will be added to the next prompt.
    for_next_prompt: Vec<String>,
    /// Plugin messages sent as steers. If the turn ends first, they are added to the next prompt.
    sent_as_steers: HashMap<Ticket, String>,
}

/// Fires `on_tool_result`, once for each call.
#[derive(Clone)]
pub(super) struct ResultRewriter {
    gate: Arc<Gate>,
    /// The ids of the external calls whose results the plugins saw on their way to the engine.
    seen_calls: Arc<Mutex<HashSet<String>>>,
}

impl ResultRewriter {
    fn is_needed(&self) -> bool {
        self.gate.plugins().may_export(Export::ToolResult)
    }

    /// Returns the new result, if a plugin has changed it.
    async fn rewrite(
        &self,
        tool: &str,
        call_id: &str,
        mut returned: ToolReturn,
    ) -> Option<ToolReturn> {
        let output = self
            .gate
            .plugins()
            .on_tool_result(tool, call_id, &returned.output(), returned.is_error())
            .await?;
        returned.rewrite(output.content, output.is_error);
        Some(returned)
    }

    /// Rewrites the client's answer to a ToolCallRequest, so that the model gets what the plugins made of it.
    pub async fn rewrite_external(&self, tool: &str, call_id: &str, answer: &mut Value) {
        if !self.is_needed() {
            return;
        }
        if let Some(returned) = ToolReturn::within(answer)
            && let Some(rewritten) = self.rewrite(tool, call_id, returned).await
        {
            rewritten.put_into(answer);
        }
        lock(&self.seen_calls).insert(call_id.to_owned());
    }
}

impl PluginBridge {
    pub fn new(gate: Arc<Gate>) -> Self {
        Self {
            rewriter: ResultRewriter {
                gate: gate.clone(),
                seen_calls: Arc::default(),
            },
            gate,
            open_tools: HashMap::new(),
            is_rewriting: false,
            for_next_prompt: Vec::new(),
            sent_as_steers: HashMap::new(),
        }
    }

    pub fn rewriter(&self) -> ResultRewriter {
        self.rewriter.clone()
    }

    /// Sends an event to the client, the log and the plugins.
    pub fn send_event(&self, event: RawEvent, actor: Actor, outbox: &mut Outbox) {
        let plugins = self.gate.plugins();
        if plugins.may_export(Export::AgentEvent)
            && let Some(tagged) = Tagged::parse(event.params())
        {
            plugins.on_agent_event(tagged.kind, &tagged.payload);
        }
        outbox.send_event(event, actor);
    }

    /// Sends an event of the engine's. A ToolResult goes to the plugins first, which may rewrite it.
    pub fn send_engine_event(&mut self, event: RawEvent, jobs: &mut Jobs, outbox: &mut Outbox) {
        if self.rewriter.is_needed() {
            if let Some(call) = event.started_call() {
                self.open_tools.insert(call.id, call.tool);
            }
            if let Some(call_id) = event.finished_call_id() {
                let tool = self.open_tools.remove(&call_id).unwrap_or_default();
                let was_seen = lock(&self.rewriter.seen_calls).remove(&call_id);
                if !was_seen && let Some(returned) = event.tool_return() {
                    return self.start_rewrite(event, tool, call_id, returned, jobs);
                }
            }
        }
        self.send_event(event, Actor::Engine, outbox);
    }

    fn start_rewrite(
        &mut self,
        event: RawEvent,
        tool: String,
        call_id: String,
        returned: ToolReturn,
        jobs: &mut Jobs,
    ) {
        self.is_rewriting = true;
        let rewriter = self.rewriter();
        let job = Job::Rewrite {
            original: event.clone(),
        };
        jobs.spawn(job, CancellationToken::new(), async move {
            match rewriter.rewrite(&tool, &call_id, returned).await {
                Some(rewritten) => JobResult::Event(event.with_tool_return(rewritten)),
                None => JobResult::Nothing,
            }
        });
    }

    pub fn finish_rewrite(&mut self, original: RawEvent, result: JobResult, outbox: &mut Outbox) {
        self.is_rewriting = false;
        let event = match result {
            JobResult::Event(rewritten) => rewritten,
            _ => original,
        };
        self.send_event(event, Actor::Engine, outbox);
    }

    pub fn is_rewriting(&self) -> bool {
        self.is_rewriting
    }

    /// Logs what the plugins have said, and fires their notifications. Returns their messages for the model.
    pub fn collect_mail(&self, jobs: &mut Jobs, outbox: &mut Outbox) -> Vec<String> {
        if self.gate.plugins().is_empty() {
            return Vec::new();
        }
        let mail = self.gate.plugins().take_mail();
        for record in mail.records {
            outbox.record(Entry::Plugin(record), Actor::Plugin);
        }
        for note in mail.notifications {
            if jobs.len() < MAX_JOBS_FOR_NOTIFICATIONS
                && self.gate.hooks.counts().contains_key(NOTIFICATION)
            {
                let context = &self.gate.context;
                let request =
                    context.plugin_notification(&note.extension, &note.message, &note.level);
                jobs.judge(Job::Observer, request.into());
            }
        }
        mail.user_messages
    }

    pub fn keep_for_next_prompt(&mut self, message: String) {
        if self.for_next_prompt.len() < MAX_KEPT_MESSAGES {
            self.for_next_prompt.push(message);
        }
    }

    /// Returns the prompt with the kept messages ahead of it. A slash command must stay first, so it gets none.
    pub fn add_kept_messages(&mut self, input: UserInput) -> UserInput {
        if self.for_next_prompt.is_empty() || input.is_slash_command() {
            return input;
        }
        input.preceded_by(std::mem::take(&mut self.for_next_prompt))
    }

    pub fn steer_sent(&mut self, ticket: Ticket, message: String) {
        self.sent_as_steers.insert(ticket, message);
    }

    /// Takes the result of any steer. A plugin's that came too late is kept for the next prompt.
    pub fn steer_answered(&mut self, ticket: Ticket, result: &RpcResult) {
        if let Some(message) = self.sent_as_steers.remove(&ticket)
            && *result == Err(RpcError::idle())
        {
            self.keep_for_next_prompt(message);
        }
    }

    pub fn shut_down(&self, reason: &'static str, jobs: &mut Jobs) {
        if self.gate.plugins().is_empty() {
            return;
        }
        let gate = self.gate.clone();
        jobs.spawn(Job::Observer, CancellationToken::new(), async move {
            gate.plugins().on_session_shutdown(reason).await;
            JobResult::Nothing
        });
    }
}
