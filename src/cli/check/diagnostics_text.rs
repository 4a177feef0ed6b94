//! The result of plain `wireward check`, for a person.

use std::io;

use super::diagnostics::{
    Diagnostics, EngineRow, HookRow, PluginRow, RuleRow, SandboxRow, UndoRow,
};
use crate::cli::screen::{BOLD, GREEN, RED, YELLOW, print_table, say};
use crate::config::SandboxMode;
use crate::text::one_line;

pub(super) fn print(diagnostics: &Diagnostics) -> io::Result<()> {
    let project = &diagnostics.project;
    print_row("project", project)?;
    for file in &diagnostics.system_policy {
        print_row("system", file)?;
    }
    let parts = [
        engine_part(&diagnostics.engine),
        sandbox_part(&diagnostics.sandbox),
        undo_part(&diagnostics.undo),
    ];
    for part in &parts {
        print_row(part.name, &part.state)?;
        for lack in &part.lacks {
            say!("          {YELLOW}{}{YELLOW:#}", one_line(lack))?;
        }
    }
    print_row(
        "approvals",
        &format!("questions go to the {} channel", diagnostics.channel.name()),
    )?;
    for line in &diagnostics.verify {
        print_row("verify", line)?;
    }
    if !diagnostics.presets.is_empty() {
        let names = Vec::from_iter(diagnostics.presets.iter().map(|preset| preset.name()));
        print_row("presets", &names.join(", "))?;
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
        if parts.iter().all(|part| part.lacks.is_empty()) {
            say!("{GREEN}No faults.{GREEN:#}")?;
        } else {
            say!(
                "{YELLOW}No faults in the config, but something is missing here. The cure is above.{YELLOW:#}"
            )?;
        }
    }
    Ok(())
}

/// Something that has to work on this machine.
struct Part {
    name: &'static str,
    state: String,
    /// These lines say what is missing, and the cure.
    lacks: Vec<String>,
}

fn engine_part(engine: &EngineRow) -> Part {
    let is_absent = engine.problem.as_ref() == Some(&engine.detail);
    let state = if is_absent {
        "none".into()
    } else {
        format!("{}: {}", engine.name, engine.detail)
    };
    Part {
        name: "engine",
        state,
        lacks: engine.problem.iter().cloned().collect(),
    }
}

fn sandbox_part(sandbox: &SandboxRow) -> Part {
    let (mode, cure) = match sandbox.mode {
        SandboxMode::Off => (
            "off",
            Some(
                "No command is confined. Run `wireward init`, or set `mode = \"auto\"` under [sandbox].",
            ),
        ),
        SandboxMode::Auto => ("auto", None),
        SandboxMode::On => ("on", None),
    };
    let state = if sandbox.works {
        "it works here"
    } else {
        "it does not work here:"
    };
    let lacks = (sandbox.problem.as_deref().or(cure).into_iter())
        .chain(
            sandbox
                .commands
                .iter()
                .flat_map(|commands| commands.lines()),
        )
        .chain(sandbox.shortcomings.iter().map(String::as_str));
    Part {
        name: "sandbox",
        state: format!("{mode}; {state}"),
        lacks: lacks.map(String::from).collect(),
    }
}

fn undo_part(undo: &UndoRow) -> Part {
    let (state, lacks) = if undo.is_on {
        ("on", undo.shortcomings.clone())
    } else {
        ("off, by `checkpoints = false` under [log]", Vec::new())
    };
    Part {
        name: "undo",
        state: state.into(),
        lacks,
    }
}

fn print_row(name: &str, text: &str) -> io::Result<()> {
    say!("{BOLD}{name:9}{BOLD:#} {}", one_line(text))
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
