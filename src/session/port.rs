//! The session's port: what a client may ask, and what it is told. A front implements [`Client`] for its protocol.

use serde_json::{Value, json};

use super::checks::CheckRequest;
use crate::engine::{EditorRequest, ForEditor, Prompt};
use crate::policy::Mode;
use crate::wire::hook::HookRequest;
use crate::wire::initialize::Initialize;
use crate::wire::message::{self, RpcError, RpcResult};
use crate::wire::raw_event::RawEvent;
use crate::wire::server_request::ServerRequest;
use crate::wire::user_input::{InputParams, UserInput};

/// A front's connection to whoever drives the session.
pub(crate) trait Client {
    /// Waits for the next thing from the client, and meanwhile sends what has been delivered. It must be safe to
    /// cancel this. With `takes_more` false, the session has no room, and nothing new may be read.
    async fn next(&mut self, takes_more: bool) -> FromClient;

    /// Queues a message whose record is in the log. This must not wait.
    fn deliver(&mut self, message: ToClient);

    /// Says how much the client has yet to take. While that is much, the session slows the engine.
    fn unsent_bytes(&self) -> usize;

    /// Sends what is left, once the session has ended.
    async fn flush(&mut self);
}

#[derive(Debug)]
pub(crate) enum FromClient {
    /// Each gets one [`ToClient::Reply`] with the same id.
    Request {
        id: String,
        request: Request,
    },
    /// The client wants an event of its own judged. This does not wait in the queue.
    Hook {
        id: String,
        request: HookRequest,
    },
    /// A hook request that is too long or too deep to be read, and so must be blocked.
    HookPastLimit {
        id: String,
        reason: String,
    },
    /// A request that the front cannot read. The session logs the refusal. The id is null if it is not known.
    Unreadable {
        id: Value,
        error: RpcError,
    },
    /// The answer to a [`ToClient::Request`].
    Answer {
        id: String,
        result: RpcResult,
    },
    SetMode(Mode),
    /// A call of an editor's in which wireward has no part, such as the choice of a model.
    ForEngine(EditorRequest),
    /// The client has taken some output, or has sent something that needs no action.
    Progress,
    InputEnded,
    OutputClosed,
}

/// A request that takes its turn in the queue.
#[derive(Debug)]
pub(crate) enum Request {
    Initialize(Box<Initialize>),
    Prompt(Prompt),
    Steer(UserInput),
    SetPlanMode(bool),
    Replay,
    /// Runs the checks of `wireward run`.
    Verify(CheckRequest),
    Cancel,
}

#[derive(Debug)]
pub(crate) enum ToClient {
    Event(RawEvent),
    /// An approval, a question, a hook or a tool, which the client is to answer.
    Request(ServerRequest),
    Reply {
        id: Value,
        result: RpcResult,
    },
    /// The gate has stopped the prompt for this reason. The turn's events tell it too.
    PromptBlocked(String),
    /// Whole lines of an earlier turn's events.
    Replayed(Vec<u8>),
    ForEditor(Box<ForEditor>),
}

impl Request {
    /// The log keeps every front's requests in Wire's form.
    pub(super) fn for_log(&self, id: &str) -> String {
        match self {
            Self::Initialize(initialize) => message::request(id, "initialize", &initialize.raw),
            Self::Prompt(Prompt { input, .. }) => {
                message::request(id, "prompt", InputParams { user_input: input })
            }
            Self::Steer(user_input) => message::request(id, "steer", InputParams { user_input }),
            Self::SetPlanMode(enabled) => {
                message::request(id, "set_plan_mode", json!({"enabled": enabled}))
            }
            Self::Replay => message::request(id, "replay", ()),
            Self::Verify(checks) => message::request(id, "verify", checks),
            Self::Cancel => message::request(id, "cancel", ()),
        }
    }
}
