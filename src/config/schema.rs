//! What one config file can say.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fault::{Fault, Source};
use super::preset::Preset;
use super::rule::Rule;
use super::sandbox::SandboxSettings;
use super::subscription::{OnError, Scope, Subscription};

const DEFAULT_TOKEN_ENV: &str = "DISCORD_BOT_TOKEN";

/// The content of one config file.
#[derive(Debug, Clone, Default)]
pub(crate) struct ConfigFile {
    pub path: PathBuf,
    /// This is `None` if the file has no `hooks` key, in which case a project gets the default hooks.
    pub hooks: Option<Vec<Subscription>>,
    pub plugins: Vec<PluginSpec>,
    pub rules: Vec<Rule>,
    /// This is `None` if the file has no `presets` key.
    pub presets: Option<BTreeSet<Preset>>,
    pub approvals: ApprovalSettings,
    pub sandbox: SandboxSettings,
    pub checkpoints: Option<bool>,
    pub redact: Vec<regex::Regex>,
    /// The lines of `[verify]`. This is `None` if the file has no such table, and may be empty if that cannot be read.
    pub checks: Option<Vec<String>>,
    /// Whether the file has an `[approvals]`, a `[sandbox]`, a `[log]` or a `[verify]` table.
    pub has_settings: bool,
    /// What is valid but has no effect, or not the one that it seems to have.
    pub warnings: Vec<Fault>,
}

impl ConfigFile {
    pub fn hooks(&self) -> &[Subscription] {
        self.hooks.as_deref().unwrap_or_default()
    }

    /// These faults block every gate, like those found in parsing. But the whole file was understood,
    /// so it can still be reviewed and trusted.
    pub fn misspelt_tools(&self) -> Vec<Fault> {
        self.rules
            .iter()
            .filter_map(|rule| rule.tool_subject()?.misspelling.clone())
            .collect()
    }
}

/// One `[[plugins]]` entry.
#[derive(Debug, Clone)]
#[cfg_attr(not(feature = "plugins"), allow(dead_code))]
pub(crate) struct PluginSpec {
    pub path: PathBuf,
    pub timeout: Duration,
    pub on_error: OnError,
    pub memory_mb: u32,
    /// Folders on this machine, each with the path under which the plugin sees it.
    pub allowed_paths: BTreeMap<String, PathBuf>,
    pub allowed_hosts: Vec<String>,
    pub allowed_env: Vec<String>,
    pub config: BTreeMap<String, String>,
    /// The folder that relative paths start from.
    pub base: PathBuf,
    pub scope: Scope,
    pub source: Source,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ChannelKind {
    #[default]
    Client,
    Terminal,
    Discord,
}

impl ChannelKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Terminal => "terminal",
            Self::Discord => "discord",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnUnreachable {
    Reject,
    Approve,
}

/// The single values of `[approvals]`.
#[derive(Debug, Clone, Default)]
pub(crate) struct ApprovalSettings {
    pub channel: Option<ChannelKind>,
    pub timeout: Option<Duration>,
    pub on_unreachable: Option<OnUnreachable>,
    pub discord: DiscordSettings,
    /// Each `token_env` that another file has overridden. Those variables stay secret too.
    pub overridden_token_env: Vec<String>,
}

/// The values of `[approvals.discord]`.
#[derive(Debug, Clone, Default)]
pub(crate) struct DiscordSettings {
    pub channel_id: Option<String>,
    pub approvers: Option<Vec<String>>,
    pub token_env: Option<String>,
    pub api_base: Option<String>,
    pub poll_ms: Option<u64>,
}

impl ApprovalSettings {
    /// Returns the name of the variable that holds the Discord bot's token.
    pub fn token_env(&self) -> &str {
        self.discord
            .token_env
            .as_deref()
            .unwrap_or(DEFAULT_TOKEN_ENV)
    }

    /// Lists the variables that no hook, engine or log may see.
    pub fn secret_env(&self) -> Vec<String> {
        let mut names = vec![self.token_env().to_owned(), DEFAULT_TOKEN_ENV.to_owned()];
        names.extend(self.overridden_token_env.clone());
        names
    }

    /// Takes each value from `first`, or else from `second`.
    pub fn or(first: Self, second: Self) -> Self {
        let overridden = [
            first.overridden_token_env,
            second.overridden_token_env,
            Vec::from_iter(second.discord.token_env.clone()),
        ];
        Self {
            overridden_token_env: overridden.concat(),
            channel: first.channel.or(second.channel),
            timeout: first.timeout.or(second.timeout),
            on_unreachable: first.on_unreachable.or(second.on_unreachable),
            discord: DiscordSettings {
                channel_id: first.discord.channel_id.or(second.discord.channel_id),
                approvers: first.discord.approvers.or(second.discord.approvers),
                token_env: first.discord.token_env.or(second.discord.token_env),
                api_base: first.discord.api_base.or(second.discord.api_base),
                poll_ms: first.discord.poll_ms.or(second.discord.poll_ms),
            },
        }
    }
}
