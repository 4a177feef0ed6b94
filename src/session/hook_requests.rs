//! The `hook` requests with which a client uses wireward as a hook executor. They do not wait in the queue.

use super::jobs::{Job, Jobs};
use super::outbox::{IfUnlogged, Outbox};
use crate::engine::{EngineTraits, HookEvent, Ticket};
use crate::policy::Decision;
use crate::runlog::entry::{Actor, Entry};
use crate::wire::hook::{HookRequest, HookResponse, is_gate_event};
use crate::wire::message::{self, RpcError};

pub(super) const MAX_OPEN_HOOK_REQUESTS: usize = 256;

/// Starts to judge a request. With a `refusal`, or with too many open, it gets no verdict.
pub(super) fn start(
    id: String,
    request: HookRequest,
    refusal: Option<RpcError>,
    jobs: &mut Jobs,
    outbox: &mut Outbox,
) {
    let ticket = accept(id, outbox);
    let cause = if let Some(error) = refusal {
        error.message
    } else if jobs.open_hook_requests() >= MAX_OPEN_HOOK_REQUESTS {
        format!("Too many hook requests: the limit is {MAX_OPEN_HOOK_REQUESTS} open at once.")
    } else {
        let job = Job::HookRequest {
            ticket,
            request_id: request.id.clone(),
            event: request.event.clone(),
        };
        jobs.judge(job, HookEvent::from_outside(request, EngineTraits::UNKNOWN));
        return;
    };
    let decision = Decision::on_failure(&request.event, cause);
    reply(ticket, request.id, &request.event, &decision, outbox);
}

/// Blocks a request that could not be read. Its event is not known, so it may have been a gate.
pub(super) fn block_unread(id: String, reason: &str, outbox: &mut Outbox) {
    let response = HookResponse::block(&id, reason).to_value();
    let ticket = accept(id, outbox);
    outbox.reply(ticket, Ok(response));
}

fn accept(id: String, outbox: &mut Outbox) -> Ticket {
    // The gate logs the payload.
    outbox.record(
        Entry::Request(&message::request(&id, "hook", ())),
        Actor::Client,
    );
    outbox.open_request(id.into())
}

pub(super) fn reply(
    ticket: Ticket,
    request_id: String,
    event: &str,
    decision: &Decision,
    outbox: &mut Outbox,
) {
    let response = HookResponse {
        request_id: &request_id,
        action: decision.hook_action(),
        reason: &decision.message(),
    }
    .to_value();
    let if_unlogged = if is_gate_event(event) {
        IfUnlogged::BecomesBlock { request_id }
    } else {
        IfUnlogged::Unchanged
    };
    outbox.reply_with_fallback(ticket, Ok(response), if_unlogged);
}
