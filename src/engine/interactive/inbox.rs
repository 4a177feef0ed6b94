//! What reaches a conversation from Kimi, and what it asks of the front.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::permits::Allowed;
use crate::call::ToolCall;
use crate::engine::hook_relay::RelayedHook;
use crate::wire::user_input::UserInput;

pub(super) enum Work {
    Hook(RelayedHook),
    /// Kimi is about to run or write something for which there is no permit. The error is the reason to refuse.
    Unannounced {
        call: Arc<ToolCall>,
        reply: oneshot::Sender<Result<Allowed, String>>,
    },
}

/// A prompt that the user has given to Kimi. The front passes it to the session, which must have a turn for it.
pub(crate) struct TypedPrompt {
    pub input: UserInput,
    /// This gets the reason if the session does not let the turn begin.
    pub refusal: oneshot::Sender<String>,
}
