//! Carrying raw messages between Kimi and an editor, with the few changes that wireward's part makes necessary.

use std::collections::HashMap;

use agent_client_protocol_schema::v1::ContentBlock;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::engine::editor::{EditorRequest, ForEditor};
use crate::engine::error::EngineFailure;
use crate::engine::interface::{Output, Prompt};
use crate::engine::kimi_code::process::acp::Acp;
use crate::engine::kimi_code::tools::terminals::Terminals;
use crate::engine::kimi_code::turn::held_events::HeldEvents;
use crate::engine::kimi_code::turn::steps::model_call_id;
use crate::engine::output_sender::OutputSender;
use crate::wire::acp::text_content;
use crate::wire::json::{items_of, str_of};
use crate::wire::message::{RpcError, RpcResult};

#[derive(Default)]
pub(crate) struct EditorRelay {
    /// The editor's requests that Kimi has yet to answer, by the ids that Kimi was given.
    open_calls: HashMap<u64, EditorRequest>,
    /// The messages that wait until the session has the events that they tell of.
    unsent: Vec<ForEditor>,
}

impl EditorRelay {
    pub fn send(&mut self, message: ForEditor) {
        self.unsent.push(message);
    }

    pub fn ask(&mut self, method: &str, params: Value) -> impl Future<Output = RpcResult> + use<> {
        let (reply, answer) = oneshot::channel();
        let method = method.to_owned();
        self.send(ForEditor::Request {
            method,
            params,
            reply,
        });
        async {
            answer
                .await
                .unwrap_or_else(|_| Err(RpcError::internal("The editor has gone.")))
        }
    }

    pub fn send_to_kimi(
        &mut self,
        call: EditorRequest,
        acp: &mut Acp,
    ) -> Result<(), EngineFailure> {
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
        let is_plan_mode = call.mode_field().map(|mode| *mode == "plan");
        self.send(ForEditor::Response {
            call,
            result: result.clone(),
        });
        is_plan_mode.filter(|_| result.is_ok())
    }

    pub fn fail_open_calls(&mut self) {
        for (_, call) in self.open_calls.drain() {
            let result = Err(RpcError::internal(
                "Kimi Code was closed before it answered.",
            ));
            self.unsent.push(ForEditor::Response { call, result });
        }
    }

    pub fn kimi_notified(&mut self, method: String, params: Value) {
        // This names one of Kimi's own ids, which the editor has never seen.
        if method != "$/cancel_request" {
            self.send(ForEditor::Notification { method, params });
        }
    }

    /// The messages go through the session, which writes the log before it sends anything.
    pub fn flush(&mut self, events: &HeldEvents, terminals: &Terminals, out: &mut OutputSender) {
        for mut message in self.unsent.drain(..) {
            if let ForEditor::Notification { params, .. } = &mut message
                && !replace_terminal(params, events, terminals)
            {
                continue;
            }
            out.push(Output::ForEditor(message.into()));
        }
    }
}

/// An editor's prompt as it came, with its images and links to files.
pub(crate) struct OriginalPrompt {
    params: Value,
    /// Which of the content's blocks has the prompt's text. Plugins add blocks before it, and hooks after it.
    position: usize,
}

impl OriginalPrompt {
    pub fn of(prompt: Prompt) -> Option<Self> {
        Some(Self {
            params: prompt.original?,
            position: prompt.input.parts().len().checked_sub(1)?,
        })
    }

    /// Makes the parameters of `session/prompt`, with the editor's own blocks in place of their text.
    pub fn within(mut self, content: &[ContentBlock]) -> Value {
        let own_blocks = items_of(&self.params["prompt"]);
        let mut blocks = Vec::new();
        for (position, block) in content.iter().enumerate() {
            if position == self.position {
                blocks.extend_from_slice(own_blocks);
            } else {
                blocks.push(json!(block));
            }
        }
        self.params["prompt"] = blocks.into();
        self.params
    }
}

/// The editor has never heard of wireward's terminals, so it gets a command's output as text.
/// Returns whether the message is still worth sending.
fn replace_terminal(params: &mut Value, events: &HeldEvents, terminals: &Terminals) -> bool {
    let Some(update) = params
        .get_mut("update")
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
