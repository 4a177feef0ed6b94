//! What the sandbox has seen each of its commands try.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::obstacle::Obstacle;
use crate::config::Grant;
use crate::os::threads::lock;

/// A command that meets more limits than this is told of the first ones.
const MAX_REMEMBERED: usize = 256;

/// The call that a command carries out. A question and the log name it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Origin {
    pub call_id: String,
    pub line: String,
}

/// This lives for as long as any process of its command does.
#[derive(Debug, Default)]
pub(super) struct Activity {
    pub origin: Origin,
    /// This is `None` once the command itself has ended.
    seen: Mutex<Option<Seen>>,
    /// The command's own ends of its latest connections to the proxy.
    proxy_clients: Mutex<VecDeque<u16>>,
    /// What has been granted to this command alone while it ran.
    grants: Mutex<Vec<Grant>>,
}

#[derive(Debug, Default)]
pub(super) struct Seen {
    pub obstacles: Vec<Obstacle>,
    /// The ports of the loopback to which the command has connected.
    pub ports: BTreeSet<u16>,
    /// The latest paths outside the project that it has tried to write, each with whether it is a file. An error may name
    /// only the end of one.
    pub outer_writes: VecDeque<(PathBuf, bool)>,
}

impl Activity {
    /// Returns false if the command has met it before.
    pub fn meets(&self, obstacle: Obstacle) -> bool {
        let mut seen = lock(&self.seen);
        let Some(Seen { obstacles, .. }) = &mut *seen else {
            return true;
        };
        let is_new = !obstacles.contains(&obstacle);
        obstacles.extend((is_new && obstacles.len() < MAX_REMEMBERED).then_some(obstacle));
        is_new
    }

    pub fn gets_past(&self, obstacle: &Obstacle) {
        lock(&self.seen)
            .iter_mut()
            .for_each(|seen| seen.obstacles.retain(|own| own != obstacle));
    }

    pub fn connects_to_port(&self, port: u16) {
        if let Some(Seen { ports, .. }) = &mut *lock(&self.seen)
            && ports.len() < MAX_REMEMBERED
        {
            ports.insert(port);
        }
    }

    pub fn writes_outside(&self, path: &Path, is_file: bool) {
        if let Some(Seen { outer_writes, .. }) = &mut *lock(&self.seen) {
            outer_writes.push_front((path.into(), is_file));
            outer_writes.truncate(MAX_REMEMBERED);
        }
    }

    pub fn obstacles(&self) -> Vec<Obstacle> {
        lock(&self.seen)
            .as_ref()
            .map_or(Vec::new(), |seen| seen.obstacles.clone())
    }

    pub fn connects_to_proxy(&self, own_port: u16) {
        let clients = &mut lock(&self.proxy_clients);
        clients.push_front(own_port);
        clients.truncate(MAX_REMEMBERED);
    }

    pub fn add_grant(&self, grant: Grant) {
        lock(&self.grants).push(grant);
    }

    pub fn has_grant(&self, grant: &Grant) -> bool {
        lock(&self.grants).contains(grant)
    }

    pub fn has_ended(&self) -> bool {
        lock(&self.seen).is_none()
    }

    /// Takes what has been seen so far.
    pub fn end(&self) -> Seen {
        lock(&self.seen).take().unwrap_or_default()
    }
}

#[derive(Debug, Default)]
pub(super) struct Activities {
    all: Mutex<Vec<Weak<Activity>>>,
    /// How many commands may have changed a repository since it was last checked.
    unchecked: AtomicUsize,
}

impl Activities {
    pub fn begin(&self, origin: Origin) -> Arc<Activity> {
        let activity = Arc::new(Activity {
            origin,
            seen: Some(Seen::default()).into(),
            ..Activity::default()
        });
        let mut all = lock(&self.all);
        all.retain(|one| one.strong_count() > 0);
        all.push(Arc::downgrade(&activity));
        self.unchecked.fetch_add(1, Ordering::Relaxed);
        activity
    }

    fn alive(&self) -> Vec<Arc<Activity>> {
        lock(&self.all).iter().filter_map(Weak::upgrade).collect()
    }

    /// Notes that the repositories have been checked after the last process of a command has gone.
    pub fn note_checked(&self) {
        self.unchecked.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn has_unchecked(&self) -> bool {
        self.unchecked.load(Ordering::Relaxed) > 0
    }

    pub fn any_is_alive(&self) -> bool {
        lock(&self.all).iter().any(|one| one.strong_count() > 0)
    }

    /// Returns the command that has connected to the proxy from this port. With no listener that is not known, and the
    /// latest is taken for it.
    pub fn behind(&self, client_port: u16) -> Arc<Activity> {
        self.alive()
            .into_iter()
            .max_by_key(|one| lock(&one.proxy_clients).contains(&client_port))
            .unwrap_or_default()
    }

    /// Returns the command whose output can still tell of what `activity` meets. For a server in the background, that is
    /// the latest command that runs.
    pub fn speaking_for(&self, activity: &Arc<Activity>) -> Arc<Activity> {
        let latest = || self.alive().into_iter().rfind(|one| !one.has_ended());
        activity
            .has_ended()
            .then(latest)
            .flatten()
            .unwrap_or_else(|| activity.clone())
    }
}
