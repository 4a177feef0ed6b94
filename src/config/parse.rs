//! Reading a config file into a [`ConfigFile`], with every fault that it has.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use toml::de::DeTable;

use super::fault::{Fault, Source};
use super::parse_rule::{Strings, invalid_regex, read_presets, read_rule};
use super::sandbox::SandboxSettings;
use super::schema::{ApprovalSettings, ConfigFile, DiscordSettings, PluginSpec};
use super::subscription::{OnError, Scope, Subscription, clamp_timeout};
use super::table_reader::{Document, Invalid, TableReader};
use super::unread::{ODD_SPACE_CURE, is_odd_space, no_break_spaces, unread_entries};
use crate::os::files::is_absent;
use crate::text::{nearest, suggest};
use crate::wire::hook::EVENTS;

const DEFAULT_HOOK_SECONDS: f64 = 30.0;
const DEFAULT_PLUGIN_SECONDS: f64 = 2.0;
const DEFAULT_PLUGIN_MEMORY_MB: u32 = 64;
const MAX_APPROVAL_SECONDS: f64 = 365.0 * 86400.0;

/// What could be read of a config file.
#[derive(Default)]
pub(crate) struct Parsed {
    pub file: ConfigFile,
    pub faults: Vec<Fault>,
    /// The text that was parsed. This is `None` if the file is missing or cannot be read.
    pub text: Option<String>,
}

/// Reads a config file. A missing file counts as an empty one.
pub(super) fn read_config(path: &Path, scope: Scope, base: &Path) -> Parsed {
    let text = match path.metadata() {
        // Reading a pipe might never end.
        Ok(file) if !file.is_file() => Err(io::Error::other("it is not a regular file")),
        _ => std::fs::read_to_string(path),
    };
    match text {
        Ok(text) => parse_config(path, &text, scope, base),
        Err(error) if is_absent(&error) && !path.is_symlink() => Parsed::default(),
        Err(error) => {
            let fault = Source::whole_file(path).fault(
                format!("cannot be read: {error}"),
                "make it a readable UTF-8 file",
            );
            Parsed {
                faults: vec![fault],
                ..Parsed::default()
            }
        }
    }
}

/// Parses a config's text. Relative plugin paths start from `base`.
pub(crate) fn parse_config(path: &Path, text: &str, scope: Scope, base: &Path) -> Parsed {
    let mut document = Document {
        path,
        text: text.trim_start_matches('\u{feff}'),
        faults: Vec::new(),
    };
    let file = match DeTable::parse(document.text) {
        Ok(table) => read_top_level(
            TableReader::new(&mut document, table.into_inner(), 0),
            scope,
            base,
        ),
        Err(error) => {
            let offset = error.span().map_or(0, |span| span.start);
            let line = document.line_at(offset);
            let cure = if line.contains(is_odd_space) {
                ODD_SPACE_CURE
            } else {
                "correct the TOML"
            };
            document.add_fault(offset, Invalid::new(error.message(), cure));
            ConfigFile {
                checks: text.contains("verify").then(Vec::new),
                ..ConfigFile::default()
            }
        }
    };
    document.faults.sort_by_key(|fault| fault.source.line);
    Parsed {
        file,
        faults: document.faults,
        text: Some(text.to_owned()),
    }
}

fn read_top_level(mut top: TableReader, scope: Scope, base: &Path) -> ConfigFile {
    let mut file = ConfigFile {
        path: top.source().file,
        has_settings: ["approvals", "sandbox", "log", "verify"]
            .iter()
            .any(|table| top.has(table)),

        ..ConfigFile::default()
    };
    let has_hooks_key = top.has("hooks");
    let hooks = top.tables("hooks", |table| read_hook(table, scope));
    if has_hooks_key {
        file.hooks = Some(hooks);
    }
    file.plugins = top.tables("plugins", |table| read_plugin(table, scope, base));
    let approvals = top.table("approvals", |table| {
        file.rules = table.tables("rules", |table| read_rule(table, scope));
        file.presets = table.has("presets").then(|| read_presets(table, "presets"));
        Some(read_approval_settings(table))
    });
    file.approvals = approvals.unwrap_or_default();
    file.sandbox = top
        .table("sandbox", SandboxSettings::read)
        .unwrap_or_default();
    let redact = top.table("log", |table| {
        file.checkpoints = table.value("checkpoints");
        table.checked_value("redact", compile_redactions)
    });
    file.redact = redact.unwrap_or_default();
    let has_checks = top.has("verify");
    let checks = top.table("verify", |table| {
        table.require(&["commands"]);
        table.checked_value("commands", |lines: Strings| {
            lines.into_list().into_iter().map(check_command).collect()
        })
    });
    file.checks = has_checks.then(|| checks.unwrap_or_default());
    file.warnings = unread_entries(&top, |key| {
        cure_for_top_level_key(key, top.known_keys()).is_some()
    });
    file.warnings.extend(no_break_spaces(top.document()));
    top.report_unknown_keys(cure_for_top_level_key);
    file
}

/// Other top-level keys may be Kimi's own. Only a near miss is a fault, because it would drop a guard.
fn cure_for_top_level_key(key: &str, known: &[&str]) -> Option<String> {
    if key == "permissions" {
        return Some(
            "that is Claude Code's table; write an `[[approvals.rules]]` entry for each rule"
                .into(),
        );
    }
    if let Some(inner) = nearest(key, &["rules", "discord"]) {
        return Some(format!("did you mean `approvals.{inner}`?"));
    }
    nearest(key, known).map(|meant| format!("did you mean `{meant}`?"))
}

fn read_hook(table: &mut TableReader, scope: Scope) -> Option<Subscription> {
    table.require(&["event", "command"]);
    let matcher_source = table.source_of("matcher");
    let command_source = table.source_of("command");
    // Every key is read before any `?`, so that one fault does not hide the others.
    let event = table.checked_value("event", check_event);
    let command = table.checked_value("command", check_command);
    let matcher: String = table.value("matcher").unwrap_or_default();
    let timeout = table.value("timeout").unwrap_or(DEFAULT_HOOK_SECONDS);
    let on_error = table.value("on_error").unwrap_or(OnError::Block);
    let stated_dialect = table.value("dialect");
    let hook = Subscription::new(&event?, &command?, &matcher, timeout, scope, table.source());
    Some(Subscription {
        stated_dialect,
        on_error,
        matcher_source,
        command_source,
        ..hook
    })
}

fn check_event(event: String) -> Result<String, Invalid> {
    if EVENTS.contains(&event.as_str()) {
        Ok(event)
    } else {
        Err(Invalid::new(
            format!("unknown event `{event}`"),
            suggest(&event, &EVENTS),
        ))
    }
}

fn check_command(command: String) -> Result<String, Invalid> {
    match command.trim() {
        "" => Err(Invalid::new(
            "`command` is empty",
            "name a script or a shell command",
        )),
        command => Ok(command.to_owned()),
    }
}

fn read_plugin(table: &mut TableReader, scope: Scope, base: &Path) -> Option<PluginSpec> {
    table.require(&["path"]);
    let path: Option<PathBuf> = table.value("path");
    Some(PluginSpec {
        timeout: clamp_timeout(table.value("timeout").unwrap_or(DEFAULT_PLUGIN_SECONDS)),
        on_error: table.value("on_error").unwrap_or(OnError::Block),
        memory_mb: table
            .value("memory_mb")
            .unwrap_or(DEFAULT_PLUGIN_MEMORY_MB)
            .clamp(4, 4096),
        allowed_paths: table.value("allowed_paths").unwrap_or_default(),
        allowed_hosts: table.value("allowed_hosts").unwrap_or_default(),
        allowed_env: table.value("allowed_env").unwrap_or_default(),
        config: table.value("config").unwrap_or_default(),
        // This comes after the other keys, so that they are read even if the path is missing.
        path: base.join(path?),
        base: base.to_owned(),
        scope,
        source: table.source(),
    })
}

fn compile_redactions(patterns: Vec<String>) -> Result<Vec<regex::Regex>, Invalid> {
    let compile =
        |text: &String| regex::Regex::new(text).map_err(|error| invalid_regex(text, error));
    patterns.iter().map(compile).collect()
}

fn read_approval_settings(table: &mut TableReader) -> ApprovalSettings {
    ApprovalSettings {
        channel: table.value("channel"),
        timeout: table.checked_value("timeout", check_approval_timeout),
        on_unreachable: table.value("on_unreachable"),
        discord: table
            .table("discord", read_discord_settings)
            .unwrap_or_default(),
        overridden_token_env: Vec::new(),
    }
}

fn check_approval_timeout(seconds: f64) -> Result<Duration, Invalid> {
    if seconds > 0.0 {
        Ok(Duration::from_secs_f64(seconds.min(MAX_APPROVAL_SECONDS)))
    } else {
        Err(Invalid::new(
            "`timeout` must be above 0",
            "give it in seconds, or leave it out",
        ))
    }
}

fn read_discord_settings(table: &mut TableReader) -> Option<DiscordSettings> {
    Some(DiscordSettings {
        channel_id: table.value("channel_id"),
        approvers: table.value("approvers"),
        token_env: table.value("token_env"),
        api_base: table.value("api_base"),
        poll_ms: table.value("poll_ms"),
    })
}
