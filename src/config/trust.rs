//! The trust store, and the check that a project's files are still the ones that were trusted.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::home::Home;
use crate::os::clock::unix_seconds;
use crate::os::files::{is_absent, is_executable, read_json, replace_private, sha256};
use crate::os::threads::lock;

const STORE_VERSION: u32 = 1;

/// A project may not run, because its files are not the ones that the user reviewed.
#[derive(Debug, Clone, thiserror::Error)]
#[error("The project {} is not trusted: {cause}. Review its .kimi folder, run `wireward trust` there, and start again.", root.display())]
pub(crate) struct Untrusted {
    root: PathBuf,
    cause: String,
}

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

    /// Returns `None` unless `path` is a regular file that can be read. Reading a pipe might never end.
    pub fn of_file(path: &Path) -> Option<Self> {
        if !path.is_file() {
            return None;
        }
        Some(Self::of_content(&fs::read(path).ok()?, path))
    }
}

/// A project's files, by their paths from its root. `None` pins a file as missing.
pub(crate) type Manifest = BTreeMap<PathBuf, Option<Fingerprint>>;

#[derive(Serialize, Deserialize)]
struct TrustRecord {
    version: u32,
    /// The path is only for people. The record is found by the name of its file.
    #[serde(serialize_with = "crate::os::paths::serialize_lossy")]
    project: PathBuf,
    files: Manifest,
    /// Whether `files` was made with the shell parser. Release 0.1.0 had none, and overlooked some files.
    #[serde(default)]
    shell_parsed: bool,
}

pub(super) fn record_path(home: &Home, root: &Path) -> PathBuf {
    let key = sha256(root.as_os_str().as_encoded_bytes());
    home.trust().join(format!("{key}.json"))
}

pub(crate) fn grant(home: &Home, root: &Path, files: &Manifest) -> io::Result<()> {
    let record = TrustRecord {
        version: STORE_VERSION,
        project: root.to_owned(),
        files: files.clone(),
        shell_parsed: true,
    };
    replace_private(
        &record_path(home, root),
        serde_json::to_vec_pretty(&record)?,
    )
}

pub(crate) fn revoke(home: &Home, root: &Path) -> io::Result<()> {
    match fs::remove_file(record_path(home, root)) {
        Err(error) if is_absent(&error) => Ok(()),
        removed => removed,
    }
}

/// Compares a project's files with its trust record. A project that configures nothing needs no record.
pub(super) fn verify(home: &Home, root: &Path, files: &Manifest) -> Result<(), Untrusted> {
    let path = record_path(home, root);
    let cause = match read_json::<TrustRecord>(&path) {
        Ok(None) if files.is_empty() => return Ok(()),
        Ok(None) => "it has not been trusted yet".to_owned(),
        Ok(Some(record)) if record.version > STORE_VERSION => {
            "a newer wireward wrote its trust record".to_owned()
        }
        Ok(Some(record)) => match first_change(&record, &path, root, files) {
            Some(change) => change,
            None => return Ok(()),
        },
        Err(error) => format!(
            "its trust record {} cannot be read: {error}",
            path.display()
        ),
    };
    Err(Untrusted {
        root: root.to_owned(),
        cause,
    })
}

fn first_change(
    record: &TrustRecord,
    record_path: &Path,
    root: &Path,
    files: &Manifest,
) -> Option<String> {
    for (name, trusted) in &record.files {
        let current = match files.get(name) {
            Some(current) => current.clone(),
            None => Fingerprint::of_file(&root.join(name)),
        };
        if *trusted != current {
            return Some(describe_change(name, trusted.as_ref(), current.as_ref()));
        }
    }
    for (name, current) in files {
        if current.is_none() || record.files.contains_key(name) {
            continue;
        }
        // Release 0.1.0 missed some of the files that a hook names. Such a file is accepted if it has
        // not changed since the record was written.
        if record.shell_parsed || !is_unchanged_since(&root.join(name), record_path) {
            return Some(describe_change(name, None, current.as_ref()));
        }
    }
    None
}

/// Whether `file`, and the link to it if it is one, last changed no later than `reference` did.
fn is_unchanged_since(file: &Path, reference: &Path) -> bool {
    let (Ok(reference), Ok(link), Ok(target)) = (
        reference.metadata(),
        file.symlink_metadata(),
        file.metadata(),
    ) else {
        return false;
    };
    let last_change = Stamp::of(&link).changed.max(Stamp::of(&target).changed);
    last_change <= Stamp::of(&reference).changed
}

fn describe_change(
    name: &Path,
    trusted: Option<&Fingerprint>,
    current: Option<&Fingerprint>,
) -> String {
    let change = match (trusted, current) {
        (None, _) => "has appeared",
        (_, None) => "is missing",
        (Some(trusted), Some(current)) if trusted.executable && !current.executable => {
            "is no longer executable"
        }
        _ => "has changed",
    };
    format!("{} {change} since it was trusted", name.display())
}

/// The parts of a file's metadata that change whenever its content or its mode does.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed: ChangeTime,
}

/// A file's `ctime`, which unlike its `mtime` cannot be set by a program.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ChangeTime {
    seconds: i64,
    nanoseconds: i64,
}

impl Stamp {
    fn of(file: &fs::Metadata) -> Self {
        Self {
            inode: file.ino(),
            size: file.size(),
            changed: ChangeTime {
                seconds: file.ctime(),
                nanoseconds: file.ctime_nsec(),
            },
        }
    }

    /// A second write within one tick of the file system's clock would leave the same stamp, so a fresh
    /// stamp proves nothing.
    fn is_settled(&self) -> bool {
        unix_seconds()
            .cast_signed()
            .saturating_sub(self.changed.seconds)
            >= 2
    }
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
            let current = Fingerprint::of_file(&path);
            if current != *trusted {
                let cause = describe_change(name, trusted.as_ref(), current.as_ref());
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
