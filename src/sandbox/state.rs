//! A session's sandbox, which is set up when it is first needed.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::confinement::{Confinement, create_missing};
use super::error::SandboxError;
use super::limits::Limits;
use super::permissions::Permissions;
use crate::config::{Grants, SandboxMode};
use crate::os::threads::lock;

pub(crate) struct Sandbox {
    pub permissions: Arc<Permissions>,
    confinement: OnceLock<Result<Confinement, SandboxError>>,
}

impl Sandbox {
    pub fn new(limits: Arc<Limits>, grants: Arc<Grants>) -> Arc<Self> {
        Arc::new(Self {
            permissions: Permissions::new(limits, grants).into(),
            confinement: OnceLock::new(),
        })
    }

    /// The next command gets these limits. Those that run keep theirs.
    pub fn reconfigure(&self, limits: Arc<Limits>) {
        // A folder that cannot be created stays closed, which a hint will say.
        _ = create_missing(&limits.writable);
        self.permissions.reconfigure(limits);
        if let Some(Ok(confinement)) = self.confinement.get() {
            lock(&confinement.views).survey.forget();
        }
    }

    /// The first call blocks the thread. Async code calls [`Self::start`] before this.
    pub fn confinement(&self) -> Result<&Confinement, &SandboxError> {
        self.confinement
            .get_or_init(|| Confinement::new(self.permissions.clone()))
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

    /// Whether a real path lies in the project, or in another folder that commands may write.
    pub fn lets_commands_write(&self, path: &Path) -> bool {
        self.permissions.current().is_in_writable_folder(path)
    }

    pub fn is_required(&self) -> bool {
        self.permissions.configured().settings.mode == SandboxMode::On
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
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Sandbox({:?})", self.permissions.configured())
    }
}
