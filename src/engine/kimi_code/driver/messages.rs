//! What Kimi reports, over ACP and in its journal.

use agent_client_protocol_schema::v1::{self as schema, SessionUpdate};
use serde_json::json;
use tokio::time::Instant;

use super::Driver;
use crate::engine::editor::ForEditor;
use crate::engine::error::EngineFailure;
use crate::engine::interface::Output;
use crate::engine::kimi_code::hook_events::runs_inside_kimi;
use crate::engine::kimi_code::process::acp::Incoming;
use crate::engine::kimi_code::turn::content::{finished_terminal, text_block};
use crate::engine::kimi_code::turn::journal::AgentEntry;
use crate::engine::kimi_code::turn::journal_entry::JournalEntry;
use crate::engine::kimi_code::turn::steps::model_call_id;
use crate::runlog::entry::Entry;

impl Driver<'_> {
    pub(super) async fn handle_message(&mut self, message: Incoming) -> Result<(), EngineFailure> {
        match message {
            Incoming::Response { id, result } => {
                let relay = self.kimi.editor.as_mut();
                if let Some(is_plan_mode) = relay.and_then(|relay| relay.kimi_answered(id, &result))
                {
                    self.turn.set_plan_mode(is_plan_mode);
                }
                if self
                    .prompt
                    .as_ref()
                    .is_some_and(|prompt| prompt.acp_id == Some(id))
                {
                    if let Some(relay) = &mut self.kimi.editor {
                        relay.send(ForEditor::PromptAnswered(result.clone()));
                    }
                    self.read_journal();
                    self.turn.prompt_answered(result, Instant::now().into_std());
                }
            }
            Incoming::Request { id, method, params } => {
                self.handle_kimis_request(id, &method, params)
            }
            Incoming::Notification { method, params } => {
                if let Some(relay) = &mut self.kimi.editor {
                    relay.kimi_notified(method.clone(), params.clone());
                }
                // A kind of update that the schema does not know has no Wire event either.
                if method == "session/update"
                    && let Ok(notification) =
                        serde_json::from_value::<schema::SessionNotification>(params)
                {
                    self.handle_update(notification.update);
                }
            }
            Incoming::Warning(warning) => self.session.out.push(Output::Warning(warning)),
            Incoming::Closed => return Err(self.kimi.acp.child.explain_exit().await),
        }
        Ok(())
    }

    fn handle_update(&mut self, mut update: SessionUpdate) {
        match &mut update {
            SessionUpdate::AvailableCommandsUpdate(update) => {
                let describe = |own: &schema::AvailableCommand| json!({"name": own.name, "description": own.description, "aliases": []});
                self.slash_commands =
                    Some(update.available_commands.iter().map(describe).collect());
                return;
            }
            SessionUpdate::ToolCallUpdate(update) => self.prepare_result(update),
            _ => {}
        }
        if self.turn.is_between_steps() {
            self.read_journal();
        }
        self.turn.update(update);
    }

    /// Has the result of a command or a subagent wait for the journal.
    fn prepare_result(&mut self, update: &mut schema::ToolCallUpdate) {
        let call_id = model_call_id(&update.tool_call_id.0);
        if let Some(terminal) = finished_terminal(update) {
            // A command that outlasts its call has become a background task.
            self.may_work_alone |= self.tools.terminals.is_open(&terminal) && !self.is_cancelling;
            update.fields.content = Some(vec![
                text_block(&self.tools.terminals.excerpt(&terminal)).into(),
            ]);
            self.session.events.await_result_of(call_id);
        } else if self.tools.allowed.find(call_id, "Agent").is_some() {
            self.session.events.await_result_of(call_id);
        }
    }

    pub(super) fn read_journal(&mut self) {
        self.last_poll = Instant::now();
        for AgentEntry { subagent, entry } in self.kimi.journal.read_new() {
            match &entry {
                JournalEntry::TaskStarted => self.may_work_alone = true,
                JournalEntry::AnswerCut if subagent.is_none() => self
                    .session
                    .out
                    .push(Output::Record(Entry::AnswerCut.into())),
                JournalEntry::Result { call, returned } => {
                    if runs_inside_kimi(call)
                        && !returned.is_error()
                        && !self.tools.allowed.has_allowed(call)
                    {
                        self.refuse_unjudged(&format!("call {}", call.tool));
                    }
                    if returned.is_error()
                        && self.kimi.sockets.overlay.missing_hook_part().is_some()
                    {
                        self.hook_failed("Kimi Code can have no call judged");
                    }
                    self.tools.allowed.finish(call);
                    if subagent.is_none() {
                        self.session.events.add_result(&call.id, returned.clone());
                    }
                }
                _ => {}
            }
            let Some(subagent) = subagent else {
                self.turn.journal_entry(entry);
                continue;
            };
            if let Some(event) = entry.to_event() {
                let mut event = event.of_subagent(&subagent);
                event.is_log_only = self.prompt.is_none();
                // This overtakes the held events, among which may be the result of the subagent's own call.
                self.session.out.event(event);
            }
        }
    }

    pub(super) fn advance_turn(&mut self) {
        self.read_journal();
        self.turn.advance(Instant::now().into_std());
    }
}
