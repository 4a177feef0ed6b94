//! A session's own network. Its commands share one loopback, on which the daemon serves the proxy and the listed ports.

use std::io;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use tokio::task::JoinSet;

use super::error::SandboxError;
use super::linux;
use super::proxy::{Proxy, forward_port};
use crate::os::threads::lock;

#[derive(Debug)]
pub(super) struct Network {
    namespaces: Arc<[OwnedFd; 2]>,
    pub proxy_port: u16,
    proxy: Arc<Proxy>,
    /// These wait here for the first command, because a sandbox may be started outside the async runtime.
    listeners: Mutex<Vec<TcpListener>>,
    servers: Mutex<JoinSet<()>>,
}

impl Network {
    pub fn create(
        bubblewrap: &Path,
        helper: &Path,
        ports: &[u16],
        proxy: Arc<Proxy>,
    ) -> Result<Self, SandboxError> {
        let (ours, theirs) = UnixStream::pair()?;
        let child = Command::new(bubblewrap)
            .env_clear()
            .args([
                "--unshare-user",
                "--unshare-net",
                "--cap-add",
                "CAP_NET_BIND_SERVICE",
                "--dev-bind",
                "/",
                "/",
                "--",
            ])
            .arg(helper)
            .arg("sandbox-network")
            // The last port is the proxy's, for which 0 picks any that is free.
            .args(ports.iter().chain(&[0]).map(u16::to_string))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut descriptors = linux::receive_descriptors(&ours)?.into_iter();
        let ended = child.wait_with_output()?;
        let (Some(user), Some(network), true) = (
            descriptors.next(),
            descriptors.next(),
            ended.status.success(),
        ) else {
            return Err(SandboxError::Refused(
                String::from_utf8_lossy(&ended.stderr).trim().into(),
            ));
        };
        let listeners: Vec<_> = descriptors.map(TcpListener::from).collect();
        let proxy_port = listeners
            .last()
            .ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?
            .local_addr()?
            .port();
        Ok(Self {
            namespaces: Arc::new([user, network]),
            proxy_port,
            proxy,
            listeners: listeners.into(),
            servers: Mutex::default(),
        })
    }

    pub fn join(&self, command: &mut Command) {
        linux::join_before_exec(command, self.namespaces.clone());
    }

    /// This needs the async runtime. Every call after the first does nothing.
    pub fn serve(&self) -> io::Result<()> {
        for listener in lock(&self.listeners).drain(..) {
            let port = listener.local_addr()?.port();
            listener.set_nonblocking(true)?;
            let listener = tokio::net::TcpListener::from_std(listener)?;
            if port == self.proxy_port {
                lock(&self.servers).spawn(self.proxy.clone().serve(listener));
            } else {
                lock(&self.servers).spawn(forward_port(listener, port));
            }
        }
        Ok(())
    }
}
