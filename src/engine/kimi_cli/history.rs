//! What kimi-cli has stored of a work dir's sessions.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use md5::{Digest, Md5};
use serde_json::Value;

use crate::config::home::kimi_cli_home;
use crate::os::files::read_json;
use crate::os::paths::normalize;

/// Kimi makes the path absolute and drops `..`, but follows no link.
fn as_kimi_spells(work_dir: &Path) -> PathBuf {
    normalize(&std::path::absolute(work_dir).unwrap_or_default())
}

/// When the session's last event was stored, if it has any.
pub(crate) fn last_activity(work_dir: &Path, session_id: &str) -> Option<SystemTime> {
    let key = hex::encode(Md5::digest(
        as_kimi_spells(work_dir).as_os_str().as_encoded_bytes(),
    ));
    let events = kimi_cli_home()
        .join("sessions")
        .join(key)
        .join(session_id)
        .join("wire.jsonl");
    events
        .metadata()
        .ok()
        .filter(|file| file.len() > 0)?
        .modified()
        .ok()
}

/// The session that `kimi --continue` would resume.
pub(crate) fn last_session(work_dir: &Path) -> Option<String> {
    let metadata: Value = read_json(&kimi_cli_home().join("kimi.json")).ok()??;
    let spelled = as_kimi_spells(work_dir);
    let entry = metadata["work_dirs"]
        .as_array()?
        .iter()
        .find(|entry| entry["path"].as_str().map(Path::new) == Some(&spelled))?;
    Some(entry["last_session_id"].as_str()?.to_owned())
}
