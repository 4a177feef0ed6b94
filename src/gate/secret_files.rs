//! Learning the values in the files that the policy keeps from the agent, so that they can be masked.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use crate::config::kimi_folders::KIMI_CREDENTIALS;
use crate::os::files::entries;
use crate::os::threads::lock;
use crate::policy::Protection;
use crate::sandbox::{Limits, Reach};
use crate::secrets::{Redactor, values_in_file, values_in_settings};

/// Nothing waits longer than this for the search of a project's secret files.
pub(crate) const SEARCH_TIME_LIMIT: Duration = Duration::from_secs(10);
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

    /// Looks at the top of the project, and in the home folder. That is quick.
    pub fn learn_nearby(&self) {
        let homes = self.limits.kimi_folders.homes().into_iter();
        let mut paths =
            Vec::from_iter(homes.flat_map(|home| KIMI_CREDENTIALS.map(|name| home.join(name))));
        let root = self.limits.root();
        paths.extend(SETTINGS_FILES.map(|name| root.join(name)));
        paths.extend(entries(root).filter(|path| path.extension().is_some_and(|own| own == "env")));
        self.learn(paths, Reach::Nearby);
    }

    /// Looks at the files that are known, too.
    pub fn learn_changes(&self) {
        self.learn_with(&self.known());
    }

    /// Looks at the files that an earlier search has found, too.
    pub fn learn_with(&self, files: &[PathBuf]) {
        let values = files
            .iter()
            .filter_map(|path| self.read_if_changed(path, path.metadata().ok()?));
        self.redactor.learn(values.flatten().collect());
        self.learn_nearby();
    }

    /// Lists the files that have been read.
    pub fn known(&self) -> Vec<PathBuf> {
        lock(&self.read).keys().map(PathBuf::from).collect()
    }

    /// Searches the whole project. The first time, that can take seconds.
    pub fn learn_all(&self) {
        self.learn_nearby();
        self.learn(Vec::new(), Reach::Everywhere);
    }

    /// A command may print a secret that it has been granted, even if no rule protects the file.
    pub fn learn_granted(&self, file: &Path) {
        if file
            .metadata()
            .is_ok_and(|own| own.is_file() && own.len() <= MAX_FILE_BYTES)
            && let Ok(bytes) = std::fs::read(file)
        {
            self.redactor
                .learn(values_in_file(file, &String::from_utf8_lossy(&bytes)));
        }
    }

    fn learn(&self, mut paths: Vec<PathBuf>, reach: Reach) {
        // A project that is too large to search still has the files at its top.
        let mut found: BTreeMap<_, _> = self.limits.protected_paths(reach).unwrap_or_default();
        found.retain(|_, finding| finding.protection == Protection::ReadDenied);
        paths.extend(found.into_keys());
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
