//! The parts of ACP that the editor's front acts on. Everything else travels as raw JSON.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use super::approval::{ApprovalChoice, Offer};
use super::json::{items_of, str_of};
use super::message::RpcResult;
use super::server_request::ApprovalSubject;
use super::tool_result::{Diff, DisplayBlock};

pub(crate) const NEW_SESSION: &str = "session/new";
pub(crate) const FORK_SESSION: &str = "session/fork";
pub(crate) const OPENING_METHODS: [&str; 4] =
    [NEW_SESSION, "session/load", "session/resume", FORK_SESSION];
pub(crate) const PROMPT: &str = "session/prompt";
pub(crate) const UPDATE: &str = "session/update";

/// The fields that say which session or request a message is about.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Addressee {
    pub session_id: Option<String>,
    pub request_id: Option<Value>,
}

/// The parameters of any of the [`OPENING_METHODS`].
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OpeningParams {
    pub session_id: Option<String>,
    pub cwd: PathBuf,
    pub additional_directories: Option<Vec<PathBuf>>,
}

/// Returns all the text of a prompt, with that of the files in it, for the hooks and the log.
pub(crate) fn prompt_text(params: &Value) -> String {
    let texts_of = |block: &Value| {
        [
            &block["text"],
            &block["uri"],
            &block["resource"]["uri"],
            &block["resource"]["text"],
        ]
        .map(|text| text.as_str().map(str::to_owned))
    };
    let blocks = items_of(&params["prompt"]).iter();
    let texts: Vec<_> = blocks.flat_map(texts_of).flatten().collect();
    texts.join("\n")
}

pub(crate) fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

pub(crate) fn request(id: &str, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

/// Returns the id of the call that a notification announces, if it announces one.
pub(crate) fn announced_call(params: &Value) -> Option<&str> {
    let update = &params["update"];
    (update["sessionUpdate"] == "tool_call").then(|| str_of(update, "toolCallId"))
}

/// Has a message name `mode` wherever it says that the session is in the default mode.
pub(crate) fn replace_default_mode(message: &mut Value, mode: &str) {
    let replace = |field: Option<&mut Value>| {
        if let Some(field) = field
            && *field == "default"
        {
            *field = mode.into();
        }
    };
    replace(message.pointer_mut("/params/update/currentModeId"));
    replace(message.pointer_mut("/result/modes/currentModeId"));
    for list in ["/params/update/configOptions", "/result/configOptions"] {
        if let Some(Value::Array(options)) = message.pointer_mut(list)
            && let Some(option) = options.iter_mut().find(|option| option["id"] == "mode")
        {
            replace(option.get_mut("currentValue"));
        }
    }
}

/// Makes the update that shows a text of wireward's as the agent's.
pub(crate) fn message_chunk(session_id: &str, text: &str) -> Value {
    let content = json!({"type": "text", "text": text});
    let update = json!({"sessionUpdate": "agent_message_chunk", "content": content});
    notification(UPDATE, json!({"sessionId": session_id, "update": update}))
}

/// Editors render Markdown, in which a command or a reason could hide a part of itself or load an image.
pub(crate) fn as_code_block(text: &str) -> String {
    let runs = text.split(|character| character != '`');
    let longest_run = runs.map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(3.max(longest_run + 1));
    format!("{fence}\n{}\n{fence}", crate::text::visible(text))
}

pub(crate) fn text_content(text: &str) -> Value {
    json!({"type": "content", "content": {"type": "text", "text": text}})
}

/// Makes the parameters of `session/request_permission`. Where Kimi itself has an option, its id is Kimi's.
pub(crate) fn permission_request(
    session_id: &str,
    call_id: &str,
    title: &str,
    subject: &ApprovalSubject,
    offer: &Offer,
) -> Value {
    let mut content = Vec::new();
    let mut texts = vec![subject.description.as_str()];
    for block in &subject.display {
        match block {
            DisplayBlock::Diff(Diff {
                path,
                old_text,
                new_text,
                ..
            }) => {
                content.push(
                    json!({"type": "diff", "path": path, "oldText": old_text, "newText": new_text}),
                );
            }
            DisplayBlock::Brief { text } => texts.push(text),
            DisplayBlock::Shell { .. } | DisplayBlock::Todo { .. } => {}
        }
    }
    let always = offer
        .always
        .as_ref()
        .map(|what| format!("With \"always\", the agent may {what}."));
    texts.extend(always.as_deref());
    content.push(text_content(&as_code_block(&texts.join("\n"))));
    let options = [
        (true, "approve_once", "Approve once", "allow_once"),
        (
            offer.session,
            "approve_always",
            "Approve for this session",
            "allow_always",
        ),
        (
            always.is_some(),
            "approve_in_project",
            "Always approve in this project",
            "allow_always",
        ),
        (true, "reject", "Reject", "reject_once"),
    ];
    let offered = options.into_iter().filter(|(is_offered, ..)| *is_offered);
    let options: Value = offered
        .map(|(_, id, name, kind)| json!({"optionId": id, "name": name, "kind": kind}))
        .collect();
    json!({"sessionId": session_id, "options": options, "toolCall": {"toolCallId": call_id, "title": title, "content": content}})
}

/// Anything but one of the explicit approvals is a rejection.
pub(crate) fn permission_choice(answer: &RpcResult) -> ApprovalChoice {
    let outcome = answer
        .as_ref()
        .map_or(&Value::Null, |result| &result["outcome"]);
    match (str_of(outcome, "outcome"), str_of(outcome, "optionId")) {
        ("selected", "approve_once") => ApprovalChoice::Approve,
        ("selected", "approve_always") => ApprovalChoice::ApproveForSession,
        ("selected", "approve_in_project") => ApprovalChoice::ApproveAlways,
        _ => ApprovalChoice::Reject,
    }
}

pub(crate) fn is_cancelled(wire_result: &Value) -> bool {
    wire_result["status"] == "cancelled"
}

pub(crate) fn with_stop_reason(mut response: Value, is_cancelled: bool) -> Value {
    // Kimi also says `cancelled` when it is wireward that has ended the turn.
    if !response.is_object() {
        response = json!({});
    }
    if is_cancelled {
        response["stopReason"] = "cancelled".into();
    } else if matches!(str_of(&response, "stopReason"), "" | "cancelled") {
        response["stopReason"] = "end_turn".into();
    }
    response
}
