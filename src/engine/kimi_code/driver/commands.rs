//! What the session tells the driver to do.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Driver, Ending, OpenPrompt};
use crate::engine::error::EngineFailure;
use crate::engine::interface::{Command, EngineRequest, Prompt, Ticket};
use crate::engine::kimi_code::editor::relay::OriginalPrompt;
use crate::engine::kimi_code::process::session_mapping::SessionMapping;
use crate::engine::wire_results::{initialize_result, no_history_to_replay, plan_mode_result};
use crate::wire::hook::EVENTS;
use crate::wire::message::RpcError;

/// The list of slash commands follows the session's opening by a moment.
const SLASH_COMMANDS_TIMEOUT: Duration = Duration::from_millis(500);

impl Driver<'_> {
    pub(super) async fn handle_command(
        &mut self,
        command: Option<Command>,
    ) -> Result<(), EngineFailure> {
        match command {
            None => self.ending = Some(Ending::InputEnded),
            Some(Command::Editor(call)) => {
                if let Some(relay) = &mut self.kimi.editor {
                    relay.send_to_kimi(*call, &mut self.kimi.acp)?;
                }
            }
            Some(Command::Cancel) => {
                self.is_cancelling = true;
                self.tools.forget_decisions();
                self.turn.cancel();
            }
            Some(Command::Request(ticket, request)) => {
                self.settings.apply(&request);
                if self.settings.at_start == self.kimi.started_with {
                    self.handle_request(ticket, request).await?;
                } else {
                    self.ending = Some(Ending::NewSettings(Command::Request(ticket, request)));
                }
            }
        }
        Ok(())
    }

    async fn handle_request(
        &mut self,
        ticket: Ticket,
        request: EngineRequest,
    ) -> Result<(), EngineFailure> {
        let result = match request {
            EngineRequest::Initialize(_) => Ok(self.initialize_result().await?),
            EngineRequest::Prompt(prompt) => match self.begin_turn(ticket, prompt) {
                Ok(()) => return Ok(()),
                Err(error) => Err(error),
            },
            EngineRequest::Steer(input) => self.turn.steer(input),
            EngineRequest::SetPlanMode(enabled) => match self.kimi.set_plan_mode(enabled).await {
                Ok(()) => {
                    self.turn.set_plan_mode(enabled);
                    plan_mode_result(enabled)
                }
                Err(EngineFailure::Refused(error)) => Err(error),
                Err(failure) => return Err(failure),
            },
            EngineRequest::Replay => no_history_to_replay(),
        };
        self.carry_out_turn_outputs()?;
        self.session.out.reply(ticket, result);
        Ok(())
    }

    async fn initialize_result(&mut self) -> Result<Value, EngineFailure> {
        while self.slash_commands.is_none()
            && let Ok(message) = timeout(SLASH_COMMANDS_TIMEOUT, self.kimi.acp.next()).await
        {
            self.handle_message(message?).await?;
        }
        let mut result = initialize_result(&self.settings.tools, &EVENTS);
        result["slash_commands"] = self.slash_commands.get_or_insert(json!([])).clone();
        if let Some(agent) = &self.kimi.agent {
            result["server"] = json!({"name": agent.name, "version": agent.version});
        }
        Ok(result)
    }

    fn begin_turn(&mut self, ticket: Ticket, prompt: Prompt) -> Result<(), RpcError> {
        // This waits for the first prompt, because a session with no turn is not worth resuming.
        SessionMapping::create(self.launch, &self.kimi.session_id)?;
        self.read_journal();
        self.kimi.journal.forget_finished_subagents();
        self.turn.begin(&prompt.input)?;
        self.prompt = Some(OpenPrompt {
            ticket,
            original: OriginalPrompt::of(prompt),
            acp_id: None,
            held_calls: Vec::new(),
            result: None,
        });
        self.advance_turn();
        Ok(())
    }
}
