//! The flags that several subcommands share.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::ValueEnum;

use super::exit::Usage;
use crate::config::Home;
use crate::engine::{Engine, EngineError, EngineKind, KimiFlags};
use crate::os::paths::canonical_dir;

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Engine and project")]
pub(super) struct Common {
    /// What runs the model
    #[arg(
        long,
        global = true,
        env = "WIREWARD_ENGINE",
        value_enum,
        default_value_t,
        hide_env_values = true
    )]
    pub engine: EngineKind,
    /// The Kimi executable, split as a shell splits words [default: kimi]
    #[arg(
        long,
        global = true,
        env = "WIREWARD_ENGINE_CMD",
        value_name = "CMD",
        hide_env_values = true
    )]
    pub engine_cmd: Option<String>,
    /// What the script engine plays; implies --engine script
    #[arg(
        long,
        global = true,
        env = "WIREWARD_SCRIPT",
        value_name = "FILE",
        hide_env_values = true
    )]
    pub script: Option<PathBuf>,
    /// The folder to work in [default: the current one]
    #[arg(long, short, global = true, value_name = "DIR")]
    pub work_dir: Option<PathBuf>,
    /// Trust the project's config as it is now, for this run only [env: WIREWARD_TRUST_PROJECT=1]
    #[arg(long, global = true)]
    trust_project: bool,
}

impl Common {
    pub fn engine_cmd(&self) -> &str {
        self.engine_cmd.as_deref().unwrap_or("kimi")
    }

    pub fn trusts_project(&self) -> bool {
        self.trust_project
            || std::env::var("WIREWARD_TRUST_PROJECT")
                .is_ok_and(|value| matches!(value.as_str(), "1" | "true"))
    }

    pub fn work_dir(&self) -> Result<PathBuf, Usage> {
        canonical_dir(self.work_dir.as_deref().unwrap_or(Path::new(".")))
            .map_err(|error| Usage(format!("--work-dir {error}")))
    }

    pub fn in_folder(&self, folder: &Path) -> Self {
        Self {
            work_dir: Some(folder.into()),
            ..self.clone()
        }
    }

    pub fn choose_engine(&self, home: &Home) -> Result<Engine, EngineError> {
        Engine::choose(self.engine, self.engine_cmd(), self.script.as_deref(), home)
    }

    /// Makes the command that starts a daemon with these flags, out of reach of the terminal's Ctrl-C.
    pub fn daemon_command(&self) -> std::io::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.process_group(0);
        if let Some(engine) = self.engine.to_possible_value() {
            command.arg(format!("--engine={}", engine.get_name()));
        }
        if let Some(engine_cmd) = &self.engine_cmd {
            command.arg(format!("--engine-cmd={engine_cmd}"));
        }
        if self.trust_project {
            command.arg("--trust-project");
        }
        if let Some(script) = &self.script {
            command.arg("--script").arg(script);
        }
        if let Some(work_dir) = &self.work_dir {
            command.arg("--work-dir").arg(work_dir);
        }
        Ok(command)
    }
}

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Session")]
pub(super) struct SessionArgs {
    /// Create or resume this session
    #[arg(
        long,
        short = 'S',
        visible_alias = "resume",
        visible_short_alias = 'r',
        value_name = "ID"
    )]
    pub session: Option<String>,
    /// Resume the work dir's latest session
    #[arg(long = "continue", short = 'C', conflicts_with = "session")]
    pub resume_latest: bool,
    /// Chaos mode: approve whatever hooks and deny rules let through
    #[arg(long, short, visible_aliases = ["chaos", "yes", "auto-approve"])]
    pub yolo: bool,
    /// Do not restore chaos mode when resuming
    #[arg(long, conflicts_with_all = ["yolo", "afk"])]
    pub no_chaos: bool,
    /// Confine commands, and run no turn if that is not possible
    #[arg(long)]
    pub sandbox: bool,
    #[command(flatten)]
    pub kimi: KimiFlags,
}

impl SessionArgs {
    /// Returns the flags that are set, as command-line arguments.
    pub fn to_args(&self) -> Vec<OsString> {
        let mut args = Vec::new();
        if let Some(id) = &self.session {
            args.push(format!("--session={id}").into());
        }
        for (flag, is_set) in [
            ("--continue", self.resume_latest),
            ("--yolo", self.yolo),
            ("--no-chaos", self.no_chaos),
            ("--sandbox", self.sandbox),
        ] {
            if is_set {
                args.push(flag.into());
            }
        }
        args.extend(self.kimi.to_args());
        args
    }

    /// Returns `None` if the flags leave chaos mode as the session had it.
    pub fn chaos(&self) -> Option<bool> {
        match (self.yolo, self.no_chaos) {
            (true, _) => Some(true),
            (false, true) => Some(false),
            (false, false) => None,
        }
    }
}
