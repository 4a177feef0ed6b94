//! The script engine's Shell, WriteFile and ReadFile.

use std::io;
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::engine::Launch;
use crate::os::process::{self, KEPT_OUTPUT_BYTES};
use crate::wire::params::{return_value, str_of, tool_error};
use crate::wire::tool::Call;

/// Refuses an unknown tool or missing arguments before any hook runs, as Kimi does.
pub(super) fn check(call: &Call) -> Result<(), String> {
    let required: &[&str] = match call.tool.as_str() {
        "Shell" => &["command"],
        "WriteFile" => &["path", "content"],
        "ReadFile" => &["path"],
        "AskUserQuestion" => &[],
        unknown => return Err(format!("Tool `{unknown}` not found")),
    };
    match required.iter().find(|name| !call.input[**name].is_string()) {
        Some(missing) => Err(format!("{} needs the text argument `{missing}`", call.tool)),
        None => Ok(()),
    }
}

pub(super) async fn run(call: &Call, launch: &Launch) -> Value {
    let result = match call.tool.as_str() {
        "Shell" => shell(call, launch).await,
        "WriteFile" => write(call, launch).await,
        _ => read(call, launch).await,
    };
    result.unwrap_or_else(|error| {
        tool_error(
            &format!("{} failed on `{}`: {error}", call.tool, call.summary()),
            "Failed",
        )
    })
}

async fn shell(call: &Call, launch: &Launch) -> io::Result<Value> {
    let mut command = process::shell(str_of(&call.input, "command"));
    command.current_dir(&launch.work_dir);
    process::remove_env(&mut command, &launch.secret_env);
    let seconds = call.input["timeout"].as_u64().unwrap_or(60).min(86400);
    let finished = process::run(command, b"", Duration::from_secs(seconds), &[]).await?;
    let (is_error, message) = match finished.status {
        Some(status) if status.success() => (false, "Command executed successfully.".into()),
        Some(status) => (true, format!("Command failed with {status}.")),
        None => (true, format!("Command killed by timeout ({seconds}s)")),
    };
    Ok(return_value(
        is_error,
        &(finished.stdout.text() + &finished.stderr.text()),
        &message,
        Vec::new(),
    ))
}

async fn write(call: &Call, launch: &Launch) -> io::Result<Value> {
    let (path, append) = (
        launch.work_dir.join(str_of(&call.input, "path")),
        call.input["mode"] == "append",
    );
    tokio::fs::create_dir_all(path.parent().unwrap_or(&launch.work_dir)).await?;
    let mut file = tokio::fs::File::options()
        .write(true)
        .create(true)
        .append(append)
        .truncate(!append)
        .open(path)
        .await?;
    file.write_all(str_of(&call.input, "content").as_bytes())
        .await?;
    file.flush().await?;
    let message = format!(
        "File successfully {}. Current size: {} bytes.",
        if append { "appended to" } else { "overwritten" },
        file.metadata().await?.len()
    );
    Ok(return_value(false, "", &message, call.display()))
}

async fn read(call: &Call, launch: &Launch) -> io::Result<Value> {
    let mut content = Vec::new();
    let file = tokio::fs::File::open(launch.work_dir.join(str_of(&call.input, "path"))).await?;
    file.take(KEPT_OUTPUT_BYTES as u64)
        .read_to_end(&mut content)
        .await?;
    Ok(return_value(
        false,
        &String::from_utf8_lossy(&content),
        &format!("{} bytes read.", content.len()),
        Vec::new(),
    ))
}
