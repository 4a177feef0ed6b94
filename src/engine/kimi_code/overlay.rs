//! A private `KIMI_CODE_HOME` that links to the user's and adds our hooks as a plugin.
//!
//! Kimi Code has no flag that adds a hook, and one bad entry in its config.toml disables all of that file's hooks.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::{Value, json};

use super::relay::{HOOK_SOCKET, HOOK_TIMEOUT_SECONDS};
use crate::config::home::kimi_code_home;
use crate::engine::Launch;
use crate::os::files::{create_private_dir, entries, read_json, replace_private};
use crate::os::scratch::Scratch;
use crate::wire::hook::is_gate;

const PLUGIN: &str = "wireward";
/// Made in the real home first, so that what Kimi puts there, a refreshed login above all, outlives the overlay.
const SHARED_FOLDERS: [&str; 6] = ["sessions", "credentials", "oauth", "blobs", "bin", "logs"];
/// These hold paths into the home that Kimi sees, or are replaced and not written through a link.
const PRIVATE: [&str; 4] = ["plugins", "cache", "workspaces.json", "session_index.jsonl"];

pub(super) struct Overlay {
    pub scratch: Scratch,
    pub home: PathBuf,
}

impl Overlay {
    pub fn create(launch: &Launch, events: &BTreeSet<String>) -> io::Result<Self> {
        let scratch = Scratch::create(&launch.home.run(), "overlay-")?;
        let (real, home, plugin) = (
            kimi_code_home(),
            scratch.path().join("home"),
            scratch.path().join("plugin"),
        );
        SHARED_FOLDERS
            .iter()
            .try_for_each(|name| create_private_dir(&real.join(name)))?;
        create_private_dir(&home)?;
        link_entries(&real, &home, &PRIVATE)?;

        let relay = [
            &*launch.helper.to_string_lossy(),
            "relay-hook",
            &scratch.socket_path(HOOK_SOCKET).to_string_lossy(),
        ]
        .map(str::to_owned);
        let relay = shell_words::join(relay);
        let hook = |event: &String| {
            // Kimi allows the call if its hook cannot start, crashes or exits 1.
            let command = if is_gate(event) {
                format!("{relay} || exit 2")
            } else {
                relay.clone()
            };
            json!({"event": event, "command": command, "timeout": HOOK_TIMEOUT_SECONDS})
        };
        let mut manifest = json!({
            "name": PLUGIN, "version": env!("CARGO_PKG_VERSION"), "hooks": events.iter().map(hook).collect::<Value>(),
        });
        // Kimi takes a plugin's skills only from a real folder inside it.
        for (number, skills) in launch.flags.skills_dir.iter().enumerate() {
            let inside = plugin.join(format!("skills-{number}"));
            create_private_dir(&inside)?;
            link_entries(&skills.canonicalize()?, &inside, &[])?;
        }
        manifest["skills"] = (0..launch.flags.skills_dir.len())
            .map(|number| format!("./skills-{number}"))
            .collect();
        replace_private(&plugin.join("kimi.plugin.json"), manifest.to_string())?;

        let installed: Value = read_json(&real.join("plugins/installed.json"))?.unwrap_or_default();
        let mut plugins: Vec<_> = installed["plugins"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|entry| entry["id"] != PLUGIN)
            .cloned()
            .collect();
        let now = crate::os::clock::rfc3339_millis(SystemTime::now());
        plugins.push(json!({
            "id": PLUGIN, "root": plugin.to_string_lossy(), "source": "local-path", "enabled": true, "installedAt": now,
        }));
        replace_private(
            &home.join("plugins/installed.json"),
            json!({"version": 1, "plugins": plugins}).to_string(),
        )?;
        Ok(Self { scratch, home })
    }
}

fn link_entries(from: &Path, into: &Path, except: &[&str]) -> io::Result<()> {
    for path in entries(from) {
        if let Some(name) = path
            .file_name()
            .filter(|name| !except.iter().any(|private| *name == *private))
        {
            symlink(&path, into.join(name))?;
        }
    }
    Ok(())
}
