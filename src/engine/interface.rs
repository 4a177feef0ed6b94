//! The messages between the worker and an engine.

use std::collections::{BTreeSet, VecDeque};

use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::wire::event::RawEvent;
use crate::wire::hook::HookRequest;
use crate::wire::message::{Outcome, RpcError};
use crate::wire::params::{InitializeParams, rejection_message, str_of, tool_error};

pub(super) type Commands = mpsc::Receiver<Command>;

#[derive(Debug)]
pub(crate) enum Command {
    /// Answered by one [`Output::Reply`] with the same ticket.
    Request(u64, Action),
    /// Ends the running prompt or replay, if there is one.
    Cancel,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// Always comes first, and never during a turn.
    Initialize(Box<Handshake>),
    Prompt(Value),
    Steer(Value),
    SetPlanMode(bool),
    /// Only for a session that is older than its log.
    Replay,
}

#[derive(Debug, Clone)]
pub(crate) struct Handshake {
    pub params: InitializeParams,
    /// The same as the client wrote it, with any fields that we do not know.
    pub raw: Value,
    /// The hook events that the worker wants to be asked about.
    pub events: BTreeSet<String>,
    /// Something may stop a tool call, so the engine must not let one past unasked.
    pub gated: bool,
    /// Chaos mode is on, and will stay on for this run.
    pub chaos: bool,
}

impl Handshake {
    /// Nothing would stop a call, so the engine may approve them all itself.
    pub fn approves_alone(&self) -> bool {
        self.chaos && !self.gated
    }
}

#[derive(Debug)]
pub(crate) enum Output {
    Event(RawEvent),
    Reply(u64, Outcome),
    Hook(Box<HookCall>),
    Ask(Box<Ask>),
    /// A line of the engine's own replay, to send and not to log.
    Replayed(String),
    /// Something odd that did not stop the engine.
    Warning(String),
    /// The last output.
    Died(String),
}

/// An event for the gate to judge. Dropping `reply` blocks.
#[derive(Debug)]
pub(crate) struct HookCall {
    pub request: HookRequest,
    /// How many hooks of the engine's own config run beside ours. If ours allow, the engine reports the result.
    pub engine_hooks: usize,
    /// Why the call must be blocked, whatever hooks say.
    pub veto: Option<String>,
    /// The call needs approval, and this is the engine's only way to wait for it.
    pub needs_approval: bool,
    /// How long the engine waits for the verdict, if not for ever.
    pub deadline: Option<std::time::Duration>,
    /// Cancelled when the engine no longer waits.
    pub withdrawn: CancellationToken,
    pub reply: oneshot::Sender<Passage>,
}

impl HookCall {
    pub(super) fn new(
        request: HookRequest,
        withdrawn: CancellationToken,
    ) -> (Box<Self>, impl Future<Output = Passage> + use<>) {
        let (reply, answer) = oneshot::channel();
        let call = Self {
            request,
            engine_hooks: 0,
            veto: None,
            needs_approval: false,
            deadline: None,
            withdrawn,
            reply,
        };
        (call.into(), async {
            answer
                .await
                .unwrap_or_else(|_| Passage::Block("wireward gave no verdict on this call.".into()))
        })
    }
}

/// The gate's last word on an event.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Passage {
    Allow,
    Block(String),
    /// An approval was refused, with this feedback. With none, the turn should end.
    Reject(String),
}

impl Passage {
    /// What the model is told, unless the event is allowed.
    pub fn refusal(&self) -> Option<String> {
        match self {
            Self::Allow => None,
            Self::Block(reason) => Some(reason.clone()),
            Self::Reject(feedback) => Some(rejection_message(feedback)),
        }
    }

    /// The `return_value` of a call that was stopped.
    pub(super) fn tool_error(&self) -> Option<Value> {
        let brief = match self {
            Self::Reject(feedback) if feedback.is_empty() => "Rejected by user".into(),
            Self::Reject(feedback) => format!("Rejected: {feedback}"),
            _ => "Hook blocked".into(),
        };
        self.refusal().map(|message| tool_error(&message, &brief))
    }

    /// Reads the answer to an ApprovalRequest. Only an explicit yes allows.
    pub fn of_approval(answer: &Outcome) -> Self {
        match answer {
            Ok(result)
                if matches!(
                    str_of(result, "response"),
                    "approve" | "approve_for_session"
                ) =>
            {
                Self::Allow
            }
            Ok(result) => Self::Reject(str_of(result, "feedback").into()),
            Err(_) => Self::Reject(String::new()),
        }
    }
}

/// A request for the client: an approval, a question or an external tool. Dropping `reply` refuses it.
#[derive(Debug)]
pub(crate) struct Ask {
    pub id: String,
    /// `{type, payload}`.
    pub params: Value,
    /// The engine itself sends the ApprovalResponse event for what it is answered.
    pub echoed: bool,
    pub withdrawn: CancellationToken,
    pub reply: oneshot::Sender<Outcome>,
}

impl Ask {
    pub(super) fn new(
        kind: &str,
        payload: Value,
        withdrawn: CancellationToken,
    ) -> (Box<Self>, impl Future<Output = Outcome> + use<>) {
        let (reply, answer) = oneshot::channel();
        let id = str_of(&payload, "id").to_owned();
        let ask = Self {
            id,
            params: json!({"type": kind, "payload": payload}),
            echoed: false,
            withdrawn,
            reply,
        };
        (ask.into(), async {
            answer.await.unwrap_or_else(|_| {
                Err(RpcError::internal(
                    "The request was withdrawn before it was answered.",
                ))
            })
        })
    }

    /// A background agent's request outlives the turn.
    pub fn is_background(&self) -> bool {
        self.params["payload"]["source_kind"] == "background_agent"
    }
}

/// An engine's way out. Pushing never waits; an engine takes no new work until the backlog is clear,
/// so a slow client slows it while commands still get in.
pub(super) struct Outlet {
    sender: mpsc::Sender<Output>,
    backlog: VecDeque<Output>,
}

impl Outlet {
    pub fn new(sender: mpsc::Sender<Output>) -> Self {
        Self {
            sender,
            backlog: VecDeque::new(),
        }
    }

    pub fn sender(&self) -> mpsc::Sender<Output> {
        self.sender.clone()
    }

    pub fn push(&mut self, output: Output) {
        match self.backlog.is_empty().then(|| self.sender.try_reserve()) {
            Some(Ok(room)) => room.send(output),
            _ => self.backlog.push_back(output),
        }
    }

    pub fn event(&mut self, event: RawEvent) {
        self.push(Output::Event(event));
    }

    pub fn is_clear(&self) -> bool {
        self.backlog.is_empty()
    }

    /// Waits until the backlog is clear. Safe to cancel.
    pub async fn drain(&mut self) {
        while !self.backlog.is_empty() {
            let room = self.sender.reserve().await;
            if let (Some(output), Ok(room)) = (self.backlog.pop_front(), room) {
                room.send(output);
            }
        }
    }
}
