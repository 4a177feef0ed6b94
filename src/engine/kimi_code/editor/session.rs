//! Opening the session that an editor has asked for, in a Kimi of its own.

use serde_json::{Value, json};

use super::relay::EditorRelay;
use crate::engine::editor::Editor;
use crate::engine::error::EngineFailure;
use crate::engine::kimi_code::process::acp::Acp;
use crate::engine::launch::Launch;
use crate::wire::acp::FORK_SESSION;
use crate::wire::json::{items_of, str_of};

/// Whatever the editor can do itself, Kimi must ask wireward to run commands and to touch files.
pub(crate) fn initialize_params(editor: &Editor) -> Value {
    let mut params = editor.introduction.clone();
    params["protocolVersion"] = 1.into();
    if !params["clientCapabilities"].is_object() {
        params["clientCapabilities"] = json!({});
    }
    params["clientCapabilities"]["terminal"] = true.into();
    params["clientCapabilities"]["fs"] = json!({"readTextFile": true, "writeTextFile": true});
    params
}

/// Returns the session's id and Kimi's result. A later Kimi of the same session resumes it unseen.
pub(crate) async fn open(
    acp: &mut Acp,
    editor: &Editor,
    launch: &Launch,
    open_id: Option<String>,
) -> Result<(String, Value), EngineFailure> {
    let mut params = editor.opening.params.clone();
    params["cwd"] = json!(launch.work_dir);
    let resuming = |id: &str| json!({"sessionId": id, "cwd": launch.work_dir, "mcpServers": items_of(&params["mcpServers"])});
    if let Some(id) = open_id {
        let result = acp.call("session/resume", resuming(&id)).await?;
        return Ok((id, result));
    }
    let result: Value = acp.call(&editor.opening.method, &params).await?;
    let id = result["sessionId"]
        .as_str()
        .unwrap_or(str_of(&params, "sessionId"))
        .to_owned();
    // A fork would get the servers of its source, but those run in another Kimi.
    if editor.opening.method == FORK_SESSION && !items_of(&params["mcpServers"]).is_empty() {
        let _: Value = acp.call("session/close", json!({"sessionId": id})).await?;
        let _: Value = acp.call("session/resume", resuming(&id)).await?;
    }
    Ok((id, result))
}

/// Takes the history that `session/load` has replayed, which must reach the editor before the response.
pub(crate) fn take_history(acp: &mut Acp, relay: &mut EditorRelay) {
    for (method, params) in acp.take_notifications(|update| update != "available_commands_update") {
        relay.kimi_notified(method, params);
    }
}

/// Drops the notifications that follow from wireward's own setting of the mode.
pub(crate) fn hide_own_settings(acp: &mut Acp) {
    acp.take_notifications(|update| {
        matches!(update, "current_mode_update" | "config_option_update")
    });
}
