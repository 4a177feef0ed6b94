//! What runs the model: one interface, with each engine's quirks kept behind it.
//!
//! An engine is a task that takes [`Command`]s and gives [`Output`]s. It starts no process
//! before its first command, and closes it when the commands end.

mod builtin;
mod child;
pub(crate) mod detect;
mod flags;
mod interface;
pub(crate) mod kimi_cli;
pub(crate) mod kimi_code;
mod script;

use std::path::{Path, PathBuf};

pub(crate) use flags::KimiFlags;
pub(crate) use interface::{Action, Ask, Command, Handshake, HookCall, Output, Passage};
use interface::{Commands, Outlet};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::config::Home;
use crate::runlog::session::Session;
use crate::wire::hook::Origin;

/// Set for an engine, so that an installed `wireward hook` leaves its events to the daemon.
pub(crate) const GUARDED_ENV: &str = "WIREWARD_GUARDED";

/// Which engine to use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum EngineKind {
    /// Whichever Kimi the engine command is
    #[default]
    Auto,
    /// The Python Kimi, through `kimi --wire`
    KimiCli,
    /// Today's Kimi Code, through `kimi acp`
    KimiCode,
    /// The built-in stand-in for a model
    Script,
}

/// An engine that cannot be used as asked.
#[derive(Debug, thiserror::Error)]
pub(crate) enum EngineError {
    #[error("--engine-cmd {0:?} is not a command: it is empty, or a quote is not closed")]
    BadCommand(String),
    #[error("the script {} cannot be used: {cause}", path.display())]
    BadScript { path: PathBuf, cause: String },
    #[error("--script needs the script engine, but --engine names another")]
    ScriptForKimi,
    #[error("the {engine} engine cannot honour {flag}: {why}")]
    Flag {
        engine: &'static str,
        flag: &'static str,
        why: String,
    },
}

/// A chosen engine, not yet started.
#[derive(Debug)]
pub(crate) enum Engine {
    KimiCli(Vec<String>),
    KimiCode(Vec<String>),
    Script(script::Script),
    /// No usable Kimi; holds what to tell the user.
    Absent(String),
}

/// What every engine is started with.
#[derive(Debug, Clone)]
pub(crate) struct Launch {
    pub home: Home,
    pub session: Session,
    /// Canonical.
    pub work_dir: PathBuf,
    /// As the client spelled it, which is how kimi-cli files its sessions.
    pub given_work_dir: PathBuf,
    pub flags: KimiFlags,
    pub secret_env: Vec<String>,
    /// The wireward executable, which Kimi Code spawns to reach the daemon.
    pub helper: PathBuf,
}

impl Launch {
    pub fn origin(&self) -> Origin {
        Origin {
            session_id: self.session.id.clone(),
            cwd: self.work_dir.to_string_lossy().into_owned(),
        }
    }
}

pub(crate) struct Running {
    pub commands: Option<mpsc::Sender<Command>>,
    /// Ends when the engine has closed.
    pub outputs: mpsc::Receiver<Output>,
    /// Aborting it kills the engine's processes.
    pub task: AbortOnDropHandle<()>,
}

impl Engine {
    pub fn choose(
        kind: EngineKind,
        command: &str,
        script: Option<&Path>,
        home: &Home,
    ) -> Result<Self, EngineError> {
        match (kind, script) {
            (EngineKind::Auto | EngineKind::Script, Some(path)) => {
                script::Script::read(path).map(Self::Script)
            }
            (EngineKind::Script, None) => Ok(Self::Script(script::Script::default())),
            (_, Some(_)) => Err(EngineError::ScriptForKimi),
            (_, None) => detect::kimi(kind, command, home),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::KimiCli(_) => kimi_cli::NAME,
            Self::KimiCode(_) => kimi_code::NAME,
            Self::Script(_) => script::NAME,
            Self::Absent(_) => "none",
        }
    }

    /// Fails on a flag that this engine cannot honour.
    pub fn check(&self, launch: &Launch) -> Result<(), EngineError> {
        match self {
            Self::KimiCode(_) => kimi_code::check_flags(launch),
            Self::Script(_) => script::check_flags(&launch.flags),
            Self::KimiCli(_) | Self::Absent(_) => Ok(()),
        }
    }

    pub fn start(self, launch: Launch) -> Running {
        let ((commands, inbox), (sender, outputs)) = (mpsc::channel(1024), mpsc::channel(512));
        let mut outlet = Outlet::new(sender);
        let task = tokio::spawn(async move {
            let ended = match self {
                Self::KimiCli(program) => {
                    kimi_cli::run(&program, &launch, inbox, &mut outlet).await
                }
                Self::KimiCode(program) => {
                    kimi_code::run(&program, &launch, inbox, &mut outlet).await
                }
                Self::Script(script) => script::run(script, &launch, inbox, &mut outlet).await,
                Self::Absent(advice) => {
                    builtin::run_without_kimi(&advice, inbox, &mut outlet).await
                }
            };
            if let Err(Died(cause)) = ended {
                outlet.push(Output::Died(cause));
            }
            outlet.drain().await;
        });
        Running {
            commands: Some(commands),
            outputs,
            task: AbortOnDropHandle::new(task),
        }
    }
}

/// Why an engine can go no further.
#[derive(Debug)]
struct Died(String);
