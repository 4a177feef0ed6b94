//! What the Kimi Code engine shares with the front when the client is an editor.
//!
//! The session still sees a Wire client, and so judges and logs as always. The editor's own messages pass it by.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::os::threads::lock;
use crate::wire::message::{self, RpcError, RpcResult, new_id};

const CALL_QUEUE_LENGTH: usize = 256;

/// A request or a notification of the editor's.
#[derive(Debug, Clone)]
pub(crate) struct EditorCall {
    pub id: Option<Value>,
    pub method: String,
    pub params: Value,
}

#[derive(Debug)]
pub(crate) struct Editor {
    /// The parameters of the editor's `initialize`.
    pub(super) introduction: Value,
    /// The request that opens the session.
    pub(super) opening: EditorCall,
    calls: mpsc::Sender<EditorCall>,
    pub(super) call_receiver: Mutex<Option<mpsc::Receiver<EditorCall>>>,
    pub state: Mutex<EditorState>,
    awaited: Mutex<HashMap<String, oneshot::Sender<RpcResult>>>,
}

#[derive(Debug, Default)]
pub(crate) struct EditorState {
    /// Kimi's id for the session, once it is open.
    pub session_id: Option<String>,
    /// Kimi's own words, if it has refused to open the session.
    pub opening_error: Option<RpcError>,
    /// The parameters of the editor's prompt, until they have gone to Kimi.
    pub prompt: Option<Value>,
    pub prompt_response: Option<RpcResult>,
    /// The mode that the editor has chosen, if it is one in which Kimi would stop asking.
    pub permissive_mode: Option<PermissiveMode>,
    /// The mode that the editor has last asked for. If it allows more, it applies only once Kimi has agreed.
    pub requested_mode: Option<PermissiveMode>,
    /// The latest calls' ids as the editor knows them.
    pub(super) call_ids: VecDeque<String>,
    /// The messages for the editor that wait until the log has what they tell.
    pub(super) unsent: Vec<Value>,
}

/// These are ordered by how much they allow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PermissiveMode {
    /// Only what a rule or a hook asks about needs an approval.
    Auto,
    /// This is chaos mode.
    Yolo,
}

impl PermissiveMode {
    pub(super) fn id(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Yolo => "yolo",
        }
    }
}

impl EditorCall {
    /// Returns the field that names a mode, if this call sets one.
    pub(super) fn mode_field(&mut self) -> Option<&mut Value> {
        match self.method.as_str() {
            "session/set_mode" => self.params.get_mut("modeId"),
            "session/set_config_option" if self.params["configId"] == "mode" => {
                self.params.get_mut("value")
            }
            _ => None,
        }
    }
}

impl Editor {
    pub fn new(introduction: Value, opening: EditorCall) -> Self {
        let (calls, receiver) = mpsc::channel(CALL_QUEUE_LENGTH);
        Self {
            introduction,
            opening,
            calls,
            call_receiver: Some(receiver).into(),
            state: Mutex::default(),
            awaited: Mutex::default(),
        }
    }

    pub fn session_id(&self) -> Option<String> {
        lock(&self.state).session_id.clone()
    }

    pub fn permissive_mode(&self) -> Option<PermissiveMode> {
        lock(&self.state).permissive_mode
    }

    /// Passes a call on to Kimi. A mode in which Kimi would stop asking is kept from it, because its permission
    /// requests are the second check on MCP tools.
    pub fn relay(&self, mut call: EditorCall) -> Result<(), RpcError> {
        let mut state = lock(&self.state);
        let mut requested = state.requested_mode;
        if let Some(mode) = call.mode_field() {
            let permissive = [PermissiveMode::Auto, PermissiveMode::Yolo]
                .into_iter()
                .find(|known| *mode == known.id());
            if permissive.is_some() {
                *mode = "default".into();
            }
            if *mode == "default" || *mode == "plan" {
                requested = permissive;
            }
        }
        state.permissive_mode = state.permissive_mode.min(requested);
        self.calls
            .try_send(call)
            .map_err(|_| RpcError::internal("Kimi Code has stopped taking requests."))?;
        state.requested_mode = requested;
        Ok(())
    }

    /// Applies or forgets the mode that the editor has asked for.
    pub(super) fn mode_answered(&self, is_accepted: bool) {
        let mut state = lock(&self.state);
        if is_accepted {
            state.permissive_mode = state.requested_mode;
        } else {
            state.requested_mode = state.permissive_mode;
        }
    }

    /// ACP's id for a call is the model's, after the number of the turn. A subagent's call has none yet.
    pub fn acp_call_id(&self, model_id: &str) -> String {
        let state = lock(&self.state);
        let known = state
            .call_ids
            .iter()
            .find(|id| id.split_once(':').is_some_and(|(_, id)| id == model_id));
        known.cloned().unwrap_or_else(|| model_id.to_owned())
    }

    /// Makes a request for the editor, and the future of its answer. Kimi's own ids are numbers, and these are not.
    pub fn request(
        &self,
        method: &str,
        params: Value,
    ) -> (Value, impl Future<Output = RpcResult> + use<>) {
        let id = new_id();
        let (reply, answer) = oneshot::channel();
        let mut awaited = lock(&self.awaited);
        awaited.retain(|_, reply| !reply.is_closed());
        awaited.insert(id.clone(), reply);
        let request =
            serde_json::json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        (request, async {
            answer
                .await
                .unwrap_or_else(|_| Err(RpcError::internal("The editor has gone.")))
        })
    }

    /// Hands over the editor's answer, if it is to a request of this session's.
    pub fn answer(&self, id: &str, result: &RpcResult) {
        // Whoever asked may have stopped waiting.
        if let Some(reply) = lock(&self.awaited).remove(id) {
            _ = reply.send(result.clone());
        }
    }

    pub(super) fn send(&self, message: Value) {
        lock(&self.state).unsent.push(message);
    }

    pub(super) fn ask(
        &self,
        method: &str,
        params: Value,
    ) -> impl Future<Output = RpcResult> + use<> {
        let (request, answer) = self.request(method, params);
        self.send(request);
        answer
    }

    pub(super) fn respond(&self, id: &Value, result: &RpcResult) {
        self.send(message::response_value(id, result));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mode_allows_more_only_once_kimi_has_agreed_and_less_at_once() {
        let set_mode = |mode: &str| EditorCall {
            id: Some(1.into()),
            method: "session/set_mode".into(),
            params: json!({"modeId": mode}),
        };
        let editor = Editor::new(Value::Null, set_mode("default"));
        for (is_accepted, expected) in [(false, None), (true, Some(PermissiveMode::Yolo))] {
            editor.relay(set_mode("yolo")).unwrap();
            assert_eq!(editor.permissive_mode(), None);
            editor.mode_answered(is_accepted);
            assert_eq!(editor.permissive_mode(), expected);
        }
        editor.relay(set_mode("default")).unwrap();
        assert_eq!(editor.permissive_mode(), None);
    }
}
