//! The loop that serves one Kimi process. It carries messages between Kimi, the session and the turn machine.
//!
//! `commands` handles what comes from the session, `messages` what Kimi reports, and `calls` what Kimi asks for.

mod calls;
mod commands;
mod messages;
mod session_link;

use std::time::Duration;

use agent_client_protocol_schema::v1::{self as schema};
use futures_util::StreamExt;
use serde_json::{Value, json};
use session_link::SessionLink;
use tokio::time::{Instant, sleep_until, timeout};

use crate::call::PathContext;
use crate::engine::error::EngineFailure;
use crate::engine::hook_relay::RelayedHook;
use crate::engine::interface::{Command, Commands, Output, Ticket};
use crate::engine::kimi_code::editor::relay::OriginalPrompt;
use crate::engine::kimi_code::process::acp::Incoming;
use crate::engine::kimi_code::process::connection::Connection;
use crate::engine::kimi_code::process::settings::Settings;
use crate::engine::kimi_code::tools::host::ToolHost;
use crate::engine::kimi_code::tools::names::ToolNames;
use crate::engine::kimi_code::turn::{FAST_POLL, TurnMachine, TurnOutput};
use crate::engine::launch::Launch;
use crate::engine::output_sender::OutputSender;
use crate::engine::traits::EngineTraits;
use crate::wire::message::{RpcError, RpcResult};

/// Between the client's turns, the journal is read this often if Kimi may be working by itself.
const IDLE_POLL: Duration = Duration::from_millis(50);

/// A Kimi that is closed in order to stop its work is killed after this long.
const STOP_TIMEOUT: Duration = Duration::from_secs(4);

/// Why a Kimi process is closed. The next request starts another, which resumes the session.
enum Ending {
    InputEnded,
    /// This command needs a process with other settings.
    NewSettings(Command),
    /// Kimi must stop all work, and ACP's cancel reaches only the turn of a prompt.
    StopWork,
}

/// The client's open `prompt`.
struct OpenPrompt {
    ticket: Ticket,
    /// This is taken when the first ACP prompt is sent.
    original: Option<OriginalPrompt>,
    /// The JSON-RPC id of the latest ACP prompt.
    acp_id: Option<u64>,
    /// The calls that reached the gate after `session/cancel` was sent. They are dropped, which blocks
    /// them, only when Kimi has stopped. An earlier block would let the model carry on.
    held_calls: Vec<RelayedHook>,
    /// The turn's result. It is sent when whatever must stop has stopped.
    result: Option<RpcResult>,
}

pub(crate) struct Driver<'a> {
    kimi: Connection,
    launch: &'a Launch,
    settings: &'a mut Settings,
    session: SessionLink<'a>,
    names: ToolNames,
    paths: PathContext,
    turn: TurnMachine,
    tools: ToolHost,
    prompt: Option<OpenPrompt>,
    slash_commands: Option<Value>,
    /// Whether this process has had a goal or a background task, and so may start turns by itself.
    may_work_alone: bool,
    /// Whether the client has cancelled, and the cancel has not been carried out yet.
    is_cancelling: bool,
    ending: Option<Ending>,
    last_poll: Instant,
}

impl<'a> Driver<'a> {
    pub fn new(
        kimi: Connection,
        launch: &'a Launch,
        settings: &'a mut Settings,
        out: &'a mut OutputSender,
    ) -> Self {
        let names = ToolNames::new(&settings.at_start.tools);
        let unsent = std::mem::take(&mut settings.unsent);
        Self {
            turn: TurnMachine::new(names.clone(), kimi.max_steps, settings.plan_mode, unsent),
            tools: ToolHost::new(launch, &kimi.session_id, kimi.sockets.overlay.env()),
            paths: PathContext {
                style: EngineTraits::KIMI_CODE.path_style,
                work_dir: launch.work_dir.clone(),
            },
            session: SessionLink::new(out),

            kimi,
            launch,
            settings,
            names,
            prompt: None,
            slash_commands: None,
            may_work_alone: false,
            is_cancelling: false,
            ending: None,
            last_poll: Instant::now(),
        }
    }

    /// Serves the `first` command and later commands, until this Kimi process has been closed. Returns
    /// the command that a new process must serve, if there is one.
    pub async fn serve(
        mut self,
        first: Command,
        commands: &mut Commands,
    ) -> Result<Option<Command>, EngineFailure> {
        let ending = self.serve_until_ending(first, commands).await;
        match &ending {
            Ok(Ending::StopWork) => _ = timeout(STOP_TIMEOUT, self.close_kimi()).await,
            Ok(_) => self.close_kimi().await,
            Err(_) => {}
        }
        self.kimi.acp.child.kill();
        self.launch.executor.stop_commands().await;

        // The tokens and calls of the last moments belong in the log too.
        self.read_journal();
        self.carry_out_turn_outputs()?;
        if let Some(relay) = &mut self.kimi.editor {
            relay.fail_open_calls();
        }
        self.send_all();
        self.session.report_works_alone(false);
        self.reply_to_prompt();
        self.settings.plan_mode = self.turn.plan_mode();
        self.settings.unsent = self.turn.take_unsent();
        match ending? {
            Ending::NewSettings(command) => Ok(Some(command)),
            Ending::InputEnded | Ending::StopWork => Ok(None),
        }
    }

    async fn serve_until_ending(
        &mut self,
        first: Command,
        commands: &mut Commands,
    ) -> Result<Ending, EngineFailure> {
        self.handle_command(Some(first)).await?;
        loop {
            self.carry_out_turn_outputs()?;
            self.carry_out_cancel().await;
            if let Some(ending) = self.ending.take() {
                return Ok(ending);
            }
            self.reply_to_prompt();
            self.session.report_works_alone(self.works_alone());

            let has_backlog = self.session.out.has_backlog();
            // The client must see a call's event before anything that the gate says of the call.
            let takes_calls = !has_backlog && self.session.events.is_empty();
            let next_poll = self
                .poll_interval()
                .map(|interval| self.last_poll + interval);
            tokio::select! {
                biased;
                command = commands.recv() => self.handle_command(command).await?,
                Some(completed) = self.session.pending.next() => self.complete(completed)?,
                () = self.session.out.drain(), if has_backlog => {}
                // This comes before the hooks, because Kimi announces a call before it runs the call's hook.
                message = self.kimi.acp.next(), if !has_backlog => self.handle_message(message?).await?,
                Some(hook) = self.kimi.sockets.hooks.recv(), if takes_calls => self.handle_hook(hook)?,
                Some(call) = self.kimi.sockets.external_calls.recv(), if takes_calls => self.handle_external_call(call),
                () = sleep_until(next_poll.unwrap_or(self.last_poll)), if !has_backlog && next_poll.is_some() => {
                    self.advance_turn();
                }
            }
        }
    }

    /// Closes the session, and then the process. Kimi stops its commands meanwhile, so their requests are
    /// still served. If we stopped them first, Kimi would start a turn to tell the model.
    async fn close_kimi(&mut self) {
        self.is_cancelling = true;
        self.tools.forget_decisions();
        let Ok(close_id) = self.kimi.start_closing() else {
            return;
        };
        if let Some(prompt) = &mut self.prompt {
            prompt.held_calls.clear();
        }
        loop {
            let served = tokio::select! {
                biased;
                Some(completed) = self.session.pending.next() => self.complete(completed),
                message = self.kimi.acp.next() => match message {
                    Ok(Incoming::Request { id, method, params }) => {
                        self.handle_kimis_request(id, &method, params);
                        Ok(())
                    }
                    Ok(Incoming::Response { id, .. }) if id == close_id => break,
                    Ok(Incoming::Closed) | Err(_) => break,
                    Ok(_) => Ok(()),
                },
            };
            if served.is_err() {
                break;
            }
        }
        self.launch.executor.stop_commands().await;
        self.kimi.acp.child.close().await;
    }

    fn carry_out_turn_outputs(&mut self) -> Result<(), EngineFailure> {
        for output in self.turn.take_outputs() {
            let session_id = || self.kimi.session_id.clone();
            match output {
                TurnOutput::Event(event) => self.session.events.push(event),
                TurnOutput::Warning(warning) => self.session.out.push(Output::Warning(warning)),
                TurnOutput::SendCancel => self.kimi.acp.notify(
                    "session/cancel",
                    schema::CancelNotification::new(session_id()),
                )?,
                TurnOutput::SendPrompt(content) => {
                    let request = match self
                        .prompt
                        .as_mut()
                        .and_then(|prompt| prompt.original.take())
                    {
                        Some(original) => original.within(&content),
                        None => json!(schema::PromptRequest::new(session_id(), content)),
                    };
                    let acp_id = self.kimi.acp.start("session/prompt", request)?;
                    if let Some(prompt) = &mut self.prompt {
                        prompt.acp_id = Some(acp_id);
                        prompt.held_calls.clear();
                    }
                }
                TurnOutput::Finished(result) => {
                    if let Some(prompt) = &mut self.prompt {
                        prompt.result = Some(result);
                    }
                }
                TurnOutput::OutOfSteps => self.stop_work(
                    "Kimi Code's own turns have reached the step limit, so they were stopped.",
                ),
            }
        }
        self.session.send_ready_events();
        if self.session.events.is_empty() {
            self.send_all();
        }
        Ok(())
    }

    /// Sends the events that are held, and then what the editor is to be told of them.
    fn send_all(&mut self) {
        self.session.send_all_events();
        if let Some(relay) = &mut self.kimi.editor {
            let terminals = &self.tools.terminals;
            relay.flush(&self.session.events, terminals, self.session.out);
        }
    }

    /// Once a cancelled turn has ended, this stops whatever else still runs.
    async fn carry_out_cancel(&mut self) {
        let prompt = self.prompt.as_ref();
        if !self.is_cancelling || prompt.is_some_and(|prompt| prompt.result.is_none()) {
            return;
        }
        if self.may_work_alone || self.turn.is_in_own_turn() {
            self.ending.get_or_insert(Ending::StopWork);
        } else {
            self.launch.executor.stop_commands().await;
            self.is_cancelling = false;
        }
    }

    fn reply_to_prompt(&mut self) {
        if let Some(OpenPrompt {
            ticket,
            result: Some(result),
            ..
        }) = self.prompt.take_if(|prompt| prompt.result.is_some())
        {
            self.send_all();
            self.session.end_turn(ticket, result);
        }
    }

    /// Ends the turn with an error, and has this Kimi process closed.
    fn stop_work(&mut self, reason: &str) {
        if self.ending.is_none() && !self.is_cancelling {
            self.session.out.push(Output::Warning(reason.to_owned()));
            self.turn.abort(RpcError::internal(reason));
            self.ending = Some(Ending::StopWork);
        }
    }

    fn works_alone(&self) -> bool {
        let has_work = self.turn.is_in_own_turn()
            || self.kimi.journal.has_running_subagents()
            || !self.tools.terminals.is_empty();
        self.prompt.is_none() && self.may_work_alone && has_work
    }

    fn poll_interval(&self) -> Option<Duration> {
        if !self.session.events.is_empty() {
            return Some(FAST_POLL);
        }
        self.turn
            .poll_interval()
            .or(self.may_work_alone.then_some(IDLE_POLL))
    }
}
