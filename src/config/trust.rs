//! Giving and withdrawing trust, and checking that a project's files are the ones that were trusted.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::home::Home;
use super::pinned::{Fingerprint, Untrusted, describe_change};
use super::project::Project;
use super::trust_migration;
use super::trust_store::{
    History, STORE_VERSION, TrustRecord, TrustedTexts, record_path, texts_path,
};
use crate::diff;
use crate::os::files::{is_absent, read_json, read_text, replace_private};

/// The text of a larger file is not kept, so its changes are named and not shown.
const MAX_KEPT_TEXT_BYTES: u64 = 256 << 10;

/// One way in which a project differs from what was last trusted.
pub(crate) struct Change {
    pub description: String,
    /// A unified diff, if both versions are known and are text.
    pub diff: Option<String>,
}

pub(crate) fn grant(home: &Home, project: &Project) -> io::Result<()> {
    let root = &project.policy_root;
    let record = TrustRecord {
        version: STORE_VERSION,
        project: root.clone(),
        files: project.manifest.clone(),
        shell_parsed: true,
    };
    let with_text = |name: &PathBuf| Some((name.clone(), small_text(&root.join(name))?));
    let texts: TrustedTexts = record.files.keys().filter_map(with_text).collect();
    replace_private(
        &record_path(home, root),
        serde_json::to_vec_pretty(&record)?,
    )?;
    replace_private(&texts_path(home, root), serde_json::to_vec(&texts)?)?;
    match History::of(home, root) {
        Some(history) => history.add(record),
        None => Ok(()),
    }
}

fn small_text(path: &Path) -> Option<String> {
    let file = path.metadata().ok()?;
    if !file.is_file() || file.len() > MAX_KEPT_TEXT_BYTES {
        return None;
    }
    read_text(path).ok()
}

/// Withdraws trust from a project in every worktree, as any one of them could vouch for the others.
pub(crate) fn revoke(home: &Home, root: &Path) -> io::Result<()> {
    if let Some(history) = History::of(home, root) {
        let checkouts = history.records.iter().map(|record| &record.project);
        for checkout in checkouts.chain(&history.in_main_checkout) {
            forget(home, checkout)?;
        }
        remove_if_present(&history.path)?;
    }
    forget(home, root)
}

/// Removes the record of this one folder.
pub(crate) fn forget(home: &Home, root: &Path) -> io::Result<()> {
    remove_if_present(&record_path(home, root))?;
    remove_if_present(&texts_path(home, root))
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if is_absent(&error) => Ok(()),
        removed => removed,
    }
}

/// Compares a project's files with what has been trusted. A project that configures nothing needs no trust.
pub(super) fn verify(home: &Home, project: &Project) -> Result<(), Untrusted> {
    let root = &project.policy_root;
    let path = record_path(home, root);
    let untrusted = |cause| Untrusted {
        root: root.clone(),
        cause,
    };
    let own = read_json::<TrustRecord>(&path).map_err(|error| {
        untrusted(format!(
            "its trust record {} cannot be read: {error}",
            path.display()
        ))
    })?;
    let cause = match &own {
        None if project.manifest.is_empty() => return Ok(()),
        None => "its config is new here".to_owned(),
        Some(record) if record.version > STORE_VERSION => {
            return Err(untrusted("a newer wireward wrote its trust record".into()));
        }
        Some(record) => match differences(home, record, project).into_iter().next() {
            Some((_, first)) => first,
            None => {
                if trust_migration::is_old(record) {
                    // If this fails, the old record still holds.
                    _ = grant(home, project);
                }
                return Ok(());
            }
        },
    };
    if is_trusted_in_another_worktree(home, project, own.is_some()) {
        Ok(())
    } else {
        Err(untrusted(cause))
    }
}

fn is_trusted_in_another_worktree(home: &Home, project: &Project, has_own_record: bool) -> bool {
    let root = &project.policy_root;
    let Some(history) = History::of(home, root) else {
        return false;
    };
    // A checkout that has been trusted itself does not go back to an older, and perhaps weaker, policy unasked.
    let mut records = if has_own_record {
        history.latest_of_others(root)
    } else {
        history.records.iter().collect()
    };
    let of_main = trust_migration::record_before_history(home, &history);
    records.extend(&of_main);
    records.iter().any(|record| {
        record.version <= STORE_VERSION && differences(home, record, project).is_empty()
    })
}

/// Lists what has changed since the project, or else its main checkout, was last trusted.
pub(crate) fn changes(home: &Home, project: &Project) -> Vec<Change> {
    let root = &project.policy_root;
    let in_main_checkout = History::of(home, root).and_then(|history| history.in_main_checkout);
    for checkout in std::iter::once(root).chain(&in_main_checkout) {
        let Ok(Some(record)) = read_json::<TrustRecord>(&record_path(home, checkout)) else {
            continue;
        };
        let texts: TrustedTexts = read_json(&texts_path(home, checkout))
            .unwrap_or_default()
            .unwrap_or_default();
        let diff = |name: &Path| {
            let current = small_text(&root.join(name))?;
            Some(diff::hunks(texts.get(name)?, &current, 2))
        };
        return differences(home, &record, project)
            .into_iter()
            .map(|(name, description)| Change {
                description,
                diff: diff(name),
            })
            .collect();
    }
    Vec::new()
}

/// Lists each file that is not as `record` has it, with a description of the change.
fn differences<'a>(
    home: &Home,
    record: &'a TrustRecord,
    project: &'a Project,
) -> Vec<(&'a Path, String)> {
    let root = &project.policy_root;
    let mut found = Vec::new();

    for (name, trusted) in record
        .files
        .iter()
        .filter(|(name, _)| !project.notes.contains(*name))
    {
        let current = match project.manifest.get(name) {
            Some(current) => current.clone(),
            None => Fingerprint::like(trusted.as_ref(), &root.join(name)),
        };
        found.extend(
            describe_change(name, trusted.as_ref(), current.as_ref())
                .map(|change| (name.as_path(), change)),
        );
    }
    for (name, current) in project
        .manifest
        .iter()
        .filter(|(name, _)| !record.files.contains_key(*name))
    {
        if !trust_migration::was_overlooked(home, record, &root.join(name)) {
            found.extend(
                describe_change(name, None, current.as_ref())
                    .map(|change| (name.as_path(), change)),
            );
        }
    }
    found
}
