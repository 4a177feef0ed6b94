//! The settings of a daemon.

use std::path::PathBuf;
use std::sync::Arc;

use crate::engine::{ClientTraits, Editor, EngineKind, KimiFlags};

/// How to run a [`Daemon`](crate::Daemon). The fields mirror the command line's flags.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// The folder that the agent works in; by default the current one.
    pub work_dir: PathBuf,
    /// The session to create or resume; by default a new one.
    pub session: Option<String>,
    /// Resume the work dir's latest session.
    pub resume_latest: bool,
    /// Which engine to use.
    pub engine: EngineKind,
    /// The Kimi executable, split as a shell splits words.
    pub engine_cmd: String,
    /// The model, by its name in Kimi's config; by default the one that Kimi would choose.
    pub model: Option<String>,
    /// What the script engine plays.
    pub script: Option<PathBuf>,
    /// Chaos mode; `None` keeps what the session had.
    pub chaos: Option<bool>,
    /// Trust the project's config as it is at start, for this run only.
    pub trust_project: bool,
    /// Whether the client gets HookTriggered and HookResolved events; by default it does.
    pub hook_events: bool,
    /// Require the sandbox, whatever the config says.
    pub sandbox: bool,
    /// In place of `WIREWARD_HOME`.
    pub home: Option<PathBuf>,
    /// The `wireward` executable, which Kimi Code spawns to reach the daemon; by default found on `PATH`.
    pub executable: PathBuf,
    pub(crate) max_calls: Option<u64>,
    pub(crate) client: ClientTraits,
    pub(crate) editor: Option<Arc<Editor>>,
    /// Kimi's other flags, which only the command line sets.
    pub(crate) kimi: KimiFlags,
    /// Whether `executable` is the running program, and so is known to be this release.
    pub(crate) is_executable_running: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            work_dir: ".".into(),
            session: None,
            resume_latest: false,
            engine: EngineKind::Auto,
            engine_cmd: "kimi".into(),
            model: None,
            script: None,
            chaos: None,
            trust_project: false,
            hook_events: true,
            sandbox: false,
            home: None,
            executable: "wireward".into(),
            max_calls: None,
            client: ClientTraits::default(),
            editor: None,
            kimi: KimiFlags::default(),

            is_executable_running: false,
        }
    }
}
