//! Plain `wireward check`: what works on this machine, what is configured, and what is wrong with either. No hook runs.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;

use crate::approval::discord_channel;
use crate::call::names::Dialect;
use crate::checkpoint;
use crate::cli::args::Common;
use crate::config::install::missing_executable;
use crate::config::project::{CONFIG_FILE, DEFAULT_HOOKS, Project};
use crate::config::rule::{Rule, RuleAction};
use crate::config::schema::{ApprovalSettings, ChannelKind, PluginSpec};
use crate::config::{
    Config, ConfigFiles, Fault, Home, OnError, Preset, SandboxMode, Scope, Source, Subscription,
};
use crate::engine::{EngineError, KimiInstallation};
use crate::gate::ConfigSnapshot;
use crate::hooks::dialect::dialect_of;
use crate::hooks::lint::Lint;
use crate::hooks::plugins::{PluginInfo, Plugins};
use crate::os::files::{is_executable, read_text};
use crate::sandbox::Sandbox;
use crate::secrets::Redactor;

/// This is also the output of `wireward check --json`.
#[derive(Serialize)]
pub(super) struct Diagnostics {
    pub ok: bool,
    pub engine: EngineRow,
    pub project: String,
    pub untrusted: Option<String>,
    pub channel: ChannelKind,
    pub sandbox: SandboxRow,
    pub undo: UndoRow,
    /// The checks that `wireward run` makes after its turn.
    pub verify: Vec<String>,
    pub hooks: Vec<HookRow>,
    pub plugins: Vec<PluginRow>,
    pub presets: BTreeSet<Preset>,
    pub rules: Vec<RuleRow>,
    pub errors: Vec<Fault>,
    pub warnings: Vec<Fault>,
    /// The files of the system policy, and what they overrule in the others.
    pub system_policy: Vec<String>,
    pub overruled: Vec<Fault>,
}

#[derive(Serialize)]
pub(super) struct EngineRow {
    pub name: &'static str,
    pub detail: String,
    /// Why it could not run a turn, with the cure.
    pub problem: Option<String>,
}

#[derive(Serialize)]
pub(super) struct UndoRow {
    pub is_on: bool,
    /// What it lacks here, each with its cure.
    pub shortcomings: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct SandboxRow {
    pub mode: SandboxMode,
    pub works: bool,
    /// Why it does not work here, with the cure.
    pub problem: Option<String>,
    /// The shell commands that would let it start, if there are such.
    pub commands: Option<String>,
    /// What it lacks here, although it works.
    pub shortcomings: Vec<String>,
}

/// Whether an entry of the config applies.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum TrustState {
    /// The entry is in the system policy.
    System,
    /// The entry is in the user's own config, which needs no trust.
    User,
    Trusted,
    Untrusted,
}

impl TrustState {
    fn of(scope: Scope, files: &ConfigFiles) -> Self {
        match scope {
            Scope::System => Self::System,
            Scope::User => Self::User,
            Scope::Project if files.untrusted.is_some() => Self::Untrusted,
            Scope::Project => Self::Trusted,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Trusted => "trusted",
            Self::Untrusted => "untrusted",
        }
    }
}

#[derive(Serialize)]
pub(super) struct HookRow {
    id: String,
    pub event: String,
    pub matcher: String,
    pub command: String,
    pub timeout: f64,
    on_error: OnError,
    pub dialect: Dialect,
    pub source: String,
    pub trust: TrustState,
}

impl HookRow {
    fn new(hook: &Subscription, files: &ConfigFiles) -> Self {
        Self {
            id: hook.id.clone(),
            event: hook.event.clone(),
            matcher: hook.matcher.clone(),
            command: hook.command.clone(),
            timeout: hook.timeout.as_secs_f64(),
            on_error: hook.on_error,
            dialect: dialect_of(hook),
            source: hook.source.to_string(),
            trust: TrustState::of(hook.scope, files),
        }
    }
}

#[derive(Serialize)]
pub(super) struct PluginRow {
    pub name: String,
    pub version: String,
    pub path: String,
    pub timeout: f64,
    pub source: String,
    pub trust: TrustState,
}

#[derive(Serialize)]
pub(super) struct RuleRow {
    pub action: RuleAction,
    /// The key that says what the rule is about, such as `command`.
    pub subject: &'static str,
    pub patterns: Vec<String>,
    /// This is empty unless the subject is `tool`.
    pub tool: String,
    pub input: Option<String>,
    pub source: String,
    pub trust: TrustState,
}

impl RuleRow {
    fn new(rule: &Rule, files: &ConfigFiles) -> Self {
        let subject = rule.tool_subject();
        Self {
            action: rule.action,
            subject: rule.subject.key(),
            patterns: rule.patterns.clone(),
            tool: subject.map_or_else(String::new, |own| own.tool.text.clone()),
            input: subject.and_then(|own| Some(own.input.as_ref()?.text.clone())),
            source: rule.source.to_string(),
            trust: TrustState::of(rule.scope, files),
        }
    }
}

pub(super) async fn collect(
    home: &Home,
    work_dir: &Path,
    common: &Common,
    config: &Config,
) -> anyhow::Result<Diagnostics> {
    let files = ConfigFiles::read(home, work_dir, common.trusts_project());
    let approvals = files.approvals();
    let mut lint = Lint::default();
    for file in files.all() {
        lint.check_file(file, &files.project.root);
    }
    // A misspelt tool is both a fault that blocks and a finding of the lint.
    lint.errors.retain(|error| !files.faults.contains(error));
    let mut errors = [files.faults.clone(), lint.errors].concat();
    errors.extend(default_hook_faults(&files.project));
    let kimis = KimiInstallation::all();
    errors.extend(kimis.iter().filter_map(installation_fault));
    errors.extend(discord_fault(&approvals, &files.project, home));

    let mut plugins = Vec::new();
    for spec in files.all().flat_map(|file| &file.plugins) {
        let trust = TrustState::of(spec.scope, &files);
        let info = load_plugin(spec, trust, home)
            .await
            .unwrap_or_else(|cause| {
                let problem = format!("the plugin {}: {cause}", spec.path.display());
                errors.push(
                    spec.source
                        .fault(problem, "every gate blocks until this is mended"),
                );
                PluginInfo::default()
            });
        plugins.push(PluginRow {
            name: info.name,
            version: info.version,
            path: spec.path.to_string_lossy().into_owned(),
            timeout: spec.timeout.as_secs_f64(),
            source: spec.source.to_string(),
            trust,
        });
    }

    let snapshot = ConfigSnapshot::without_flags(config, home)?;
    let sandbox = Sandbox::new(snapshot.limits.clone(), snapshot.grants_without_session());
    let started = sandbox.start().await;
    let problem = started.err().map(ToString::to_string);
    if let Some(problem) = &problem
        && sandbox.is_required()
    {
        errors.push(
            Source::whole_file(&config.root.join(CONFIG_FILE))
                .fault("the sandbox is required, and does not work here", problem),
        );
    }
    let engine = match common.choose_engine(home) {
        Ok(engine) => EngineRow {
            name: engine.traits().name,
            detail: engine.description(),
            problem: engine.lack(),
        },
        Err(error @ EngineError::Probe { .. }) => EngineRow {
            name: "unknown",
            detail: error.to_string(),
            problem: Some(error.to_string()),
        },
        Err(error) => return Err(error.into()),
    };
    let hooks = files.all().flat_map(|file| file.hooks());
    let rules = files.all().flat_map(|file| &file.rules);
    Ok(Diagnostics {
        ok: errors.is_empty() && files.untrusted.is_none(),
        engine,
        project: files.project.root.to_string_lossy().into_owned(),
        untrusted: files.untrusted.as_ref().map(ToString::to_string),
        channel: approvals.channel.unwrap_or_default(),
        sandbox: SandboxRow {
            mode: config.sandbox.mode,
            works: problem.is_none(),
            problem,
            commands: started
                .err()
                .and_then(|error| error.apparmor_cure(&std::env::current_exe().ok()?)),
            shortcomings: started
                .iter()
                .flat_map(|own| &own.shortcomings)
                .map(ToString::to_string)
                .collect(),
        },
        undo: UndoRow {
            is_on: snapshot.takes_checkpoints,
            shortcomings: checkpoint::lacks(&config.root, home)
                .iter()
                .map(ToString::to_string)
                .collect(),
        },
        verify: config.checks.clone().unwrap_or_default(),
        hooks: hooks.map(|hook| HookRow::new(hook, &files)).collect(),
        plugins,
        presets: files.presets(),
        rules: rules.map(|rule| RuleRow::new(rule, &files)).collect(),
        errors,
        warnings: lint.warnings,
        system_policy: files
            .system
            .iter()
            .map(|file| file.path.to_string_lossy().into_owned())
            .collect(),
        overruled: files.overruled.clone(),
    })
}

/// A default hook whose script is not executable is silently left out, so it is reported here.
fn default_hook_faults(project: &Project) -> Vec<Fault> {
    if !project.uses_default_hooks {
        return Vec::new();
    }
    let scripts: BTreeSet<_> = DEFAULT_HOOKS
        .iter()
        .map(|hook| project.root.join(hook.script))
        .collect();
    let problem = "this default hook is not executable, so it does not run";
    scripts
        .iter()
        .filter(|script| script.is_file() && !is_executable(script))
        .map(|script| Source::whole_file(script).fault(problem, "run `chmod +x` on it"))
        .collect()
}

fn installation_fault(kimi: &KimiInstallation) -> Option<Fault> {
    let config = kimi.config_file();
    let executable = missing_executable(&read_text(&config).ok()?)?;
    let problem = format!("it runs {executable}, which is gone, so that Kimi blocks every prompt");
    Some(Source::whole_file(&config).fault(
        problem,
        "run `wireward install` again, or `wireward uninstall`",
    ))
}

fn discord_fault(approvals: &ApprovalSettings, project: &Project, home: &Home) -> Option<Fault> {
    if approvals.channel != Some(ChannelKind::Discord) {
        return None;
    }
    let cause = discord_channel(approvals, &Redactor::default()).err()?;
    let file = if project.config.approvals.channel.is_some() {
        project.root.join(CONFIG_FILE)
    } else {
        home.config_file()
    };
    Some(Source::whole_file(&file).fault(
        cause.to_string(),
        "until then every approval is unreachable",
    ))
}

async fn load_plugin(
    spec: &PluginSpec,
    trust: TrustState,
    home: &Home,
) -> anyhow::Result<PluginInfo> {
    anyhow::ensure!(spec.path.is_file(), "it is missing");
    // Loading runs a plugin's `init`, so an untrusted one is only looked for.
    if trust == TrustState::Untrusted && cfg!(feature = "plugins") {
        return Ok(PluginInfo::default());
    }
    let plugins = Plugins::start(std::slice::from_ref(spec), &home.cache(), &[]);
    let loaded = plugins.loaded().await.pop();
    Ok(loaded.transpose()?.unwrap_or_default())
}
