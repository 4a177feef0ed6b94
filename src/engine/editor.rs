//! What passes between an editor and Kimi Code. Editors use far more of ACP than Wire can say, so it travels as it came.

use serde_json::Value;
use tokio::sync::oneshot;

use crate::wire::message::RpcResult;

/// What an editor has said before its session starts.
#[derive(Debug)]
pub(crate) struct Editor {
    /// The parameters of its `initialize`.
    pub introduction: Value,
    /// The request that opens the session.
    pub opening: EditorRequest,
}

/// A request or a notification of the editor's.
#[derive(Debug, Clone)]
pub(crate) struct EditorRequest {
    pub id: Option<Value>,
    pub method: String,
    pub params: Value,
}

#[derive(Debug)]
pub(crate) enum ForEditor {
    /// The session is open and guarded. `result` answers the editor's opening request.
    Opened {
        session_id: String,
        result: Value,
    },

    Notification {
        method: String,
        params: Value,
    },
    Request {
        method: String,
        params: Value,
        reply: oneshot::Sender<RpcResult>,
    },
    Response {
        call: EditorRequest,
        result: RpcResult,
    },
    /// Kimi has answered a prompt. The editor gets the last such answer when the turn has ended.
    PromptAnswered(RpcResult),
}

impl EditorRequest {
    /// Returns the field that names a mode, if this call sets one.
    pub fn mode_field(&mut self) -> Option<&mut Value> {
        match self.method.as_str() {
            "session/set_mode" => self.params.get_mut("modeId"),
            "session/set_config_option" if self.params["configId"] == "mode" => {
                self.params.get_mut("value")
            }
            _ => None,
        }
    }
}
