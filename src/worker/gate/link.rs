//! How the gate, running on a task of its own, reaches whoever owns the log and the client.

use serde::Serialize;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::wire::event::RawEvent;
use crate::wire::message::{Outcome, to_json};

#[derive(Debug)]
pub(crate) enum Note {
    /// A record for the log: its kind, and its payload as JSON text.
    Record(&'static str, String),
    Event(RawEvent),
    Ask(ClientAsk),
    /// The payload of the ApprovalResponse for a request that the client was shown.
    Answered {
        payload: Value,
        withdrawn: bool,
    },
}

/// A request for the client. `reply` is dropped if the client cannot answer.
#[derive(Debug)]
pub(crate) struct ClientAsk {
    pub id: String,
    pub params: Value,
    /// The action that `approve_for_session` would cover, if it may cover any.
    pub action: Option<String>,
    pub reply: oneshot::Sender<Outcome>,
}

#[derive(Debug, Clone)]
pub(crate) struct Link {
    pub notes: mpsc::Sender<Note>,
    /// The event belongs to a Wire client's session, so the client hears of it and can be asked.
    pub has_client: bool,
    pub withdrawn: CancellationToken,
}

impl Link {
    pub async fn note(&self, note: Note) {
        // If the owner has gone, so has whoever waited for the verdict.
        _ = self.notes.send(note).await;
    }

    pub async fn record(&self, kind: &'static str, payload: impl Serialize) {
        self.note(Note::Record(kind, to_json(&payload))).await;
    }

    pub async fn event(&self, kind: &str, payload: Value) {
        self.note(Note::Event(RawEvent::new(kind, payload))).await;
    }

    /// The client's answer, or `None` if there can be none.
    pub async fn ask(&self, id: &str, params: Value, action: Option<String>) -> Option<Outcome> {
        if !self.has_client {
            return None;
        }
        let (reply, answer) = oneshot::channel();
        self.note(Note::Ask(ClientAsk {
            id: id.to_owned(),
            params,
            action,
            reply,
        }))
        .await;
        answer.await.ok()
    }

    /// Runs `work` to its end, or drops it and returns `None` when the event is withdrawn.
    pub async fn unless_withdrawn<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.withdrawn.cancelled() => None,
            result = work => Some(result),
        }
    }
}
