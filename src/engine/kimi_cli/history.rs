//! What kimi-cli has stored of a work dir's sessions.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use md5::{Digest, Md5};
use serde_json::Value;

use crate::config::kimi_folders::kimi_cli_home;
use crate::os::files::{last_lines, read_json};
use crate::os::paths::normalize;
use crate::wire::hook::{HookRequest, USER_PROMPT_SUBMIT};
use crate::wire::json::{items_of, str_of, text_of};

/// Kimi makes the path absolute and drops `..`, but follows no link.
fn as_kimi_spells(work_dir: &Path) -> PathBuf {
    normalize(&std::path::absolute(work_dir).unwrap_or_default())
}

/// Returns when the session's last event was stored, if it has any.
pub(in crate::engine) fn last_activity(work_dir: &Path, session_id: &str) -> Option<SystemTime> {
    let events = events_file(work_dir, session_id).metadata().ok()?;
    if events.len() == 0 {
        return None;
    }
    events.modified().ok()
}

/// Returns the session that `kimi --continue` would resume.
pub(in crate::engine) fn last_session(work_dir: &Path) -> Option<String> {
    let index: Value = read_json(&kimi_cli_home().join("kimi.json")).ok()??;
    let spelled = as_kimi_spells(work_dir);
    let entry = items_of(&index["work_dirs"])
        .iter()
        .find(|entry| Path::new(str_of(entry, "path")) == spelled)?;
    Some(entry["last_session_id"].as_str()?.to_owned())
}

/// kimi-cli's interface sends its hooks an empty prompt, but has just put the words into its history of inputs.
pub(in crate::engine) fn complete_prompt(request: &mut HookRequest) {
    if request.event == USER_PROMPT_SUBMIT
        && request.prompt().is_empty()
        && let Some(typed) = last_typed(request.cwd().unwrap_or_default().as_ref())
    {
        request
            .input_data
            .insert("prompt".into(), typed.as_str().into());
        request.target = typed;
    }
}

/// Returns the line that was last typed into kimi-cli's interface in this folder, with any pasted text in full.
fn last_typed(work_dir: &Path) -> Option<String> {
    let history = kimi_cli_home().join("user-history").join(key_of(work_dir));
    let entries = last_lines(&history.with_extension("jsonl"))?;
    let entry: Value = serde_json::from_str(entries.lines().next_back()?).ok()?;
    Some(entry["content"].as_str()?.to_owned())
}

/// Returns what the model has said in the session's latest step.
pub(in crate::engine) fn last_answer(work_dir: &Path, session_id: &str) -> Option<String> {
    let messages = last_lines(&events_file(work_dir, session_id).with_file_name("context.jsonl"))?;
    let mut messages = messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    Some(text_of(
        &messages.rfind(|message| message["role"] == "assistant")?["content"],
    ))
}

/// Returns the file to which Kimi appends a session's Wire events.
pub(super) fn events_file(work_dir: &Path, session_id: &str) -> PathBuf {
    kimi_cli_home()
        .join("sessions")
        .join(key_of(work_dir))
        .join(session_id)
        .join("wire.jsonl")
}

fn key_of(work_dir: &Path) -> String {
    hex::encode(Md5::digest(
        as_kimi_spells(work_dir).as_os_str().as_encoded_bytes(),
    ))
}
