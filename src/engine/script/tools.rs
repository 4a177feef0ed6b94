//! The script engine's Shell, WriteFile and ReadFile.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::timeout;

use crate::call::names::{ASK_USER_QUESTION, READ_FILE, SHELL, WRITE_FILE};
use crate::call::{Operation, PathContext, ToolCall};
use crate::exec::{CommandSpec, Executor, WhenFull};
use crate::os::files::is_absent;
use crate::policy::Permit;
use crate::wire::tool_result::ToolReturn;

const DEFAULT_TIMEOUT_SECONDS: u64 = 60;
const MAX_TIMEOUT_SECONDS: u64 = 86400;
const MAX_SHOWN_BYTES: usize = 1 << 20;

/// Returns the error for an unknown tool or missing arguments. Kimi refuses those before any hook runs.
pub(super) fn refusal_of(call: &ToolCall) -> Option<ToolReturn> {
    let refuse = |complaint: String| Some(ToolReturn::error(&complaint, "Invalid call"));
    let required: &[&str] = match call.tool.as_str() {
        SHELL => &["command"],
        WRITE_FILE => &["path", "content"],
        READ_FILE => &["path"],
        ASK_USER_QUESTION => &[],
        unknown => return refuse(format!("Tool `{unknown}` not found")),
    };
    let is_missing = |name: &&&str| !call.input[**name].is_string();
    let missing = required.iter().find(is_missing)?;
    refuse(format!("{} needs the text argument `{missing}`", call.tool))
}

pub(super) async fn run(
    call: &ToolCall,
    permit: Permit,
    paths: &PathContext,
    executor: &Executor,
) -> ToolReturn {
    let result = match call.operation() {
        Operation::Command { cwd, .. } => {
            let seconds = call.input["timeout"]
                .as_u64()
                .unwrap_or(DEFAULT_TIMEOUT_SECONDS);
            let seconds = seconds.min(MAX_TIMEOUT_SECONDS);
            run_command(permit, paths.command_folder(cwd), seconds, executor).await
        }
        Operation::Write {
            path,
            content,
            appends,
        } => {
            let path = paths.as_a_shell_reads(path);
            let written = write_file(permit, &path, content, appends, executor).await;
            written.map(|message| ToolReturn::new(false, "", &message, call.display()))
        }
        Operation::Read { path } => {
            read_file(&permit, &paths.as_a_shell_reads(path), executor).await
        }
        _ => Err(io::ErrorKind::Unsupported.into()),
    };
    result.unwrap_or_else(|error| {
        ToolReturn::error(
            &format!("{} failed on `{}`: {error}", call.tool, call.summary()),
            "Failed",
        )
    })
}

async fn run_command(
    permit: Permit,
    folder: PathBuf,
    timeout_seconds: u64,
    executor: &Executor,
) -> io::Result<ToolReturn> {
    let spec = CommandSpec {
        // Both Kimis run bash, and so the policy reads a line as bash does.
        shell: "bash".into(),
        prefix: String::new(),
        folder,
        env: Vec::new(),
        when_full: WhenFull::Discard,
    };
    let command = executor.start(permit, spec)?;
    let status = timeout(Duration::from_secs(timeout_seconds), command.wait())
        .await
        .ok()
        .flatten();
    if status.is_none() {
        command.stop();
        command.wait().await;
    }
    let has_succeeded = status.is_some_and(|status| status.success());
    let message = match status {
        Some(_) if has_succeeded => "Command executed successfully.".into(),
        Some(status) => format!("Command failed with {status}."),
        None => format!("Command killed by timeout ({timeout_seconds}s)"),
    };
    let output = command.take_output();
    Ok(ToolReturn::new(!has_succeeded, &output, &message, vec![]))
}

/// Returns the message for the model.
async fn write_file(
    permit: Permit,
    path: &Path,
    text: &str,
    appends: bool,
    executor: &Executor,
) -> io::Result<String> {
    let path = Executor::resolve(path)?;
    let mut content = Vec::new();
    if appends {
        match executor.read(&permit, path.clone()).await {
            Err(error) if is_absent(&error) => {}
            read => content = read?,
        }
    }
    content.extend_from_slice(text.as_bytes());
    let size = content.len();
    executor.write(permit, path, content).await?;
    let done = if appends {
        "appended to"
    } else {
        "overwritten"
    };
    Ok(format!(
        "File successfully {done}. Current size: {size} bytes."
    ))
}

async fn read_file(permit: &Permit, path: &Path, executor: &Executor) -> io::Result<ToolReturn> {
    let mut content = executor.read(permit, Executor::resolve(path)?).await?;
    content.truncate(MAX_SHOWN_BYTES);
    let message = format!("{} bytes read.", content.len());
    let output = String::from_utf8_lossy(&content);
    Ok(ToolReturn::new(false, &output, &message, Vec::new()))
}
