//! A session's own network. Its commands share one loopback, on which the daemon serves the proxy and the listed ports.

pub(super) mod addresses;
mod hosts;
mod ports;
mod proxy;
mod relay;
mod servers;

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub(super) use ports::OpenPort;
use ports::Ports;
use proxy::Proxy;
use servers::Servers;
use tokio::task::JoinSet;

use super::activity::Activities;
use super::linux::{Keeper, listening_on_machine};
use super::permissions::Permissions;
use crate::os::threads::lock;

/// Hardly any server asks for this port, and the kernel gives it to none. It is the same in every session, because a
/// tool such as Gradle remembers it.
const PROXY_PORT: u16 = 1023;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Network {
    pub proxy_port: u16,
    pub servers: Arc<Servers>,
    pub activities: Arc<Activities>,
    pub ports: Arc<Ports>,
    /// The proxy waits here for the first command, because a sandbox may be started outside the async runtime.
    unserved: Mutex<Option<(Proxy, TcpListener)>>,
    tasks: Mutex<JoinSet<()>>,
}

impl Network {
    pub fn new(permissions: Arc<Permissions>, keeper: Arc<Keeper>) -> io::Result<Self> {
        let is_taken = permissions.current().settings.ports.contains(&PROXY_PORT);
        let listener =
            keeper.listen((Ipv4Addr::LOCALHOST, if is_taken { 0 } else { PROXY_PORT }).into())?;
        let proxy_port = listener.local_addr()?.port();
        let activities = Arc::<Activities>::default();
        let ports = Arc::new(Ports::new(keeper.clone()));
        let proxy = Proxy {
            permissions: permissions.clone(),
            activities: activities.clone(),
        };
        Ok(Self {
            proxy_port,
            servers: Servers::new(keeper, proxy_port, ports.clone(), permissions).into(),
            activities,
            ports,
            unserved: Some((proxy, listener)).into(),
            tasks: Mutex::default(),
        })
    }

    /// This needs the async runtime. Every call after the first does nothing.
    pub fn serve(&self) -> io::Result<()> {
        if let Some((proxy, listener)) = lock(&self.unserved).take() {
            let mut tasks = lock(&self.tasks);
            tasks.spawn(Arc::new(proxy).serve(relay::to_async(listener)?));
            tasks.spawn(watch_servers(self.servers.clone(), self.activities.clone()));
        }
        Ok(())
    }

    /// Picks the ports on which only the machine has a service.
    pub fn unreached_services(&self, tried: &BTreeSet<u16>) -> Vec<u16> {
        if tried.is_empty() {
            return Vec::new();
        }
        let on_machine = listening_on_machine().unwrap_or_default();
        let is_unreached = |port: &u16| {
            on_machine.iter().any(|own| own.port() == *port)
                && !self.servers.has_served(*port)
                && !self.ports.is_open(*port)
        };
        self.servers.refresh();
        tried.iter().copied().filter(is_unreached).collect()
    }
}

async fn watch_servers(servers: Arc<Servers>, activities: Arc<Activities>) {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        if activities.any_is_alive() || !servers.is_empty() {
            servers.refresh();
        }
    }
}
