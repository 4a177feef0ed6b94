//! The Python Kimi. It speaks Wire itself, so nearly everything passes straight through.

mod commands;
pub(super) mod history;
mod interactive;
mod open_calls;
mod subscriptions;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use commands::SessionShell;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
pub(super) use interactive::KimiCliInterface;
use open_calls::OpenCalls;
use serde_json::{Value, json};
use subscriptions::{Subscriptions, Trigger};
use tokio_util::sync::CancellationToken;

use super::child::{Child, IfOrphaned};
use super::error::EngineFailure;
use super::flags::KimiFlags;
use super::for_gate::{ClientAnswer, ClientRequest, HookEvent, JudgedCall};
use super::interface::{Command, Commands, EngineRequest, Output, Ticket};
use super::launch::{GUARDED_ENV, Launch};
use super::output_sender::OutputSender;
use super::shell_shim::ShimServer;
use super::traits::EngineTraits;
use crate::call::{ToolCall, call_shown_in};
use crate::config::kimi_folders::kimi_cli_home;
use crate::os::threads::lock;
use crate::policy::{Decision, Occasion};
use crate::sandbox::KimiView;
use crate::wire::hook::{HookRequest, HookResponse, is_gate_event};
use crate::wire::json::text_of;
use crate::wire::line::Line;
use crate::wire::message::{self, Envelope, PartialMessage, RpcError, RpcResult};
use crate::wire::raw_event::{EventLayout, RawEvent};
use crate::wire::server_request::{RequestKind, ServerRequest};
use crate::wire::user_input::UserInput;

pub(super) async fn run(
    program: &[String],
    launch: &Launch,
    mut commands: Commands,
    out: &mut OutputSender,
) -> Result<(), EngineFailure> {
    let Some(first) = commands.recv().await else {
        return Ok(());
    };
    let mut command = command_line(program, launch, &first);
    let calls = Arc::<Mutex<OpenCalls>>::default();
    let mut _shim_server = None;
    if let Some(confinement) = launch.confinement().await {
        let shell = SessionShell {
            launch: launch.clone(),
            calls: calls.clone(),
            outputs: out.queue(),
        };
        let server =
            ShimServer::start(confinement.scratch(), shell.into()).map_err(EngineFailure::Shim)?;
        let needs = KimiView {
            home: kimi_cli_home(),
            replaced: server.replaced.clone(),
            ..KimiView::default()
        };
        Child::confine(&mut command, launch, confinement, needs)?;
        _shim_server = Some(server);
    }
    let mut kimi = KimiCli {
        child: Child::spawn(command, IfOrphaned::Kill)?,
        out,
        calls,
        subscriptions: Subscriptions::new(&launch.flags),
        open_requests: HashMap::new(),
        answers: FuturesUnordered::new(),
        turn_ended: CancellationToken::new(),
        answers_behind_cancel: None,
        replayed: None,
        inputs_with_context: Vec::new(),
    };
    kimi.send_command(first)?;
    loop {
        let has_backlog = kimi.out.has_backlog();
        tokio::select! {
            biased;
            command = commands.recv() => match command {
                Some(command) => kimi.send_command(command)?,
                None => break,
            },
            Some(answer) = kimi.answers.next() => kimi.send_answer(answer)?,
            () = kimi.out.drain(), if has_backlog => {}
            line = kimi.child.next_line(), if !has_backlog => match line {
                Some(line) => kimi.read(line)?,
                None => return Err(kimi.child.explain_exit().await),
            },
        }
    }
    // At the end of its input Kimi allows what is pending. So in mid-turn it is dropped, which kills it.
    if !kimi.is_in_turn() {
        kimi.child.close().await;
    }
    Ok(())
}

fn command_line(program: &[String], launch: &Launch, first: &Command) -> tokio::process::Command {
    // With `--afk` or `--yolo` Kimi stops asking. We need it to ask, because it can lose a
    // PreToolUse block, and its approval request is then our second chance to refuse.
    let may_auto_approve = matches!(first, Command::Request(_, EngineRequest::Initialize(handshake)) if handshake.allows_auto_approval());
    let flags = KimiFlags {
        afk: launch.flags.afk && may_auto_approve,
        ..launch.flags.clone()
    };
    let mut command = Child::command(program, launch);
    command.arg("--wire");
    command.arg("--work-dir").arg(&launch.given_work_dir);
    command.arg("--session").arg(&launch.session.id);
    command.args(flags.to_args());
    if may_auto_approve {
        command.arg("--yolo");
    }
    command.env(GUARDED_ENV, &launch.session.id);
    command
}

/// The session's answer to a request of Kimi's that had the JSON-RPC id `rpc_id`.
enum Answer {
    Hook {
        rpc_id: Value,
        request_id: String,
        call: Option<Arc<ToolCall>>,
        /// This is set if hooks of Kimi's own config run beside ours.
        shared_trigger: Option<Trigger>,
        decision: Decision,
    },
    Client {
        rpc_id: Value,
        answer: ClientAnswer,
    },
}

/// How much of Kimi's replay has been passed on.
#[derive(Default)]
struct ReplayCounts {
    events: u64,
    questions: u64,
}

struct KimiCli<'a> {
    child: Child,
    out: &'a mut OutputSender,
    calls: Arc<Mutex<OpenCalls>>,
    subscriptions: Subscriptions,
    /// The method of each request that Kimi has yet to answer.
    open_requests: HashMap<Ticket, &'static str>,
    answers: FuturesUnordered<BoxFuture<'static, Answer>>,
    /// Cancelling this withdraws the running turn's requests.
    turn_ended: CancellationToken,
    /// While a cancel is on its way, the client's answers wait here. A rejection that overtook the cancel
    /// would end the turn as `finished`.
    answers_behind_cancel: Option<Vec<String>>,
    /// This is set during a replay.
    replayed: Option<ReplayCounts>,
    /// The inputs to which hooks have added something, until Kimi echoes them.
    inputs_with_context: Vec<UserInput>,
}

impl KimiCli<'_> {
    fn is_in_turn(&self) -> bool {
        self.open_requests
            .values()
            .any(|method| *method == "prompt")
    }

    fn send_command(&mut self, command: Command) -> Result<(), EngineFailure> {
        match command {
            Command::Request(ticket, request) => self.send_request(ticket, request),
            Command::Cancel => self.send_cancel(),
            // An editor is only ever served by Kimi Code.
            Command::Editor(_) => Ok(()),
        }
    }

    fn send_cancel(&mut self) -> Result<(), EngineFailure> {
        if self.is_in_turn() {
            self.answers_behind_cancel.get_or_insert_default();
        }
        self.child
            .send(&message::request("cancel", "cancel", json!({})))
    }

    fn send_request(
        &mut self,
        ticket: Ticket,
        request: EngineRequest,
    ) -> Result<(), EngineFailure> {
        let (method, params) = match request {
            EngineRequest::Initialize(handshake) => (
                "initialize",
                self.subscriptions.initialize_params(*handshake),
            ),
            EngineRequest::Prompt(prompt) => {
                lock(&self.calls).forget_blocked();
                ("prompt", self.input_params(prompt.input))
            }
            EngineRequest::Steer(input) => ("steer", self.input_params(input)),
            EngineRequest::SetPlanMode(enabled) => ("set_plan_mode", json!({"enabled": enabled})),
            EngineRequest::Replay => {
                self.replayed = Some(ReplayCounts::default());
                ("replay", json!({}))
            }
        };
        self.open_requests.insert(ticket, method);
        self.child
            .send(&message::request(ticket.to_string(), method, params))
    }

    fn input_params(&mut self, input: UserInput) -> Value {
        let for_model = input.for_model();
        if for_model != input {
            self.inputs_with_context.push(input);
        }
        json!({"user_input": for_model})
    }

    /// Has the echo of a prompt or a steer show only what the user said.
    fn without_context(&mut self, event: RawEvent) -> RawEvent {
        let make_echo = match event.kind() {
            "TurnBegin" => RawEvent::turn_begin,
            "SteerInput" => RawEvent::steer_input,
            _ => return event,
        };
        let echoed = text_of(&event.payload()["user_input"]);
        match self
            .inputs_with_context
            .iter()
            .position(|input| input.for_model().text() == echoed)
        {
            Some(position) => make_echo(&self.inputs_with_context.remove(position)),
            None => event,
        }
    }

    fn send_answer(&mut self, answer: Answer) -> Result<(), EngineFailure> {
        match answer {
            Answer::Hook {
                rpc_id,
                request_id,
                call,
                shared_trigger,
                mut decision,
            } => {
                if let Some(call) = call {
                    lock(&self.calls).add(JudgedCall::new(call, &decision), decision.permit.take());
                }
                if let Some(trigger) = shared_trigger
                    && decision.allows()
                {
                    self.subscriptions.show_next_result(trigger);
                }
                let reason = if decision.allows() {
                    String::new()
                } else {
                    decision.message()
                };
                let response = HookResponse {
                    request_id: &request_id,
                    action: decision.hook_action(),
                    reason: &reason,
                };
                self.child
                    .send(&message::response(rpc_id, &Ok(response.to_value())))
            }
            Answer::Client { rpc_id, answer } => {
                if let Some(permit) = answer.permit {
                    lock(&self.calls).add_approved(permit);
                }
                let response = message::response(rpc_id, &answer.result);
                match &mut self.answers_behind_cancel {
                    Some(waiting) => waiting.push(response),
                    None => self.child.send(&response)?,
                }
                Ok(())
            }
        }
    }

    fn read(&mut self, line: Line) -> Result<(), EngineFailure> {
        let line = match line {
            Line::Text(line) if line.is_empty() => return Ok(()),
            Line::Text(line) => line,
            Line::TooLong(ends) => return self.refuse_unreadable(&ends),
        };
        let Ok(message) = Envelope::parse(&line) else {
            return self.refuse_unreadable(&line);
        };
        match (message.method(), &message.id) {
            (Some("event"), _) => {
                let Some(layout) = message
                    .params
                    .and_then(|params| EventLayout::find(&line, params))
                else {
                    return self.refuse_unreadable(&line);
                };
                self.read_event(RawEvent::from_line(line, layout));
                Ok(())
            }
            (Some("request"), Some(rpc_id)) => {
                let params = message.params().unwrap_or_default();
                match rpc_id
                    .as_str()
                    .and_then(|id| ServerRequest::from_engine(id, params))
                {
                    Some(request) => self.read_request(request, &line),
                    None => self.refuse_unreadable(&line),
                }
            }
            (Some(method), Some(rpc_id)) => self.child.send(&message::response(
                rpc_id,
                &Err(RpcError::unknown_method(method)),
            )),
            (None, Some(rpc_id)) => self.read_reply(rpc_id, message.result()),
            (_, None) => self.refuse_unreadable(&line),
        }
    }

    fn read_event(&mut self, event: RawEvent) {
        if let Some(replayed) = &mut self.replayed {
            // The requests that these answer are not replayed either.
            if event.kind() != "ApprovalResponse" {
                replayed.events += 1;
                self.out.push(Output::Replayed(event.line().to_owned()));
            }
        } else if !self.subscriptions.hides(&event) {
            lock(&self.calls).forget_finished(&event);
            let event = self.without_context(event);
            self.out.event(event);
        }
    }

    fn read_request(&mut self, request: ServerRequest, line: &str) -> Result<(), EngineFailure> {
        if let Some(replayed) = &mut self.replayed
            && !request.is_from_background()
        {
            // A client would act on any other kind of request a second time.
            if request.kind() == RequestKind::Question {
                replayed.questions += 1;
                self.out.push(Output::Replayed(line.to_owned()));
            }
        } else if request.kind() == RequestKind::Hook {
            let Some(hook_request) = request.to_hook_request() else {
                return self.refuse_unreadable(line);
            };
            self.ask_gate(request.id.into(), hook_request);
        } else {
            self.ask_client(request);
        }
        Ok(())
    }

    fn ask_gate(&mut self, rpc_id: Value, request: HookRequest) {
        let request_id = request.id.clone();
        let trigger = Trigger::of(&request);
        // A hook that only observes may finish after the turn.
        let withdrawn = if is_gate_event(&request.event) {
            self.turn_ended.child_token()
        } else {
            CancellationToken::new()
        };
        let mut event =
            HookEvent::read(request, EngineTraits::KIMI_CLI, Occasion::BeforeEngineAsks);
        event.engine_hooks = self.subscriptions.kimis_own_hook_count(&trigger);
        let shared_trigger = (event.engine_hooks > 0).then_some(trigger);
        let call = event.call.clone();
        let (output, decision) = Output::for_gate(event, withdrawn);
        let answer = decision.map(|decision| Answer::Hook {
            rpc_id,
            request_id,
            call,
            shared_trigger,
            decision,
        });
        self.answers.push(answer.boxed());
        self.out.push(output);
    }

    fn ask_client(&mut self, request: ServerRequest) {
        let rpc_id = request.id.clone().into();
        let withdrawn = if request.is_from_background() {
            CancellationToken::new()
        } else {
            self.turn_ended.child_token()
        };
        let judged = match request.kind() {
            RequestKind::Approval => {
                lock(&self.calls).find(&call_shown_in(&request.approval_subject()))
            }
            _ => None,
        };
        let request = ClientRequest {
            request,
            judged,
            engine_sends_response: true,
        };
        let (output, result) = Output::for_client(request, withdrawn);
        let answer = result.map(|answer| Answer::Client { rpc_id, answer });
        self.answers.push(answer.boxed());
        self.out.push(output);
    }

    fn read_reply(&mut self, rpc_id: &Value, mut result: RpcResult) -> Result<(), EngineFailure> {
        // The reply to a cancel has no ticket.
        let Some(ticket) = rpc_id.as_str().and_then(|id| id.parse().ok()) else {
            return Ok(());
        };
        let Some(method) = self.open_requests.remove(&ticket) else {
            return Ok(());
        };
        match (method, &mut result) {
            ("initialize", Ok(result)) => self.subscriptions.confirm(result),
            ("prompt", _) => self.end_turn()?,
            ("replay", result) => {
                let replayed = self.replayed.take().unwrap_or_default();
                if let Ok(result) = result {
                    *result = json!({"status": result["status"], "events": replayed.events, "requests": replayed.questions});
                }
            }
            _ => {}
        }
        self.out.reply(ticket, result);
        Ok(())
    }

    fn end_turn(&mut self) -> Result<(), EngineFailure> {
        self.inputs_with_context.clear();
        self.turn_ended.cancel();
        self.turn_ended = CancellationToken::new();
        for response in self.answers_behind_cancel.take().unwrap_or_default() {
            self.child.send(&response)?;
        }
        Ok(())
    }

    /// Kimi would wait for ever on a request that we dropped, so it is refused in words that fit every kind.
    fn refuse_unreadable(&mut self, line: &str) -> Result<(), EngineFailure> {
        let partial = PartialMessage::read(line);
        let warning = match (partial.method.as_deref(), partial.id) {
            (Some("request"), Some(id)) => {
                let reason = "wireward cannot read this request: it is malformed, too long or too deeply nested.";
                let refusal = json!({
                    "request_id": id,
                    "action": "block",
                    "reason": reason,
                    "response": "reject",
                    "feedback": reason,
                });
                self.child.send(&message::response(&id, &Ok(refusal)))?;
                format!("refused the engine's request {id}, which cannot be read")
            }
            (Some("event"), _) => "dropped an event of the engine's that cannot be read".into(),
            _ => self.child.warn_of_stray_line(line)?,
        };
        self.out.push(Output::Warning(warning));
        Ok(())
    }
}
