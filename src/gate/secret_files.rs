//! Learning the values in the files that the policy keeps from the agent, so that they can be masked.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use crate::config::Grant;
use crate::config::kimi_folders::KIMI_CREDENTIALS;
use crate::os::files::entries;
use crate::os::threads::lock;
use crate::sandbox::{Limits, Reach};
use crate::secrets::{Redactor, values_in_file, values_in_settings};

/// A larger file is data, and not a list of secrets.
const MAX_FILE_BYTES: u64 = 256 << 10;
const MAX_FILES: usize = 2000;
/// Only this many entries of a protected folder are looked at.
const MAX_ENTRIES_OF_FOLDER: usize = 200;

/// The agent may need these files of the project for their settings, so they are not denied. They often hold a secret too.
const SETTINGS_FILES: [&str; 5] = [
    ".git/config",
    ".npmrc",
    ".yarnrc.yml",
    "gradle.properties",
    "terraform.tfvars",
];

/// A file's size and time.
type Version = (u64, Option<SystemTime>);

#[derive(Clone)]
pub(crate) struct SecretFiles {
    limits: Arc<Limits>,
    redactor: Redactor,
    /// Each file as it was when it was last read.
    read: Arc<Mutex<HashMap<std::ffi::OsString, Version>>>,
}

impl SecretFiles {
    pub(super) fn new(limits: Arc<Limits>, redactor: Redactor) -> Self {
        Self {
            limits,
            redactor,
            read: Arc::default(),
        }
    }

    /// Returns whether the search got as far as `reach`. The first one of a whole project can take seconds.
    /// One that stays nearby also reads the files that an earlier one has found.
    pub fn learn(&self, reach: Reach, grants: &[Grant]) -> bool {
        for grant in grants {
            if let Grant::Secret { path } = grant {
                self.learn_granted(path);
            }
        }
        // The sandbox shares this search, and would have to list a granted folder anew if it were left out here.
        let limits = self.limits.with(grants);
        let search = |reach| {
            limits
                .denied_paths(reach)
                .map(|paths| self.learn_from(paths))
                .is_ok()
        };
        // What is near comes first, as the rest may fail or take too long.
        self.learn_from(self.usual_places());
        let is_near_done = search(Reach::Nearby);
        if reach == Reach::Everywhere {
            return search(reach);
        }
        let known = Vec::from_iter(lock(&self.read).keys().map(PathBuf::from));
        self.learn_from(known);
        is_near_done
    }

    /// Lists the files that may hold a secret although no rule names them.
    fn usual_places(&self) -> Vec<PathBuf> {
        let homes = self.limits.kimi_folders.homes().into_iter();
        let mut paths =
            Vec::from_iter(homes.flat_map(|home| KIMI_CREDENTIALS.map(|name| home.join(name))));
        let root = self.limits.root();
        paths.extend(SETTINGS_FILES.map(|name| root.join(name)));
        paths.extend(entries(root).filter(|path| path.extension().is_some_and(|own| own == "env")));
        paths
    }

    /// A command may print a secret that it has been granted, even if no rule protects the file.
    fn learn_granted(&self, file: &Path) {
        if file
            .metadata()
            .is_ok_and(|own| own.is_file() && own.len() <= MAX_FILE_BYTES)
            && let Ok(bytes) = std::fs::read(file)
        {
            self.redactor
                .learn(values_in_file(file, &String::from_utf8_lossy(&bytes)));
        }
    }

    fn learn_from(&self, paths: Vec<PathBuf>) {
        let mut values = Vec::new();
        for (path, file) in paths
            .iter()
            .filter_map(|path| Some((path, path.metadata().ok()?)))
        {
            if !file.is_dir() {
                values.extend(self.read_if_changed(path, file));
            } else if !path.starts_with(self.limits.home.checkpoints()) {
                let walk = ignore::WalkBuilder::new(path)
                    .standard_filters(false)
                    .build();
                for entry in walk.flatten().take(MAX_ENTRIES_OF_FOLDER) {
                    values.extend(
                        entry
                            .path()
                            .metadata()
                            .ok()
                            .and_then(|file| self.read_if_changed(entry.path(), file)),
                    );
                }
            }
        }
        self.redactor.learn(values.concat());
    }

    fn read_if_changed(&self, path: &Path, file: std::fs::Metadata) -> Option<Vec<String>> {
        let stamp = (file.len(), file.modified().ok());
        let mut read = lock(&self.read);
        let is_due = read
            .get(path.as_os_str())
            .map_or(read.len() < MAX_FILES, |known| *known != stamp);
        if !is_due || !file.is_file() || file.len() > MAX_FILE_BYTES {
            return None;
        }
        read.insert(path.into(), stamp);
        let bytes = std::fs::read(path).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        if self.limits.denies_reading(path) {
            return Some(values_in_file(path, &text));
        }
        let has_settings = path.extension().is_some_and(|own| own == "env")
            || SETTINGS_FILES.iter().any(|name| path.ends_with(name));
        (has_settings && self.limits.masks_settings(path)).then(|| values_in_settings(&text))
    }
}
