//! The files of the trust store: each project's record, and what else has been trusted in its repository.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::home::Home;
use super::pinned::Manifest;
use super::repository::Checkout;
use crate::os::files::{read_json, replace_private, sha256};

pub(super) const STORE_VERSION: u32 = 1;
const MAX_KEPT_RECORDS: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TrustRecord {
    pub version: u32,
    /// A project's own record is found by the name of its file, and not by this.
    #[serde(serialize_with = "crate::os::paths::serialize_lossy")]
    pub project: PathBuf,
    pub files: Manifest,
    /// Whether `files` was made with the shell parser. Release 0.1.0 had none, and overlooked some files.
    #[serde(default)]
    pub shell_parsed: bool,
}

fn key_of(path: &Path) -> String {
    sha256(path.as_os_str().as_encoded_bytes())
}

pub(super) fn record_path(home: &Home, root: &Path) -> PathBuf {
    home.trust().join(format!("{}.json", key_of(root)))
}

/// The text of each pinned file as it was last trusted. It serves only to show what has changed since.
pub(super) type TrustedTexts = BTreeMap<PathBuf, String>;

pub(super) fn texts_path(home: &Home, root: &Path) -> PathBuf {
    home.trust_history()
        .join(format!("texts-{}.json", key_of(root)))
}

/// What has been trusted for one project in any worktree of its repository, oldest first.
pub(super) struct History {
    pub path: PathBuf,
    pub records: Vec<TrustRecord>,
    /// The project's folder in the main checkout, if this is a linked worktree.
    pub in_main_checkout: Option<PathBuf>,
}

impl History {
    /// Returns `None` outside a repository. A history that cannot be read vouches for nothing.
    pub fn of(home: &Home, root: &Path) -> Option<Self> {
        let checkout = Checkout::around(root)?;
        let place = checkout
            .common_dir
            .join(root.strip_prefix(&checkout.top).ok()?);
        let path = home
            .trust_history()
            .join(format!("repository-{}.json", key_of(&place)));
        let records = read_json(&path).unwrap_or_default().unwrap_or_default();
        Some(Self {
            path,
            records,
            in_main_checkout: checkout.in_main_checkout(root),
        })
    }

    pub fn add(mut self, record: TrustRecord) -> io::Result<()> {
        self.records
            .retain(|old| old.project != record.project || old.files != record.files);
        self.records.push(record);
        self.records
            .drain(..self.records.len().saturating_sub(MAX_KEPT_RECORDS));
        replace_private(&self.path, serde_json::to_vec_pretty(&self.records)?)
    }

    /// Lists the latest record of each checkout other than `root`.
    pub fn latest_of_others<'a>(&'a self, root: &'a Path) -> Vec<&'a TrustRecord> {
        let records = self.records.iter();
        let by_checkout: BTreeMap<_, _> = records.map(|own| (&own.project, own)).collect();
        by_checkout
            .into_values()
            .filter(|record| record.project != root)
            .collect()
    }
}
