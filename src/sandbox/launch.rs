//! Starting one command in the sandbox.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use super::activity::Origin;
use super::confinement::Confinement;
use super::environment;
use super::error::SandboxError;
use super::git::relay_programs;
use super::hints::Hints;
use super::linux::{Invocation, Watcher};
use super::terms::Terms;
use crate::config::Grant;

pub(crate) struct Program {
    pub argv: Vec<OsString>,
    pub folder: PathBuf,
    /// These variables are added to wireward's own.
    pub env: Vec<(String, String)>,
    pub origin: Origin,
    pub grants: Vec<Grant>,
}

pub(crate) struct Streams {
    /// With `None`, the command has no input.
    pub stdin: Option<OwnedFd>,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
}

impl Confinement {
    /// Starts a command under a supervisor, which gets `control` as its socket. This needs the async runtime.
    pub fn start(
        &self,
        program: Program,
        streams: Streams,
        control: OwnedFd,
    ) -> Result<Hints, SandboxError> {
        self.network.serve()?;
        let limits = self.permissions.configured().with(&program.grants);
        let (plan, view) = self.view_for_command(&limits)?;
        self.check_repositories(&limits, &plan, !self.network.activities.has_unchecked());
        let has_git_relay = plan
            .covering(relay_programs::FOLDER.as_ref())
            .is_some_and(|(top, ..)| top.ends_with("git"));
        let open_ports = self.network.ports.open(&limits.settings.ports);
        let activity = self.network.activities.begin(program.origin);
        let invocation = Invocation {
            argv: program.argv,
            folder: program.folder.clone().into(),
            env: environment::for_command(
                &limits,
                &program.env,
                self.network.proxy_port,
                has_git_relay,
            )
            .into_iter()
            .collect(),
        };
        let terms = Terms {
            limits,
            plan,
            permissions: self.permissions.clone(),
            planted: self.planted.clone(),
        };
        let watcher = Watcher {
            terms: terms.clone(),
            keeper: self.keeper.clone(),
            activity: activity.clone(),
            proxy_port: self.network.proxy_port,
        };
        let descriptors = [control, streams.stdout, streams.stderr]
            .into_iter()
            .chain(streams.stdin);
        view.spawn(&invocation, descriptors.collect(), watcher)?;
        Ok(Hints {
            terms,
            _open_ports: open_ports,
            activity,
            network: self.network.clone(),
            folder: program.folder,
        })
    }
}
