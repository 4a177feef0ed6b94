//! Kimi Code's writes to its plan file, which skip the PreToolUse hook.

use std::path::Path;

use agent_client_protocol_schema::v1::WriteTextFileRequest;
use serde_json::json;

use crate::call::ToolCall;
use crate::call::names::WRITE_FILE;
use crate::config::home::kimi_code_home;
use crate::wire::message::new_id;

/// Returns the call for the gate to judge, if the request writes a plan.
pub(super) fn unjudged_write(request: &WriteTextFileRequest) -> Option<ToolCall> {
    // Kimi creates the empty file by itself when plan mode begins.
    if request.content.is_empty() || !is_in_kimis_sessions(&request.path) {
        return None;
    }
    let input = json!({"path": request.path.to_string_lossy(), "content": request.content});
    Some(ToolCall::new(&new_id(), WRITE_FILE, input))
}

fn is_in_kimis_sessions(path: &Path) -> bool {
    let Some(Ok(folder)) = path.parent().map(Path::canonicalize) else {
        return false;
    };
    let Ok(sessions) = kimi_code_home().join("sessions").canonicalize() else {
        return false;
    };
    folder.starts_with(sessions)
}
