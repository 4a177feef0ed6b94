//! A sandbox that has been set up.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use tokio::sync::broadcast;

use super::error::SandboxError;
use super::limits::Limits;
use super::network::Network;
use super::proxy::{Proxy, RefusedHost};
use super::view::View;
use crate::os::files::create_private_dir;
use crate::os::scratch::Scratch;
use crate::os::threads::lock;

pub(crate) struct Confinement {
    pub(super) limits: Arc<Limits>,
    pub(super) view: Mutex<View>,
    pub(super) bubblewrap: PathBuf,
    /// Without this, each command has a network of its own that leads nowhere.
    pub(super) network: Option<Network>,
    pub(super) refusals: broadcast::Sender<RefusedHost>,
    /// Hidden folders that commands may read all the same.
    pub(super) shown: Mutex<Vec<PathBuf>>,
    scratch: Scratch,
}

impl Confinement {
    /// Sets up a session's sandbox, and proves that a command can run in it. This blocks the thread.
    pub(super) fn for_session(
        limits: Arc<Limits>,
        refusals: broadcast::Sender<RefusedHost>,
    ) -> Result<Self, SandboxError> {
        let confinement = Self::new(limits, refusals, true)?;
        let (mut trial, _) = confinement.supervised("/".as_ref(), &[])?;
        let (_ours, theirs) = UnixStream::pair()?;
        let tried = trial
            .args(["/bin/sh", "-c", ":"])
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .output()
            .map_err(|error| SandboxError::Refused(error.to_string()))?;
        if !tried.status.success() {
            return Err(SandboxError::Refused(
                String::from_utf8_lossy(&tried.stderr).trim().into(),
            ));
        }
        Ok(confinement)
    }

    pub fn for_one_command(limits: Arc<Limits>) -> Result<Self, SandboxError> {
        let needs_network = !limits.settings.hosts.is_empty() || !limits.settings.ports.is_empty();
        Self::new(limits, broadcast::channel(16).0, needs_network)
    }

    fn new(
        limits: Arc<Limits>,
        refusals: broadcast::Sender<RefusedHost>,
        needs_network: bool,
    ) -> Result<Self, SandboxError> {
        if !cfg!(target_os = "linux") {
            return Err(SandboxError::NotLinux);
        }
        if limits.is_too_wide() {
            return Err(SandboxError::TooWide(limits.workspace.root.clone()));
        }
        let bubblewrap = limits
            .find_program("bwrap")
            .ok_or(SandboxError::NoBubblewrap)?;
        let mut network = None;
        if needs_network {
            let proxy = Proxy {
                allowed: limits.settings.hosts.clone(),
                denied: limits.policy.denied_hosts(),
                refusals: refusals.clone(),
            };
            network = Some(Network::create(
                &bubblewrap,
                &limits.helper,
                &limits.settings.ports,
                proxy.into(),
            )?);
        }
        let scratch = Scratch::create(&limits.home.run(), "sandbox-")?;
        create_private_dir(&scratch.path().join("tmp"))?;
        // A cache may not exist yet, and a command could not create it.
        for folder in limits.writable.iter().filter(|folder| !folder.exists()) {
            std::fs::create_dir_all(folder).map_err(|error| {
                io::Error::new(error.kind(), format!("{}: {error}", folder.display()))
            })?;
        }
        Ok(Self {
            view: View::new(&limits).into(),
            limits,
            bubblewrap,
            network,
            refusals,
            shown: Mutex::default(),
            scratch,
        })
    }

    /// Returns the folder that is `/tmp` inside the sandbox.
    pub(super) fn temp_folder(&self) -> PathBuf {
        self.scratch.path().join("tmp")
    }

    pub fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    pub fn show_to_commands(&self, folder: PathBuf) {
        lock(&self.shown).push(folder);
    }

    /// Starts to serve the proxy and the ports. This needs the async runtime.
    pub fn serve_network(&self) -> io::Result<()> {
        self.network.as_ref().map_or(Ok(()), Network::serve)
    }
}
