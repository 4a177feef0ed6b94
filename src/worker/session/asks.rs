//! Our requests to the client, and its answers.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{Activity, Worker};
use crate::os::threads::lock;
use crate::runlog::kind;
use crate::wire::event::RawEvent;
use crate::wire::message::{self, Outcome};
use crate::wire::params::str_of;
use crate::worker::gate::{ClientAsk, Note};

struct OpenAsk {
    reply: oneshot::Sender<Outcome>,
    action: Option<String>,
    is_tool_call: bool,
}

#[derive(Default)]
pub(super) struct Asks {
    open: HashMap<String, OpenAsk>,
    /// ApprovalSettings that the client has seen and has had no ApprovalResponse for.
    shown: HashSet<String>,
}

impl Asks {
    /// Dropping a request tells whoever waits that the client cannot answer.
    pub fn refuse_all(&mut self) {
        self.open.clear();
    }

    pub fn forget_withdrawn(&mut self) {
        self.open.retain(|_, ask| !ask.reply.is_closed());
    }

    /// Whether the engine's ApprovalResponse is for a request that the client saw.
    pub fn takes_echo(&mut self, payload: Value) -> bool {
        let id = str_of(&payload, "request_id").to_owned();
        // Kimi may have settled it by itself.
        if let Some(ask) = self.open.remove(&id) {
            _ = ask.reply.send(Ok(payload));
        }
        self.shown.remove(&id)
    }
}

impl Worker {
    pub(super) fn note(&mut self, note: Note) {
        match (note, &mut self.activity) {
            (Note::Record(kind, payload), _) => self.outbox.record_json(kind, "worker", &payload),
            (Note::Event(event), _) => self.send_event("worker", &event),
            (Note::Ask(ask), _) => self.ask_client(ask),
            // Kimi reports these after TurnEnd.
            (
                Note::Answered {
                    payload,
                    withdrawn: true,
                },
                Activity::Turn(turn),
            ) => turn.withdrawn_approvals.push(payload),
            (Note::Answered { payload, .. }, _) => self.announce_approval(payload),
        }
    }

    pub(super) fn announce_approval(&mut self, payload: Value) {
        if self.asks.shown.remove(str_of(&payload, "request_id")) {
            self.send_event("worker", &RawEvent::new("ApprovalResponse", payload));
        }
    }

    fn ask_client(
        &mut self,
        ClientAsk {
            id,
            params,
            action,
            reply,
        }: ClientAsk,
    ) {
        if self.input_is_file || self.input_has_ended || reply.is_closed() {
            return;
        }
        if params["type"] == "ApprovalRequest" {
            self.asks.shown.insert(id.clone());
        }
        self.outbox.request(&id, &params);
        self.asks.open.insert(
            id,
            OpenAsk {
                reply,
                action,
                is_tool_call: params["type"] == "ToolCallRequest",
            },
        );
    }

    /// An answer to nothing that is open, a late one for instance, changes nothing.
    pub(super) fn client_answered(&mut self, id: &str, outcome: Outcome) {
        let Some(ask) = self
            .asks
            .open
            .remove(id)
            .filter(|ask| !ask.reply.is_closed())
        else {
            return;
        };
        // A tool's result is logged by its ToolResult event, after any plugin has rewritten it.
        let record = if ask.is_tool_call && outcome.is_ok() {
            json!({"id": id}).to_string()
        } else {
            message::response(id, &outcome)
        };
        self.outbox.record_json(kind::RESPONSE, "client", &record);
        if let Some(action) = ask.action.filter(|_| {
            outcome
                .as_ref()
                .is_ok_and(|result| result["response"] == "approve_for_session")
        }) {
            for (id, sibling) in self
                .asks
                .open
                .extract_if(|_, other| other.action.as_ref() == Some(&action))
            {
                _ = sibling
                    .reply
                    .send(Ok(json!({"request_id": id, "response": "approve"})));
            }
            lock(&self.gate.approved_actions).insert(action.clone());
            self.remember(|state| _ = state.approved_actions.insert(action));
        }
        _ = ask.reply.send(outcome);
    }
}
