//! What one config file can say.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fancy_regex::Regex;
use serde::{Deserialize, Serialize};
use toml::de::DeTable;

use super::fields::{Document, Fault, Fields, Source};
use super::subscription::{OnError, Scope, Subscription, clamp_timeout};
use crate::text::{nearest, suggest};
use crate::wire::hook::EVENTS;

const DEFAULT_TOKEN_ENV: &str = "DISCORD_BOT_TOKEN";

#[derive(Debug, Clone, Default)]
pub(crate) struct Layer {
    /// `None` where the file has no `hooks` key.
    pub hooks: Option<Vec<Subscription>>,
    pub plugins: Vec<PluginSpec>,
    pub rules: Vec<Rule>,
    pub approvals: Approvals,
    pub redact: Vec<regex::Regex>,
    /// The file has an `[approvals]` or a `[log]` table.
    pub has_settings: bool,
    /// Top-level keys that are ignored, but look as if a table's header was forgotten.
    pub stray_keys: Vec<Fault>,
}

#[derive(Debug, Clone)]
#[cfg_attr(not(feature = "plugins"), allow(dead_code))]
pub(crate) struct PluginSpec {
    pub path: PathBuf,
    pub timeout: Duration,
    pub on_error: OnError,
    pub memory_mb: u32,
    /// Folders on this machine, each with the path that the plugin sees it under.
    pub allowed_paths: BTreeMap<String, PathBuf>,
    pub allowed_hosts: Vec<String>,
    pub allowed_env: Vec<String>,
    pub config: BTreeMap<String, String>,
    /// What relative paths start from.
    pub base: PathBuf,
    pub scope: Scope,
    pub source: Source,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RuleAction {
    Allow,
    Ask,
    Deny,
}

#[derive(Debug, Clone)]
pub(crate) struct Rule {
    pub tool: Pattern,
    pub input: Option<Pattern>,
    pub action: RuleAction,
    pub scope: Scope,
    pub source: Source,
}

/// A regex as it was written, and as it is applied.
#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    pub text: String,
    pub regex: Regex,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ChannelKind {
    #[default]
    Client,
    Terminal,
    Discord,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnUnreachable {
    Reject,
    Approve,
}

/// The single values of `[approvals]` and `[approvals.discord]`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Approvals {
    pub channel: Option<ChannelKind>,
    pub timeout: Option<Duration>,
    pub on_unreachable: Option<OnUnreachable>,
    pub discord: Discord,
    /// The user's `token_env`, which stays secret when the project names another.
    overridden_token_env: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Discord {
    pub channel_id: Option<String>,
    pub approvers: Option<Vec<String>>,
    pub token_env: Option<String>,
    pub api_base: Option<String>,
    pub poll_ms: Option<u64>,
}

impl Approvals {
    /// The variable that holds the Discord bot's token.
    pub fn token_env(&self) -> &str {
        self.discord
            .token_env
            .as_deref()
            .unwrap_or(DEFAULT_TOKEN_ENV)
    }

    /// Variables that no hook, engine or log may see.
    pub fn secret_env(&self) -> Vec<String> {
        [self.token_env(), DEFAULT_TOKEN_ENV]
            .into_iter()
            .chain(self.overridden_token_env.as_deref())
            .map(str::to_owned)
            .collect()
    }

    /// These values, with `base` filling the gaps.
    pub fn over(self, base: Self) -> Self {
        let (ours, theirs) = (self.discord, base.discord);
        Self {
            overridden_token_env: theirs.token_env.clone(),
            channel: self.channel.or(base.channel),
            timeout: self.timeout.or(base.timeout),
            on_unreachable: self.on_unreachable.or(base.on_unreachable),
            discord: Discord {
                channel_id: ours.channel_id.or(theirs.channel_id),
                approvers: ours.approvers.or(theirs.approvers),
                token_env: ours.token_env.or(theirs.token_env),
                api_base: ours.api_base.or(theirs.api_base),
                poll_ms: ours.poll_ms.or(theirs.poll_ms),
            },
        }
    }
}

impl Layer {
    /// What could be read of a file, and its faults. Relative plugin paths start from `base`.
    pub fn parse(path: &Path, text: &str, scope: Scope, base: &Path) -> (Self, Vec<Fault>) {
        let mut document = Document {
            path,
            text: text.trim_start_matches('\u{feff}'),
            faults: Vec::new(),
        };
        let mut layer = Self::default();
        match DeTable::parse(document.text) {
            Ok(table) => layer.read(
                Fields::new(&mut document, table.into_inner(), 0),
                scope,
                base,
            ),
            Err(error) => document.fault(
                error.span().map_or(0, |span| span.start),
                error.message(),
                "correct the TOML",
            ),
        }
        document.faults.sort_by_key(|fault| fault.source.line);
        (layer, document.faults)
    }

    fn read(&mut self, mut top: Fields, scope: Scope, base: &Path) {
        self.has_settings = top.has("approvals") || top.has("log");
        for (key, header) in [
            ("command", "[[hooks]]"),
            ("action", "[[approvals.rules]]"),
            ("channel", "[approvals]"),
        ] {
            if top.has(key) {
                let problem = format!("`{key}` is in no table, so it is ignored");
                self.stray_keys.push(
                    top.source_of(key)
                        .fault(problem, format!("put `{header}` above it")),
                );
            }
        }
        self.hooks = top
            .has("hooks")
            .then_some(top.tables("hooks", |fields| hook(fields, scope)));
        self.plugins = top.tables("plugins", |fields| plugin(fields, scope, base));
        top.table("approvals", |fields| {
            self.rules = fields.tables("rules", |fields| rule(fields, scope));
            self.approvals = approvals(fields);
            Some(())
        });
        self.redact = top
            .table("log", |fields| fields.checked("redact", redaction_patterns))
            .unwrap_or_default();
        // Other top-level keys may be Kimi's own; a near miss would silently drop a guard.
        top.reject_leftovers(|key, known| match nearest(key, &["rules", "discord"]) {
            Some(inner) => Some(format!("did you mean `approvals.{inner}`?")),
            None => nearest(key, known).map(|_| suggest(key, known)),
        });
    }
}

fn hook(fields: &mut Fields, scope: Scope) -> Option<Subscription> {
    fields.require(&["event", "command"]);
    let (matcher_source, command_source) =
        (fields.source_of("matcher"), fields.source_of("command"));
    let event = fields.checked("event", |event: String| {
        match EVENTS.contains(&event.as_str()) {
            true => Ok(event),
            false => Err((format!("unknown event `{event}`"), suggest(&event, &EVENTS))),
        }
    });
    let command = fields.checked("command", |command: String| match command.trim() {
        "" => Err((
            "`command` is empty".into(),
            "name a script or a shell command".into(),
        )),
        command => Ok(command.to_owned()),
    });
    let matcher: String = fields.get("matcher").unwrap_or_default();
    let (timeout, on_error) = (
        fields.get("timeout").unwrap_or(30.0),
        fields.get("on_error"),
    );
    let mut hook = Subscription::new(
        &event?,
        &command?,
        &matcher,
        timeout,
        scope,
        fields.source(),
    );
    hook.on_error = on_error.unwrap_or(OnError::Block);
    (hook.matcher_source, hook.command_source) = (matcher_source, command_source);
    Some(hook)
}

fn plugin(fields: &mut Fields, scope: Scope, base: &Path) -> Option<PluginSpec> {
    fields.require(&["path"]);
    let path: Option<PathBuf> = fields.get("path");
    let spec = PluginSpec {
        path: base.join(path.clone().unwrap_or_default()),
        timeout: clamp_timeout(fields.get("timeout").unwrap_or(2.0)),
        on_error: fields.get("on_error").unwrap_or(OnError::Block),
        memory_mb: fields.get("memory_mb").unwrap_or(64u32).clamp(4, 4096),
        allowed_paths: fields.get("allowed_paths").unwrap_or_default(),
        allowed_hosts: fields.get("allowed_hosts").unwrap_or_default(),
        allowed_env: fields.get("allowed_env").unwrap_or_default(),
        config: fields.get("config").unwrap_or_default(),
        base: base.to_owned(),
        scope,
        source: fields.source(),
    };
    path.and(Some(spec))
}

fn rule(fields: &mut Fields, scope: Scope) -> Option<Rule> {
    fields.require(&["tool", "action"]);
    let tool = fields.checked("tool", |text| pattern(text, true));
    let action = fields.get("action");
    let input = fields.checked("input", |text| {
        pattern(text, action == Some(RuleAction::Allow))
    });
    Some(Rule {
        tool: tool?,
        input,
        action: action?,
        scope,
        source: fields.source(),
    })
}

fn pattern(text: String, whole: bool) -> Result<Pattern, (String, String)> {
    let compile = |source: &str| Regex::new(source).map_err(|error| bad_regex(&text, error));
    // Compiled alone first: `a)|(b` would pass once wrapped, and escape the anchors.
    let anywhere = compile(&text)?;
    let regex = if whole {
        compile(&format!(r"\A(?:{text})\z"))?
    } else {
        anywhere
    };
    Ok(Pattern { text, regex })
}

fn redaction_patterns(patterns: Vec<String>) -> Result<Vec<regex::Regex>, (String, String)> {
    patterns
        .iter()
        .map(|text| regex::Regex::new(text).map_err(|error| bad_regex(text, error)))
        .collect()
}

fn bad_regex(text: &str, error: impl ToString) -> (String, String) {
    let error = error.to_string();
    let cause = error.lines().last().unwrap_or_default();
    (
        format!("`{text}` is not a valid regex: {cause}"),
        "correct it, or escape the character with a backslash".into(),
    )
}

fn approvals(fields: &mut Fields) -> Approvals {
    const YEAR: f64 = 365.0 * 86400.0;
    Approvals {
        overridden_token_env: None,
        channel: fields.get("channel"),
        timeout: fields.checked("timeout", |seconds: f64| match seconds > 0.0 {
            true => Ok(Duration::from_secs_f64(seconds.min(YEAR))),
            false => Err((
                "`timeout` must be above 0".into(),
                "give it in seconds, or leave it out".into(),
            )),
        }),
        on_unreachable: fields.get("on_unreachable"),
        discord: fields
            .table("discord", |fields| Some(discord(fields)))
            .unwrap_or_default(),
    }
}

fn discord(fields: &mut Fields) -> Discord {
    Discord {
        channel_id: fields.get("channel_id"),
        approvers: fields.get("approvers"),
        token_env: fields.get("token_env"),
        api_base: fields.get("api_base"),
        poll_ms: fields.get("poll_ms"),
    }
}
