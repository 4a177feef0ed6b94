//! What the session does about each thing that happens. The parts own the state, and this passes
//! messages between them.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::client_questions::ClientQuestions;
use super::engine_jobs;
use super::engine_link::{EngineLink, HandshakeState};
use super::error::DaemonError;
use super::hook_requests::{self, MAX_OPEN_HOOK_REQUESTS};
use super::incoming::{Incoming, Request, classify};
use super::jobs::{Job, JobNews, JobResult, Jobs};
use super::outbox::Outbox;
use super::plugin_bridge::PluginBridge;
use super::recorder::Stored;
use super::replay::{Chunk, Replay};
use super::request_queue::{QueuedRequest, RequestQueue};
use super::shutdown::{Shutdown, Stage};
use super::turn::{Steer, Turn, TurnContext};
use crate::engine::{ClientCall, Command, EngineRequest, HookCall, Output, Ticket};
use crate::gate::{Gate, GateEvent, GateMessage};
use crate::policy::Veto;
use crate::runlog::LogError;
use crate::runlog::entry::{Actor, ChaosMode, Entry, RunStarted};
use crate::text::one_line;
use crate::wire::approval::ApprovalResponse;
use crate::wire::hook::{USER_PROMPT_SUBMIT, is_gate};
use crate::wire::initialize::{Initialize, add_hook_counts};
use crate::wire::line::Line;
use crate::wire::message::{RpcError, RpcResult, status};
use crate::wire::raw_event::RawEvent;
use crate::wire::user_input::UserInput;

/// This is far more than a model's parallel calls. With this many jobs open, the engine's output waits.
const MAX_JOBS: usize = 1024;
/// Up to this many outputs that have arrived together are logged and sent in one write.
const MAX_BATCH: usize = 512;
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_STALL_SECONDS: u32 = 60;

/// The one long request that may run at a time.
pub(super) enum Activity {
    Idle,
    Turn(Box<Turn>),
    Replay(Replay),
    /// The engine replays its own history, because the session is older than the log.
    EngineReplay(Ticket),
}

impl Activity {
    fn turn(&self) -> Option<&Turn> {
        match self {
            Self::Turn(turn) => Some(turn),
            _ => None,
        }
    }

    fn turn_mut(&mut self) -> Option<&mut Turn> {
        match self {
            Self::Turn(turn) => Some(turn),
            _ => None,
        }
    }

    fn is_idle(&self) -> bool {
        matches!(self, Self::Idle)
    }

    /// Waits for the next part of a replay, and for ever if none is running. It is safe to cancel this.
    pub async fn next_replay_chunk(&mut self) -> Option<Result<Chunk, LogError>> {
        match self {
            Self::Replay(replay) => replay.next_chunk().await,
            _ => std::future::pending().await,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Input {
    /// A program writes the input, and can answer our requests.
    Client,
    /// The input is a file, so its requests wait their turn and nobody is there to answer ours.
    File,
}

pub(super) struct Coordinator {
    pub gate: Arc<Gate>,
    pub outbox: Outbox,
    pub engine: EngineLink,
    pub jobs: Jobs,
    pub activity: Activity,
    pub shutdown: Option<Shutdown>,
    queue: RequestQueue,
    questions: ClientQuestions,
    plugins: PluginBridge,
    input: Input,
    has_input_ended: bool,
    /// A client that takes no output, or an engine that owes a reply, is given up after this long.
    pub stall_timeout: Duration,
}

/// The start of a run.
impl Coordinator {
    pub fn new(gate: Arc<Gate>, outbox: Outbox, engine: EngineLink, input: Input) -> Self {
        let stall_seconds = std::env::var("WIREWARD_STALL_SECS")
            .ok()
            .and_then(|seconds| seconds.parse().ok());
        let mut coordinator = Self {
            outbox,
            engine,
            jobs: Jobs::new(gate.clone()),
            activity: Activity::Idle,
            shutdown: None,
            queue: RequestQueue::default(),
            questions: ClientQuestions::new(input == Input::Client),
            plugins: PluginBridge::new(gate.clone()),
            input,
            has_input_ended: false,
            stall_timeout: Duration::from_secs(
                stall_seconds.unwrap_or(DEFAULT_STALL_SECONDS).max(1).into(),
            ),
            gate,
        };
        coordinator.log_start();
        coordinator
    }

    fn log_start(&mut self) {
        let started = RunStarted {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            session_id: self.gate.context.session_id.clone(),
            work_dir: self.gate.context.cwd.clone(),
            engine: self.engine.traits.name.into(),
            chaos: self.gate.chaos.is_on(),
        };
        self.outbox
            .record(Entry::RunStarted(started), Actor::Wireward);
        self.log_chaos_mode("start");
        if let Some(Veto(reason)) = self.gate.config_veto() {
            tracing::warn!("{}", one_line(&reason));
            self.outbox
                .record(Entry::diagnostic(reason), Actor::Wireward);
        }
    }

    /// Logs and remembers chaos mode, if it has changed.
    pub fn log_chaos_mode(&mut self, by: &str) {
        let enabled = self.gate.chaos.is_on();
        if enabled != self.outbox.recorder.state().chaos {
            self.outbox.record(
                Entry::ChaosMode(ChaosMode {
                    enabled,
                    by: by.into(),
                }),
                Actor::Wireward,
            );
            self.outbox
                .recorder
                .change_state(|state| state.chaos = enabled);
        }
    }

    /// Does everything that need not wait. Returns false when the run is over.
    pub fn advance(&mut self) -> bool {
        loop {
            if self.jobs.has_held_answers() {
                self.jobs.release_answers(self.outbox.commit());
            }
            self.advance_turn();
            self.start_queued_requests();
            if self.advance_shutdown() {
                return false;
            }
            if self.outbox.has_staged() {
                // A wait or a failure is kept by the recorder.
                _ = self.outbox.commit();
            }
            if self.engine.take_lost_command() {
                self.engine_failed("The engine has stopped taking requests.".into());
            } else if !self.handle_storage_failure() {
                return true;
            }
        }
    }

    /// Ends the turn if the log or `session.json` could not be written. Returns whether that has happened.
    fn handle_storage_failure(&mut self) -> bool {
        let Some(error) = self.outbox.recorder.take_new_failure() else {
            return false;
        };
        self.fail_turn(error);
        // The client was never sent the requests that were staged, so no answer to them will come.
        self.jobs
            .withdraw(|job| job.belongs_to_turn() || job.answers_engine());
        true
    }
}

/// The client's lines.
impl Coordinator {
    /// A file need not be told that it is too fast. It is read when there is room.
    pub fn wants_input(&self) -> bool {
        let is_full =
            self.queue.is_full() || self.jobs.open_hook_requests() >= MAX_OPEN_HOOK_REQUESTS;
        let must_wait = self.input == Input::File && is_full;
        !self.has_input_ended && !must_wait
    }

    pub fn handle_line(&mut self, line: &Line) {
        if self.input == Input::File && matches!(line, Line::Text(text) if text.is_empty()) {
            return;
        }
        let refusal = self.shutdown.as_ref().map(Shutdown::refusal);
        match classify(line) {
            Incoming::Request { id, request } => {
                self.queue.accept(id, request, refusal, &mut self.outbox)
            }
            Incoming::Hook { id, request } => {
                hook_requests::start(id, request, refusal, &mut self.jobs, &mut self.outbox)
            }
            Incoming::HookPastLimit { id, reason } => {
                hook_requests::block_unread(id, &reason, &mut self.outbox)
            }
            Incoming::Response { id, result } => {
                self.questions
                    .answered(&id, result, &self.gate, &mut self.outbox)
            }
            Incoming::Invalid { id, error } => {
                let ticket = self.outbox.open_request(id);
                self.outbox.reply(ticket, Err(error));
            }
            Incoming::Ignored => {}
        }
    }

    pub fn input_ended(&mut self) {
        self.has_input_ended = true;
        self.questions.input_ended();
    }

    fn start_queued_requests(&mut self) {
        while let Some(queued) = self.queue.take_first() {
            if self.must_wait(&queued.request) {
                return self.queue.put_back(queued);
            }
            self.start_request(queued);
            self.advance_turn();
        }
    }

    fn must_wait(&mut self, request: &Request) -> bool {
        if self.activity.is_idle() {
            let needs_engine = matches!(request, Request::SetPlanMode(_))
                || (matches!(request, Request::Replay) && self.engine_replays());
            if needs_engine && self.engine.handshake() == HandshakeState::NotSent {
                let ticket = self.outbox.new_ticket();
                self.engine.send_handshake(
                    ticket,
                    Initialize::default(),
                    &self.gate,
                    &mut self.outbox.recorder,
                );
            }
            // A prompt must not overtake the handshake or the change of mode before it.
            if self.engine.owes_prompt_reply() {
                return true;
            }
        } else if self.input == Input::File
            && matches!(
                request,
                Request::Prompt(_) | Request::Replay | Request::Initialize(_)
            )
        {
            return true;
        }
        matches!(request, Request::SetPlanMode(_) | Request::Replay)
            && self.outbox.commit() == Stored::NotYet
    }

    fn start_request(&mut self, QueuedRequest { ticket, request }: QueuedRequest) {
        match request {
            Request::Cancel if self.activity.is_idle() => {
                self.outbox.reply(ticket, Err(RpcError::idle()))
            }
            Request::Cancel => {
                self.outbox.reply(ticket, Ok(json!({})));
                self.cancel_activity();
            }
            Request::Steer(input) => self.steer(Steer { ticket, input }),
            Request::SetPlanMode(enabled) => match self.outbox.commit() {
                Stored::Failed(error) => self.outbox.reply(ticket, Err(error)),
                _ => self
                    .engine
                    .send_short_request(ticket, EngineRequest::SetPlanMode(enabled)),
            },
            _ if !self.activity.is_idle() => self.outbox.reply(ticket, Err(RpcError::busy())),
            Request::Initialize(initialize) => self.engine.send_handshake(
                ticket,
                *initialize,
                &self.gate,
                &mut self.outbox.recorder,
            ),
            Request::Prompt(input) => self.begin_turn(ticket, input),
            Request::Replay if self.engine_replays() => {
                self.activity = Activity::EngineReplay(ticket);
                self.engine
                    .send(Command::Request(ticket, EngineRequest::Replay));
            }
            Request::Replay => {
                self.activity =
                    Activity::Replay(Replay::start(ticket, self.outbox.recorder.folder()))
            }
        }
    }

    fn engine_replays(&self) -> bool {
        self.engine.traits.replays_own_history && self.outbox.recorder.state().older_than_log
    }

    pub fn handle_replay_chunk(&mut self, chunk: Option<Result<Chunk, LogError>>) {
        let Activity::Replay(replay) = &mut self.activity else {
            return;
        };
        match chunk {
            Some(Ok(chunk)) => return replay.send(&chunk, &mut self.outbox),
            Some(Err(error)) => replay.fail(&error, &mut self.outbox),
            None => replay.finish("finished", &mut self.outbox),
        }
        self.activity = Activity::Idle;
    }

    fn cancel_activity(&mut self) {
        match &mut self.activity {
            Activity::Idle => {}
            Activity::Turn(turn) => turn.cancel(&mut self.engine, &self.jobs),
            Activity::EngineReplay(_) => self.engine.send(Command::Cancel),
            Activity::Replay(replay) => {
                replay.finish("cancelled", &mut self.outbox);
                self.activity = Activity::Idle;
            }
        }
    }
}

/// The turn.
impl Coordinator {
    fn begin_turn(&mut self, ticket: Ticket, input: UserInput) {
        if let Some(Veto(reason)) = self.gate.config_veto() {
            return self
                .outbox
                .reply(ticket, Err(RpcError::wrong_state(reason)));
        }
        self.collect_plugin_mail();
        self.outbox.recorder.begin_turn();
        self.activity =
            Activity::Turn(Turn::new(ticket, self.plugins.add_kept_messages(input)).into());
    }

    fn advance_turn(&mut self) {
        let Some(turn) = self.activity.turn_mut() else {
            return;
        };
        turn.advance(&mut TurnContext {
            gate: &self.gate,
            engine: &mut self.engine,
            jobs: &mut self.jobs,
            outbox: &mut self.outbox,
        });
        if turn.is_ready_to_reply(&self.jobs) {
            self.finish_turn();
        }
    }

    fn fail_turn(&mut self, error: RpcError) {
        if let Some(turn) = self.activity.turn_mut() {
            turn.fail(error, &mut self.engine, &self.jobs);
        }
    }

    /// The activity must be a turn.
    fn finish_turn(&mut self) {
        let Activity::Turn(mut turn) = std::mem::replace(&mut self.activity, Activity::Idle) else {
            return;
        };
        for response in std::mem::take(&mut turn.withdrawn_approvals) {
            self.send_approval_response(&response);
        }
        for ticket in turn.take_unsent_steers() {
            self.reply_to_short_request(ticket, Err(RpcError::idle()));
        }
        self.collect_plugin_mail();
        self.gate.turn_finished();
        turn.reply(&mut self.outbox);
        self.outbox.recorder.end_turn();
        // If this fails, the reply has become an error. The next turn has not begun, so it is not failed too.
        _ = self.outbox.commit();
        self.handle_storage_failure();
    }

    fn steer(&mut self, steer: Steer) {
        let ticket = steer.ticket;
        let added = match self.activity.turn_mut() {
            Some(turn) => turn.add_steer(steer),
            None => Err(RpcError::idle()),
        };
        if let Err(error) = added {
            self.reply_to_short_request(ticket, Err(error));
        }
    }

    fn reply_to_short_request(&mut self, ticket: Ticket, result: RpcResult) {
        self.plugins.steer_answered(ticket, &result);
        self.outbox.reply(ticket, result);
    }

    /// A plugin's message for the model becomes a steer, or else waits for the next prompt.
    pub fn collect_plugin_mail(&mut self) {
        for message in self.plugins.collect_mail(&mut self.jobs, &mut self.outbox) {
            if self
                .activity
                .turn()
                .is_some_and(|turn| turn.takes_steers() && !turn.has_engine_ended)
            {
                let ticket = self.outbox.new_ticket();
                self.plugins.steer_sent(ticket, message.clone());
                self.steer(Steer {
                    ticket,
                    input: UserInput::from_text(message),
                });
            } else {
                self.plugins.keep_for_next_prompt(message);
            }
        }
    }
}

/// The jobs.
impl Coordinator {
    pub fn handle_job_news(&mut self, news: JobNews) {
        match news {
            JobNews::Message(message) => self.handle_gate_message(message),
            JobNews::AnswerHeld => self.catch_up_with_finished_job(),
            JobNews::Finished(job, result) => {
                self.catch_up_with_finished_job();
                self.handle_job_result(job, result);
            }
        }
    }

    /// What a job has said must be logged and sent before its result is.
    fn catch_up_with_finished_job(&mut self) {
        while let Some(message) = self.jobs.take_message() {
            self.handle_gate_message(message);
        }
        self.collect_plugin_mail();
        self.questions.forget_withdrawn();
    }

    fn handle_gate_message(&mut self, message: GateMessage) {
        match message {
            GateMessage::Record { entry, call_id } => {
                self.outbox
                    .recorder
                    .record(&entry, Actor::Wireward, call_id.as_deref())
            }
            GateMessage::SendEvent(event) => {
                self.plugins
                    .send_event(&event, Actor::Wireward, &mut self.outbox)
            }
            GateMessage::AskClient(question) => self.questions.ask(question, &mut self.outbox),
            GateMessage::ApprovalSettled {
                response,
                is_withdrawn,
            } => match self.activity.turn_mut() {
                Some(turn) if is_withdrawn => turn.withdrawn_approvals.push(response),
                _ => self.send_approval_response(&response),
            },
        }
    }

    fn send_approval_response(&mut self, response: &ApprovalResponse) {
        if self.questions.take_shown_approval(&response.request_id) {
            self.plugins.send_event(
                &RawEvent::approval_response(response),
                Actor::Wireward,
                &mut self.outbox,
            );
        }
    }

    fn handle_job_result(&mut self, job: Job, result: JobResult) {
        match job {
            Job::HookRequest {
                ticket,
                request_id,
                event,
            } => {
                hook_requests::reply(
                    ticket,
                    request_id,
                    &event,
                    &result.into_decision(&event),
                    &mut self.outbox,
                );
            }
            Job::Prompt { turn: turn_ticket } => {
                if let Some(turn) = self.activity.turn_mut()
                    && turn.ticket == turn_ticket
                {
                    for event in
                        turn.prompt_judged(&result.into_decision(USER_PROMPT_SUBMIT), &self.gate)
                    {
                        self.plugins
                            .send_event(&event, Actor::Wireward, &mut self.outbox);
                    }
                }
            }
            Job::Steer {
                turn: turn_ticket,
                ticket,
                input,
            } => {
                let judged = match self.activity.turn_mut() {
                    Some(turn) if turn.ticket == turn_ticket => turn.steer_judged(
                        Steer { ticket, input },
                        &result.into_decision(USER_PROMPT_SUBMIT),
                    ),
                    _ => Err(RpcError::idle()),
                };
                if let Err(error) = judged {
                    self.reply_to_short_request(ticket, Err(error));
                }
            }
            Job::Rewrite { original } => {
                self.plugins
                    .finish_rewrite(original, result, &mut self.outbox)
            }
            Job::EngineHook { .. } | Job::ClientCall { .. } | Job::SessionStart | Job::Observer => {
            }
        }
    }
}

/// The engine's output.
impl Coordinator {
    pub fn has_room_for_output(&self) -> bool {
        // In a hurry, the engine's last output matters more than a slow client.
        let is_client_too_slow = self.outbox.is_congested() && !self.is_hurried();
        !is_client_too_slow && !self.plugins.is_rewriting() && self.jobs.len() < MAX_JOBS
    }

    /// Takes `first` and the outputs that have arrived with it. `None` means that the engine has closed.
    pub fn handle_outputs(&mut self, first: Option<Output>) {
        let Some(first) = first else {
            if self.shutdown.is_none() {
                self.engine_failed("The engine ended unexpectedly.".into());
            }
            return;
        };
        self.handle_output(first);
        for _ in 1..MAX_BATCH {
            if !self.has_room_for_output() {
                break;
            }
            let Some(output) = self.engine.take_output() else {
                break;
            };
            self.handle_output(output);
        }
    }

    fn handle_output(&mut self, output: Output) {
        match output {
            Output::Event(event) => self.handle_engine_event(event),
            Output::Reply(ticket, result) => self.handle_engine_reply(ticket, result),
            Output::Hook(call) => self.handle_hook_call(*call),
            Output::Client(call) => self.handle_client_call(*call),
            Output::Replayed(line) => self.outbox.send_replayed(format!("{line}\n").as_bytes()),
            Output::Warning(message) => {
                tracing::warn!("{message}");
                self.outbox
                    .record(Entry::diagnostic(message), Actor::Engine);
            }
            Output::Failed(cause) => self.engine_failed(cause),
        }
    }

    fn handle_engine_event(&mut self, event: RawEvent) {
        match event.kind() {
            // Nearly all events are these, and nothing below applies to them.
            "ContentPart" => {
                return self
                    .plugins
                    .send_event(&event, Actor::Engine, &mut self.outbox);
            }
            "ApprovalResponse" if !self.questions.take_engines_response(&event) => return,
            kind @ ("TurnBegin" | "TurnEnd") => {
                if let Some(turn) = self.activity.turn_mut() {
                    turn.has_engine_ended = kind == "TurnEnd";
                }
            }
            _ => {}
        }
        if self.gate.has_open_calls()
            && let Some(call_id) = event.finished_call_id()
        {
            self.gate.call_finished(&call_id);
        }
        self.plugins
            .send_engine_event(event, &mut self.jobs, &mut self.outbox);
    }

    fn handle_engine_reply(&mut self, ticket: Ticket, result: RpcResult) {
        if self.engine.handshake() == HandshakeState::Sent(ticket) {
            return self.handle_handshake_reply(ticket, result);
        }
        match &mut self.activity {
            Activity::Turn(turn) if turn.ticket == ticket => turn.end(result),
            Activity::EngineReplay(replay) if *replay == ticket => {
                self.activity = Activity::Idle;
                self.outbox.reply(ticket, result);
            }
            _ => {
                self.engine.short_request_answered(ticket);
                self.reply_to_short_request(ticket, result);
            }
        }
    }

    fn handle_handshake_reply(&mut self, ticket: Ticket, mut result: RpcResult) {
        let had_session = self.engine.has_session();
        self.engine.handshake_answered(result.is_ok());
        match &mut result {
            Ok(result) => add_hook_counts(result, self.gate.hook_counts()),
            // Without our subscriptions nothing may run, and whatever needed the handshake would wait for ever.
            Err(error) if !had_session => {
                let was_clients = self.outbox.is_open(ticket);
                if !was_clients
                    && self.activity.is_idle()
                    && let Some(waiting) = self.queue.take_first()
                {
                    self.outbox.reply(waiting.ticket, Err(error.clone()));
                }
                self.fail_turn(error.clone());
            }
            Err(_) => {}
        }
        self.outbox.reply(ticket, result);

        if !had_session && self.engine.has_session() {
            let state = self.outbox.recorder.state();
            let request = self
                .gate
                .context
                .session_started(state.engine.is_some() || state.older_than_log);
            self.jobs
                .judge(Job::SessionStart, GateEvent::without_engine(request));
        }
    }

    /// A gate that was on its way when the turn was cancelled, or the daemon began to stop, never allows.
    fn handle_hook_call(&mut self, call: HookCall) {
        let is_stopping = self.shutdown.is_some() || self.is_turn_cancelled();
        if self.is_hurried() || (is_stopping && is_gate(&call.request.event)) {
            call.withdrawn.cancel();
        }
        engine_jobs::judge_hook_call(call, self.engine.traits, &mut self.jobs);
    }

    fn handle_client_call(&mut self, call: ClientCall) {
        if self.shutdown.is_some()
            || (self.is_turn_cancelled() && !call.request.is_from_background())
        {
            call.withdrawn.cancel();
        }
        engine_jobs::answer_client_call(
            call,
            self.engine.traits,
            self.gate.clone(),
            self.plugins.rewriter(),
            &mut self.jobs,
        );
    }

    fn is_turn_cancelled(&self) -> bool {
        self.activity.turn().is_some_and(Turn::is_cancelled)
    }

    fn engine_failed(&mut self, cause: String) {
        self.engine.kill();
        // This comes first, or the stop would end the turn as cancelled.
        if let Some(turn) = self.activity.turn_mut() {
            turn.stop_waiting(Err(RpcError::internal(&cause)));
        }
        self.stop("engine_failed", Some(DaemonError::Engine(cause)));
    }
}

/// Deadlines, and the end of the run.
impl Coordinator {
    /// Returns the next moment at which something is due, even if nothing arrives.
    pub fn next_deadline(&self) -> Option<Instant> {
        let deadlines = [
            self.activity.turn().and_then(Turn::reply_by),
            self.outbox.recorder.next_write(),
            self.shutdown_deadline(),
            self.engine_stalls_at(),
            self.outbox.stalls_at(self.stall_timeout),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub fn deadline_passed(&mut self) {
        self.outbox.recorder.clear_retry();
        // A wait or a failure is kept by the recorder.
        _ = self.outbox.commit();
        if has_passed(self.outbox.stalls_at(self.stall_timeout)) {
            self.outbox.close();
            self.stop("client_stalled", Some(DaemonError::ClientStalled));
        } else if has_passed(self.engine_stalls_at()) {
            let seconds = self.engine.silence().as_secs();
            self.engine_failed(format!(
                "The engine has not answered for {seconds} s, so it was stopped."
            ));
        }
    }

    /// A silent engine may be running a long tool, so its silence counts only while it owes a quick reply.
    fn engine_stalls_at(&self) -> Option<Instant> {
        if self.shutdown.is_some() || !self.has_room_for_output() {
            return None;
        }
        if self.activity.turn().is_some_and(Turn::waits_for_cancel) {
            return Some(
                self.engine
                    .silent_until(self.stall_timeout.min(CANCEL_TIMEOUT)),
            );
        }
        if matches!(self.activity, Activity::EngineReplay(_)) || self.engine.owes_prompt_reply() {
            return Some(self.engine.silent_until(self.stall_timeout));
        }
        None
    }

    fn shutdown_deadline(&self) -> Option<Instant> {
        self.shutdown.as_ref()?.deadline(self.engine.has_ended())
    }

    pub fn is_hurried(&self) -> bool {
        self.shutdown.as_ref().is_some_and(Shutdown::is_hurried)
    }

    /// Ends the run in a hurry. `reason` goes to the log, unless the run was ending already.
    pub fn stop(&mut self, reason: &'static str, failure: Option<DaemonError>) {
        let shutdown = self.shutdown.get_or_insert_with(|| Shutdown::begin(reason));
        if let Some(failure) = failure {
            shutdown.add_failure(failure);
        }
        if shutdown.is_hurried() {
            return;
        }
        shutdown.hurry();
        self.outbox.recorder.hurry();
        if shutdown.stage == Stage::CancellingTurn {
            let refusal = shutdown.refusal();
            self.cancel_activity();
            self.jobs.withdraw(|_| true);
            self.queue.fail_all(&refusal, &mut self.outbox);
        }
    }

    /// Moves the shutdown on as far as it can go now. Returns true when the run is over.
    fn advance_shutdown(&mut self) -> bool {
        if self.shutdown.is_none()
            && self.has_input_ended
            && !self.outbox.owes_replies()
            && self.jobs.is_empty()
        {
            self.shutdown = Some(Shutdown::begin("end_of_input"));
        }
        if self.is_at(Stage::CancellingTurn)
            && (self.activity.turn().is_none() || has_passed(self.shutdown_deadline()))
        {
            self.close_engine();
        }
        if self.is_at(Stage::ClosingEngine) {
            let is_late = has_passed(self.shutdown_deadline());
            if is_late {
                self.engine.abandon();
            }
            if (self.engine.has_ended() && self.jobs.is_empty()) || (is_late && self.is_hurried()) {
                self.log_end();
            }
        }
        if !self.is_at(Stage::FlushingOutput) {
            return false;
        }
        let is_flushed = self.outbox.commit() != Stored::NotYet && self.outbox.unsent().is_empty();
        is_flushed || has_passed(self.shutdown_deadline())
    }

    fn is_at(&self, stage: Stage) -> bool {
        self.shutdown
            .as_ref()
            .is_some_and(|shutdown| shutdown.stage == stage)
    }

    fn close_engine(&mut self) {
        if let Some(turn) = self.activity.turn_mut() {
            turn.stop_waiting(status("cancelled"));
            self.finish_turn();
        }
        self.engine.close();
        if self.engine.has_session() {
            self.jobs.judge(
                Job::Observer,
                GateEvent::without_engine(self.gate.context.session_ended()),
            );
        }
        if let Some(shutdown) = &mut self.shutdown {
            self.plugins.shut_down(shutdown.reason, &mut self.jobs);
            shutdown.stage = Stage::ClosingEngine;
        }
    }

    fn log_end(&mut self) {
        let Some(shutdown) = &mut self.shutdown else {
            return;
        };
        self.engine.abandon();
        self.activity = Activity::Idle;
        self.outbox.fail_open_requests(&shutdown.refusal());
        if let Err(failure) = self.outbox.recorder.save_state() {
            shutdown.add_failure(failure);
        }
        self.outbox.record(shutdown.to_entry(), Actor::Wireward);
        shutdown.stage = Stage::FlushingOutput;
    }
}

fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}
