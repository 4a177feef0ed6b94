//! The trust store, and the check that a project's files are still the ones that were trusted.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::home::Home;
use crate::os::files::{read_json, replace_private, sha256};
use crate::os::threads::lock;

const STORE_VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    sha256: String,
    executable: bool,
}

impl Fingerprint {
    pub fn of_content(content: &[u8], path: &Path) -> Self {
        Self {
            sha256: sha256(content),
            executable: is_executable(path),
        }
    }

    pub fn of_file(path: &Path) -> Option<Self> {
        // Only a regular file: reading a pipe would never end.
        let content = path.is_file().then(|| fs::read(path).ok())??;
        Some(Self::of_content(&content, path))
    }
}

pub(crate) fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}

/// A project's files by their path from its root. `None` pins a file as missing.
pub(crate) type Manifest = BTreeMap<PathBuf, Option<Fingerprint>>;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    project: PathBuf,
    files: Manifest,
}

pub(crate) fn record_path(home: &Home, root: &Path) -> PathBuf {
    home.trust().join(format!(
        "{}.json",
        sha256(root.as_os_str().as_encoded_bytes())
    ))
}

pub(crate) fn grant(home: &Home, root: &Path, files: &Manifest) -> io::Result<()> {
    let record = Record {
        version: STORE_VERSION,
        project: root.to_owned(),
        files: files.clone(),
    };
    replace_private(
        &record_path(home, root),
        serde_json::to_vec_pretty(&record)?,
    )
}

/// Why the project may not run, if it may not. An empty manifest means that nothing is configured.
pub(super) fn objection(home: &Home, root: &Path, files: &Manifest) -> Option<String> {
    let path = record_path(home, root);
    let cause = match read_json::<Record>(&path) {
        Ok(None) if files.is_empty() => return None,
        Ok(None) => "it has not been trusted yet".to_owned(),
        Ok(Some(record)) if record.version > STORE_VERSION => {
            "a newer wireward wrote its trust record".to_owned()
        }
        Ok(Some(record)) => {
            let state = |manifest: &Manifest, name: &Path| manifest.get(name).cloned().flatten();
            record.files.keys().chain(files.keys()).find_map(|name| {
                let now = if files.contains_key(name) {
                    state(files, name)
                } else {
                    Fingerprint::of_file(&root.join(name))
                };
                change(name, &state(&record.files, name), &now)
            })?
        }
        Err(error) => format!(
            "its trust record {} cannot be read: {error}",
            path.display()
        ),
    };
    Some(explain(root, &cause))
}

fn change(name: &Path, then: &Option<Fingerprint>, now: &Option<Fingerprint>) -> Option<String> {
    let how = match (then, now) {
        _ if then == now => return None,
        (None, _) => "has appeared",
        (_, None) => "is missing",
        (Some(then), Some(now)) if then.executable && !now.executable => "is no longer executable",
        _ => "has changed",
    };
    Some(format!("{} {how} since it was trusted", name.display()))
}

fn explain(root: &Path, cause: &str) -> String {
    format!(
        "The project {} is not trusted: {cause}. Review its .kimi folder, run `wireward trust` there, and start again.",
        root.display()
    )
}

/// Watches a trusted project's files for the length of a run.
#[derive(Debug)]
pub(crate) struct Pins {
    root: PathBuf,
    files: Manifest,
    /// The metadata under which each file was last hashed and found unchanged.
    verified: Mutex<BTreeMap<PathBuf, Stamp>>,
}

type Stamp = (u64, u64, i64, i64);

fn stamp(file: &Metadata) -> Stamp {
    (file.ino(), file.size(), file.ctime(), file.ctime_nsec())
}

impl Pins {
    pub(super) fn new(root: &Path, files: Manifest) -> Self {
        Self {
            root: root.to_owned(),
            files,
            verified: Mutex::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// What has changed since the run began, if anything has.
    pub fn objection(&self) -> Option<String> {
        let mut verified = lock(&self.verified);
        for (name, pinned) in &self.files {
            let path = self.root.join(name);
            let seen = fs::metadata(&path).ok().as_ref().map(stamp);
            if seen.is_some() && seen.as_ref() == verified.get(name) {
                continue;
            }
            if let Some(cause) = change(name, pinned, &Fingerprint::of_file(&path)) {
                return Some(explain(&self.root, &cause));
            }
            // A second write within the file system's clock tick would leave the same stamp.
            let now = SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .map_or(0, |time| time.as_secs().cast_signed());
            if let Some(seen) = seen.filter(|(_, _, changed, _)| now - changed >= 2) {
                verified.insert(name.clone(), seen);
            }
        }
        None
    }
}
