//! A private `KIMI_CODE_HOME` that links to the user's, and adds our hooks and skills as plugins.
//!
//! Kimi Code has no flag that adds a hook, and one bad entry in its config.toml disables all of that file's hooks.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use serde_json::{Value, json};

use super::home_links::LinkedHome;
use crate::config::install::failing_closed;
use crate::config::kimi_folders::kimi_code_home;
use crate::engine::hook_relay::{HOOK_SOCKET, relay_command};
use crate::engine::launch::{GUARDED_ENV, Launch};
use crate::engine::traits::HOOK_TIMEOUT_SECONDS;
use crate::os::clock::rfc3339_millis;
use crate::os::files::{create_private_dir, entries, read_json, replace_private, sha256};
use crate::os::paths::{canonical_or_same, utf8};
use crate::os::scratch::Scratch;
use crate::sandbox::KimiView;
use crate::wire::json::items_of;

const HOOKS_PLUGIN: &str = "wireward-hooks";
const HOOKS_FOLDER: &str = "plugin";
const SKILLS_PLUGIN: &str = "wireward";
const PLUGIN_INDEX: &str = "plugins/installed.json";

pub(crate) struct Overlay {
    pub scratch: Scratch,
    home: LinkedHome,
    /// The files without which the hook cannot run.
    hook_parts: Vec<PathBuf>,
}

impl Overlay {
    /// Makes a home in which each of `events` has a hook that calls the daemon.
    pub fn create(launch: &Launch, events: &BTreeSet<String>) -> io::Result<Self> {
        let scratch = Scratch::create(&launch.home.run(), "overlay-")?;
        let real_home = kimi_code_home();
        let name = sha256(launch.session.path.as_os_str().as_encoded_bytes());
        let home = LinkedHome::create(&launch.home.overlays(), &name[..16], &real_home)?;

        let index: Value = read_json(&real_home.join(PLUGIN_INDEX))?.unwrap_or_default();
        let mut plugins = items_of(&index["plugins"]).to_vec();
        plugins.retain(|entry| entry["id"] != HOOKS_PLUGIN && entry["id"] != SKILLS_PLUGIN);
        plugins.push(write_hooks_plugin(&scratch, launch, events)?);
        if !launch.flags.skills_dir.is_empty() {
            plugins.push(write_skills_plugin(&home.folder().join("skills"), launch)?);
        }
        replace_private(
            &home.path().join(PLUGIN_INDEX),
            json!({"version": 1, "plugins": plugins}).to_string(),
        )?;
        let mut hook_parts = vec![
            scratch.path().join(HOOKS_FOLDER),
            scratch.socket_path(HOOK_SOCKET),
        ];
        if launch.executable.is_absolute() {
            hook_parts.push(launch.executable.clone());
        }
        Ok(Self {
            scratch,
            home,
            hook_parts,
        })
    }

    pub fn missing_hook_part(&self) -> Option<&Path> {
        self.hook_parts
            .iter()
            .map(PathBuf::as_path)
            .find(|part| !part.exists())
    }

    /// Returns the file through which Kimi could switch our hooks off.
    pub fn plugin_index(&self) -> PathBuf {
        self.home.path().join(PLUGIN_INDEX)
    }

    pub fn skill_folders(&self) -> [PathBuf; 2] {
        [
            self.home.folder().join("skills"),
            self.home.path().join("skills"),
        ]
    }

    pub fn needs_in_sandbox(&self) -> KimiView {
        KimiView {
            home: kimi_code_home(),
            writable: vec![self.home.folder().into()],
            readable: vec![self.scratch.path().into(), self.scratch.socket_path("")],
            ..KimiView::default()
        }
    }

    /// Lists the variables that make a Kimi use this home.
    pub fn env(&self) -> Vec<(String, String)> {
        let home = self.home.path().to_string_lossy().into_owned();
        vec![
            ("KIMI_CODE_HOME".into(), home.clone()),
            (GUARDED_ENV.into(), home),
        ]
    }
}

fn write_hooks_plugin(
    scratch: &Scratch,
    launch: &Launch,
    events: &BTreeSet<String>,
) -> io::Result<Value> {
    let relay = relay_command(&launch.executable, &scratch.socket_path(HOOK_SOCKET))?;
    let hook = |event: &String| json!({"event": event, "command": failing_closed(&relay, event), "timeout": HOOK_TIMEOUT_SECONDS});
    let folder = scratch.path().join(HOOKS_FOLDER);
    let hooks = events.iter().map(hook).collect();
    write_plugin(&folder, HOOKS_PLUGIN, "hooks", hooks)
}

/// The skills are copied, because Kimi refuses to read through a link that leaves a plugin's folder.
fn write_skills_plugin(folder: &Path, launch: &Launch) -> io::Result<Value> {
    let mut skills = Vec::new();
    for (number, source) in launch.flags.skills_dir.iter().enumerate() {
        let name = format!("./{number}");
        create_private_dir(&folder.join(&name))?;
        for skill in entries(source) {
            let copy = folder
                .join(&name)
                .join(skill.file_name().unwrap_or_default());
            // A folder of skills may be a repository, and each skill in it may be a link.
            if skill.exists() && !skill.ends_with(".git") {
                copy_tree(&skill.canonicalize()?, &copy)?;
            }
        }
        skills.push(name);
    }
    write_plugin(folder, SKILLS_PLUGIN, "skills", skills.into())
}

fn copy_tree(source: &Path, destination: &Path) -> io::Result<()> {
    if source.is_file() {
        fs::copy(source, destination)?;
    } else if source.is_symlink() {
        // A link to a folder is not followed, because it may form a loop.
        symlink(canonical_or_same(source), destination)?;
    } else if source.is_dir() {
        create_private_dir(destination)?;
        for entry in entries(source) {
            copy_tree(
                &entry,
                &destination.join(entry.file_name().unwrap_or_default()),
            )?;
        }
    }
    Ok(())
}

/// Writes a manifest with one section, and returns the plugin's entry for the index.
fn write_plugin(folder: &Path, id: &str, section: &str, content: Value) -> io::Result<Value> {
    let manifest = json!({"name": id, "version": env!("CARGO_PKG_VERSION"), section: content});
    replace_private(&folder.join("kimi.plugin.json"), manifest.to_string())?;
    Ok(json!({
        "id": id,
        "root": utf8(folder)?,
        "source": "local-path",
        "enabled": true,
        "installedAt": rfc3339_millis(SystemTime::now()),
    }))
}
