//! The messages between the session and an engine.

use std::collections::BTreeSet;

use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::editor::{EditorRequest, ForEditor};
use super::for_gate::{ClientAnswer, ClientRequest, HookEvent};
use crate::policy::Decision;
use crate::runlog::entry::Entry;
use crate::wire::initialize::Initialize;
use crate::wire::message::{RpcError, RpcResult};
use crate::wire::raw_event::RawEvent;
use crate::wire::user_input::UserInput;

/// A number that stands for one open request. A client's ids may repeat, and tickets do not.
pub(crate) type Ticket = u64;

pub(super) type Commands = mpsc::Receiver<Command>;

#[derive(Debug)]
pub(crate) enum Command {
    /// The engine answers with one [`Output::Reply`] that has the same ticket.
    Request(Ticket, EngineRequest),
    /// Ends the running prompt or replay, if there is one, and any background work that the engine can stop.
    Cancel,
    /// Only Kimi Code gets these, and only if the client is an editor.
    Editor(Box<EditorRequest>),
}

#[derive(Debug)]
pub(crate) enum EngineRequest {
    /// This always comes first, and never during a turn.
    Initialize(Box<Handshake>),
    Prompt(Prompt),
    Steer(UserInput),
    SetPlanMode(bool),
    /// This is sent only to an engine that replays its own history.
    Replay,
}

#[derive(Debug, Default)]
pub(crate) struct Prompt {
    /// What the hooks judge and the log keeps.
    pub input: UserInput,
    /// An editor's own parameters, which Kimi gets in place of the last part of `input`.
    pub original: Option<Value>,
}

impl From<UserInput> for Prompt {
    fn from(input: UserInput) -> Self {
        Self {
            input,
            original: None,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Handshake {
    pub initialize: Initialize,
    /// The hook events that the engine must bring to the gate.
    pub events: BTreeSet<String>,
    /// Whether something may stop a tool call, so that the engine must not run one without asking.
    pub may_block_calls: bool,
    /// Whether chaos mode is on, and will stay on for this run.
    pub is_chaos_fixed: bool,
}

impl Handshake {
    /// Whether nothing would stop a call, so that the engine may approve them all itself.
    pub fn allows_auto_approval(&self) -> bool {
        self.is_chaos_fixed && !self.may_block_calls
    }
}

#[derive(Debug)]
pub(crate) enum Output {
    Event(RawEvent),
    Reply(Ticket, RpcResult),
    Hook(Box<PendingHook>),
    Client(Box<PendingClientRequest>),
    /// A line of the engine's own replay. It is sent to the client and not logged.
    Replayed(String),
    ForEditor(Box<ForEditor>),
    /// Something for the log alone.
    Record(Box<Entry<'static>>),
    /// Something odd that did not stop the engine.
    Warning(String),
    /// The engine's own id for the session, where that is not the client's.
    SessionId(String),
    /// Whether the engine now has work that no prompt waits for, and that a cancel would stop.
    WorksAlone(bool),
    /// Why the engine has stopped. No output follows.
    Failed(String),
}

/// An event for the gate to judge. Dropping `reply` means that there is no decision.
#[derive(Debug)]
pub(crate) struct PendingHook {
    pub event: HookEvent,
    /// This is cancelled when the engine no longer waits.
    pub withdrawn: CancellationToken,
    pub reply: oneshot::Sender<Decision>,
}

impl Output {
    /// Returns the output that takes an event to the gate, and the future of its decision.
    pub(super) fn for_gate(
        event: HookEvent,
        withdrawn: CancellationToken,
    ) -> (Self, impl Future<Output = Decision> + use<>) {
        let (reply, answer) = oneshot::channel();
        let no_verdict = Decision::on_failure(
            &event.request.event,
            "wireward gave no verdict on this call.",
        );
        let pending = PendingHook {
            event,
            withdrawn,
            reply,
        };
        (Self::Hook(pending.into()), async {
            answer.await.unwrap_or(no_verdict)
        })
    }

    /// Returns the output that takes a request to the client, and the future of its answer.
    pub(super) fn for_client(
        asked: ClientRequest,
        withdrawn: CancellationToken,
    ) -> (Self, impl Future<Output = ClientAnswer> + use<>) {
        let (reply, answer) = oneshot::channel();
        let no_answer = Err(RpcError::internal(
            "The request was withdrawn before it was answered.",
        ))
        .into();
        let pending = PendingClientRequest {
            asked,
            withdrawn,
            reply,
        };
        (Self::Client(pending.into()), async {
            answer.await.unwrap_or(no_answer)
        })
    }
}

/// Dropping `reply` refuses the request.
#[derive(Debug)]
pub(crate) struct PendingClientRequest {
    pub asked: ClientRequest,
    /// This is cancelled when the engine no longer waits.
    pub withdrawn: CancellationToken,
    pub reply: oneshot::Sender<ClientAnswer>,
}
