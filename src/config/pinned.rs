//! What trust pins of a project's files, and the watch on them during a run.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use crate::os::files::{is_executable, sha256, sha256_of_file};
use crate::os::stamps::Stamp;
use crate::os::threads::lock;

/// A project may not run, because its files are not the ones that the user reviewed.
#[derive(Debug, Clone, thiserror::Error)]
#[error("The project {} is not trusted: {cause}. Review its .kimi folder, and run `wireward trust` there.", root.display())]
pub(crate) struct Untrusted {
    pub(super) root: PathBuf,
    pub(super) cause: String,
}

/// A project's files, by their paths from its root. `None` pins a file as missing.
pub(crate) type Manifest = BTreeMap<PathBuf, Option<Fingerprint>>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    sha256: String,
    executable: bool,
    /// For the config, this is the SHA-256 of its values alone, without comments, layout or order of keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    meaning: Option<String>,
}

impl Fingerprint {
    pub(super) fn of_config(text: &str, path: &Path) -> Self {
        Self {
            sha256: sha256(text),
            executable: is_executable(path),
            meaning: meaning_of(text),
        }
    }

    /// Returns `None` unless `path` is a regular file that can be read. Reading a pipe might never end.
    pub(super) fn of_file(path: &Path) -> Option<Self> {
        if !path.is_file() {
            return None;
        }
        Some(Self {
            sha256: sha256_of_file(path).ok()?,
            executable: is_executable(path),
            meaning: None,
        })
    }

    /// Takes the fingerprint of a file in the way in which `trusted` was taken.
    pub(super) fn like(trusted: Option<&Self>, path: &Path) -> Option<Self> {
        if trusted.is_some_and(|trusted| trusted.meaning.is_some()) && path.is_file() {
            return Some(Self::of_config(&fs::read_to_string(path).ok()?, path));
        }
        Self::of_file(path)
    }

    fn has_content_of(&self, other: &Self) -> bool {
        self.sha256 == other.sha256 || (self.meaning.is_some() && self.meaning == other.meaning)
    }
}

fn meaning_of(config: &str) -> Option<String> {
    let table: toml::Table = config.trim_start_matches('\u{feff}').parse().ok()?;
    let mut values = serde_json::to_value(table).ok()?;
    values.sort_all_objects();
    Some(sha256(values.to_string()))
}

/// Says how a file differs from what was trusted, if it does.
pub(super) fn describe_change(
    name: &Path,
    trusted: Option<&Fingerprint>,
    current: Option<&Fingerprint>,
) -> Option<String> {
    let change = match (trusted, current) {
        (None, None) => return None,
        (None, _) => "has appeared",
        (_, None) => "is missing",
        (Some(trusted), Some(current)) if trusted.executable && !current.executable => {
            "is no longer executable"
        }
        (Some(trusted), Some(current))
            if trusted.executable == current.executable && trusted.has_content_of(current) =>
        {
            return None;
        }
        _ => "has changed",
    };
    Some(format!("{} {change} since it was trusted", name.display()))
}

/// Whether `file`, and the link to it if it is one, last changed no later than `reference` did.
pub(super) fn is_unchanged_since(file: &Path, reference: &Path) -> bool {
    let (Ok(reference), Ok(link), Ok(target)) = (
        reference.metadata(),
        file.symlink_metadata(),
        file.metadata(),
    ) else {
        return false;
    };
    let changed = |file: &fs::Metadata| (file.ctime(), file.ctime_nsec());
    changed(&link).max(changed(&target)) <= changed(&reference)
}

/// Watches a trusted project's files for the length of a run.
#[derive(Debug)]
pub(crate) struct PinnedFiles {
    root: PathBuf,
    files: Manifest,
    /// The stamp that each file had when it was last hashed and found unchanged.
    verified: Mutex<BTreeMap<PathBuf, Stamp>>,
}

impl PinnedFiles {
    pub(super) fn new(root: &Path, files: Manifest) -> Self {
        Self {
            root: root.to_owned(),
            files,
            verified: Mutex::default(),
        }
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.files.keys().map(|name| self.root.join(name))
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Fails if a file has changed since the run began.
    pub fn verify(&self) -> Result<(), Untrusted> {
        let mut verified = lock(&self.verified);
        for (name, trusted) in &self.files {
            let path = self.root.join(name);
            let stamp = path.metadata().ok().map(|file| Stamp::of(&file));
            if stamp.is_some() && stamp.as_ref() == verified.get(name) {
                continue;
            }
            let current = Fingerprint::like(trusted.as_ref(), &path);
            if let Some(cause) = describe_change(name, trusted.as_ref(), current.as_ref()) {
                return Err(Untrusted {
                    root: self.root.clone(),
                    cause,
                });
            }
            if let Some(stamp) = stamp
                && stamp.is_settled()
            {
                verified.insert(name.clone(), stamp);
            }
        }
        Ok(())
    }
}
