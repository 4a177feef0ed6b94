//! A session's state, and what follows from the engine's output and from the passing of time.

use std::time::Duration;

use tokio::time::Instant;

use super::activity::Activity;
use super::engine_jobs;
use super::engine_link::HandshakeState;
use super::error::DaemonError;
use super::hook_requests;
use super::jobs::Job;
use super::port::{FromClient, ToClient};
use super::request_queue::RequestQueue;
use super::services::Services;
use super::shutdown::{Shutdown, has_passed};
use super::turn::Turn;
use crate::engine::{ForEditor, Output, PendingClientRequest, PendingHook, Ticket};
use crate::os::threads::lock;
use crate::runlog::entry::{Actor, Entry};
use crate::wire::hook::is_gate_event;
use crate::wire::initialize::add_hook_counts;
use crate::wire::message::{RpcError, RpcResult};
use crate::wire::raw_event::RawEvent;

/// This is far more than a model's parallel calls. With this many jobs open, the engine's output waits.
const MAX_JOBS: usize = 1024;
/// Up to this many outputs that have arrived together are logged and sent in one write.
const MAX_BATCH: usize = 512;
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_STALL_SECONDS: u32 = 60;

pub(super) struct Session {
    pub services: Services,
    pub requests: RequestQueue,
    pub activity: Activity,
    pub shutdown: Option<Shutdown>,
    /// A client that takes no output, or an engine that owes a reply, is given up after this long.
    pub stall_timeout: Duration,
}

impl Session {
    pub fn new(services: Services, requests: RequestQueue) -> Self {
        let from_env = std::env::var("WIREWARD_STALL_SECS")
            .ok()
            .and_then(|seconds| seconds.parse().ok());
        let stall_seconds = from_env.unwrap_or(DEFAULT_STALL_SECONDS).max(1);
        Self {
            services,
            requests,
            activity: Activity::Idle,
            shutdown: None,
            stall_timeout: Duration::from_secs(stall_seconds.into()),
        }
    }

    /// Does everything that need not wait.
    pub fn advance(&mut self) {
        loop {
            let services = &mut self.services;
            if services.jobs.has_held_answers() {
                services.jobs.release_answers(services.outbox.commit());
            }
            self.activity.advance(services);
            self.requests.start_ready(&mut self.activity, services);

            if self.requests.has_input_ended() && !services.outbox.owes_replies() {
                services.jobs.withdraw(Job::is_limit);
                if services.jobs.is_empty() {
                    self.shutdown
                        .get_or_insert_with(|| Shutdown::begin("end_of_input"));
                }
            }
            if let Some(shutdown) = &mut self.shutdown {
                shutdown.advance(&mut self.activity, services);
            }

            if services.outbox.has_staged() {
                // The recorder retries a locked log, and `handle_storage_failure` reports an error.
                _ = services.outbox.commit();
            }
            if services.engine.take_lost_command() {
                self.engine_failed("The engine has stopped taking requests.".into());
            } else if !self.activity.handle_storage_failure(services) {
                return;
            }
        }
    }

    pub fn is_over(&self) -> bool {
        self.shutdown
            .as_ref()
            .is_some_and(|shutdown| shutdown.is_over(&self.services))
    }

    pub fn handle_client(&mut self, message: FromClient) {
        let refusal = self.shutdown.as_ref().map(Shutdown::refusal);
        let Services {
            gate,
            outbox,
            engine,
            jobs,
            questions,
            ..
        } = &mut self.services;
        match message {
            FromClient::Request { id, request } => {
                self.requests.accept(id, request, refusal, outbox)
            }
            FromClient::Hook { id, request } => {
                hook_requests::start(id, request, refusal, jobs, outbox)
            }
            FromClient::HookPastLimit { id, reason } => {
                hook_requests::block_unread(id, &reason, outbox)
            }
            FromClient::Unreadable { id, error } => {
                let ticket = outbox.open_request(id);
                outbox.reply(ticket, Err(error));
            }
            FromClient::Answer { id, result } => questions.answered(&id, result, gate, outbox),
            FromClient::SetMode(mode) => {
                gate.options.chaos.set_mode(mode);
                self.services.log_chaos_mode("client");
            }
            FromClient::ForEngine(call) => {
                if let Err(call) = engine.send_editor_call(call.into()) {
                    let result = Err(RpcError::internal("Kimi Code has stopped taking requests."));
                    let call = *call;
                    let response = ForEditor::Response { call, result };
                    outbox.send_unlogged(ToClient::ForEditor(response.into()));
                }
            }
            FromClient::Progress => {}
            FromClient::InputEnded => {
                self.requests.end_input();
                questions.input_ended();
            }
            FromClient::OutputClosed => {
                outbox.close();
                self.stop("stdout_closed", None);
            }
        }
    }

    pub fn has_room_for_output(&self) -> bool {
        let Services {
            outbox,
            plugins,
            jobs,
            ..
        } = &self.services;
        // In a hurry, the engine's last output matters more than a slow client.
        let is_client_too_slow = outbox.is_congested() && !self.is_hurried();
        !is_client_too_slow && !plugins.is_rewriting() && jobs.len() < MAX_JOBS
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
            let Some(output) = self.services.engine.take_output() else {
                break;
            };
            self.handle_output(output);
        }
    }

    fn handle_output(&mut self, output: Output) {
        let services = &mut self.services;
        match output {
            Output::Event(event) => self.handle_event(event),
            Output::Reply(ticket, result)
                if services.engine.handshake() == HandshakeState::Sent(ticket) =>
            {
                self.handle_handshake_reply(ticket, result)
            }
            Output::Reply(ticket, result) => {
                self.activity.handle_engine_reply(ticket, result, services)
            }
            Output::Hook(call) => self.handle_pending_hook(*call),
            Output::Client(call) => self.handle_client_request(*call),
            Output::Replayed(line) => services
                .outbox
                .send_unlogged(ToClient::Replayed((line + "\n").into())),
            Output::ForEditor(message) => {
                services.outbox.send_unlogged(ToClient::ForEditor(message))
            }
            Output::Record(entry) => services.outbox.record(*entry, Actor::Wireward),
            Output::Warning(message) => {
                tracing::warn!("{message}");
                services
                    .outbox
                    .record(Entry::diagnostic(message), Actor::Engine);
            }
            Output::SessionId(id) => *lock(&services.gate.hooks.engine_session_id) = Some(id),
            Output::WorksAlone(is_working) => services.engine.works_alone = is_working,
            Output::Failed(cause) => self.engine_failed(cause),
        }
    }

    fn handle_event(&mut self, event: RawEvent) {
        let Services {
            outbox,
            jobs,
            questions,
            plugins,
            ..
        } = &mut self.services;
        match event.kind() {
            // Nearly all events are these, and nothing below applies to them.
            "ContentPart" => return plugins.send_event(event, Actor::Engine, outbox),
            "ApprovalResponse" if !questions.take_engines_response(&event) => return,
            kind @ ("TurnBegin" | "TurnEnd") if !event.is_log_only => {
                if let Some(turn) = self.activity.turn_mut() {
                    turn.has_seen_turn_end = kind == "TurnEnd";
                }
            }
            _ => {}
        }
        plugins.send_engine_event(event, jobs, outbox);
    }

    fn handle_handshake_reply(&mut self, ticket: Ticket, mut result: RpcResult) {
        let services = &mut self.services;
        let had_session = services.engine.has_session();
        services.engine.handshake_answered(result.is_ok());
        match &mut result {
            Ok(result) => add_hook_counts(result, services.gate.hooks.counts()),
            Err(_) if had_session => {}
            // Without our subscriptions nothing may run, and whatever needed the handshake would wait for ever.
            Err(error) => match &mut self.activity {
                Activity::Turn(turn) => turn.fail(error.clone(), services),
                _ if services.outbox.is_open(ticket) => {}
                _ => self.requests.fail_first(error, &mut services.outbox),
            },
        }
        services.outbox.reply(ticket, result);

        if !had_session && services.engine.has_session() {
            let state = services.outbox.recorder.state();
            let request = services
                .gate
                .context
                .session_started(state.engine.is_some() || state.has_unlogged_turns);
            services.jobs.judge(Job::SessionStart, request.into());
        }
    }

    /// A gate that was on its way when the turn was cancelled, or the daemon began to stop, never allows.
    fn handle_pending_hook(&mut self, mut call: PendingHook) {
        call.event
            .request
            .set_last_answer(&self.services.outbox.streamed.answer);
        if self.is_hurried() || (self.is_stopping() && is_gate_event(&call.event.request.event)) {
            call.withdrawn.cancel();
        }
        engine_jobs::judge_pending_hook(call, &mut self.services);
    }

    fn handle_client_request(&mut self, call: PendingClientRequest) {
        if self.shutdown.is_some()
            || (self.is_turn_aborted() && !call.asked.request.is_from_background())
        {
            call.withdrawn.cancel();
        }
        engine_jobs::answer_client_request(call, &mut self.services);
    }

    pub fn is_stopping(&self) -> bool {
        self.shutdown.is_some() || self.is_turn_aborted()
    }

    fn is_turn_aborted(&self) -> bool {
        self.activity.turn().is_some_and(Turn::is_aborted)
    }

    fn engine_failed(&mut self, cause: String) {
        self.services.engine.kill();
        // This comes first, or the stop would end the turn as cancelled.
        if let Some(turn) = self.activity.turn_mut() {
            turn.stop_waiting(Err(RpcError::internal(&cause)));
        }
        self.stop("engine_failed", Some(DaemonError::Engine(cause)));
    }

    /// Returns the next moment at which something is due, even if nothing arrives.
    pub fn next_deadline(&self) -> Option<Instant> {
        let Services { outbox, engine, .. } = &self.services;
        let deadlines = [
            self.activity
                .turn()
                .and_then(Turn::reply_by)
                .filter(|_| !self.services.jobs.has_checkpoint()),
            self.shutdown
                .as_ref()
                .and_then(|shutdown| shutdown.deadline(engine)),
            outbox.recorder.next_write(),
            outbox.stalls_at(self.stall_timeout),
            self.engine_stalls_at(),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub fn deadline_passed(&mut self) {
        let outbox = &mut self.services.outbox;
        outbox.recorder.clear_retry();
        // The recorder retries a locked log, and `handle_storage_failure` reports an error.
        _ = outbox.commit();
        if has_passed(outbox.stalls_at(self.stall_timeout)) {
            outbox.close();
            self.stop("client_stalled", Some(DaemonError::ClientStalled));
        } else if has_passed(self.engine_stalls_at()) {
            let seconds = self.services.engine.silence().as_secs();
            self.engine_failed(format!(
                "The engine has not answered for {seconds} s, so it was stopped."
            ));
        }
    }

    /// A silent engine may be running a long tool, so its silence counts only while it owes a control reply.
    fn engine_stalls_at(&self) -> Option<Instant> {
        let engine = &self.services.engine;
        if self.shutdown.is_some() || !self.has_room_for_output() {
            return None;
        }
        if self.activity.turn().is_some_and(Turn::waits_for_cancel) {
            return Some(engine.stall_deadline(self.stall_timeout.min(CANCEL_TIMEOUT)));
        }
        if matches!(self.activity, Activity::EngineReplay(_)) || engine.owes_control_reply() {
            return Some(engine.stall_deadline(self.stall_timeout));
        }
        None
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
        shutdown.hurry(&mut self.activity, &mut self.services);
        self.requests
            .fail_all(&shutdown.refusal(), &mut self.services.outbox);
    }
}
