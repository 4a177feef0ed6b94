//! Plain `wireward check`: what is configured, and what is wrong with it. No hook runs.

use std::path::Path;

use serde_json::{Value, json};

use crate::cli::args::Common;
use crate::cli::screen::{BOLD, GREEN, RED, YELLOW, print_json, print_table, say};
use crate::cli::{Exit, success_if};
use crate::config::home::{kimi_cli_home, kimi_code_home};
use crate::config::project::DEFAULT_HOOKS;
use crate::config::schema::{ChannelKind, PluginSpec};
use crate::config::{ConfigFiles, Home, Scope, Source, install};
use crate::engine::Engine;
use crate::hooks::lint::Lint;
use crate::hooks::plugins::Plugins;
use crate::os::files::is_executable;
use crate::os::files::read_text;
use crate::runlog::redact::Redactor;
use crate::text::one_line;
use crate::wire::params::str_of;

pub(super) async fn print(home: &Home, work_dir: &Path, common: &Common, as_json: bool) -> Exit {
    let files = ConfigFiles::read(home, work_dir, common.trusts_project());
    let (layers, root) = ([&files.user, &files.project.config], &files.project.root);
    let trust_of = |scope: Scope| match scope {
        Scope::User => "user",
        Scope::Project if files.untrusted.is_some() => "untrusted",
        Scope::Project => "trusted",
    };
    let mut lint = Lint {
        errors: files.faults.clone(),
        ..Lint::default()
    };
    layers.iter().for_each(|layer| lint.layer(layer, root));
    lint_defaults(&files, &mut lint);
    lint_installs(&mut lint);
    let approvals = files.project.config.approvals.clone();
    let approvals =
        crate::config::schema::ApprovalSettings::merge(files.user.approvals.clone(), approvals);
    if let Some(Err(cause)) = (approvals.channel == Some(ChannelKind::Discord))
        .then(|| crate::approval::discord_channel(&approvals, &Redactor::default()))
    {
        let file = if files.project.config.approvals.channel.is_some() {
            root.join(crate::config::project::CONFIG_FILE)
        } else {
            home.config_file()
        };
        lint.errors.push(
            Source::whole_file(&file).fault(cause, "until then every approval is unreachable"),
        );
    }

    let hooks = layers.iter().flat_map(|layer| layer.hooks.iter().flatten()).map(|hook| {
        json!({
            "id": hook.id, "event": hook.event, "matcher": hook.matcher, "command": hook.command,
            "timeout": hook.timeout.as_secs_f64(),
            "on_error": hook.on_error, "source": hook.source.to_string(), "trust": trust_of(hook.scope),
        })
    });
    let rules = layers.iter().flat_map(|layer| &layer.rules).map(|rule| {
        let input = rule.input.as_ref().map(|input| &input.text);
        json!({
            "action": rule.action, "tool": rule.tool.text, "input": input, "source": rule.source.to_string(),
            "trust": trust_of(rule.scope),
        })
    });
    let mut plugins = Vec::new();
    for spec in layers.iter().flat_map(|layer| &layer.plugins) {
        let mut row =
            describe_plugin(spec, trust_of(spec.scope) != "untrusted", home, &mut lint).await;
        row["trust"] = trust_of(spec.scope).into();
        plugins.push(row);
    }
    let engine = Engine::choose(
        common.engine,
        common.engine_cmd(),
        common.script.as_deref(),
        home,
    )?;
    let detail = match &engine {
        Engine::KimiCli(words) | Engine::KimiCode(words) => shell_words::join(words),
        Engine::Script(_) => "built in".into(),
        Engine::Absent(advice) => advice.clone(),
    };
    let is_sound = lint.errors.is_empty() && files.untrusted.is_none();
    let survey = json!({
        "ok": is_sound, "engine": {"name": engine.name(), "detail": detail}, "project": root.to_string_lossy(),
        "untrusted": files.untrusted.as_ref().map(ToString::to_string),
        "channel": approvals.channel.unwrap_or_default(), "hooks": hooks.collect::<Value>(), "plugins": plugins,
        "rules": rules.collect::<Value>(),
        "errors": lint.errors, "warnings": lint.warnings,
    });
    if as_json {
        print_json(&survey)
    } else {
        print_text(&survey, &lint)
    }?;
    Ok(success_if(is_sound))
}

/// A default hook whose script is not executable is silently left out.
fn lint_defaults(files: &ConfigFiles, lint: &mut Lint) {
    let scripts: std::collections::BTreeSet<_> = DEFAULT_HOOKS
        .iter()
        .map(|hook| files.project.root.join(hook.script))
        .collect();
    for script in scripts.iter().filter(|script| {
        files.project.uses_default_hooks && script.is_file() && !is_executable(script)
    }) {
        lint.errors.push(Source::whole_file(script).fault(
            "this default hook is not executable, so it does not run",
            "run `chmod +x` on it",
        ));
    }
}

fn lint_installs(lint: &mut Lint) {
    for config in [kimi_code_home(), kimi_cli_home()].map(|home| home.join("config.toml")) {
        if let Some(gone) = read_text(&config)
            .ok()
            .and_then(|text| install::missing_executable(&text))
        {
            lint.errors.push(Source::whole_file(&config).fault(
                format!("it runs {gone}, which is gone, so that Kimi blocks every prompt"),
                "run `wireward install` again, or `wireward uninstall`",
            ));
        }
    }
}

/// Loading runs a plugin's `init`, so an untrusted one is only looked for.
async fn describe_plugin(spec: &PluginSpec, may_load: bool, home: &Home, lint: &mut Lint) -> Value {
    let loaded = match spec.path.is_file() {
        false => Some(Err("it is missing".to_owned())),
        true if may_load || !cfg!(feature = "plugins") => {
            Plugins::start(std::slice::from_ref(spec), &home.cache(), &[])
                .describe()
                .await
                .pop()
        }
        true => None,
    };
    let (name, version) = loaded
        .transpose()
        .unwrap_or_else(|cause| {
            lint.errors.push(spec.source.fault(
                format!("the plugin {}: {cause}", spec.path.display()),
                "every gate blocks until this is mended",
            ));
            None
        })
        .unwrap_or_default();
    json!({
        "name": name, "version": version, "path": spec.path.to_string_lossy(), "timeout": spec.timeout.as_secs_f64(),
        "source": spec.source.to_string(),
    })
}

fn print_text(survey: &Value, lint: &Lint) -> std::io::Result<()> {
    let in_project = format!("{}/", str_of(survey, "project"));
    say!(
        "{BOLD}engine{BOLD:#}    {}: {}",
        str_of(&survey["engine"], "name"),
        one_line(str_of(&survey["engine"], "detail"))
    )?;
    say!(
        "{BOLD}project{BOLD:#}   {}",
        one_line(str_of(survey, "project"))
    )?;
    say!(
        "{BOLD}approvals{BOLD:#} {} channel",
        str_of(survey, "channel")
    )?;
    fn section<const N: usize>(
        rows: &Value,
        heading: [&str; N],
        fields: [&str; N],
        in_project: &str,
    ) -> std::io::Result<()> {
        let Some(rows) = rows.as_array().filter(|rows| !rows.is_empty()) else {
            return Ok(());
        };
        let cell = |row: &Value, field: &str| match &row[field] {
            Value::Number(seconds) => format!("{} s", seconds.as_f64().unwrap_or_default()),
            Value::String(text) if !text.is_empty() => {
                text.strip_prefix(in_project).unwrap_or(text).to_owned()
            }
            _ => "-".into(),
        };
        say!("")?;
        print_table(
            heading,
            rows.iter().map(|row| fields.map(|field| cell(row, field))),
        )
    }
    section(
        &survey["hooks"],
        ["HOOK", "MATCHER", "COMMAND", "TIMEOUT", "SOURCE", "TRUST"],
        ["event", "matcher", "command", "timeout", "source", "trust"],
        &in_project,
    )?;
    section(
        &survey["plugins"],
        ["PLUGIN", "VERSION", "PATH", "TIMEOUT", "SOURCE", "TRUST"],
        ["name", "version", "path", "timeout", "source", "trust"],
        &in_project,
    )?;
    section(
        &survey["rules"],
        ["RULE", "TOOL", "INPUT", "SOURCE", "TRUST"],
        ["action", "tool", "input", "source", "trust"],
        &in_project,
    )?;
    say!("")?;
    lint.warnings.iter().try_for_each(|fault| {
        say!(
            "{YELLOW}warning:{YELLOW:#} {}",
            one_line(&fault.to_string())
        )
    })?;
    let errors = lint
        .errors
        .iter()
        .map(ToString::to_string)
        .chain(survey["untrusted"].as_str().map(str::to_owned));
    errors
        .into_iter()
        .try_for_each(|error| say!("{RED}error:{RED:#} {}", one_line(&error)))?;
    if survey["ok"] == true && lint.warnings.is_empty() {
        say!("{GREEN}No faults.{GREEN:#}")
    } else {
        Ok(())
    }
}
