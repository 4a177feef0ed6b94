//! The only way to the client: a message is staged with its record, and released once the record is written.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::runlog::{LogError, RunLog, kind};
use crate::wire::event::RawEvent;
use crate::wire::hook::HookRequest;
use crate::wire::line::append_escaped;
use crate::wire::message::{self, Outcome, RpcError, to_json};

/// With this much unsent, nothing more is taken from the engine or a replay.
const HIGH_WATER_BYTES: usize = 64 << 10;

/// A record that no message waits on is written after this long, unless a later write takes it along.
const LAZY_WRITE: Duration = Duration::from_millis(5);

/// Stands for one open request of the client's. Ids may repeat; tickets do not.
pub(super) type Ticket = u64;

/// A reply that must not go out as it is unless it has been logged.
pub(super) enum Binding {
    No,
    /// It becomes an error.
    TurnResult,
    /// It becomes a block of the hook request with this id.
    GateVerdict(String),
}

pub(super) struct Outbox {
    log: RunLog,
    write_due: Option<Instant>,
    /// The one table of open requests. Removing an entry is the only way to reply.
    open: HashMap<Ticket, Value>,
    last_ticket: Ticket,
    staged: Vec<u8>,
    /// The staged replies, which go out even if the log fails.
    staged_replies: Vec<(Value, Outcome, Binding)>,
    ready: Vec<u8>,
    sent: usize,
    /// When the client last took output, or had none to take.
    progress: Instant,
    is_closed: bool,
}

impl Outbox {
    pub fn new(log: RunLog) -> Self {
        let (open, progress) = (HashMap::new(), Instant::now());
        Self {
            log,
            write_due: None,
            open,
            last_ticket: 0,
            staged: Vec::new(),
            staged_replies: Vec::new(),
            ready: Vec::new(),
            sent: 0,
            progress,
            is_closed: false,
        }
    }

    pub fn record(&mut self, kind: &str, actor: &str, payload: &impl serde::Serialize) {
        self.record_json(kind, actor, &to_json(payload));
    }

    pub fn record_json(&mut self, kind: &str, actor: &str, payload: &str) {
        self.log.queue(kind, actor, payload);
        self.write_due
            .get_or_insert_with(|| Instant::now() + LAZY_WRITE);
    }

    pub fn write_due(&self) -> Option<Instant> {
        self.write_due
    }

    /// A ticket that no reply is owed for.
    pub fn ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        self.last_ticket
    }

    pub fn accept(&mut self, id: Value) -> Ticket {
        let ticket = self.ticket();
        self.open.insert(ticket, id);
        ticket
    }

    pub fn reply(&mut self, ticket: Ticket, outcome: Outcome) {
        self.reply_binding(ticket, outcome, Binding::No);
    }

    pub fn reply_binding(&mut self, ticket: Ticket, outcome: Outcome, binding: Binding) {
        if let Some(id) = self.open.remove(&ticket) {
            let line = message::response(&id, &outcome);
            self.log.queue(kind::RESPONSE, "worker", &line);
            push_line(&mut self.staged, &line);
            self.staged_replies.push((id, outcome, binding));
        }
    }

    pub fn open_tickets(&self) -> Vec<Ticket> {
        let mut tickets: Vec<_> = self.open.keys().copied().collect();
        tickets.sort_unstable();
        tickets
    }

    pub fn owes_replies(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn event(&mut self, actor: &str, event: &RawEvent) {
        self.log.queue(kind::WIRE_EVENT, actor, event.params());
        push_line(&mut self.staged, event.line());
    }

    pub fn request(&mut self, id: &str, params: &Value) {
        // A HookRequest's payload is in the log already, and may hold output that a plugin would mask.
        let payload = &params["payload"];
        let heading = || json!({"id": id, "subscription_id": payload["subscription_id"], "event": payload["event"]});
        let shortened = (params["type"] == "HookRequest")
            .then(|| json!({"type": "HookRequest", "payload": heading()}));
        self.record(
            kind::WIRE_REQUEST,
            "worker",
            shortened.as_ref().unwrap_or(params),
        );
        push_line(&mut self.staged, &message::request(id, "request", params));
    }

    /// Whole lines that are in a log already.
    pub fn replayed(&mut self, lines: &[u8]) {
        self.staged.extend_from_slice(lines);
    }

    pub fn has_staged(&self) -> bool {
        !self.staged.is_empty()
    }

    pub fn has_unwritten_records(&self) -> bool {
        self.log.has_queued()
    }

    /// Writes the records and releases the messages. If the log fails, only the replies go out.
    pub fn commit(&mut self, sync: bool) -> Result<(), LogError> {
        self.write_due = None;
        let written = if sync {
            self.log.sync()
        } else {
            self.log.flush()
        };
        if let Err(error) = &written {
            self.staged.clear();
            for (id, outcome, binding) in self.staged_replies.drain(..) {
                let outcome = match binding {
                    Binding::No => outcome,
                    Binding::TurnResult => Err(RpcError::internal(error)),
                    Binding::GateVerdict(request_id) => {
                        Ok(HookRequest::response(&request_id, true, &error.to_string()))
                    }
                };
                push_line(&mut self.staged, &message::response(id, &outcome));
            }
        }
        self.staged_replies.clear();
        if self.unsent().is_empty() {
            self.progress = Instant::now();
        }
        if !self.is_closed {
            self.ready.drain(..std::mem::take(&mut self.sent));
            append_escaped(&mut self.ready, &self.staged);
        }
        self.staged.clear();
        self.staged.shrink_to(4 * HIGH_WATER_BYTES);
        written
    }

    pub fn unsent(&self) -> &[u8] {
        &self.ready[self.sent..]
    }

    pub fn was_sent(&mut self, count: usize) {
        self.sent += count;
        self.progress = Instant::now();
        if self.unsent().is_empty() {
            self.sent = 0;
            self.ready.clear();
            self.ready.shrink_to(4 * HIGH_WATER_BYTES);
        }
    }

    pub fn is_congested(&self) -> bool {
        self.staged.len() + self.unsent().len() > HIGH_WATER_BYTES
    }

    /// When a client that takes nothing will have done so for `patience`.
    pub fn stalls_at(&self, patience: Duration) -> Option<Instant> {
        (!self.unsent().is_empty()).then(|| self.progress + patience)
    }

    /// From now on messages are logged and dropped.
    pub fn close(&mut self) {
        (self.is_closed, self.sent, self.ready) = (true, 0, Vec::new());
    }
}

fn push_line(buffer: &mut Vec<u8>, line: &str) {
    buffer.extend_from_slice(line.as_bytes());
    buffer.push(b'\n');
}
