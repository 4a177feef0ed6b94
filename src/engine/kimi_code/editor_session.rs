//! Opening the session that an editor has asked for, in a Kimi of its own.

use serde_json::{Value, json};

use super::acp::{Acp, CallResult};
use super::session_mapping::SessionMapping;
use crate::engine::editor::Editor;
use crate::engine::launch::Launch;
use crate::os::threads::lock;
use crate::wire::acp::{FORK_SESSION, notification};
use crate::wire::json::{items_of, str_of};
use crate::wire::message::RpcError;

/// Whatever the editor can do itself, Kimi must ask wireward to run commands and to touch files.
pub(super) fn initialize_params(editor: &Editor) -> Value {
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
pub(super) async fn open(
    acp: &mut Acp,
    editor: &Editor,
    launch: &Launch,
) -> CallResult<(String, Value)> {
    let mut params = editor.opening.params.clone();
    params["cwd"] = json!(launch.work_dir);
    let resuming = |id: &str| json!({"sessionId": id, "cwd": launch.work_dir, "mcpServers": items_of(&params["mcpServers"])});
    if let Some(id) = editor.session_id() {
        return Ok(acp
            .call("session/resume", resuming(&id))
            .await?
            .map(|result| (id, result)));
    }
    let result: Value = match acp.call(&editor.opening.method, &params).await? {
        Ok(result) => result,
        Err(error) => return Ok(Err(error)),
    };
    let id = result["sessionId"]
        .as_str()
        .unwrap_or(str_of(&params, "sessionId"))
        .to_owned();
    // A fork would get the servers of its source, but those run in another Kimi.
    if editor.opening.method == FORK_SESSION && !items_of(&params["mcpServers"]).is_empty() {
        for (method, params) in [
            ("session/close", json!({"sessionId": id})),
            ("session/resume", resuming(&id)),
        ] {
            if let Err(error) = acp.call::<Value>(method, params).await? {
                return Ok(Err(error));
            }
        }
    }
    // The history that `session/load` replays must reach the editor before the response.
    for (method, params) in acp.take_notifications(|update| update != "available_commands_update") {
        editor.send(notification(&method, params));
    }
    Ok(Ok((id, result)))
}

/// Answers the editor's request, once the session is known to be guarded.
pub(super) fn announce(
    acp: &mut Acp,
    editor: &Editor,
    launch: &Launch,
    id: &str,
    result: Value,
) -> Result<(), RpcError> {
    // These follow from wireward's own setting of the mode.
    acp.take_notifications(|update| {
        matches!(update, "current_mode_update" | "config_option_update")
    });
    if editor.session_id().is_some() {
        return Ok(());
    }
    SessionMapping::create(launch, id)?;
    lock(&editor.state).session_id = Some(id.to_owned());
    editor.respond(
        editor.opening.id.as_ref().unwrap_or(&Value::Null),
        &Ok(result),
    );
    Ok(())
}
