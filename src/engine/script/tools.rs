//! The script engine's Shell, WriteFile and ReadFile.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::call::names::{ASK_USER_QUESTION, READ_FILE, SHELL, WRITE_FILE};
use crate::call::{Operation, PathContext, ToolCall};
use crate::os::process::{self, KEPT_OUTPUT_BYTES};
use crate::wire::tool_result::ToolReturn;

const DEFAULT_TIMEOUT_SECONDS: u64 = 60;
const MAX_TIMEOUT_SECONDS: u64 = 86400;

/// Refuses an unknown tool or missing arguments. Kimi does that before any hook runs.
pub(super) fn check(call: &ToolCall) -> Result<(), String> {
    let required: &[&str] = match call.tool.as_str() {
        SHELL => &["command"],
        WRITE_FILE => &["path", "content"],
        READ_FILE => &["path"],
        ASK_USER_QUESTION => &[],
        unknown => return Err(format!("Tool `{unknown}` not found")),
    };
    match required.iter().find(|name| !call.input[**name].is_string()) {
        Some(missing) => Err(format!("{} needs the text argument `{missing}`", call.tool)),
        None => Ok(()),
    }
}

pub(super) async fn run(call: &ToolCall, paths: &PathContext, secret_env: &[String]) -> ToolReturn {
    let result = match call.operation() {
        Operation::Command { line, cwd } => {
            let seconds = call.input["timeout"]
                .as_u64()
                .unwrap_or(DEFAULT_TIMEOUT_SECONDS);
            run_command(
                line,
                &paths.command_folder(cwd),
                seconds.min(MAX_TIMEOUT_SECONDS),
                secret_env,
            )
            .await
        }
        Operation::Write {
            path,
            content,
            appends,
        } => {
            let written = write_file(&paths.as_a_shell_reads(path), content, appends).await;
            written.map(|message| ToolReturn::new(false, "", &message, call.display()))
        }
        Operation::Read { path } => read_file(&paths.as_a_shell_reads(path)).await,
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
    line: &str,
    folder: &Path,
    timeout_seconds: u64,
    secret_env: &[String],
) -> io::Result<ToolReturn> {
    let mut command = process::shell(line);
    command.current_dir(folder);
    process::remove_env(&mut command, secret_env);
    let finished = process::run(command, b"", Duration::from_secs(timeout_seconds), &[]).await?;
    let has_succeeded = finished.status.is_some_and(|status| status.success());
    let message = match finished.status {
        Some(_) if has_succeeded => "Command executed successfully.".into(),
        Some(status) => format!("Command failed with {status}."),
        None => format!("Command killed by timeout ({timeout_seconds}s)"),
    };
    let output = finished.stdout.text() + &finished.stderr.text();
    Ok(ToolReturn::new(
        !has_succeeded,
        &output,
        &message,
        Vec::new(),
    ))
}

/// Returns the message for the model.
async fn write_file(path: &Path, content: &str, appends: bool) -> io::Result<String> {
    if let Some(folder) = path.parent() {
        tokio::fs::create_dir_all(folder).await?;
    }
    let mut file = File::options()
        .write(true)
        .create(true)
        .append(appends)
        .truncate(!appends)
        .open(path)
        .await?;
    file.write_all(content.as_bytes()).await?;
    file.flush().await?;
    let done = if appends {
        "appended to"
    } else {
        "overwritten"
    };
    let size = file.metadata().await?.len();
    Ok(format!(
        "File successfully {done}. Current size: {size} bytes."
    ))
}

async fn read_file(path: &Path) -> io::Result<ToolReturn> {
    let mut content = Vec::new();
    let file = File::open(path).await?;
    file.take(KEPT_OUTPUT_BYTES as u64)
        .read_to_end(&mut content)
        .await?;
    let message = format!("{} bytes read.", content.len());
    Ok(ToolReturn::new(
        false,
        &String::from_utf8_lossy(&content),
        &message,
        Vec::new(),
    ))
}
