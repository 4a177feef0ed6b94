//! How the gate, which runs on a task of its own, reaches whoever owns the log and the client.

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::runlog::entry::{EncodedEntry, Entry};
use crate::wire::approval::ApprovalResponse;
use crate::wire::message::RpcResult;
use crate::wire::raw_event::RawEvent;
use crate::wire::server_request::ServerRequest;

/// The reason that is given when an event is withdrawn while it is being judged.
pub(super) const WITHDRAWN: &str = "Cancelled before a verdict was reached.";

/// What the gate asks its owner to do.
#[derive(Debug)]
pub(crate) enum GateMessage {
    Record {
        entry: EncodedEntry<'static>,
        call_id: Option<String>,
    },
    SendEvent(RawEvent),
    AskClient(ClientQuestion),
    /// The client must be sent this ApprovalResponse event, if it was shown the request.
    ApprovalSettled {
        response: ApprovalResponse,
        is_withdrawn: bool,
    },
}

/// A request for the client. `reply` is dropped if the client cannot answer.
#[derive(Debug)]
pub(crate) struct ClientQuestion {
    pub request: ServerRequest,
    /// The key of what an answer of `approve_for_session` would cover, if it may cover anything.
    pub session_key: Option<String>,
    pub reply: oneshot::Sender<RpcResult>,
}

/// The gate's connection to its owner, for the time that it takes to judge one event.
#[derive(Debug)]
pub(crate) struct CallerLink {
    pub messages: mpsc::Sender<GateMessage>,
    /// Whether the event belongs to a Wire client's session, so that the client hears of it and can be asked.
    pub can_ask_client: bool,
    /// The id of the tool call that the event is about. The records are labelled with it.
    pub call_id: Option<String>,
    /// This is cancelled when nobody waits for the decision any more.
    pub withdrawn: CancellationToken,
}

impl CallerLink {
    pub(super) async fn send(&self, message: GateMessage) {
        // If the owner has gone, so has whoever waited for the decision.
        _ = self.messages.send(message).await;
    }

    pub async fn record(&self, entry: Entry<'_>) {
        self.send(GateMessage::Record {
            entry: entry.encode().into_owned(),
            call_id: self.call_id.clone(),
        })
        .await;
    }

    /// Returns the client's answer, or `None` if there can be none.
    pub async fn ask_client(
        &self,
        request: ServerRequest,
        session_key: Option<String>,
    ) -> Option<RpcResult> {
        if !self.can_ask_client {
            return None;
        }
        let (reply, answer) = oneshot::channel();
        self.send(GateMessage::AskClient(ClientQuestion {
            request,
            session_key,
            reply,
        }))
        .await;
        answer.await.ok()
    }

    pub(super) fn is_withdrawn(&self) -> bool {
        self.withdrawn.is_cancelled()
    }

    /// Runs `work` to its end. If the event is withdrawn first, this drops `work` and returns `None`.
    pub async fn unless_withdrawn<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.withdrawn.cancelled() => None,
            result = work => Some(result),
        }
    }
}
