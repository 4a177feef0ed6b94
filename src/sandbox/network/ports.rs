//! The machine's ports that commands can reach, each through a listener on the sandbox's loopback.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, Weak};

use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::relay;
use crate::os::threads::lock;
use crate::sandbox::linux::Keeper;

/// The port stays open for as long as a command holds this.
pub(in crate::sandbox) struct OpenPort {
    _relays: JoinSet<()>,
}

pub(in crate::sandbox) struct Ports {
    keeper: Arc<Keeper>,
    open: Mutex<BTreeMap<u16, Weak<OpenPort>>>,
    /// The next command most likely wants the same ones.
    of_latest_command: Mutex<Vec<Arc<OpenPort>>>,
}

impl Ports {
    pub fn new(keeper: Arc<Keeper>) -> Self {
        Self {
            keeper,
            open: Mutex::default(),
            of_latest_command: Mutex::default(),
        }
    }

    /// This needs the async runtime. A port on which a command's own server listens stays that server's.
    pub fn open(&self, ports: &[u16]) -> Vec<Arc<OpenPort>> {
        let mut open = lock(&self.open);
        let mut held = Vec::new();
        for port in ports {
            if let Some(one) = open
                .get(port)
                .and_then(Weak::upgrade)
                .or_else(|| self.forward(*port))
            {
                open.insert(*port, Arc::downgrade(&one));
                held.push(one);
            }
        }
        lock(&self.of_latest_command).clone_from(&held);
        held
    }

    pub fn is_open(&self, port: u16) -> bool {
        lock(&self.open)
            .get(&port)
            .is_some_and(|one| one.strong_count() > 0)
    }

    fn forward(&self, port: u16) -> Option<Arc<OpenPort>> {
        let addresses: [SocketAddr; 2] = [
            (Ipv4Addr::LOCALHOST, port).into(),
            (Ipv6Addr::LOCALHOST, port).into(),
        ];
        let listen = |address| self.keeper.listen(address).and_then(relay::to_async).ok();
        let mut relays = JoinSet::new();
        // The machine may have no IPv6.
        for listener in [listen(addresses[0])?]
            .into_iter()
            .chain(listen(addresses[1]))
        {
            relays.spawn(relay::forward(listener, move || async move {
                TcpStream::connect(&addresses[..]).await
            }));
        }
        Some(OpenPort { _relays: relays }.into())
    }
}
