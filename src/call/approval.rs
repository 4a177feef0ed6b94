//! A call as an ApprovalRequest shows it, and the way back from such a request to the call.

use std::path::Path;

use serde_json::json;

use super::path::PathContext;
use super::tool_call::{Operation, ToolCall};
use crate::wire::server_request::{ApprovalSubject, ServerRequest};
use crate::wire::tool_result::DisplayBlock;

/// Makes the ApprovalRequest for a call, worded as kimi-cli words it.
pub(crate) fn approval_request(call: &ToolCall, paths: &PathContext) -> ServerRequest {
    let summary = call.summary();
    let tool = &call.tool;
    let (action, description) = match call.operation() {
        Operation::Command { .. } => ("run command".into(), format!("Run command `{summary}`")),
        Operation::Write { .. } => ("edit file".into(), format!("Write file `{summary}`")),
        Operation::Edit { .. } => ("edit file".into(), format!("Edit file `{summary}`")),
        _ => (
            format!("call {tool}"),
            format!("Call {tool} with `{summary}`"),
        ),
    };
    let mut subject = ApprovalSubject {
        tool_call_id: call.id.clone(),
        tool: tool.clone(),
        action,
        description,
        display: call.display(),
    };
    let folder = call.start_folder(paths);
    if folder != paths.work_dir {
        show_folder(&mut subject, &folder);
    }
    ServerRequest::approval(subject)
}

/// Some clients show only the description and others only the blocks, so both name the folder.
fn show_folder(subject: &mut ApprovalSubject, folder: &Path) {
    let named = folder.to_string_lossy();
    let mut place = format!("`{named}`");
    if let Ok(real) = folder.canonicalize()
        && real != folder
    {
        place += &format!(", which is `{}`", real.display());
    }
    subject.description += &format!(" in {place}");
    if let Some(DisplayBlock::Shell { cwd, .. }) = subject.display.first_mut() {
        *cwd = Some(named.into_owned());
    }
    subject.display.push(DisplayBlock::Brief {
        text: format!("Runs in {place}"),
    });
}

/// Rebuilds as much of a call as an engine's ApprovalRequest shows.
pub(crate) fn call_shown_in(subject: &ApprovalSubject) -> ToolCall {
    let input = match subject.display.first() {
        Some(DisplayBlock::Shell {
            command, cwd: None, ..
        }) => json!({"command": command}),
        Some(DisplayBlock::Shell { command, cwd, .. }) => json!({"command": command, "cwd": cwd}),
        Some(DisplayBlock::Diff(diff)) => json!({"path": diff.path, "content": diff.new_text}),
        _ => json!({"description": subject.description}),
    };
    ToolCall::new(&subject.tool_call_id, &subject.tool, input)
}

/// Whether `shown`, which [`call_shown_in`] has rebuilt, may be `call`.
pub(crate) fn is_shown_as(call: &ToolCall, shown: &ToolCall) -> bool {
    if call.id != shown.id || call.tool != shown.tool {
        return false;
    }
    if let Some(command) = shown.input["command"].as_str() {
        return call.input["command"] == command;
    }
    if let Some(path) = shown.input["path"].as_str() {
        // kimi-cli shows the absolute path, whatever the model wrote.
        let given = call.input["path"].as_str().unwrap_or_default();
        return Path::new(given).file_name() == Path::new(path).file_name();
    }
    true
}
