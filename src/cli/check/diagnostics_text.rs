//! The result of plain `wireward check`, for a person.

use std::io;

use super::diagnostics::{Diagnostics, HookRow, PluginRow, RuleRow};
use crate::cli::screen::{BOLD, GREEN, RED, YELLOW, print_table, say};
use crate::config::SandboxMode;
use crate::text::one_line;

pub(super) fn print(diagnostics: &Diagnostics) -> io::Result<()> {
    let Diagnostics {
        engine, project, ..
    } = diagnostics;
    let detail = one_line(&engine.detail);
    say!("{BOLD}engine{BOLD:#}    {}: {detail}", engine.name)?;
    say!("{BOLD}project{BOLD:#}   {}", one_line(project))?;
    for file in &diagnostics.system_policy {
        say!("{BOLD}system{BOLD:#}    {}", one_line(file))?;
    }
    say!(
        "{BOLD}approvals{BOLD:#} {} channel",
        diagnostics.channel.name()
    )?;
    let mode = match diagnostics.sandbox.mode {
        SandboxMode::Off => "off",
        SandboxMode::Auto => "auto",
        SandboxMode::On => "on",
    };
    match &diagnostics.sandbox.problem {
        Some(problem) => say!(
            "{BOLD}sandbox{BOLD:#}   {mode}; it does not work here: {}",
            one_line(problem)
        )?,
        None => say!("{BOLD}sandbox{BOLD:#}   {mode}; it works here")?,
    }
    let commands = diagnostics
        .sandbox
        .commands
        .iter()
        .flat_map(|commands| commands.lines());
    for line in commands.chain(diagnostics.sandbox.shortcomings.iter().map(String::as_str)) {
        say!("          {}", one_line(line))?;
    }
    if !diagnostics.presets.is_empty() {
        let names = Vec::from_iter(diagnostics.presets.iter().map(|preset| preset.name()));
        say!("{BOLD}presets{BOLD:#}   {}", names.join(", "))?;
    }

    let heading = [
        "HOOK", "MATCHER", "COMMAND", "DIALECT", "TIMEOUT", "SOURCE", "TRUST",
    ];
    let rows = diagnostics.hooks.iter().map(hook_cells);
    print_section(heading, rows.collect(), project)?;
    let heading = ["PLUGIN", "VERSION", "PATH", "TIMEOUT", "SOURCE", "TRUST"];
    let rows = diagnostics.plugins.iter().map(plugin_cells);
    print_section(heading, rows.collect(), project)?;
    let heading = ["RULE", "SUBJECT", "MATCHES", "SOURCE", "TRUST"];
    let rows = diagnostics.rules.iter().map(rule_cells);
    print_section(heading, rows.collect(), project)?;

    say!("")?;
    for fault in &diagnostics.overruled {
        say!(
            "{YELLOW}overruled:{YELLOW:#} {}",
            one_line(&fault.to_string())
        )?;
    }
    for warning in &diagnostics.warnings {
        say!(
            "{YELLOW}warning:{YELLOW:#} {}",
            one_line(&warning.to_string())
        )?;
    }
    let errors = diagnostics.errors.iter().map(ToString::to_string);
    for error in errors.chain(diagnostics.untrusted.clone()) {
        say!("{RED}error:{RED:#} {}", one_line(&error))?;
    }
    if diagnostics.ok && diagnostics.warnings.is_empty() {
        say!("{GREEN}No faults.{GREEN:#}")?;
    }
    Ok(())
}

/// Prints a table unless it is empty. Paths inside the project are shown from its root.
fn print_section<const N: usize>(
    heading: [&str; N],
    rows: Vec<[String; N]>,
    project: &str,
) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let prefix = format!("{project}/");
    let shorten = |cell: String| match cell.strip_prefix(&prefix) {
        Some(relative) => relative.to_owned(),
        None if cell.is_empty() => "-".into(),
        None => cell,
    };
    say!("")?;
    print_table(heading, rows.into_iter().map(|row| row.map(shorten)))
}

fn hook_cells(hook: &HookRow) -> [String; 7] {
    [
        hook.event.clone(),
        hook.matcher.clone(),
        hook.command.clone(),
        hook.dialect.name().into(),
        format!("{} s", hook.timeout),
        hook.source.clone(),
        hook.trust.name().into(),
    ]
}

fn plugin_cells(plugin: &PluginRow) -> [String; 6] {
    [
        plugin.name.clone(),
        plugin.version.clone(),
        plugin.path.clone(),
        format!("{} s", plugin.timeout),
        plugin.source.clone(),
        plugin.trust.name().into(),
    ]
}

fn rule_cells(rule: &RuleRow) -> [String; 5] {
    [
        rule.action.name().into(),
        rule.subject.into(),
        match &rule.input {
            Some(input) => format!("{} with the input {input}", rule.tool),
            // The quotes keep a pattern from being shortened as if it were a path.
            None if rule.patterns.iter().any(|pattern| pattern.starts_with('/')) => {
                format!("\"{}\"", rule.patterns.join("\", \""))
            }
            None => rule.patterns.join(", "),
        },
        rule.source.clone(),
        rule.trust.name().into(),
    ]
}
