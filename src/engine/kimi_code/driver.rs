//! The loop that serves one Kimi process. It carries messages between Kimi, the session and the turn machine.

use std::time::Duration;
use tokio::sync::oneshot;

use agent_client_protocol_schema::v1::{self as schema, SessionUpdate};
use futures_util::future::{BoxFuture, ready};
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::acp::Incoming;
use super::allowed_calls::ExpectedRequests;
use super::connection::Connection;
use super::content::{finished_terminal, text_block};
use super::dialog::Dialog;
use super::editor_relay::OriginalPrompt;
use super::hook_events::{convert_to_wire, may_outlive_turn, runs_inside_kimi, veto};
use super::journal::AgentEntry;
use super::journal_entry::{JournalEntry, TurnFailure};
use super::permissions::{self, PermissionStep};
use super::relay::{RelayAnswer, RelayedHook};
use super::session_link::{Completed, SessionLink};
use super::session_mapping::SessionMapping;
use super::settings::Settings;
use super::steps::model_call_id;
use super::tool_host::{Refusal, Served, ToolHost};
use super::tool_names::ToolNames;
use super::tool_server::ExternalCall;
use super::turn::{FAST_POLL, TurnMachine, TurnOutput};
use crate::call::names::{ASK_USER_QUESTION, EXIT_PLAN_MODE};
use crate::call::{PathContext, ToolCall};
use crate::engine::editor::ForEditor;
use crate::engine::error::EngineFailure;
use crate::engine::for_gate::{ClientRequest, HookEvent, JudgedCall};
use crate::engine::interface::{Command, Commands, EngineRequest, Output, Prompt, Ticket};
use crate::engine::launch::Launch;
use crate::engine::output_sender::OutputSender;
use crate::engine::traits::EngineTraits;
use crate::engine::wire_results::{initialize_result, no_history_to_replay, plan_mode_result};
use crate::policy::Occasion;
use crate::runlog::entry::Entry;
use crate::wire::hook::{EVENTS, PRE_TOOL_USE, STOP_FAILURE};
use crate::wire::json::{str_of, text_of};
use crate::wire::message::{RpcError, RpcResult};
use crate::wire::server_request::ServerRequest;
use crate::wire::tool_result::ToolReturn;

/// The list of slash commands follows the session's opening by a moment.
const SLASH_COMMANDS_TIMEOUT: Duration = Duration::from_millis(500);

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

pub(super) struct Driver<'a> {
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
            relay.flush(
                &self.session.events,
                &self.tools.terminals,
                self.session.out,
            );
        }
    }

    /// Once a cancelled turn has ended, this stops whatever else still runs.
    async fn carry_out_cancel(&mut self) {
        if !self.is_cancelling
            || self
                .prompt
                .as_ref()
                .is_some_and(|prompt| prompt.result.is_none())
        {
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

    /// Acts on a sign that a call has got past the hook. Returns the answer for Kimi's request.
    fn refuse_unjudged(&mut self, action: &str) -> RpcError {
        if self.is_cancelling {
            return RpcError::internal("The user has cancelled this turn.");
        }
        self.hook_failed(&format!("Kimi Code went on to {action} with no verdict"))
    }

    fn hook_failed(&mut self, sign: &str) -> RpcError {
        let cause = match self.kimi.sockets.overlay.missing_hook_part() {
            Some(part) => format!("{} is gone", part.display()),
            None => "Kimi Code could not start it, or it was killed".into(),
        };
        let reason = format!(
            "wireward's hook has stopped working: {cause}. {sign}. It was stopped, and the next prompt starts it afresh."
        );
        self.stop_work(&reason);
        RpcError::internal(reason)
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

    fn read_journal(&mut self) {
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

    fn advance_turn(&mut self) {
        self.read_journal();
        self.turn.advance(Instant::now().into_std());
    }

    async fn handle_command(&mut self, command: Option<Command>) -> Result<(), EngineFailure> {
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
            EngineRequest::SetPlanMode(enabled) => {
                let set = self.kimi.set_plan_mode(enabled).await?;
                if set.is_ok() {
                    self.turn.set_plan_mode(enabled);
                }
                set.and(plan_mode_result(enabled))
            }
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

    async fn handle_message(&mut self, message: Incoming) -> Result<(), EngineFailure> {
        match message {
            Incoming::Response { id, result } => {
                if let Some(is_plan_mode) = self
                    .kimi
                    .editor
                    .as_mut()
                    .and_then(|relay| relay.kimi_answered(id, &result))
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
                let describe = |command: &schema::AvailableCommand| json!({"name": command.name, "description": command.description, "aliases": []});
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

    fn handle_kimis_request(&mut self, rpc_id: Value, method: &str, params: Value) {
        let response = if self.kimi.editor.is_some() && is_for_editor(method, &params) {
            self.ask_editor(method, params)
        } else if method == "elicitation/create" {
            return self.ask_questions(rpc_id, model_call_id(str_of(&params, "toolCallId")));
        } else if method == "session/request_permission" {
            let result = match self.next_permission_step(params) {
                Ok(PermissionStep::Ask {
                    plan,
                    request,
                    dialog,
                }) => {
                    self.send_all();
                    if let Some(plan) = plan {
                        self.session.out.event(plan);
                    }
                    return self.start_dialog(rpc_id, request, dialog);
                }
                Ok(PermissionStep::Allow(response)) => Ok(response),
                Ok(PermissionStep::Unjudged { tool }) => {
                    Err(self.refuse_unjudged(&format!("call {tool}")))
                }
                Err(_) => Err(RpcError::invalid_params(method)),
            };
            ready(result).boxed()
        } else {
            self.carry_out_call(method, params)
        };
        self.session
            .wait_for(response, |result| Completed::Response { rpc_id, result });
    }

    fn next_permission_step(&self, params: Value) -> serde_json::Result<PermissionStep> {
        let request = serde_json::from_value(params)?;
        Ok(permissions::next_step(
            request,
            &self.tools.allowed,
            self.settings,
            &self.names,
            &self.paths,
        ))
    }

    /// Serves a request by which Kimi runs a command or touches a file.
    fn carry_out_call(&mut self, method: &str, params: Value) -> BoxFuture<'static, RpcResult> {
        let judge = |call: ToolCall| {
            let context = self.launch.hook_context();
            let event = HookEvent::before(
                call.into(),
                &context,
                EngineTraits::KIMI_CODE,
                Occasion::Housekeeping,
            );
            self.session.ask_gate(event, None)
        };
        match self.tools.serve(method, params, judge) {
            Ok(Served::Here(response)) => response,
            Ok(Served::ByEditor(params)) => self.ask_editor(method, params),
            Err(Refusal::Error(error)) => ready(Err(error)).boxed(),
            Err(Refusal::Unjudged(action)) => ready(Err(self.refuse_unjudged(&action))).boxed(),
        }
    }

    fn ask_editor(&mut self, method: &str, params: Value) -> BoxFuture<'static, RpcResult> {
        match &mut self.kimi.editor {
            Some(relay) => relay.ask(method, params).boxed(),
            None => ready(Err(RpcError::unknown_method(method))).boxed(),
        }
    }

    /// Kimi's form lacks the text of each question, so the questions are taken from the call's arguments.
    fn ask_questions(&mut self, rpc_id: Value, call_id: &str) {
        let questions = match self.tools.allowed.find(call_id, ASK_USER_QUESTION) {
            Some(judged) => judged.call.input["questions"].clone(),
            None => Value::Null,
        };
        let request = ClientRequest::new(ServerRequest::question(call_id, &questions), None);
        self.start_dialog(rpc_id, request, Dialog::Questions { questions });
    }

    fn start_dialog(&mut self, rpc_id: Value, request: ClientRequest, dialog: Dialog) {
        let answer = self.session.ask_client(request);
        self.session.wait_for(answer, |answer| Completed::Dialog {
            rpc_id,
            dialog,
            answer,
        });
    }

    /// A call that has not passed the gate is dropped, which fails it.
    fn handle_external_call(&mut self, external: ExternalCall) {
        let Some(permit) = self
            .tools
            .allowed
            .take_external(&external.name, &external.arguments)
        else {
            self.refuse_unjudged(&format!("call {}", external.name));
            return;
        };
        let call = permit.call();
        let call_id = call.id.clone();
        let request = ServerRequest::tool_call(&call.id, &call.tool, &call.input);
        let answer = self.session.ask_client(ClientRequest::new(request, None));
        self.session
            .wait_for(answer, |answer| Completed::ExternalCall {
                call_id,
                answer,
                reply: external.reply,
            });
    }

    fn handle_hook(&mut self, mut hook: RelayedHook) -> Result<(), EngineFailure> {
        // A Kimi that the agent starts inherits the overlay, so its events come here too.
        let is_our_session = hook.request.session_id() == Some(&self.kimi.session_id);
        let is_call = hook.request.event == PRE_TOOL_USE;
        if is_call
            && is_our_session
            && self.turn.is_interrupting()
            && let Some(prompt) = &mut self.prompt
        {
            prompt.held_calls.push(hook);
            return Ok(());
        }
        if is_our_session && hook.request.event == STOP_FAILURE {
            self.turn.stop_failure(TurnFailure {
                name: hook.request.target.clone(),
                message: text_of(hook.request.field("error_message")),
            });
        }
        let kimi_name = hook.request.target.clone();
        let session_id = is_our_session.then_some(self.launch.session.id.as_str());
        convert_to_wire(&mut hook.request, &self.names, session_id);
        let RelayedHook {
            request,
            killed,
            reply,
        } = hook;
        // The approval is got while the hook is held. Kimi Code itself would not ask about a write inside
        // a git tree, and it would not tell the model why a call was rejected.
        let mut event = HookEvent::read(request, EngineTraits::KIMI_CODE, Occasion::LastChance);
        let Some(call) = event.call.clone() else {
            self.judge_other_event(event, reply);
            return Ok(());
        };
        let is_main_agents = is_our_session && self.turn.call_reached_gate(&call, &kimi_name);
        self.carry_out_turn_outputs()?;
        event.veto = veto(&call, &self.settings.capabilities);
        let expected = ExpectedRequests::of(&call, &self.paths);
        let decision = self.session.ask_gate(event, Some(killed));
        self.session.wait_for(decision, move |decision| {
            if is_our_session {
                Completed::Call {
                    call,
                    expected,
                    is_main_agents,
                    decision,
                    reply,
                }
            } else {
                Completed::Event { decision, reply }
            }
        });
        Ok(())
    }

    fn judge_other_event(&mut self, event: HookEvent, reply: oneshot::Sender<RelayAnswer>) {
        if self.kimi.started_with.events.contains(&event.request.event) {
            // Kimi kills the hooks of a cancelled step, but a hook that only observes may as well finish.
            let decision = self.session.ask_gate(event, Some(CancellationToken::new()));
            self.session
                .wait_for(decision, |decision| Completed::Event { decision, reply });
        } else {
            // The hook's process may have been killed already.
            _ = reply.send(RelayAnswer::Allow);
        }
    }

    /// A reply that cannot be sent here is one for which Kimi has stopped waiting.
    fn complete(&mut self, completed: Completed) -> Result<(), EngineFailure> {
        match completed {
            Completed::Event { decision, reply } => _ = reply.send(RelayAnswer::from(&decision)),
            // Dropping the reply blocks the call.
            Completed::Call { .. } if self.is_cancelling => {}
            Completed::Call {
                call,
                expected,
                is_main_agents,
                mut decision,
                reply,
            } => {
                if let Some(permit) = decision.permit.take() {
                    self.may_work_alone |= may_outlive_turn(&call);
                    self.tools
                        .allowed
                        .add(JudgedCall::new(call, &decision), expected, permit);
                } else if is_main_agents {
                    self.turn
                        .set_known_result(&call.id, decision.to_tool_error());
                    if decision.ends_turn() && !self.launch.client.goes_on_after_rejection {
                        self.turn.end_after_step();
                    }
                }
                _ = reply.send(RelayAnswer::from(&decision));
            }
            Completed::ExternalCall {
                call_id,
                answer,
                reply,
            } => {
                let returned = ToolReturn::from_client(answer);
                self.turn.set_known_result(&call_id, returned.clone());
                _ = reply.send(returned);
            }
            Completed::Dialog {
                rpc_id,
                dialog,
                answer,
            } => {
                let result = dialog.conclude(answer);
                for message in &result.messages_for_model {
                    self.turn.tell_model(message);
                }
                if result.ends_turn && !self.launch.client.goes_on_after_rejection {
                    self.turn.end_after_step();
                }
                if result.leaves_plan_mode {
                    self.turn.set_plan_mode(false);
                }
                self.kimi.acp.respond(&rpc_id, &Ok(result.response))?;
            }
            Completed::Response { rpc_id, result } => self.kimi.acp.respond(&rpc_id, &result)?,
        }
        Ok(())
    }
}

/// Whether a request of Kimi's is one that wireward has no part in. A plan review and a question only look like
/// requests for permission.
fn is_for_editor(method: &str, params: &Value) -> bool {
    match method {
        "session/request_permission" => {
            [EXIT_PLAN_MODE, ASK_USER_QUESTION].contains(&str_of(&params["toolCall"], "title"))
        }
        _ => !ToolHost::serves(method),
    }
}
