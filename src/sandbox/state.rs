//! A session's sandbox, which is set up when it is first needed.

use std::fmt;
use std::sync::{Arc, OnceLock};

use tokio::sync::broadcast;

use super::activity::SandboxEvent;
use super::confinement::Confinement;
use super::error::SandboxError;
use super::limits::Limits;
use crate::config::SandboxMode;

const EVENT_QUEUE_LENGTH: usize = 64;

pub(crate) struct Sandbox {
    limits: Arc<Limits>,
    confinement: OnceLock<Result<Confinement, SandboxError>>,
    events: broadcast::Sender<SandboxEvent>,
}

impl Sandbox {
    pub fn new(limits: Arc<Limits>) -> Arc<Self> {
        Arc::new(Self {
            limits,
            confinement: OnceLock::new(),
            events: broadcast::channel(EVENT_QUEUE_LENGTH).0,
        })
    }

    /// The first call blocks the thread. Async code calls [`Self::start`] before this.
    pub fn confinement(&self) -> Result<&Confinement, &SandboxError> {
        self.confinement
            .get_or_init(|| Confinement::new(self.limits.clone(), self.events.clone()))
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

    /// This is false until the sandbox has been started.
    pub fn is_working(&self) -> bool {
        self.confinement.get().is_some_and(Result::is_ok)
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

    pub fn events(&self) -> broadcast::Receiver<SandboxEvent> {
        self.events.subscribe()
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Sandbox({:?})", self.limits)
    }
}
