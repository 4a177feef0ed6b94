//! Registering `wireward hook` in a Kimi's own config, and taking it out again.
//!
//! The entries go in as one marked block of text, so that removing the block restores every byte.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use toml::de::DeTable;
use toml::{Table, Value};
use toml_edit::{DocumentMut, Item};

use crate::wire::hook::{EVENTS, is_gate_event};

const BEGIN: &str = "# Added by `wireward install`; `wireward uninstall` removes it.";
const END: &str = "# End of wireward's hooks.";
const HOOKS_KEY: &str = "hooks";
const COMMAND_KEY: &str = "command";

#[derive(Debug, thiserror::Error)]
pub(crate) enum InstallError {
    #[error("it is not valid TOML: {0}")]
    Syntax(String),
    #[error(
        "its `hooks` entry number {0} is invalid, which makes Kimi ignore every hook in the file; correct it first"
    )]
    BadHook(usize),
    #[error("the path of the wireward executable is not valid UTF-8, so TOML cannot hold it")]
    ExecutableNotUtf8,
}

fn syntax_error(error: impl ToString) -> InstallError {
    InstallError::Syntax(error.to_string())
}

/// A `[[hooks]]` entry, in the only form that Kimi accepts.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct KimiHook {
    event: String,
    command: String,
    matcher: Option<String>,
    timeout: Option<u64>,
}

impl KimiHook {
    /// Returns `None` for an entry that Kimi would refuse.
    fn read(entry: &Value) -> Option<Self> {
        let hook: Self = entry.as_table()?.clone().try_into().ok()?;
        let is_valid = EVENTS.contains(&hook.event.as_str())
            && !hook.command.is_empty()
            && hook
                .timeout
                .is_none_or(|seconds| (1..=600).contains(&seconds));
        is_valid.then_some(hook)
    }
}

/// A Kimi's config, split into wireward's hooks and everything else.
#[derive(Default)]
struct KimiConfig {
    our_hooks: Vec<Value>,
    other_hooks: Vec<Value>,
    other_settings: Table,
    /// The position of the first entry that Kimi would refuse, counted from 0.
    first_invalid_hook: Option<usize>,
}

impl KimiConfig {
    fn parse(text: &str) -> Result<Self, InstallError> {
        let mut other_settings = parse(text)?;
        let hooks = match other_settings.remove(HOOKS_KEY) {
            Some(Value::Array(hooks)) => hooks,
            _ => Vec::new(),
        };
        let first_invalid_hook = hooks.iter().position(|hook| KimiHook::read(hook).is_none());
        let is_ours =
            |hook: &Value| runs_wireward_hook(hook.get(COMMAND_KEY).and_then(Value::as_str));
        let (our_hooks, other_hooks) = hooks.into_iter().partition(is_ours);
        Ok(Self {
            our_hooks,
            other_hooks,
            other_settings,
            first_invalid_hook,
        })
    }

    fn installed(&self) -> Vec<KimiHook> {
        self.our_hooks.iter().filter_map(KimiHook::read).collect()
    }
}

fn parse(text: &str) -> Result<Table, InstallError> {
    text.trim_start_matches('\u{feff}')
        .parse()
        .map_err(syntax_error)
}

fn runs_wireward_hook(command: Option<&str>) -> bool {
    let words = shell_words::split(command.unwrap_or_default()).unwrap_or_default();
    let [program, subcommand, ..] = words.as_slice() else {
        return false;
    };
    let program = Path::new(program);
    let is_wireward =
        program.ends_with("wireward") || std::env::current_exe().is_ok_and(|own| own == program);
    is_wireward && subcommand == "hook"
}

/// Lists the events that a Kimi's config sends to `wireward hook`.
pub(crate) fn installed_events(text: &str) -> BTreeSet<String> {
    let config = KimiConfig::parse(text).unwrap_or_default();
    BTreeSet::from_iter(config.installed().into_iter().map(|hook| hook.event))
}

/// Returns the executable that a Kimi's config runs as `wireward hook`, if it is no longer there.
pub(crate) fn missing_executable(text: &str) -> Option<String> {
    let hooks = KimiConfig::parse(text).ok()?.installed();
    hooks
        .iter()
        .filter_map(|hook| shell_words::split(&hook.command).ok()?.into_iter().next())
        .find(|program| which::which(program).is_err())
}

/// Returns the config with `executable` registered for each of `events`.
pub(crate) fn with_hooks(
    text: &str,
    executable: &Path,
    events: &[&str],
    timeout_seconds: u64,
) -> Result<String, InstallError> {
    let executable = executable.to_str().ok_or(InstallError::ExecutableNotUtf8)?;
    with_hook_command(
        text,
        &shell_words::join([executable, "hook"]),
        events,
        timeout_seconds,
    )
}

/// Returns the config with `command` as the hook for each of `events`, in place of any `wireward hook`.
pub(crate) fn with_hook_command(
    text: &str,
    command: &str,
    events: &[&str],
    timeout_seconds: u64,
) -> Result<String, InstallError> {
    let wanted: Vec<_> = events
        .iter()
        .map(|event| KimiHook {
            event: (*event).to_owned(),
            command: failing_closed(command, event),
            matcher: None,
            timeout: Some(timeout_seconds),
        })
        .collect();
    let config = KimiConfig::parse(text)?;
    if let Some(position) = config.first_invalid_hook {
        return Err(InstallError::BadHook(position + 1));
    }
    if config.installed() == wanted {
        return Ok(text.to_owned());
    }

    let mut text = without_hooks(text)?;
    let inline_start = inline_hooks_start(&text);
    let mut block = format!("\n{BEGIN}\n");
    for hook in wanted {
        let entry = Table::try_from(hook).map_err(syntax_error)?;
        if inline_start.is_some() {
            block += &format!("  {},\n", Value::Table(entry));
        } else {
            block += &format!("[[hooks]]\n{entry}");
        }
    }
    block += &format!("{END}\n");
    let block = block.replace('\n', line_end(&text));
    text.insert_str(inline_start.unwrap_or(text.len()), &block);
    parse(&text)?;
    Ok(text)
}

/// Makes a gate's command block if it cannot start or crashes. Kimi would allow the call.
pub(crate) fn failing_closed(command: &str, event: &str) -> String {
    if is_gate_event(event) {
        format!("{command} || exit 2")
    } else {
        command.to_owned()
    }
}

/// Returns the config with wireward's entries gone, and all else as it was.
pub(crate) fn without_hooks(text: &str) -> Result<String, InstallError> {
    let before = KimiConfig::parse(text)?;
    if let Some(cut) = without_marked_block(text)
        && let Ok(after) = KimiConfig::parse(&cut)
        && after.our_hooks.is_empty()
        && after.other_hooks == before.other_hooks
        && after.other_settings == before.other_settings
    {
        return Ok(cut);
    }
    if before.our_hooks.is_empty() {
        return Ok(text.to_owned());
    }
    // Kimi has rewritten the file, or someone has added to the block.
    without_our_entries(text)
}

fn without_marked_block(text: &str) -> Option<String> {
    let line_end = line_end(text);
    let (before, rest) = text.split_once(&format!("{line_end}{BEGIN}"))?;
    let (_, after) = rest.split_once(&format!("{END}{line_end}"))?;
    Some(format!("{before}{after}"))
}

fn without_our_entries(text: &str) -> Result<String, InstallError> {
    let mut document: DocumentMut = text.parse().map_err(syntax_error)?;
    let mut kept_comments = String::new();
    match document.get_mut(HOOKS_KEY) {
        Some(Item::ArrayOfTables(hooks)) => hooks.retain(|hook| {
            let is_ours = runs_wireward_hook(hook.get(COMMAND_KEY).and_then(Item::as_str));
            // The user's comments above a table would be removed together with it.
            let above = hook.decor().prefix().and_then(|above| above.as_str());
            let above = above.unwrap_or_default();
            if is_ours && above.contains('#') {
                kept_comments.push_str(above);
            }
            !is_ours
        }),
        Some(Item::Value(toml_edit::Value::Array(hooks))) => hooks.retain(|hook| {
            let command = hook
                .as_inline_table()
                .and_then(|hook| hook.get(COMMAND_KEY)?.as_str());
            !runs_wireward_hook(command)
        }),
        _ => {}
    }
    let edited = format!("{document}{kept_comments}");
    let is_marker = |line: &str| [BEGIN, END].contains(&line.trim_end());
    Ok(edited
        .split_inclusive('\n')
        .filter(|line| !is_marker(line))
        .collect())
}

fn line_end(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

/// Returns the offset just inside the bracket of `hooks = [`. kimi-cli writes that form, and TOML does
/// not allow `[[hooks]]` beside it.
fn inline_hooks_start(text: &str) -> Option<usize> {
    let body = text.trim_start_matches('\u{feff}');
    let mark_length = text.len() - body.len();
    let table = DeTable::parse(body).ok()?;
    let start = mark_length + table.get_ref().get(HOOKS_KEY)?.span().start;
    let is_inline = text[..start].trim_end_matches([' ', '\t']).ends_with('=');
    is_inline.then_some(start + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn install(text: &str) -> String {
        with_hooks(text, Path::new("/my bin/wireward"), &EVENTS, 600).unwrap()
    }

    #[test]
    fn install_is_idempotent_and_uninstall_restores_every_byte() {
        for original in [
            "",
            "# mine\ndefault_model = \"m\"",
            "hooks = []\n\n[models.m]\nx = 1 # keep\n",
            "hooks = [{ event = \"Stop\", command = \"x\" }]\n",
            "\u{feff}# saved on Windows\r\n[[hooks]]\r\nevent = \"Stop\"\r\ncommand = \"x\"\r\n",
        ] {
            let installed = install(original);
            assert_eq!(
                installed_events(&installed).len(),
                EVENTS.len(),
                "{installed}"
            );
            assert_eq!(install(&installed), installed);
            assert_eq!(without_hooks(&installed).unwrap(), original);
        }
    }

    #[test]
    fn uninstall_keeps_what_was_added_inside_the_block() {
        let edited = install("# mine\n").replace(END, &format!("[models.m]\nx = 1\n{END}"));
        let restored = without_hooks(&edited).unwrap();
        assert_eq!(
            parse(&restored).unwrap(),
            parse("[models.m]\nx = 1").unwrap()
        );
        assert!(restored.contains("# mine"), "{restored}");
    }

    #[test]
    fn an_invalid_hook_of_the_users_is_refused() {
        let error = with_hooks(
            "[[hooks]]\nevent = \"Nope\"\ncommand = \"x\"",
            Path::new("wireward"),
            &EVENTS,
            600,
        )
        .unwrap_err();
        assert!(matches!(error, InstallError::BadHook(1)));
    }
}
