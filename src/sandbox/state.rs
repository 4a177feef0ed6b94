//! A session's sandbox, which is set up when it is first needed.

use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::broadcast;

use super::confinement::Confinement;
use super::error::SandboxError;
use super::limits::Limits;
use super::proxy::RefusedHost;
use crate::call::{Operation, PathContext, ToolCall};
use crate::config::SandboxMode;
use crate::os::threads::lock;

const REFUSAL_QUEUE_LENGTH: usize = 64;

pub(crate) struct Sandbox {
    limits: Arc<Limits>,
    confinement: OnceLock<Result<Confinement, SandboxError>>,
    refusals: broadcast::Sender<RefusedHost>,
    /// The commands that the gate has judged as ones that run outside the sandbox.
    unconfined: Mutex<HashSet<CommandKey>>,
}

/// What the gate and the executor both know of a command.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct CommandKey {
    pub line: String,
    pub folder: PathBuf,
}

impl CommandKey {
    pub fn of(call: &ToolCall, paths: &PathContext) -> Option<Self> {
        match call.operation() {
            Operation::Command { line, cwd } => Some(Self {
                line: line.into(),
                folder: paths.command_folder(cwd),
            }),
            _ => None,
        }
    }
}

impl Sandbox {
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            limits: limits.into(),
            confinement: OnceLock::new(),
            refusals: broadcast::channel(REFUSAL_QUEUE_LENGTH).0,
            unconfined: Mutex::default(),
        })
    }

    /// The first call blocks the thread. Async code calls [`Self::start`] before this.
    pub fn confinement(&self) -> Result<&Confinement, &SandboxError> {
        self.confinement
            .get_or_init(|| Confinement::for_session(self.limits.clone(), self.refusals.clone()))
            .as_ref()
    }

    pub async fn start(self: &Arc<Self>) -> Result<&Confinement, &SandboxError> {
        if self.confinement.get().is_none() {
            let sandbox = self.clone();
            // If that thread fails, the call below does the work.
            _ = tokio::task::spawn_blocking(move || _ = sandbox.confinement()).await;
        }
        self.confinement()
    }

    pub fn is_required(&self) -> bool {
        self.limits.settings.mode == SandboxMode::On
    }

    /// Words what follows from the lack of a sandbox.
    pub fn explain(&self, error: &SandboxError) -> String {
        if self.is_required() {
            format!("The sandbox is required, and so no turn can run: {error}.")
        } else {
            format!(
                "There is no sandbox, so commands need an approval and run unconfined: {error}."
            )
        }
    }

    pub fn refused_hosts(&self) -> broadcast::Receiver<RefusedHost> {
        self.refusals.subscribe()
    }

    /// Decides whether a command will be confined, and remembers that for [`Self::confines`].
    pub fn plan_command(&self, call: &ToolCall, key: CommandKey, paths: PathContext) -> bool {
        let workspace = crate::policy::Workspace {
            paths,
            ..self.limits.workspace.clone()
        };
        let runs_unconfined = self.limits.policy.runs_unconfined(call, &workspace);
        if runs_unconfined {
            lock(&self.unconfined).insert(key);
        } else {
            lock(&self.unconfined).remove(&key);
        }
        !runs_unconfined
    }

    /// A command that the gate has not seen is confined.
    pub fn confines(&self, key: &CommandKey) -> bool {
        !lock(&self.unconfined).contains(key)
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Sandbox({:?})", self.limits)
    }
}
