//! Deleting what no session needs, and the oldest changes of a store that is full.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use tokio_util::sync::CancellationToken;

use super::error::{CheckpointError, Result};
use super::history::{self, Change, Header, History};
use super::migration;
use super::store::{self, Access, Objects, Store, space_for};
use super::tree::{Id, Kind, Listing, Node, Snapshot, Version};
use crate::config::Home;
use crate::os::files::entries;
use crate::os::progress::Progress;
use crate::runlog::session_folder::SessionFolder;

/// Frees what deleted sessions have left in any store. One store that fails does not stop the others.
pub(crate) fn prune(home: &Home, progress: &Progress) -> Vec<CheckpointError> {
    let mut errors = migration::migrate_all(home, progress);
    progress.begin("deleting checkpoints");
    let mut sessions = sessions_by_store(home);
    for folder in entries(&home.checkpoints())
        .filter(|folder| folder.is_dir() && !migration::is_old_store(folder))
    {
        let known = sessions.remove(&folder).unwrap_or_default();
        let swept = Store::open(folder, Access::Exclusive, &CancellationToken::new())
            .and_then(|store| sweep(home, store, &known, u64::MAX));
        errors.extend(swept.err());
    }
    errors
}

pub(super) fn sessions_by_store(home: &Home) -> HashMap<PathBuf, Vec<SessionFolder>> {
    let mut sessions: HashMap<_, Vec<_>> = HashMap::new();
    for session in SessionFolder::list(home, None) {
        if let Ok(Some(header)) = Header::read(&session)
            && header.version >= history::VERSION
        {
            sessions
                .entry(store::folder_of(home, &header.root))
                .or_default()
                .push(session);
        }
    }
    sessions
}

/// Keeps the newest changes that fit into `limit` bytes, and always the very newest. The lock must be exclusive.
///
/// The store's own list has the sessions that began after `known` was made, and `known` makes up for damage to that list.
pub(super) fn sweep(home: &Home, store: Store, known: &[SessionFolder], limit: u64) -> Result<()> {
    known
        .iter()
        .try_for_each(|session| store.register(home, session))?;
    let mut histories = Vec::new();
    for session in store.sessions(home)? {
        match History::read(&session) {
            Ok(Some(history)) => histories.push((session, history, false)),
            Ok(None) | Err(CheckpointError::DamagedHistory { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    if histories.is_empty() {
        return Ok(store.delete()?);
    }

    let mut changes = Vec::new();
    for (number, (_, history, _)) in histories.iter().enumerate() {
        let numbered = history.changes.iter().enumerate();
        let kept = numbered.filter(|(_, change)| !change.is_expired);
        changes.extend(kept.map(|(position, change)| (number, position, change.clone())));
    }
    changes.sort_by_key(|(_, _, change)| Reverse(change.before.time));
    let mut needed = Needed::default();
    let mut is_full = false;
    for (rank, (number, position, change)) in changes.into_iter().enumerate() {
        // A change that has not ended may be a turn that is running, or an undo that is still to be finished.
        let interrupted = histories[number]
            .1
            .interrupted_undo()
            .and_then(|change| change.undo.as_ref());
        let must_stay = rank == 0
            || change.after.is_none()
            || interrupted.is_some_and(|undo| undo.reverts.contains(&position));
        if must_stay || !is_full {
            let more = needed.beyond(&store.objects, &change)?;
            is_full |= needed.bytes + more.bytes > limit;
            if must_stay || !is_full {
                needed.add(more);
                continue;
            }
        }
        let (_, history, is_modified) = &mut histories[number];
        history.changes[position].is_expired = true;
        *is_modified = true;
    }
    for (session, history, _) in histories.iter().filter(|(_, _, is_modified)| *is_modified) {
        history.save(session)?;
    }
    store.held.release(&HashSet::new())?;
    Ok(store.retain(&needed.objects, &needed.held, needed.bytes)?)
}

#[derive(Default)]
struct Needed {
    objects: HashSet<Id>,
    /// A file may have the very bytes of a listing, so to have an object is not to have looked into it.
    visited_listings: HashSet<Id>,
    held: HashSet<Version>,
    bytes: u64,
}

impl Needed {
    /// Returns what a change needs that is not here yet. Sessions share most listings, and each is read once.
    fn beyond(&self, objects: &Objects, change: &Change) -> Result<Self> {
        let mut marker = Marker {
            objects,
            known: self,
            found: Self::default(),
        };
        if let Some(plan) = change.undo.as_ref().and_then(|undo| undo.plan) {
            marker.mark_by_stored_size(plan);
        }
        for checkpoint in std::iter::once(change.before).chain(change.after) {
            marker.mark_by_stored_size(checkpoint.snapshot);
            let snapshot: Snapshot = unless_damaged(objects.get(checkpoint.snapshot))?;
            for top in snapshot.project.iter().chain(&snapshot.outer_repository) {
                marker.mark_node(top)?;
            }
        }
        Ok(marker.found)
    }

    fn add(&mut self, more: Self) {
        self.objects.extend(more.objects);
        self.visited_listings.extend(more.visited_listings);
        self.held.extend(more.held);
        self.bytes += more.bytes;
    }
}

struct Marker<'a> {
    objects: &'a Objects,
    known: &'a Needed,
    found: Needed,
}

impl Marker<'_> {
    fn mark(&mut self, id: Id, size: u64) {
        if !self.known.objects.contains(&id) && self.found.objects.insert(id) {
            self.found.bytes += space_for(size);
        }
    }

    fn mark_by_stored_size(&mut self, id: Id) {
        let file = self.objects.path_of(id).metadata();
        self.mark(id, file.map_or(0, |file| file.len()));
    }

    fn mark_node(&mut self, node: &Node) -> Result<()> {
        match &node.kind {
            Kind::File(id) => self.mark(*id, node.stamp.version.size),
            Kind::Uncopied(_) => drop(self.found.held.insert(node.stamp.version)),
            Kind::Folder(subtree) => {
                let id = subtree.listing;
                if !self.known.visited_listings.contains(&id)
                    && self.found.visited_listings.insert(id)
                {
                    self.mark_by_stored_size(id);
                    let listing: Listing = unless_damaged(self.objects.get(id))?;
                    for (_, child) in &listing.entries {
                        self.mark_node(child)?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// What only a damaged object leads to can never be found again, so it is not needed.
fn unless_damaged<T: Default>(read: Result<T>) -> Result<T> {
    match read {
        Err(CheckpointError::Damaged) => Ok(T::default()),
        read => read,
    }
}
