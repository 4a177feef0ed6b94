//! Publishing the servers that listen in the sandbox on the machine's loopback.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::net::TcpSocket;
use tokio::task::JoinSet;

use super::ports::Ports;
use super::relay;
use crate::os::threads::lock;
use crate::runlog::entry::SandboxRecord;
use crate::sandbox::linux::Keeper;
use crate::sandbox::permissions::Permissions;

const MAX_PUBLISHED: usize = 32;
/// The person hears of a server that has lasted this long, or has outlived its command.
const QUIET_TIME: Duration = Duration::from_secs(1);

pub(in crate::sandbox) struct Servers {
    keeper: Arc<Keeper>,
    /// The daemon itself listens on these.
    proxy_port: u16,
    ports: Arc<Ports>,
    /// Each server by its address in the sandbox.
    published: Mutex<BTreeMap<SocketAddr, Published>>,
    /// Every port on which a command has listened.
    served: Mutex<BTreeSet<u16>>,
    permissions: Arc<Permissions>,
}

struct Published {
    address: SocketAddr,
    since: Instant,
    is_logged: bool,
    is_told_to_model: bool,
    _relays: JoinSet<()>,
}

impl Servers {
    pub fn new(
        keeper: Arc<Keeper>,
        proxy_port: u16,
        ports: Arc<Ports>,
        permissions: Arc<Permissions>,
    ) -> Self {
        Self {
            keeper,
            served: Mutex::default(),
            proxy_port,
            ports,
            published: Mutex::default(),
            permissions,
        }
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.published).is_empty()
    }

    pub fn has_served(&self, port: u16) -> bool {
        lock(&self.served).contains(&port)
    }

    /// Publishes each new server, and closes the ports of those that have gone. This needs the async runtime.
    pub fn refresh(&self) {
        let mut listening = self.keeper.listening().unwrap_or_default();
        listening.retain(|address| {
            address.port() != self.proxy_port && !self.ports.is_open(address.port())
        });
        lock(&self.served).extend(listening.iter().map(SocketAddr::port));
        let mut published = lock(&self.published);
        published.retain(|inner, _| listening.contains(inner));
        for inner in listening {
            if published.len() < MAX_PUBLISHED
                && !published.keys().any(|known| known.port() == inner.port())
            {
                published.extend(self.publish(inner).map(|server| (inner, server)));
            }
        }
        self.log(&mut published, QUIET_TIME);
    }

    fn log(&self, published: &mut BTreeMap<SocketAddr, Published>, least_age: Duration) {
        for (inner, server) in published
            .iter_mut()
            .filter(|(_, own)| !own.is_logged && own.since.elapsed() >= least_age)
        {
            server.is_logged = true;
            let (port, address) = (inner.port(), server.address);
            self.permissions
                .record(SandboxRecord::ServerPublished { port, address }, None);
        }
    }

    /// Words what the model has not yet been told of the servers that have lasted this long.
    pub fn take_news(&self, least_age: Duration) -> Vec<String> {
        let mut published = lock(&self.published);
        self.log(&mut published, least_age);
        let untold = published
            .iter_mut()
            .filter(|(_, own)| !own.is_told_to_model && own.since.elapsed() >= least_age);
        let tell = |(inner, server): (&SocketAddr, &mut Published)| {
            server.is_told_to_model = true;
            format!(
                "The user can reach the server on port {} at {}.",
                inner.port(),
                server.address
            )
        };
        untold.map(tell).collect()
    }

    fn publish(&self, mut inner: SocketAddr) -> io::Result<Published> {
        let listeners = listen_on_machine(inner.port()).or_else(|_| listen_on_machine(0))?;
        let address = listeners[0].local_addr()?;
        if inner.ip().is_unspecified() {
            inner.set_ip(if inner.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        let mut relays = JoinSet::new();
        for listener in listeners {
            let keeper = self.keeper.clone();
            let connect = move || {
                let socket = keeper.tcp_socket(inner);
                async move {
                    TcpSocket::from_std_stream(socket?.into())
                        .connect(inner)
                        .await
                }
            };
            relays.spawn(relay::forward(relay::to_async(listener)?, connect));
        }
        Ok(Published {
            address,
            since: Instant::now(),
            is_logged: false,
            is_told_to_model: false,
            _relays: relays,
        })
    }
}

/// A browser may take `localhost` for either address, so the port must be free on both.
fn listen_on_machine(port: u16) -> io::Result<Vec<TcpListener>> {
    let first = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    match TcpListener::bind((Ipv6Addr::LOCALHOST, first.local_addr()?.port())) {
        Ok(second) => Ok(vec![first, second]),
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
        Err(_) => Ok(vec![first]),
    }
}
