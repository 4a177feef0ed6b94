//! The flags of `kimi --wire` that only the engine acts on.

use std::ffi::OsString;
use std::path::PathBuf;

use super::error::EngineError;
use crate::os::paths::canonical_or_same;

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

/// One flag that is set. A switch has no value.
struct Flag {
    name: &'static str,
    value: Option<OsString>,
}

#[derive(Default)]
struct FlagList(Vec<Flag>);

impl FlagList {
    fn switch(&mut self, name: &'static str, is_set: bool) {
        if is_set {
            self.0.push(Flag { name, value: None });
        }
    }

    fn values(
        &mut self,
        name: &'static str,
        values: impl IntoIterator<Item = impl Into<OsString>>,
    ) {
        for value in values {
            self.0.push(Flag {
                name,
                value: Some(value.into()),
            });
        }
    }

    fn number(&mut self, name: &'static str, number: Option<impl ToString>) {
        self.values(name, number.map(|number| number.to_string()));
    }
}

impl KimiFlags {
    /// Lists the real paths of the folders given with `--add-dir` that exist.
    pub(crate) fn added_folders(&self) -> Vec<PathBuf> {
        self.add_dir
            .iter()
            .filter_map(|folder| folder.canonicalize().ok())
            .collect()
    }

    /// Lists the real paths of the config files that are named, which may hold credentials.
    pub(crate) fn credential_files(&self) -> Vec<PathBuf> {
        let files = self.config_file.iter().chain(&self.mcp_config_file);
        files.map(|file| canonical_or_same(file)).collect()
    }

    fn set_flags(&self) -> Vec<Flag> {
        let mut flags = FlagList::default();
        flags.switch("--thinking", self.thinking);
        flags.switch("--no-thinking", self.no_thinking);
        flags.switch("--plan", self.plan);
        flags.switch("--afk", self.afk);
        flags.switch("--verbose", self.verbose);
        flags.switch("--debug", self.debug);
        flags.values("--model", &self.model);
        flags.values("--add-dir", &self.add_dir);
        flags.values("--skills-dir", &self.skills_dir);
        flags.values("--mcp-config", &self.mcp_config);
        flags.values("--mcp-config-file", &self.mcp_config_file);
        flags.number("--max-steps-per-turn", self.max_steps_per_turn);
        flags.number("--max-retries-per-step", self.max_retries_per_step);
        flags.number("--max-ralph-iterations", self.max_ralph_iterations);
        flags.values("--config", &self.config);
        flags.values("--config-file", &self.config_file);
        flags.values("--agent", &self.agent);
        flags.values("--agent-file", &self.agent_file);
        flags.0
    }

    /// Returns the flags that are set, as command-line arguments.
    pub fn to_args(&self) -> Vec<OsString> {
        let mut args = Vec::new();
        for flag in self.set_flags() {
            let mut arg = OsString::from(flag.name);
            // As a word of its own, a value that starts with a dash would be taken for a flag.
            if let Some(value) = flag.value {
                arg.push("=");
                arg.push(value);
            }
            args.push(arg);
        }
        args
    }

    /// Fails if one of the `unsupported` flags is set.
    pub(super) fn refuse(
        &self,
        engine: &'static str,
        unsupported: &[&str],
        why: &str,
    ) -> Result<(), EngineError> {
        match self
            .set_flags()
            .iter()
            .find(|flag| unsupported.contains(&flag.name))
        {
            Some(flag) => Err(EngineError::Flag {
                engine,
                flag: flag.name,
                why: why.into(),
            }),
            None => Ok(()),
        }
    }
}
