//! Taking the client's requests, in order.

use serde_json::{Value, json};

use super::incoming::{Incoming, Request, classify};
use super::jobs::Job;
use super::outbox::{Binding, Ticket};
use super::{Activity, Greeting, Worker};
use crate::engine::{Action, Handshake, kimi_cli};
use crate::hooks::HookRequest;
use crate::runlog::kind;
use crate::wire::hook::{SESSION_START, is_gate};
use crate::wire::line::Line;
use crate::wire::message::{self, Outcome, RpcError};
use crate::wire::params::{Capabilities, InitializeParams};
use crate::worker::gate::{Arrival, Circumstances};

const MAX_OPEN_HOOK_REQUESTS: usize = 256;
const MAX_WAITING_REQUESTS: usize = 256;

impl Worker {
    /// A file has no need to be told that it is too fast: it is read when there is room.
    pub(super) fn has_room_for_input(&self) -> bool {
        let is_full = self.jobs.open_hook_requests >= MAX_OPEN_HOOK_REQUESTS
            || self.waiting.len() >= MAX_WAITING_REQUESTS;
        !(self.input_is_file && is_full)
    }

    pub(super) fn read(&mut self, line: &Line) {
        if self.input_is_file && matches!(line, Line::Text(text) if text.is_empty()) {
            return;
        }
        match classify(line) {
            Incoming::Request(id, method, request) => {
                let params = match &request {
                    Request::Initialize(_, raw) => raw.clone(),
                    Request::Prompt(input) | Request::Steer(input) => json!({"user_input": input}),
                    Request::SetPlanMode(enabled) => json!({"enabled": enabled}),
                    Request::Replay | Request::Cancel => Value::Null,
                };
                let ticket = self.accept(id, &method, &params);
                if self.shutdown.is_some() {
                    self.outbox.reply(ticket, Err(self.closing_error()));
                } else if self.waiting.len() >= MAX_WAITING_REQUESTS {
                    self.outbox.reply(
                        ticket,
                        Err(RpcError::new(
                            RpcError::WRONG_STATE,
                            format!("More than {MAX_WAITING_REQUESTS} requests are waiting"),
                        )),
                    );
                } else {
                    self.waiting.push_back((ticket, request));
                }
            }
            Incoming::Hook(id, request) => {
                // Its payload is logged by the gate.
                let ticket = self.accept(id, "hook", &Value::Null);
                self.hook_request(ticket, request);
            }
            Incoming::HookPastLimit(id, reason) => {
                let ticket = self.accept(id.clone(), "hook", &Value::Null);
                self.outbox
                    .reply(ticket, Ok(HookRequest::response(&id, true, &reason)));
            }
            Incoming::Response(id, outcome) => self.client_answered(&id, outcome),
            Incoming::Invalid(id, error) => {
                let ticket = self.outbox.accept(id);
                self.outbox.reply(ticket, Err(error));
            }
            Incoming::Nothing => {}
        }
    }

    fn accept(&mut self, id: String, method: &str, params: &Value) -> Ticket {
        self.outbox.record_json(
            kind::REQUEST,
            "client",
            &message::request(&id, method, params),
        );
        self.outbox.accept(id.into())
    }

    fn hook_request(&mut self, ticket: Ticket, request: HookRequest) {
        let refusal = match &self.shutdown {
            Some(_) => Some(self.closing_error().message),
            None => (self.jobs.open_hook_requests >= MAX_OPEN_HOOK_REQUESTS).then(|| {
                format!(
                    "Too many hook requests: the limit is {MAX_OPEN_HOOK_REQUESTS} open at once."
                )
            }),
        };
        if let Some(reason) = refusal {
            return self.outbox.reply(
                ticket,
                Ok(HookRequest::response(&request.id, true, &reason)),
            );
        }
        let job = Job::HookRequest {
            ticket,
            request_id: request.id.clone(),
            is_gate: is_gate(&request.event),
        };
        let arrival = Arrival {
            circumstances: Circumstances {
                always_log: true,
                ..Circumstances::default()
            },
            ..Arrival::default()
        };
        self.jobs.pass(job, request, arrival, None);
    }

    pub(super) fn answer_hook_request(
        &mut self,
        ticket: Ticket,
        request_id: String,
        is_gate: bool,
        refusal: Option<String>,
        said: &str,
    ) {
        let response = HookRequest::response(
            &request_id,
            refusal.is_some(),
            refusal.as_deref().unwrap_or(said),
        );
        self.outbox.reply_binding(
            ticket,
            Ok(response),
            if is_gate {
                Binding::GateVerdict(request_id)
            } else {
                Binding::No
            },
        );
    }

    /// Starts every waiting request that need wait no longer.
    pub(super) fn dispatch(&mut self) {
        while let Some((ticket, request)) = self.waiting.pop_front() {
            if self.must_wait(&request) {
                return self.waiting.push_front((ticket, request));
            }
            match request {
                Request::Cancel => self.cancel(ticket),
                Request::Steer(input) => self.steer(ticket, input),
                Request::SetPlanMode(enabled) => self.forward(ticket, Action::SetPlanMode(enabled)),
                _ if !matches!(self.activity, Activity::Idle) => {
                    self.outbox.reply(ticket, Err(RpcError::busy()))
                }
                Request::Initialize(params, raw) => self.greet(ticket, *params, raw),
                Request::Prompt(input) => self.begin_turn(ticket, input),
                Request::Replay => self.begin_replay(ticket),
            }
            self.advance_turn();
        }
    }

    fn must_wait(&mut self, request: &Request) -> bool {
        if !matches!(self.activity, Activity::Idle) {
            return self.input_is_file
                && matches!(
                    request,
                    Request::Prompt(_) | Request::Replay | Request::Initialize(..)
                );
        }
        if matches!(request, Request::SetPlanMode(_))
            || (matches!(request, Request::Replay) && self.engine_replays)
        {
            self.greet_unasked();
        }
        // So that a prompt cannot overtake the change of mode before it.
        matches!(self.greeting, Greeting::Sent(_)) || !self.forwarded.is_empty()
    }

    /// Sends a request whose reply is the engine's, once it is in the log.
    pub(super) fn forward(&mut self, ticket: Ticket, action: Action) {
        match self.commit(false) {
            Ok(()) => {
                self.forwarded.push(ticket);
                self.command(ticket, action);
            }
            Err(error) => self.outbox.reply(ticket, Err(error)),
        }
    }

    /// The engine needs a handshake even if the client sends none.
    pub(super) fn greet_unasked(&mut self) {
        if self.greeting == Greeting::None {
            let (ticket, params) = (self.outbox.ticket(), InitializeParams::default());
            self.greet(ticket, params.clone(), json!(params));
        }
    }

    fn greet(&mut self, ticket: Ticket, params: InitializeParams, raw: Value) {
        self.gate.subscribe(&params.hooks);
        let (gated, chaos) = (
            self.gate.is_gated(),
            self.gate.chaos.is_on() && !self.gate.chaos_may_end,
        );
        let mut handshake = Handshake {
            params,
            raw,
            events: self.gate.engine_events(),
            gated,
            chaos,
        };
        if self.engine_name == kimi_cli::NAME && handshake.approves_alone() {
            self.remember(|state| state.engine_approves_alone = true);
        } else if self.launch.flags.afk {
            // Nobody is there to answer a question or to review a plan.
            (handshake.params.capabilities, handshake.raw["capabilities"]) =
                (Capabilities::default(), json!({}));
        }
        self.greeting = Greeting::Sent(ticket);
        self.command(ticket, Action::Initialize(handshake.into()));
    }

    pub(super) fn greeted(&mut self, ticket: Ticket, mut outcome: Outcome) {
        if let Some(Value::Object(configured)) = outcome
            .as_mut()
            .ok()
            .and_then(|result| result.pointer_mut("/hooks/configured"))
        {
            for (event, count) in self.gate.hook_counts() {
                let engines_own = configured.get(&event).and_then(Value::as_u64).unwrap_or(0);
                configured.insert(event, (engines_own + count).into());
            }
        }
        self.greeting = if outcome.is_ok() || self.session_began {
            Greeting::Done
        } else {
            Greeting::None
        };
        if let (Err(error), Greeting::None) = (&outcome, &self.greeting) {
            // Without our subscriptions nothing may run, and what waited on the handshake would wait for ever.
            let is_unasked = !self.outbox.open_tickets().contains(&ticket);
            let blocked = if is_unasked && matches!(self.activity, Activity::Idle) {
                self.waiting.pop_front()
            } else {
                None
            };
            blocked
                .into_iter()
                .for_each(|(ticket, _)| self.outbox.reply(ticket, Err(error.clone())));
            self.abort_turn(error.clone());
        }
        self.outbox.reply(ticket, outcome);
        if self.greeting == Greeting::Done && !std::mem::replace(&mut self.session_began, true) {
            let source = if self.state.engine.is_some() || self.state.older_than_log {
                "resume"
            } else {
                "startup"
            };
            self.jobs.pass(
                Job::SessionStart,
                self.gate
                    .origin
                    .request(SESSION_START, json!({"source": source})),
                Arrival::default(),
                None,
            );
        }
    }
}
