//! The flags of `kimi --wire` that only the engine acts on.

use std::ffi::OsString;
use std::path::PathBuf;

use super::EngineError;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Kimi's options")]
pub(crate) struct KimiFlags {
    /// The model to use
    #[arg(long, short)]
    pub model: Option<String>,
    /// Turn thinking on
    #[arg(long, overrides_with = "no_thinking")]
    pub thinking: bool,
    /// Turn thinking off
    #[arg(long)]
    pub no_thinking: bool,
    /// Start in plan mode
    #[arg(long)]
    pub plan: bool,
    /// Nobody is there: chaos mode, and questions are dismissed
    #[arg(long)]
    pub afk: bool,
    /// A further folder that the agent may work in
    #[arg(long, value_name = "DIR")]
    pub add_dir: Vec<PathBuf>,
    /// A folder of skills
    #[arg(long, value_name = "DIR")]
    pub skills_dir: Vec<PathBuf>,
    /// MCP servers, as JSON
    #[arg(long, value_name = "JSON")]
    pub mcp_config: Vec<String>,
    /// A file of MCP servers
    #[arg(long, value_name = "FILE")]
    pub mcp_config_file: Vec<PathBuf>,
    /// Stop a turn after this many steps
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub max_steps_per_turn: Option<u64>,
    /// Try a step this often before giving up
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub max_retries_per_step: Option<u64>,
    /// Extra iterations after the first turn; -1 for no limit (kimi-cli)
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    pub max_ralph_iterations: Option<i64>,
    /// Kimi's config, as TOML or JSON text (kimi-cli)
    #[arg(long, value_name = "TEXT", conflicts_with = "config_file")]
    pub config: Option<String>,
    /// Kimi's config file (kimi-cli)
    #[arg(long, value_name = "FILE")]
    pub config_file: Option<PathBuf>,
    /// A built-in agent (kimi-cli)
    #[arg(long, value_parser = ["default", "okabe"], conflicts_with = "agent_file")]
    pub agent: Option<String>,
    /// An agent's definition (kimi-cli)
    #[arg(long, value_name = "FILE")]
    pub agent_file: Option<PathBuf>,
    /// Make Kimi say more
    #[arg(long)]
    pub verbose: bool,
    /// Make Kimi log in detail
    #[arg(long)]
    pub debug: bool,
}

impl KimiFlags {
    /// The flags that are set, as command-line arguments.
    pub fn to_args(&self) -> Vec<OsString> {
        fn each<T: Into<OsString>>(
            flag: &str,
            values: impl IntoIterator<Item = T>,
        ) -> Vec<OsString> {
            values
                .into_iter()
                .map(|value| {
                    [flag.into(), "=".into(), value.into()]
                        .into_iter()
                        .collect()
                })
                .collect()
        }
        let switches = [
            ("--thinking", self.thinking),
            ("--no-thinking", self.no_thinking),
            ("--plan", self.plan),
            ("--afk", self.afk),
            ("--verbose", self.verbose),
            ("--debug", self.debug),
        ];
        [
            switches
                .into_iter()
                .filter(|(_, is_set)| *is_set)
                .map(|(flag, _)| flag.into())
                .collect(),
            each("--model", &self.model),
            each("--add-dir", &self.add_dir),
            each("--skills-dir", &self.skills_dir),
            each("--mcp-config", &self.mcp_config),
            each("--mcp-config-file", &self.mcp_config_file),
            each(
                "--max-steps-per-turn",
                self.max_steps_per_turn.map(|n| n.to_string()),
            ),
            each(
                "--max-retries-per-step",
                self.max_retries_per_step.map(|n| n.to_string()),
            ),
            each(
                "--max-ralph-iterations",
                self.max_ralph_iterations.map(|n| n.to_string()),
            ),
            each("--config", &self.config),
            each("--config-file", &self.config_file),
            each("--agent", &self.agent),
            each("--agent-file", &self.agent_file),
        ]
        .concat()
    }

    /// Fails on the first of `flags` that is set.
    pub(super) fn refuse(
        &self,
        engine: &'static str,
        flags: &[&'static str],
        why: &str,
    ) -> Result<(), EngineError> {
        let given = self.to_args();
        let is_set = |flag: &&&str| {
            given
                .iter()
                .any(|arg| arg.to_string_lossy().split('=').next() == Some(**flag))
        };
        flags.iter().find(is_set).map_or(Ok(()), |flag| {
            Err(EngineError::Flag {
                engine,
                flag,
                why: why.into(),
            })
        })
    }
}
