//! What the sandbox has seen each of its commands try.

use std::collections::{BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};

use super::obstacle::Obstacle;
use crate::os::threads::lock;

/// A command that meets more limits than this is told of the first ones.
const MAX_REMEMBERED: usize = 256;

/// What the session logs, and tells the person.
#[derive(Debug, Clone)]
pub(crate) enum SandboxEvent {
    HostRefused { host: String, port: u16 },
    ServerPublished { port: u16, address: SocketAddr },
}

/// This lives for as long as any process of its command does.
#[derive(Debug, Default)]
pub(super) struct Activity(Mutex<Seen>);

#[derive(Debug, Default)]
pub(super) struct Seen {
    pub obstacles: Vec<Obstacle>,
    /// The ports of the loopback to which the command has connected.
    pub ports: BTreeSet<u16>,
    /// The command's own ends of its latest connections to the proxy.
    proxy_clients: VecDeque<u16>,
    has_ended: bool,
}

impl Activity {
    pub fn meets(&self, obstacle: Obstacle) {
        let obstacles = &mut lock(&self.0).obstacles;
        if obstacles.len() < MAX_REMEMBERED && !obstacles.contains(&obstacle) {
            obstacles.push(obstacle);
        }
    }

    pub fn connects_to_port(&self, port: u16) {
        let ports = &mut lock(&self.0).ports;
        if ports.len() < MAX_REMEMBERED {
            ports.insert(port);
        }
    }

    pub fn connects_to_proxy(&self, own_port: u16) {
        let clients = &mut lock(&self.0).proxy_clients;
        clients.push_front(own_port);
        clients.truncate(MAX_REMEMBERED);
    }

    /// Takes what has been seen so far. What the command's leftovers meet from now on is told to a later command.
    pub fn end(&self) -> Seen {
        std::mem::replace(
            &mut lock(&self.0),
            Seen {
                has_ended: true,
                ..Seen::default()
            },
        )
    }
}

#[derive(Debug, Default)]
pub(super) struct Activities(Mutex<Vec<Weak<Activity>>>);

impl Activities {
    pub fn begin(&self) -> Arc<Activity> {
        let activity = Arc::default();
        let mut all = lock(&self.0);
        all.retain(|one| one.strong_count() > 0);
        all.push(Arc::downgrade(&activity));
        activity
    }

    pub fn any_is_alive(&self) -> bool {
        lock(&self.0).iter().any(|one| one.strong_count() > 0)
    }

    /// Returns the running command that has connected to the proxy from this port, or else the latest that runs.
    pub fn behind(&self, client_port: u16) -> Option<Arc<Activity>> {
        let running = lock(&self.0)
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|one| !lock(&one.0).has_ended)
            .collect::<Vec<_>>();
        running
            .into_iter()
            .max_by_key(|one| lock(&one.0).proxy_clients.contains(&client_port))
    }
}
