//! The loop that serves one Kimi process. It carries messages between Kimi, the session and the turn machine.

use std::time::{Duration, Instant};

use agent_client_protocol_schema::v1::{self as schema, SessionUpdate};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::acp::Incoming;
use super::connection::Connection;
use super::content::texts_in;
use super::dialog::{self, Dialog};
use super::journal::TurnFailure;
use super::passed_calls::PassedCalls;
use super::plan_file;
use super::relay::{RelayAnswer, RelayedHook};
use super::session_mapping::SessionMapping;
use super::settings::Settings;
use super::steps::model_call_id;
use super::tool_names::ToolNames;
use super::tool_server::ExternalCall;
use super::turn::{TurnMachine, TurnOutput};
use crate::call::hook_payload::convert_from_kimi_code;
use crate::call::names::{self, ASK_USER_QUESTION, ENTER_PLAN_MODE, EXIT_PLAN_MODE};
use crate::call::{PathContext, ToolCall, approval_request};
use crate::engine::error::EngineFailure;
use crate::engine::interface::{
    Command, Commands, EngineRequest, Output, PendingClientRequest, PendingHook, Ticket,
};
use crate::engine::launch::Launch;
use crate::engine::output_sender::OutputSender;
use crate::engine::traits::EngineTraits;
use crate::engine::wire_results::{initialize_result, no_history_to_replay, plan_mode_result};
use crate::policy::{Decision, Veto};
use crate::wire::hook::{EVENTS, HookRequest, PRE_TOOL_USE, STOP_FAILURE, is_about_a_tool};
use crate::wire::json::{str_of, text_of};
use crate::wire::message::{RpcError, RpcResult};
use crate::wire::server_request::ServerRequest;
use crate::wire::tool_result::ToolReturn;
use crate::wire::user_input::UserInput;

/// The list of slash commands follows the session's opening by a moment.
const SLASH_COMMANDS_TIMEOUT: Duration = Duration::from_millis(500);

/// Something that the driver has waited for, with what it needs in order to go on.
enum Completed {
    /// The gate has decided on an event that is not a call.
    Event {
        decision: Decision,
        reply: oneshot::Sender<RelayAnswer>,
    },
    /// The gate has decided on a call.
    Call {
        call: ToolCall,
        is_main_agents: bool,
        decision: Decision,
        reply: oneshot::Sender<RelayAnswer>,
    },
    ExternalCall {
        call_id: String,
        answer: RpcResult,
        reply: oneshot::Sender<ToolReturn>,
    },
    Dialog {
        rpc_id: Value,
        dialog: Dialog,
        answer: RpcResult,
    },
    FileWrite {
        rpc_id: Value,
        result: RpcResult,
    },
}

/// The client's open `prompt`.
struct OpenPrompt {
    ticket: Ticket,
    /// The JSON-RPC id of the latest ACP prompt.
    acp_id: Option<u64>,
    /// The calls that reached the gate after `session/cancel` was sent. They are dropped, which blocks
    /// them, only when Kimi has stopped. An earlier block would let the model carry on.
    held_calls: Vec<RelayedHook>,
    /// This withdraws the turn's requests when the turn ends, as Kimi withdraws none itself.
    requests: DropGuard,
}

pub(super) struct Driver<'a> {
    kimi: Connection,
    launch: &'a Launch,
    settings: &'a mut Settings,
    out: &'a mut OutputSender,
    names: ToolNames,
    turn: TurnMachine,
    prompt: Option<OpenPrompt>,
    pending: FuturesUnordered<BoxFuture<'static, Completed>>,
    passed: PassedCalls,
    slash_commands: Option<Value>,
}

impl<'a> Driver<'a> {
    pub fn new(
        kimi: Connection,
        launch: &'a Launch,
        settings: &'a mut Settings,
        out: &'a mut OutputSender,
    ) -> Self {
        let names = ToolNames::new(&settings.at_start.tools);
        let turn = TurnMachine::new(
            names.clone(),
            launch.flags.max_steps_per_turn,
            settings.plan_mode,
        );
        Self {
            kimi,
            launch,
            settings,
            out,
            names,
            turn,
            prompt: None,
            pending: FuturesUnordered::new(),
            passed: PassedCalls::default(),
            slash_commands: None,
        }
    }

    /// Serves the `first` request and all later commands. A command that needs a new Kimi process ends
    /// this one, and is returned.
    pub async fn serve(
        mut self,
        ticket: Ticket,
        first: EngineRequest,
        commands: &mut Commands,
    ) -> Result<Option<Command>, EngineFailure> {
        self.handle_request(ticket, first).await?;
        let unserved = loop {
            self.carry_out_turn_outputs()?;
            let has_backlog = self.out.has_backlog();
            let poll_interval = self.turn.poll_interval();
            tokio::select! {
                biased;
                command = commands.recv() => match command {
                    None => break None,
                    Some(Command::Cancel) => self.turn.cancel(),
                    Some(Command::Request(ticket, request)) => {
                        self.settings.apply(&request);
                        if self.settings.at_start != self.kimi.started_with {
                            break Some(Command::Request(ticket, request));
                        }
                        self.handle_request(ticket, request).await?;
                    }
                },
                Some(completed) = self.pending.next() => self.complete(completed)?,
                () = self.out.drain(), if has_backlog => {}
                // This comes before the hooks, because Kimi announces a call before it runs the call's hook.
                message = self.kimi.acp.next(), if !has_backlog => self.handle_message(message?).await?,
                Some(hook) = self.kimi.sockets.hooks.recv(), if !has_backlog => self.handle_hook(hook)?,
                Some(call) = self.kimi.sockets.external_calls.recv(), if !has_backlog => {
                    self.handle_external_call(call);
                }
                () = sleep(poll_interval.unwrap_or_default()), if !has_backlog && poll_interval.is_some() => {
                    self.advance_turn();
                }
            }
        };
        self.settings.plan_mode = self.turn.plan_mode();
        // Dropping the hooks that wait blocks them.
        drop(self.pending);
        drop(self.prompt);
        self.kimi.close().await;
        Ok(unserved)
    }

    fn carry_out_turn_outputs(&mut self) -> Result<(), EngineFailure> {
        for output in self.turn.take_outputs() {
            let session_id = || self.kimi.session_id.clone();
            match output {
                TurnOutput::Event(event) => self.out.event(event),
                TurnOutput::SendCancel => self.kimi.acp.notify(
                    "session/cancel",
                    schema::CancelNotification::new(session_id()),
                )?,
                TurnOutput::SendPrompt(content) => {
                    let request = schema::PromptRequest::new(session_id(), content);
                    let acp_id = self.kimi.acp.start("session/prompt", request)?;
                    if let Some(prompt) = &mut self.prompt {
                        prompt.acp_id = Some(acp_id);
                        prompt.held_calls.clear();
                    }
                }
                TurnOutput::Finished(result) => {
                    if let Some(prompt) = self.prompt.take() {
                        self.out.reply(prompt.ticket, result);
                    }
                }
            }
        }
        Ok(())
    }

    fn read_journal(&mut self) {
        for entry in self.kimi.journal.read_new() {
            self.turn.journal_entry(entry);
        }
    }

    fn advance_turn(&mut self) {
        self.read_journal();
        self.turn.advance(Instant::now());
    }

    /// Returns a token that is cancelled when the running turn ends.
    fn until_turn_ends(&self) -> CancellationToken {
        match &self.prompt {
            Some(prompt) => prompt.requests.token().child_token(),
            None => CancellationToken::new(),
        }
    }

    async fn handle_request(
        &mut self,
        ticket: Ticket,
        request: EngineRequest,
    ) -> Result<(), EngineFailure> {
        let result = match request {
            EngineRequest::Initialize(_) => Ok(self.initialize_result().await?),
            EngineRequest::Prompt(input) => match self.begin_turn(ticket, &input) {
                Ok(()) => return Ok(()),
                Err(error) => Err(error),
            },
            EngineRequest::Steer(input) => self.turn.steer(input),
            EngineRequest::SetPlanMode(enabled) => match self.kimi.set_plan_mode(enabled).await? {
                Ok(()) => {
                    self.turn.set_plan_mode(enabled);
                    plan_mode_result(enabled)
                }
                Err(error) => Err(error),
            },
            EngineRequest::Replay => no_history_to_replay(),
        };
        self.carry_out_turn_outputs()?;
        self.out.reply(ticket, result);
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

    fn begin_turn(&mut self, ticket: Ticket, input: &UserInput) -> Result<(), RpcError> {
        // This waits for the first prompt, because a session with no turn is not worth resuming.
        SessionMapping::create(self.launch, &self.kimi.session_id).map_err(|error| {
            RpcError::internal(format!("cannot save Kimi Code's session id: {error}"))
        })?;
        self.turn.begin(input)?;
        self.prompt = Some(OpenPrompt {
            ticket,
            acp_id: None,
            held_calls: Vec::new(),
            requests: CancellationToken::new().drop_guard(),
        });
        self.advance_turn();
        Ok(())
    }

    async fn handle_message(&mut self, message: Incoming) -> Result<(), EngineFailure> {
        match message {
            Incoming::Response { id, result } => {
                if self
                    .prompt
                    .as_ref()
                    .is_some_and(|prompt| prompt.acp_id == Some(id))
                {
                    self.read_journal();
                    self.turn.prompt_answered(result, Instant::now());
                }
            }
            Incoming::Request { id, method, params } => {
                self.handle_kimis_request(id, &method, params)?
            }
            Incoming::Notification { method, params } => {
                // A kind of update that the schema does not know has no Wire event either.
                if method == "session/update"
                    && let Ok(notification) =
                        serde_json::from_value::<schema::SessionNotification>(params)
                {
                    self.handle_update(notification.update);
                }
            }
            Incoming::Warning(warning) => self.out.push(Output::Warning(warning)),
            Incoming::Closed => return Err(self.kimi.acp.child.explain_exit().await),
        }
        Ok(())
    }

    fn handle_update(&mut self, update: SessionUpdate) {
        if let SessionUpdate::AvailableCommandsUpdate(update) = update {
            let describe = |command: &schema::AvailableCommand| json!({"name": command.name, "description": command.description, "aliases": []});
            self.slash_commands = Some(update.available_commands.iter().map(describe).collect());
            return;
        }
        if self.turn.is_between_steps() {
            self.read_journal();
        }
        self.turn.update(update);
    }

    fn handle_kimis_request(
        &mut self,
        rpc_id: Value,
        method: &str,
        params: Value,
    ) -> Result<(), EngineFailure> {
        let refusal = match method {
            "session/request_permission" => match serde_json::from_value(params) {
                Ok(request) => return self.ask_permission(rpc_id, request),
                Err(_) => RpcError::invalid_params(method),
            },
            "fs/write_text_file" => match serde_json::from_value(params) {
                Ok(request) => {
                    self.write_file(rpc_id, request);
                    return Ok(());
                }
                Err(_) => RpcError::invalid_params(method),
            },
            "elicitation/create" => {
                self.ask_questions(rpc_id, model_call_id(str_of(&params, "toolCallId")));
                return Ok(());
            }
            _ => RpcError::unknown_method(method),
        };
        self.kimi.acp.respond(&rpc_id, &Err(refusal))
    }

    fn ask_permission(
        &mut self,
        rpc_id: Value,
        request: schema::RequestPermissionRequest,
    ) -> Result<(), EngineFailure> {
        let options = request.options;
        let fields = request.tool_call.fields;
        let texts = texts_in(fields.content.as_deref().unwrap_or_default());
        let call_id = model_call_id(&request.tool_call.tool_call_id.0);
        let described = json!({"description": texts.join("\n")});
        let mut call = self.names.call(
            call_id,
            fields.title.as_deref().unwrap_or_default(),
            described,
        );

        if call.tool == EXIT_PLAN_MODE {
            self.out.event(dialog::plan_display(
                texts.first().copied().unwrap_or_default(),
            ));
            if self.settings.capabilities.supports_question {
                let review = dialog::plan_review_request(call_id, &options);
                self.start_dialog(rpc_id, review, Dialog::PlanReview { options });
                return Ok(());
            }
        } else if let Some(passed) = self.passed.find(call_id, &call.tool) {
            // As on kimi-cli, the client's own tools need no approval beyond the gate's.
            if self.settings.tools.has(&call.tool) {
                return self
                    .kimi
                    .acp
                    .respond(&rpc_id, &Ok(dialog::permission_response(&options, true)));
            }
            call = passed.clone();
        }
        let paths = PathContext {
            style: EngineTraits::KIMI_CODE.path_style,
            work_dir: self.launch.work_dir.clone(),
        };
        self.start_dialog(
            rpc_id,
            approval_request(&call, &paths),
            Dialog::Permission { options },
        );
        Ok(())
    }

    /// Kimi's form lacks the text of each question, so the questions are taken from the call's arguments.
    fn ask_questions(&mut self, rpc_id: Value, call_id: &str) {
        let questions = match self.passed.find(call_id, ASK_USER_QUESTION) {
            Some(call) => call.input["questions"].clone(),
            None => Value::Null,
        };
        let request = ServerRequest::question(call_id, &questions);
        self.start_dialog(rpc_id, request, Dialog::Questions { questions });
    }

    fn start_dialog(&mut self, rpc_id: Value, request: ServerRequest, dialog: Dialog) {
        let answer = self.ask_client(request);
        self.pending.push(
            answer
                .map(|answer| Completed::Dialog {
                    rpc_id,
                    dialog,
                    answer,
                })
                .boxed(),
        );
    }

    fn ask_client(&mut self, request: ServerRequest) -> impl Future<Output = RpcResult> + use<> {
        let (call, answer) = PendingClientRequest::new(request, self.until_turn_ends());
        self.out.push(Output::Client(call));
        answer
    }

    /// Kimi hands us its writes. All have passed the gate, except those to the plan file.
    fn write_file(&mut self, rpc_id: Value, request: schema::WriteTextFileRequest) {
        let mut pending_decision = None;
        if let Some(call) = plan_file::unjudged_write(&request) {
            let hook_request = call.to_hook(PRE_TOOL_USE, &self.launch.hook_context());
            let (pending_hook, decision) = PendingHook::new(hook_request, self.until_turn_ends());
            self.out.push(Output::Hook(pending_hook));
            pending_decision = Some(decision);
        }
        let write = async move {
            if let Some(decision) = pending_decision {
                let decision = decision.await;
                if !decision.allows() {
                    return Err(RpcError::internal(decision.message()));
                }
            }
            match tokio::fs::write(&request.path, request.content).await {
                Ok(()) => Ok(json!(schema::WriteTextFileResponse::new())),
                Err(error) => Err(RpcError::internal(format!(
                    "cannot write {}: {error}",
                    request.path.display()
                ))),
            }
        };
        self.pending.push(
            write
                .map(|result| Completed::FileWrite { rpc_id, result })
                .boxed(),
        );
    }

    /// A call that has not passed the gate is dropped, which fails it.
    fn handle_external_call(&mut self, external: ExternalCall) {
        let Some(call) = self
            .passed
            .take_external(&external.name, &external.arguments)
        else {
            return;
        };
        let answer = self.ask_client(ServerRequest::tool_call(&call.id, &call.tool, &call.input));
        let completed = answer.map(|answer| Completed::ExternalCall {
            call_id: call.id,
            answer,
            reply: external.reply,
        });
        self.pending.push(completed.boxed());
    }

    fn handle_hook(&mut self, hook: RelayedHook) -> Result<(), EngineFailure> {
        // A Kimi that the agent starts inherits the overlay, so its events come here too.
        let is_our_session = hook.request.session_id() == Some(&self.kimi.session_id);
        if hook.request.event == PRE_TOOL_USE {
            if is_our_session
                && self.turn.is_interrupting()
                && let Some(prompt) = &mut self.prompt
            {
                prompt.held_calls.push(hook);
                return Ok(());
            }
            return self.judge_call(hook, is_our_session);
        }

        let RelayedHook {
            mut request, reply, ..
        } = hook;
        if is_our_session && request.event == STOP_FAILURE {
            self.turn.stop_failure(TurnFailure {
                name: request.target.clone(),
                message: text_of(request.field("error_message")),
            });
        }
        if !self.kimi.started_with.events.contains(&request.event) {
            // The hook's process may have been killed already.
            _ = reply.send(RelayAnswer::Allow);
            return Ok(());
        }
        self.convert_to_wire(&mut request, is_our_session);
        // Kimi kills the hooks of a cancelled step, but a hook that only observes may as well finish.
        let (pending_hook, decision) = PendingHook::new(request, CancellationToken::new());
        self.out.push(Output::Hook(pending_hook));
        self.pending.push(
            decision
                .map(|decision| Completed::Event { decision, reply })
                .boxed(),
        );
        Ok(())
    }

    fn judge_call(&mut self, hook: RelayedHook, is_our_session: bool) -> Result<(), EngineFailure> {
        let RelayedHook {
            mut request,
            killed,
            reply,
        } = hook;
        let kimi_name = request.target.clone();
        self.convert_to_wire(&mut request, is_our_session);
        let call = ToolCall::from_hook(&request);
        let is_main_agents = is_our_session && self.turn.call_reached_gate(&call, &kimi_name);
        // The client must see the ToolCall event before anything that the gate says of the call.
        self.carry_out_turn_outputs()?;

        let (mut pending_hook, decision) = PendingHook::new(request, killed);
        pending_hook.veto = self.veto(&call);
        // Kimi Code itself would not ask about a write inside a git tree, and it drops the feedback.
        pending_hook.needs_approval = names::needs_approval(&call.tool);
        self.out.push(Output::Hook(pending_hook));
        self.pending.push(
            decision
                .map(move |decision| Completed::Call {
                    call,
                    is_main_agents,
                    decision,
                    reply,
                })
                .boxed(),
        );
        Ok(())
    }

    fn convert_to_wire(&self, request: &mut HookRequest, is_our_session: bool) {
        convert_from_kimi_code(request);
        if is_about_a_tool(&request.event) {
            request.target = self.names.to_wire(&request.target).to_owned();
            request
                .input_data
                .insert("tool_name".into(), request.target.as_str().into());
        }
        if is_our_session {
            request
                .input_data
                .insert("session_id".into(), self.launch.session.id.as_str().into());
        }
    }

    fn veto(&self, call: &ToolCall) -> Option<Veto> {
        let client = &self.settings.capabilities;
        let reason = if self.turn.has_abandoned_prompt() {
            "The user has cancelled this turn. Stop now."
        } else if call.tool == ASK_USER_QUESTION && !client.supports_question {
            "Nobody can answer questions here. Decide for yourself, or ask in your reply."
        } else if call.tool == ENTER_PLAN_MODE && !client.supports_plan_mode {
            "This client does not support plan mode. Go on without it."
        } else {
            return None;
        };
        Some(Veto(reason.into()))
    }

    /// A reply that cannot be sent here is one for which Kimi has stopped waiting.
    fn complete(&mut self, completed: Completed) -> Result<(), EngineFailure> {
        match completed {
            Completed::Event { decision, reply } => _ = reply.send(RelayAnswer::from(&decision)),
            Completed::Call {
                call,
                is_main_agents,
                decision,
                reply,
            } => {
                if decision.allows() {
                    self.passed.add(call);
                } else if is_main_agents {
                    self.turn
                        .set_known_result(&call.id, decision.to_tool_error());
                    if decision.ends_turn() {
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
                if result.ends_turn {
                    self.turn.end_after_step();
                }
                if result.leaves_plan_mode {
                    self.turn.set_plan_mode(false);
                }
                self.kimi.acp.respond(&rpc_id, &Ok(result.response))?;
            }
            Completed::FileWrite { rpc_id, result } => self.kimi.acp.respond(&rpc_id, &result)?,
        }
        Ok(())
    }
}
