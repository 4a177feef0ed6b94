//! A session's own network. Its commands share one loopback, on which the daemon serves the proxy and the listed ports.

mod addresses;
mod proxy;
mod relay;
mod servers;

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use proxy::Proxy;
use servers::Servers;
use tokio::net::TcpStream;
use tokio::sync::broadcast;
use tokio::task::JoinSet;

use super::activity::{Activities, SandboxEvent};
use super::limits::Limits;
use super::linux::{Keeper, listening_on_machine};
use crate::os::threads::lock;

/// Hardly any server asks for this port, and the kernel gives it to none. It is the same in every session, because a
/// tool such as Gradle remembers it.
const PROXY_PORT: u16 = 1023;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Network {
    pub proxy_port: u16,
    pub servers: Arc<Servers>,
    pub activities: Arc<Activities>,
    proxy: Arc<Proxy>,
    /// These wait here for the first command, because a sandbox may be started outside the async runtime.
    listeners: Mutex<Vec<TcpListener>>,
    tasks: Mutex<JoinSet<()>>,
}

impl Network {
    pub fn new(
        limits: &Limits,
        keeper: Arc<Keeper>,
        events: broadcast::Sender<SandboxEvent>,
    ) -> io::Result<Self> {
        let ports = &limits.settings.ports;
        let proxy = keeper.listen(
            (
                Ipv4Addr::LOCALHOST,
                if ports.contains(&PROXY_PORT) {
                    0
                } else {
                    PROXY_PORT
                },
            )
                .into(),
        )?;
        let proxy_port = proxy.local_addr()?.port();
        let mut listeners = vec![proxy];
        for port in ports {
            listeners.push(keeper.listen((Ipv4Addr::LOCALHOST, *port).into())?);
            // The machine may have no IPv6.
            listeners.extend(keeper.listen((Ipv6Addr::LOCALHOST, *port).into()));
        }
        let own_ports = ports.iter().copied().chain([proxy_port]).collect();
        let activities = Arc::<Activities>::default();
        let proxy = Proxy {
            allowed: limits.settings.hosts.clone(),
            denied: limits.policy.denied_hosts(),
            activities: activities.clone(),
            events: events.clone(),
        };
        Ok(Self {
            proxy_port,
            servers: Servers::new(keeper, own_ports, events).into(),
            activities,
            proxy: proxy.into(),
            listeners: listeners.into(),
            tasks: Mutex::default(),
        })
    }

    /// This needs the async runtime. Every call after the first does nothing.
    pub fn serve(&self) -> io::Result<()> {
        let mut tasks = lock(&self.tasks);
        for listener in lock(&self.listeners).drain(..) {
            let port = listener.local_addr()?.port();
            let listener = relay::to_async(listener)?;
            if port == self.proxy_port {
                tasks.spawn(self.proxy.clone().serve(listener));
                tasks.spawn(watch_servers(self.servers.clone(), self.activities.clone()));
            } else {
                let addresses: [SocketAddr; 2] = [
                    (Ipv4Addr::LOCALHOST, port).into(),
                    (Ipv6Addr::LOCALHOST, port).into(),
                ];
                tasks.spawn(relay::forward(listener, move || async move {
                    TcpStream::connect(&addresses[..]).await
                }));
            }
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
            on_machine.iter().any(|own| own.port() == *port) && !self.servers.has_served(*port)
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
