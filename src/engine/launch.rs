//! What every engine is started with.

use std::path::PathBuf;
use std::sync::Arc;

use super::editor::Editor;
use super::flags::KimiFlags;
use super::traits::ClientTraits;
use crate::config::Home;
use crate::exec::Executor;
use crate::runlog::session_folder::SessionFolder;
use crate::sandbox::Confinement;
use crate::wire::hook::HookContext;

/// This variable is set for an engine, so that an installed `wireward hook` leaves its events to the daemon.
pub(super) const GUARDED_ENV: &str = "WIREWARD_GUARDED";

#[derive(Debug, Clone)]
pub(crate) struct Launch {
    pub home: Home,
    pub session: SessionFolder,
    /// This path is canonical.
    pub work_dir: PathBuf,
    /// The work dir as the client spelled it, which is how kimi-cli files its sessions.
    pub given_work_dir: PathBuf,
    pub flags: KimiFlags,
    /// The environment variables that the engine must not inherit.
    pub secret_env: Vec<String>,
    /// The wireward executable, which Kimi Code spawns to reach the daemon.
    pub executable: PathBuf,
    pub executor: Executor,
    pub client: ClientTraits,
    pub editor: Option<Arc<Editor>>,
}

impl Launch {
    /// Returns the sandbox, if the config asks for one and it works here.
    pub(super) async fn confinement(&self) -> Option<&Confinement> {
        self.executor.sandbox()?.start().await.ok()
    }

    pub(super) fn hook_context(&self) -> HookContext {
        HookContext {
            session_id: self.session.id.clone(),
            cwd: self.work_dir.to_string_lossy().into_owned(),
        }
    }
}
