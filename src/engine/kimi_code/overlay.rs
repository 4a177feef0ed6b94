//! A private `KIMI_CODE_HOME` that links to the user's and adds our hooks as a plugin.
//!
//! Kimi Code has no flag that adds a hook, and one bad entry in its config.toml disables all of that file's hooks.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::{Value, json};

use super::relay::HOOK_SOCKET;
use crate::config::home::kimi_code_home;
use crate::config::install::failing_closed;
use crate::engine::launch::Launch;
use crate::engine::traits::HOOK_TIMEOUT_SECONDS;
use crate::os::clock::rfc3339_millis;
use crate::os::files::{create_private_dir, entries, read_json, replace_private};
use crate::os::paths::utf8;
use crate::os::scratch::Scratch;
use crate::wire::json::items_of;

const PLUGIN_ID: &str = "wireward";
const PLUGIN_INDEX: &str = "plugins/installed.json";
/// These are made in the real home first, so that what Kimi puts there outlives the overlay. That
/// includes a refreshed login.
const SHARED_FOLDERS: [&str; 6] = ["sessions", "credentials", "oauth", "blobs", "bin", "logs"];
/// These are not linked. They hold paths into the home that Kimi sees, or Kimi replaces them whole.
const PRIVATE_ENTRIES: [&str; 4] = ["plugins", "cache", "workspaces.json", "session_index.jsonl"];

pub(super) struct Overlay {
    pub scratch: Scratch,
    pub home: PathBuf,
}

impl Overlay {
    /// Makes a home in which each of `events` has a hook that calls the daemon.
    pub fn create(launch: &Launch, events: &BTreeSet<String>) -> io::Result<Self> {
        let scratch = Scratch::create(&launch.home.run(), "overlay-")?;
        let real_home = kimi_code_home();
        let home = scratch.path().join("home");
        let plugin = scratch.path().join("plugin");
        for name in SHARED_FOLDERS {
            create_private_dir(&real_home.join(name))?;
        }
        link_entries(&real_home, &home, &PRIVATE_ENTRIES)?;
        write_plugin(&plugin, launch, events, &scratch.socket_path(HOOK_SOCKET))?;
        register_plugin(&plugin, &real_home, &home)?;
        Ok(Self { scratch, home })
    }
}

fn write_plugin(
    folder: &Path,
    launch: &Launch,
    events: &BTreeSet<String>,
    socket: &Path,
) -> io::Result<()> {
    let relay = shell_words::join([utf8(&launch.executable)?, "relay-hook", utf8(socket)?]);
    let hook = |event: &String| json!({"event": event, "command": failing_closed(&relay, event), "timeout": HOOK_TIMEOUT_SECONDS});
    let hooks: Value = events.iter().map(hook).collect();

    // Kimi takes a plugin's skills only from a real folder inside it.
    let mut skills = Vec::new();
    for (number, source) in launch.flags.skills_dir.iter().enumerate() {
        let name = format!("skills-{number}");
        link_entries(&source.canonicalize()?, &folder.join(&name), &[])?;
        skills.push(format!("./{name}"));
    }
    let manifest = json!({"name": PLUGIN_ID, "version": env!("CARGO_PKG_VERSION"), "hooks": hooks, "skills": skills});
    replace_private(&folder.join("kimi.plugin.json"), manifest.to_string())
}

/// Writes the overlay's list of plugins, which has the user's and ours.
fn register_plugin(plugin: &Path, real_home: &Path, home: &Path) -> io::Result<()> {
    let index: Value = read_json(&real_home.join(PLUGIN_INDEX))?.unwrap_or_default();
    let mut plugins = items_of(&index["plugins"]).to_vec();
    plugins.retain(|entry| entry["id"] != PLUGIN_ID);
    plugins.push(json!({
        "id": PLUGIN_ID,
        "root": utf8(plugin)?,
        "source": "local-path",
        "enabled": true,
        "installedAt": rfc3339_millis(SystemTime::now()),
    }));
    replace_private(
        &home.join(PLUGIN_INDEX),
        json!({"version": 1, "plugins": plugins}).to_string(),
    )
}

/// Creates the folder `into`, with a link to each entry of `from`.
fn link_entries(from: &Path, into: &Path, except: &[&str]) -> io::Result<()> {
    create_private_dir(into)?;
    for path in entries(from) {
        let name = path.file_name().unwrap_or_default();
        if !except.iter().any(|excepted| name == *excepted) {
            symlink(&path, into.join(name))?;
        }
    }
    Ok(())
}
