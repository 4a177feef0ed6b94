//! The only way to the client. A message is staged with its record, and released once the record is written.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::recorder::{Recorder, WriteStatus};
use crate::engine::Ticket;
use crate::runlog::entry::{Actor, Entry};
use crate::wire::event_view::is_hook_event;
use crate::wire::hook::HookResponse;
use crate::wire::json::to_json;
use crate::wire::line::append_escaped;
use crate::wire::message::{self, RpcError, RpcResult};
use crate::wire::raw_event::RawEvent;
use crate::wire::server_request::ServerRequest;

/// With this much unsent, nothing more is taken from the engine or from a replay.
const HIGH_WATER_BYTES: usize = 64 << 10;
/// A buffer that one huge message has grown is shrunk back to this size.
const KEPT_BUFFER_BYTES: usize = 4 * HIGH_WATER_BYTES;

/// What becomes of a reply if its record cannot be written.
pub(super) enum IfUnlogged {
    Unchanged,
    BecomesError,
    /// The reply becomes a block of the hook request with this id.
    BecomesBlock {
        request_id: String,
    },
}

struct StagedReply {
    id: Value,
    result: RpcResult,
    if_unlogged: IfUnlogged,
}

pub(super) struct Outbox {
    pub recorder: Recorder,
    pub sends_hook_events: bool,
    /// The JSON-RPC id of each request that the client has open. Removing an entry is the only way to reply.
    open_requests: BTreeMap<Ticket, Value>,
    last_ticket: Ticket,
    /// The lines whose records have not been written yet.
    staged: Vec<u8>,
    /// The replies among the staged lines. They go out even if the log fails.
    staged_replies: Vec<StagedReply>,
    released: SendBuffer,
}

/// The bytes that the client may have.
struct SendBuffer {
    bytes: Vec<u8>,
    sent: usize,
    /// When the client last took output, or had none to take.
    last_progress: Instant,
    is_closed: bool,
}

impl SendBuffer {
    fn unsent(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    fn append(&mut self, lines: &[u8]) {
        if self.is_closed || lines.is_empty() {
            return;
        }
        if self.unsent().is_empty() {
            self.last_progress = Instant::now();
        }
        self.bytes.drain(..self.sent);
        self.sent = 0;
        append_escaped(&mut self.bytes, lines);
    }

    fn clear(&mut self) {
        self.sent = 0;
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BUFFER_BYTES);
    }
}

impl Outbox {
    pub fn new(recorder: Recorder, sends_hook_events: bool) -> Self {
        let released = SendBuffer {
            bytes: Vec::new(),
            sent: 0,
            last_progress: Instant::now(),
            is_closed: false,
        };
        Self {
            recorder,
            sends_hook_events,
            open_requests: BTreeMap::new(),
            last_ticket: 0,
            staged: Vec::new(),
            staged_replies: Vec::new(),
            released,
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
        self.stage(&line);
        self.staged_replies.push(StagedReply {
            id,
            result,
            if_unlogged,
        });
    }

    pub fn fail_open_requests(&mut self, error: &RpcError) {
        while let Some(ticket) = self.open_requests.keys().next() {
            self.reply(*ticket, Err(error.clone()));
        }
    }

    pub fn send_event(&mut self, event: &RawEvent, actor: Actor) {
        self.recorder.record(
            &Entry::WireEvent(event.params()).encode(),
            actor,
            event.call_id().as_deref(),
        );
        if !event.is_log_only && (self.sends_hook_events || !is_hook_event(event.params())) {
            self.stage(event.line());
        }
    }

    pub fn send_request(&mut self, request: &ServerRequest) {
        let logged = to_json(&request.for_log());
        self.recorder.record(
            &Entry::WireRequest(&logged).encode(),
            Actor::Wireward,
            request.call_id(),
        );
        self.stage(&request.to_line());
    }

    /// Sends whole lines that get no record, because they are replayed or are for an editor.
    pub fn send_unlogged(&mut self, lines: &[u8]) {
        self.staged.extend_from_slice(lines);
    }

    fn stage(&mut self, line: &str) {
        self.staged.extend_from_slice(line.as_bytes());
        self.staged.push(b'\n');
    }

    pub fn has_staged(&self) -> bool {
        !self.staged.is_empty()
    }

    /// Writes the records and releases the staged messages. If the write fails, only the replies go out.
    pub fn commit(&mut self) -> WriteStatus {
        let has_records = self.recorder.has_queued_records();
        let stored = self.recorder.write();
        match &stored {
            WriteStatus::Locked => return stored,
            // Replayed lines have no records, and a log that cannot be written can still be read.
            WriteStatus::Failed(error) if has_records => self.keep_only_replies(error),
            WriteStatus::Failed(_) | WriteStatus::Written => {}
        }
        self.released.append(&self.staged);
        self.staged_replies.clear();
        self.staged.clear();
        self.staged.shrink_to(KEPT_BUFFER_BYTES);
        stored
    }

    fn keep_only_replies(&mut self, error: &RpcError) {
        self.staged.clear();
        for reply in std::mem::take(&mut self.staged_replies) {
            let result = match reply.if_unlogged {
                IfUnlogged::Unchanged => reply.result,
                IfUnlogged::BecomesError => Err(error.clone()),
                IfUnlogged::BecomesBlock { request_id } => {
                    Ok(HookResponse::block(&request_id, &error.message).to_value())
                }
            };
            self.stage(&message::response(reply.id, &result));
        }
    }

    pub fn unsent(&self) -> &[u8] {
        self.released.unsent()
    }

    pub fn mark_sent(&mut self, count: usize) {
        self.released.sent += count;
        self.released.last_progress = Instant::now();
        if self.unsent().is_empty() {
            self.released.clear();
        }
    }

    pub fn is_congested(&self) -> bool {
        self.staged.len() + self.unsent().len() > HIGH_WATER_BYTES
    }

    /// Returns when a client that takes nothing will have done so for `limit`.
    pub fn stalls_at(&self, limit: Duration) -> Option<Instant> {
        if self.unsent().is_empty() {
            return None;
        }
        Some(self.released.last_progress + limit)
    }

    /// From now on, messages are logged and then dropped.
    pub fn close(&mut self) {
        self.released.is_closed = true;
        self.released.clear();
    }
}
