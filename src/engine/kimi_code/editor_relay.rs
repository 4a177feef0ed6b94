//! Carrying raw messages between Kimi and an editor, with the few changes that wireward's part makes necessary.

use std::collections::HashMap;
use std::sync::Arc;

use agent_client_protocol_schema::v1::ContentBlock;
use serde_json::{Value, json};

use super::acp::Acp;
use super::content::text_in_block;
use super::held_events::HeldEvents;
use super::steps::model_call_id;
use super::terminals::Terminals;
use crate::engine::editor::{Editor, EditorCall};
use crate::engine::error::EngineFailure;
use crate::engine::interface::Output;
use crate::engine::output_sender::OutputSender;
use crate::os::threads::lock;
use crate::wire::acp::{FOR_EDITOR, notification, prompt_text, text_content};
use crate::wire::json::{items_of, str_of};
use crate::wire::message::{RpcError, RpcResult};

const KEPT_CALL_IDS: usize = 256;

pub(super) struct EditorRelay {
    pub editor: Arc<Editor>,
    /// The editor's requests that Kimi has yet to answer, by the ids that Kimi was given.
    open_calls: HashMap<u64, EditorCall>,
}

impl EditorRelay {
    pub fn new(editor: Arc<Editor>) -> Self {
        Self {
            editor,
            open_calls: HashMap::new(),
        }
    }

    pub fn send_to_kimi(&mut self, call: EditorCall, acp: &mut Acp) -> Result<(), EngineFailure> {
        if call.id.is_none() {
            return acp.notify(&call.method, call.params);
        }
        self.open_calls
            .insert(acp.start(&call.method, &call.params)?, call);
        Ok(())
    }

    /// Passes on Kimi's response, if it is to the editor. Returns whether plan mode is now on, if that was set.
    pub fn kimi_answered(&mut self, id: u64, result: &RpcResult) -> Option<bool> {
        let mut call = self.open_calls.remove(&id)?;
        self.editor.respond(call.id.as_ref()?, result);
        let is_plan_mode = *call.mode_field()? == "plan";
        self.editor.mode_answered(result.is_ok());
        result.is_ok().then_some(is_plan_mode)
    }

    pub fn fail_open_calls(&mut self) {
        self.editor.mode_answered(false);
        for id in self.open_calls.drain().filter_map(|(_, call)| call.id) {
            self.editor.respond(
                &id,
                &Err(RpcError::internal(
                    "Kimi Code was closed before it answered.",
                )),
            );
        }
    }

    pub fn kimi_notified(&self, method: &str, params: &Value) {
        // This names one of Kimi's own ids, which the editor has never seen.
        if method == "$/cancel_request" {
            return;
        }
        if params["update"]["sessionUpdate"] == "tool_call" {
            let call_ids = &mut lock(&self.editor.state).call_ids;
            call_ids.push_front(str_of(&params["update"], "toolCallId").into());
            call_ids.truncate(KEPT_CALL_IDS);
        }
        self.editor.send(notification(method, params.clone()));
    }

    /// Returns the editor's own prompt with whatever hooks and plugins have put around its text, if it is still to be sent.
    pub fn take_prompt(&self, content: &[ContentBlock]) -> Option<Value> {
        let mut params = lock(&self.editor.state).prompt.take()?;
        let text = prompt_text(&params);
        let position = content
            .iter()
            .position(|block| text_in_block(block) == Some(&text))?;
        let raw =
            |blocks: &[ContentBlock]| blocks.iter().map(|block| json!(block)).collect::<Vec<_>>();
        params["prompt"] = [
            raw(&content[..position]),
            items_of(&params["prompt"]).to_vec(),
            raw(&content[position + 1..]),
        ]
        .concat()
        .into();
        Some(params)
    }

    /// The messages go through the session, which writes the log before it sends anything.
    pub fn flush(&self, events: &HeldEvents, terminals: &Terminals, out: &mut OutputSender) {
        let unsent = std::mem::take(&mut lock(&self.editor.state).unsent);
        for mut message in unsent {
            self.restore_mode(&mut message);
            if replace_terminal(&mut message, events, terminals) {
                out.push(Output::Unlogged(
                    notification(FOR_EDITOR, message).to_string(),
                ));
            }
        }
    }

    /// Shows the mode that the editor has chosen, where Kimi reports the one that it was given instead.
    fn restore_mode(&self, message: &mut Value) {
        let Some(mode) = lock(&self.editor.state).requested_mode else {
            return;
        };
        let restore = |field: Option<&mut Value>| {
            if let Some(field) = field
                && *field == "default"
            {
                *field = mode.id().into();
            }
        };
        restore(message.pointer_mut("/params/update/currentModeId"));
        restore(message.pointer_mut("/result/modes/currentModeId"));
        for list in ["/params/update/configOptions", "/result/configOptions"] {
            let options = message
                .pointer_mut(list)
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten();
            restore(
                options
                    .into_iter()
                    .find(|option| option["id"] == "mode")
                    .and_then(|option| option.get_mut("currentValue")),
            );
        }
    }
}

/// The editor has never heard of wireward's terminals, so it gets a command's output as text.
/// Returns whether the message is still worth sending.
fn replace_terminal(message: &mut Value, events: &HeldEvents, terminals: &Terminals) -> bool {
    let Some(update) = message
        .pointer_mut("/params/update")
        .filter(|update| update["content"][0]["type"] == "terminal")
    else {
        return true;
    };
    if !matches!(str_of(update, "status"), "completed" | "failed") {
        return false;
    }
    let told_to_model = events
        .result_of(model_call_id(str_of(update, "toolCallId")))
        .map(|returned| returned.output());
    let output = told_to_model
        .unwrap_or_else(|| terminals.excerpt(str_of(&update["content"][0], "terminalId")));
    update["content"] = if output.is_empty() {
        json!([])
    } else {
        json!([text_content(&output)])
    };
    update["rawOutput"] = output.into();
    true
}
