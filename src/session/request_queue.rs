//! The client's requests that have been read and not yet started.

use std::collections::VecDeque;

use super::incoming::Request;
use super::outbox::Outbox;
use crate::engine::Ticket;
use crate::runlog::entry::{Actor, Entry};
use crate::wire::message::RpcError;

const CAPACITY: usize = 256;

pub(super) struct QueuedRequest {
    pub ticket: Ticket,
    pub request: Request,
}

#[derive(Default)]
pub(super) struct RequestQueue(VecDeque<QueuedRequest>);

impl RequestQueue {
    pub fn is_full(&self) -> bool {
        self.0.len() >= CAPACITY
    }

    /// Logs a request and queues it. It is answered at once if the queue is full, or if there is a `refusal`.
    pub fn accept(
        &mut self,
        id: String,
        request: Request,
        refusal: Option<RpcError>,
        outbox: &mut Outbox,
    ) {
        outbox.record(Entry::Request(&request.to_line(&id)), Actor::Client);
        let ticket = outbox.open_request(id.into());
        if let Some(error) = refusal {
            outbox.reply(ticket, Err(error));
        } else if self.is_full() {
            outbox.reply(
                ticket,
                Err(RpcError::wrong_state(format!(
                    "More than {CAPACITY} requests are waiting"
                ))),
            );
        } else {
            self.0.push_back(QueuedRequest { ticket, request });
        }
    }

    pub fn take_first(&mut self) -> Option<QueuedRequest> {
        self.0.pop_front()
    }

    /// Returns a request that must wait to the head of the queue.
    pub fn put_back(&mut self, queued: QueuedRequest) {
        self.0.push_front(queued);
    }

    pub fn fail_all(&mut self, error: &RpcError, outbox: &mut Outbox) {
        for queued in self.0.drain(..) {
            outbox.reply(queued.ticket, Err(error.clone()));
        }
    }
}
