//! Keeping grants: for the next command, for a session, and for a project.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::grant::Grant;
use super::home::Home;
use super::repository::Checkout;
use crate::os::files::{entries, read_json, replace_private, sha256};
use crate::os::stamps::Sources;
use crate::os::threads::lock;
use crate::wire::approval::Lasting;

/// A folder with a file for each grant. So sessions need no lock, and a revoked grant is gone for all of them at once.
#[derive(Debug)]
pub(crate) struct GrantFolder {
    path: PathBuf,
    known: Mutex<Option<(Sources, Vec<Grant>)>>,
}

impl GrantFolder {
    fn at(path: PathBuf) -> Self {
        Self {
            path,
            known: Mutex::default(),
        }
    }

    /// A project shares this with its worktrees.
    pub fn of_project(home: &Home, root: &Path) -> Self {
        Self::at(
            home.grants().join(sha256(
                Checkout::shared_name_of(root)
                    .as_os_str()
                    .as_encoded_bytes(),
            )),
        )
    }

    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        entries(&self.path).filter(|file| file.extension().is_some_and(|own| own == "json"))
    }

    /// A file that cannot be read grants nothing.
    pub fn list(&self) -> Vec<Grant> {
        let mut known = lock(&self.known);
        known.take_if(|(sources, _)| !sources.are_unchanged());
        let (_, grants) = known.get_or_insert_with(|| {
            let mut sources = Sources::default();
            sources.add(&self.path);
            let mut grants = Vec::from_iter(self.files().filter_map(|file| read_json(&file).ok()?));
            grants.sort();
            (sources, grants)
        });
        grants.clone()
    }

    fn add(&self, grant: &Grant) -> io::Result<()> {
        replace_private(
            &self.path.join(grant.id()).with_extension("json"),
            serde_json::to_vec_pretty(grant)?,
        )
    }
}

/// All that has been granted or refused to one session.
#[derive(Debug)]
pub(crate) struct Grants {
    always: GrantFolder,
    for_session: Mutex<Option<GrantFolder>>,
    once: Mutex<Vec<Grant>>,
    /// What has been asked for in vain in this turn, with the reason.
    refused: Mutex<BTreeMap<Grant, String>>,
}

impl Grants {
    pub fn new(home: &Home, root: &Path) -> Self {
        Self {
            always: GrantFolder::of_project(home, root),
            for_session: Mutex::default(),
            once: Mutex::default(),
            refused: Mutex::default(),
        }
    }

    /// From now on, "for the session" means the session in this folder. Kimi's own interface can move on to another.
    pub fn enter_session(&self, folder: &Path) {
        *lock(&self.for_session) = Some(GrantFolder::at(folder.join("grants")));
        lock(&self.once).clear();
    }

    /// If a grant cannot be stored, it still holds once.
    pub fn add(&self, grant: Grant, lasting: Lasting) -> io::Result<()> {
        let for_session = lock(&self.for_session);
        let folder = match lasting {
            Lasting::Once => None,
            Lasting::Session => for_session.as_ref(),
            Lasting::Always => Some(&self.always),
        };
        let stored = folder.map(|folder| folder.add(&grant));
        let mut once = lock(&self.once);
        if !matches!(stored, Some(Ok(()))) && !once.contains(&grant) {
            once.push(grant);
        }
        stored.unwrap_or(Ok(()))
    }

    pub fn lasting(&self) -> Vec<Grant> {
        lock(&self.for_session)
            .iter()
            .chain([&self.always])
            .flat_map(GrantFolder::list)
            .collect()
    }

    /// Lists what a command would get if it started now.
    pub fn for_next_command(&self) -> Vec<Grant> {
        let mut grants = self.lasting();
        grants.extend(
            lock(&self.once)
                .iter()
                .filter(|grant| !waits_for_use(grant))
                .cloned(),
        );
        grants
    }

    /// Works like [`Self::for_next_command`], and uses up what holds once.
    pub fn take_for_command(&self) -> Vec<Grant> {
        let mut grants = self.lasting();
        grants.extend(lock(&self.once).extract_if(.., |grant| !waits_for_use(grant)));
        grants
    }

    /// Uses up a yes that holds once, if there is one.
    pub fn take(&self, wanted: &Grant) -> bool {
        lock(&self.once)
            .extract_if(.., |grant| grant == wanted)
            .count()
            > 0
    }

    pub fn refuse(&self, grant: Grant, reason: String) {
        lock(&self.refused).insert(grant, reason);
    }

    pub fn refusal_of(&self, grant: &Grant) -> Option<String> {
        lock(&self.refused).get(grant).cloned()
    }

    pub fn forget_refusals(&self) {
        lock(&self.refused).clear();
    }
}

/// A yes to these may come after its command has given up, and the model may do other things before it tries again.
fn waits_for_use(grant: &Grant) -> bool {
    matches!(
        grant,
        Grant::Host { .. } | Grant::GitChange { .. } | Grant::DropCommits { what: Some(_) }
    )
}
