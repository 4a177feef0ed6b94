//! Starting the client's requests in order.

use std::collections::VecDeque;

use serde_json::json;

use super::activity::Activity;
use super::hook_requests::MAX_OPEN_HOOK_REQUESTS;
use super::outbox::Outbox;
use super::port::Request;
use super::recorder::WriteStatus;
use super::services::Services;
use super::turn::Steer;
use crate::engine::{EngineRequest, Ticket};
use crate::runlog::entry::{Actor, Entry};
use crate::wire::message::RpcError;

const CAPACITY: usize = 256;

struct QueuedRequest {
    ticket: Ticket,
    request: Request,
}

pub(super) struct RequestQueue {
    waiting: VecDeque<QueuedRequest>,
    /// A file cannot wait for a reply before its next request, so its requests wait here instead.
    input_is_file: bool,
    has_input_ended: bool,
}

impl RequestQueue {
    pub fn new(input_is_file: bool) -> Self {
        Self {
            waiting: VecDeque::new(),
            input_is_file,
            has_input_ended: false,
        }
    }

    /// A file need not be told that it is too fast. It is read when there is room.
    pub fn wants_input(&self, services: &Services) -> bool {
        if self.has_input_ended {
            return false;
        }
        let has_room = self.waiting.len() < CAPACITY
            && services.jobs.open_hook_requests() < MAX_OPEN_HOOK_REQUESTS;
        has_room || !self.input_is_file
    }

    pub fn has_input_ended(&self) -> bool {
        self.has_input_ended
    }

    pub fn end_input(&mut self) {
        self.has_input_ended = true;
    }

    /// With a `refusal`, the request gets that for its answer.
    pub fn accept(
        &mut self,
        id: String,
        request: Request,
        refusal: Option<RpcError>,
        outbox: &mut Outbox,
    ) {
        outbox.record(Entry::Request(&request.for_log(&id)), Actor::Client);
        let ticket = outbox.open_request(id.into());
        if let Some(error) = refusal {
            outbox.reply(ticket, Err(error));
        } else if self.waiting.len() >= CAPACITY {
            let reason = format!("More than {CAPACITY} requests are waiting");
            outbox.reply(ticket, Err(RpcError::wrong_state(reason)));
        } else {
            self.waiting.push_back(QueuedRequest { ticket, request });
        }
    }

    /// Starts the waiting requests, up to the first that must go on waiting.
    pub fn start_ready(&mut self, activity: &mut Activity, services: &mut Services) {
        while let Some(queued) = self.waiting.pop_front() {
            if self.must_wait(&queued.request, activity, services) {
                return self.waiting.push_front(queued);
            }
            start(queued, activity, services);
            activity.advance(services);
        }
    }

    fn must_wait(&self, request: &Request, activity: &Activity, services: &mut Services) -> bool {
        if activity.is_idle() {
            let is_engine_replay = matches!(request, Request::Replay) && services.engine_replays();
            if is_engine_replay || matches!(request, Request::SetPlanMode(_)) {
                services.ensure_handshake();
            }
            // A prompt must not overtake the handshake or the change of mode before it.
            if services.engine.owes_control_reply() {
                return true;
            }
        } else if self.input_is_file
            && matches!(
                request,
                Request::Prompt(_) | Request::Replay | Request::Initialize(_) | Request::Verify(_)
            )
        {
            return true;
        }
        // A change of mode is logged before the engine gets it, and a replay reads the log.
        matches!(request, Request::SetPlanMode(_) | Request::Replay)
            && services.outbox.commit() == WriteStatus::Locked
    }

    pub fn fail_first(&mut self, error: &RpcError, outbox: &mut Outbox) {
        if let Some(queued) = self.waiting.pop_front() {
            outbox.reply(queued.ticket, Err(error.clone()));
        }
    }

    pub fn fail_all(&mut self, error: &RpcError, outbox: &mut Outbox) {
        while !self.waiting.is_empty() {
            self.fail_first(error, outbox);
        }
    }
}

fn start(
    QueuedRequest { ticket, request }: QueuedRequest,
    activity: &mut Activity,
    services: &mut Services,
) {
    match request {
        Request::Cancel if activity.is_idle() && !services.engine.works_alone => {
            services.outbox.reply(ticket, Err(RpcError::idle()));
            // The engine may be between two turns of its own.
            activity.cancel(services);
        }
        Request::Cancel => {
            services.outbox.reply(ticket, Ok(json!({})));
            activity.cancel(services);
        }
        Request::Steer(input) => activity.steer(Steer { ticket, input }, services),
        Request::SetPlanMode(enabled) => match services.outbox.commit() {
            WriteStatus::Failed(error) => services.outbox.reply(ticket, Err(error)),
            _ => services
                .engine
                .send_control_request(ticket, EngineRequest::SetPlanMode(enabled)),
        },
        _ if !activity.is_idle() => services.outbox.reply(ticket, Err(RpcError::busy())),
        Request::Initialize(initialize) => services.send_handshake(ticket, *initialize),
        Request::Prompt(prompt) => activity.begin_turn(ticket, prompt, services),
        Request::Replay => activity.begin_replay(ticket, services),
        Request::Verify(checks) => activity.begin_checks(ticket, checks, services),
    }
}
