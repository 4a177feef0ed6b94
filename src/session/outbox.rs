//! The only way to the client. A message is staged with its record, and released once the record is written.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::port::{Client, ToClient};
use super::recorder::{Recorder, WriteStatus};
use super::streamed_text::StreamedText;
use crate::engine::{ForEditor, Ticket};
use crate::runlog::entry::{Actor, Entry};
use crate::secrets::Redactor;
use crate::wire::event_view::is_hook_event;
use crate::wire::hook::HookResponse;
use crate::wire::json::to_json;
use crate::wire::message::{self, RpcError, RpcResult};
use crate::wire::raw_event::RawEvent;
use crate::wire::server_request::ServerRequest;

/// With this much unsent, nothing more is taken from the engine or from a replay.
const HIGH_WATER_BYTES: usize = 64 << 10;

/// What becomes of a message if its record cannot be written. Only replies go out then.
pub(super) enum IfUnlogged {
    Dropped,
    Unchanged,
    BecomesError,
    /// The reply becomes a block of the hook request with this id.
    BecomesBlock {
        request_id: String,
    },
}

struct Staged {
    message: ToClient,
    if_unlogged: IfUnlogged,
}

pub(super) struct Outbox {
    pub recorder: Recorder,
    pub sends_hook_events: bool,
    pub streamed: StreamedText,
    /// The id of each request that the client has open. Removing an entry is the only way to reply.
    open_requests: BTreeMap<Ticket, Value>,
    last_ticket: Ticket,
    /// The messages whose records have not been written yet.
    staged: Vec<Staged>,
    /// The messages that the client may have, until [`Self::deliver_to`] hands them over.
    released: Vec<ToClient>,
    /// About how large the staged and the released messages are.
    held_bytes: usize,
    /// How much of what has been handed over the client has yet to take.
    unsent_bytes: usize,
    /// When the client last took output, or had none to take.
    last_progress: Instant,
    is_closed: bool,
}

impl Outbox {
    pub fn new(recorder: Recorder, redactor: Redactor, sends_hook_events: bool) -> Self {
        Self {
            streamed: StreamedText::new(redactor),
            recorder,
            sends_hook_events,
            open_requests: BTreeMap::new(),
            last_ticket: 0,
            staged: Vec::new(),
            released: Vec::new(),
            held_bytes: 0,
            unsent_bytes: 0,
            last_progress: Instant::now(),
            is_closed: false,
        }
    }

    /// Adds a record that is about no tool call, and that no message goes with.
    pub fn record(&mut self, entry: Entry, actor: Actor) {
        self.recorder.record(&entry.encode(), actor, None);
    }

    /// Makes a ticket for which the client is owed no reply.
    pub fn new_ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        self.last_ticket
    }

    /// Notes that the client is owed a reply to the request `id`.
    pub fn open_request(&mut self, id: Value) -> Ticket {
        let ticket = self.new_ticket();
        self.open_requests.insert(ticket, id);
        ticket
    }

    pub fn is_open(&self, ticket: Ticket) -> bool {
        self.open_requests.contains_key(&ticket)
    }

    pub fn owes_replies(&self) -> bool {
        !self.open_requests.is_empty()
    }

    /// Does nothing if the request has had its reply, or is not the client's.
    pub fn reply(&mut self, ticket: Ticket, result: RpcResult) {
        self.reply_with_fallback(ticket, result, IfUnlogged::Unchanged);
    }

    pub fn reply_with_fallback(
        &mut self,
        ticket: Ticket,
        result: RpcResult,
        if_unlogged: IfUnlogged,
    ) {
        let Some(id) = self.open_requests.remove(&ticket) else {
            return;
        };
        let line = message::response(&id, &result);
        self.record(Entry::Response(&line), Actor::Wireward);
        self.stage(ToClient::Reply { id, result }, line.len(), if_unlogged);
    }

    pub fn fail_open_requests(&mut self, error: &RpcError) {
        while let Some(ticket) = self.open_requests.keys().next() {
            self.reply(*ticket, Err(error.clone()));
        }
    }

    pub fn send_event(&mut self, event: RawEvent, actor: Actor) {
        let (rest, params) = self.streamed.for_log(&event);
        if let Some(rest) = rest {
            self.record(Entry::WireEvent(&rest), Actor::Engine);
        }
        let entry = Entry::WireEvent(&params);
        self.recorder
            .record(&entry.encode(), actor, event.call_id().as_deref());
        if !event.is_log_only && (self.sends_hook_events || !is_hook_event(event.params())) {
            let bytes = event.line().len();
            self.stage(ToClient::Event(event), bytes, IfUnlogged::Dropped);
        }
    }

    /// Logs the ends of texts that were waiting for a next part, because none will come.
    pub fn end_streamed_text(&mut self) {
        for rest in self.streamed.finish() {
            self.record(Entry::WireEvent(&rest), Actor::Engine);
        }
    }

    pub fn send_question(&mut self, request: ServerRequest) {
        let logged = to_json(&request.for_log());
        let entry = Entry::WireRequest(&logged);
        self.recorder
            .record(&entry.encode(), Actor::Wireward, request.call_id());
        let question = ToClient::Request(request);
        self.stage(question, logged.len(), IfUnlogged::Dropped);
    }

    /// Sends a message that needs no record, because the log has what it tells.
    pub fn send_unlogged(&mut self, message: ToClient) {
        let bytes = match &message {
            ToClient::Replayed(lines) => lines.len(),
            _ => size_of::<ForEditor>(),
        };
        self.stage(message, bytes, IfUnlogged::Dropped);
    }

    fn stage(&mut self, message: ToClient, bytes: usize, if_unlogged: IfUnlogged) {
        self.held_bytes += bytes;
        self.staged.push(Staged {
            message,
            if_unlogged,
        });
    }

    pub fn has_staged(&self) -> bool {
        !self.staged.is_empty()
    }

    /// Writes the records and releases the staged messages. If the write fails, only the replies go out.
    pub fn commit(&mut self) -> WriteStatus {
        let has_records = self.recorder.has_queued_records();
        let stored = self.recorder.write();
        match &stored {
            WriteStatus::Locked => {}
            // Replayed lines have no records, and a log that cannot be written can still be read.
            WriteStatus::Failed(error) if has_records => {
                let replies = self
                    .staged
                    .drain(..)
                    .filter_map(|staged| staged.unlogged(error));
                self.released.extend(replies);
            }
            WriteStatus::Failed(_) | WriteStatus::Written => {
                self.released
                    .extend(self.staged.drain(..).map(|staged| staged.message));
            }
        }
        stored
    }

    pub fn deliver_to(&mut self, client: &mut impl Client) {
        if self.staged.is_empty() {
            self.held_bytes = 0;
        }
        if self.is_closed || self.released.is_empty() {
            return self.released.clear();
        }
        if self.unsent_bytes == 0 {
            self.last_progress = Instant::now();
        }
        for message in self.released.drain(..) {
            client.deliver(message);
        }
        self.unsent_bytes = client.unsent_bytes();
    }

    /// Notes how much the client has yet to take. Returns whether it has taken some.
    pub fn note_unsent(&mut self, bytes: usize) -> bool {
        let has_taken_some = bytes < self.unsent_bytes;
        if has_taken_some {
            self.unsent_bytes = bytes;
            self.last_progress = Instant::now();
        }
        has_taken_some
    }

    /// Whether the log and the client have everything.
    pub fn is_flushed(&self) -> bool {
        !self.recorder.has_queued_records() && self.held_bytes + self.unsent_bytes == 0
    }

    pub fn is_congested(&self) -> bool {
        self.held_bytes + self.unsent_bytes > HIGH_WATER_BYTES
    }

    /// Returns when a client that takes nothing will have done so for `limit`.
    pub fn stalls_at(&self, limit: Duration) -> Option<Instant> {
        (self.unsent_bytes > 0).then(|| self.last_progress + limit)
    }

    /// From now on, messages are logged and then dropped.
    pub fn close(&mut self) {
        self.is_closed = true;
        self.unsent_bytes = 0;
    }
}

impl Staged {
    /// Returns what the client gets of this message when its record could not be written.
    fn unlogged(self, error: &RpcError) -> Option<ToClient> {
        let ToClient::Reply { id, result } = self.message else {
            return None;
        };
        let result = match self.if_unlogged {
            IfUnlogged::Dropped => return None,
            IfUnlogged::Unchanged => result,
            IfUnlogged::BecomesError => Err(error.clone()),
            IfUnlogged::BecomesBlock { request_id } => {
                Ok(HookResponse::block(&request_id, &error.message).to_value())
            }
        };
        Some(ToClient::Reply { id, result })
    }
}
