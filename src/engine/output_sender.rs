//! An engine's end of the queue to the session.

use std::collections::VecDeque;

use tokio::sync::mpsc;

use super::interface::{Output, Ticket};
use crate::wire::message::RpcResult;
use crate::wire::raw_event::RawEvent;

/// Pushing never waits. What does not fit into the queue goes into a backlog, and an engine reads no
/// more from its process until that is empty. So a slow client slows the engine, and a cancel still
/// reaches it.
pub(super) struct OutputSender {
    queue: mpsc::Sender<Output>,
    backlog: VecDeque<Output>,
}

impl OutputSender {
    pub fn new(queue: mpsc::Sender<Output>) -> Self {
        Self {
            queue,
            backlog: VecDeque::new(),
        }
    }

    /// Returns the queue itself, for a task that can wait until there is room.
    pub fn queue(&self) -> mpsc::Sender<Output> {
        self.queue.clone()
    }

    pub fn push(&mut self, output: Output) {
        if self.backlog.is_empty()
            && let Ok(room) = self.queue.try_reserve()
        {
            room.send(output);
        } else {
            self.backlog.push_back(output);
        }
    }

    pub fn event(&mut self, event: RawEvent) {
        self.push(Output::Event(event));
    }

    pub fn reply(&mut self, ticket: Ticket, result: RpcResult) {
        self.push(Output::Reply(ticket, result));
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Waits until the backlog is empty. It is safe to cancel this.
    pub async fn drain(&mut self) {
        while self.has_backlog() {
            let Ok(room) = self.queue.reserve().await else {
                // The session has gone, so nobody is left to read these.
                self.backlog.clear();
                return;
            };
            if let Some(output) = self.backlog.pop_front() {
                room.send(output);
            }
        }
    }
}
