//! Reading a config file into a [`ConfigFile`], with every fault that it has.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fancy_regex::Regex;
use toml::de::DeTable;

use super::fault::{Fault, Source};
use super::schema::{
    ApprovalSettings, ConfigFile, DiscordSettings, Pattern, PluginSpec, Rule, RuleAction,
};
use super::subscription::{OnError, Scope, Subscription, clamp_timeout};
use super::table_reader::{Document, Invalid, TableReader};
use super::unread::{ODD_SPACE_CURE, is_odd_space, no_break_spaces, unread_entries};
use crate::call::names;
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
            ConfigFile::default()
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
        has_settings: top.has("approvals") || top.has("log"),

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
        Some(read_approval_settings(table))
    });
    file.approvals = approvals.unwrap_or_default();
    let redact = top.table("log", |table| {
        table.checked_value("redact", compile_redactions)
    });
    file.redact = redact.unwrap_or_default();
    file.warnings = unread_entries(&top);
    file.warnings.extend(no_break_spaces(top.document()));
    top.report_unknown_keys(cure_for_top_level_key);
    file
}

/// Other top-level keys may be Kimi's own. Only a near miss is a fault, because it would drop a guard.
fn cure_for_top_level_key(key: &str, known: &[&str]) -> Option<String> {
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

fn read_rule(table: &mut TableReader, scope: Scope) -> Option<Rule> {
    table.require(&["tool", "action"]);
    let action = table.value("action");
    let is_allow = action == Some(RuleAction::Allow);
    let tool_source = table.source_of("tool");
    let tool = table.checked_value("tool", compile_whole);
    let input = table.checked_value(
        "input",
        if is_allow {
            compile_whole
        } else {
            compile_anywhere
        },
    );
    let tool = tool?;
    let misspelling = if is_allow {
        None
    } else {
        find_misspelling(&tool, &tool_source)
    };
    Some(Rule {
        tool,
        input,
        action: action?,
        misspelling,
        scope,
        source: table.source(),
    })
}

/// A `deny` or `ask` rule for a misspelt tool would protect nothing, and nobody would notice.
fn find_misspelling(tool: &Pattern, source: &Source) -> Option<Fault> {
    let known: Vec<_> = names::built_in().collect();
    let is_covered = |name: &str| {
        names::aliases(name).any(|spelling| tool.regex.is_match(spelling).unwrap_or(false))
    };
    for alternative in tool.text.split('|') {
        let word = alternative
            .trim_end_matches(".*")
            .trim_matches(['^', '$', '(', ')']);
        let is_plain_word = word.chars().all(|letter| {
            letter.is_alphanumeric() || letter.is_whitespace() || "_-".contains(letter)
        });
        if is_plain_word
            && !known.contains(&word)
            && let Some(meant) = nearest(word, &known)
            && !is_covered(meant)
        {
            let cure = format!(
                "did you mean `{meant}`? Case matters. For an MCP or external tool, write `mcp__SERVER__{word}`"
            );
            return Some(source.fault(format!("`{word}` fits no known tool"), cure));
        }
    }
    None
}

fn compile_anywhere(text: String) -> Result<Pattern, Invalid> {
    let regex = Regex::new(&text).map_err(|error| invalid_regex(&text, error))?;
    Ok(Pattern { text, regex })
}

fn compile_whole(text: String) -> Result<Pattern, Invalid> {
    // It is compiled alone first, because `a)|(b` would be valid once wrapped, and escape the anchors.
    let Pattern { text, .. } = compile_anywhere(text)?;
    let regex =
        Regex::new(&format!(r"\A(?:{text})\z")).map_err(|error| invalid_regex(&text, error))?;
    Ok(Pattern { text, regex })
}

fn compile_redactions(patterns: Vec<String>) -> Result<Vec<regex::Regex>, Invalid> {
    let compile =
        |text: &String| regex::Regex::new(text).map_err(|error| invalid_regex(text, error));
    patterns.iter().map(compile).collect()
}

fn invalid_regex(text: &str, error: impl ToString) -> Invalid {
    let error = error.to_string();
    // The lines before the last one repeat the pattern.
    let cause = error.lines().last().unwrap_or_default();
    Invalid::new(
        format!("`{text}` is not a valid regex: {cause}"),
        "correct it, or escape the character with a backslash",
    )
}

fn read_approval_settings(table: &mut TableReader) -> ApprovalSettings {
    ApprovalSettings {
        channel: table.value("channel"),
        timeout: table.checked_value("timeout", check_approval_timeout),
        on_unreachable: table.value("on_unreachable"),
        discord: table
            .table("discord", read_discord_settings)
            .unwrap_or_default(),
        overridden_token_env: None,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_tool_is_a_fault_where_the_rule_would_protect_nothing() {
        for (action, tool, meant) in [
            ("deny", "bash", Some("Bash")),
            ("ask", "Shel", Some("Shell")),
            ("deny", "Write|edit", Some("Edit")),
            ("deny", "^(shell)$", Some("Shell")),
            ("deny", "bash.*", Some("Bash")),
            ("deny", "Shell ", Some("Shell")),
            ("deny", "write_file", Some("WriteFile")),
            ("allow", "bash", None),
            ("deny", "Shell|bash", None),
            ("deny", "(?i)bash", None),
            ("deny", "(Read|Write)File", None),
            ("deny", "Task.*", None),
            ("deny", ".*", None),
            ("deny", "ping", None),
            ("deny", "mcp__files__write_file", None),
        ] {
            let text = format!("[[approvals.rules]]\naction = '{action}'\ntool = '{tool}'");
            let file = parse_config(Path::new("c"), &text, Scope::User, Path::new("/")).file;
            let faults = file.misspelt_tools();
            let found = faults
                .first()
                .and_then(|fault| fault.cure.split('`').nth(1));
            assert_eq!(found, meant, "{action} {tool}");
        }
    }
}
