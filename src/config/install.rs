//! Registering `wireward hook` in a Kimi's own config, and taking it out again.
//!
//! The entries are spliced in as one marked block of text, so that removing it restores every byte.

use std::collections::BTreeSet;
use std::path::Path;

use toml::de::DeTable;
use toml::{Table, Value};

use crate::wire::hook::{EVENTS, is_gate};

const BEGIN: &str = "# Added by `wireward install`; `wireward uninstall` removes it.";
const END: &str = "# End of wireward's hooks.";

#[derive(Debug, thiserror::Error)]
pub(crate) enum InstallError {
    #[error("it is not valid TOML: {0}")]
    Syntax(String),
    #[error(
        "its `hooks` entry number {0} is invalid, which makes Kimi ignore every hook in the file; correct it first"
    )]
    BadHook(usize),
}

fn parse(text: &str) -> Result<Table, InstallError> {
    text.trim_start_matches('\u{feff}')
        .parse()
        .map_err(|error: toml::de::Error| InstallError::Syntax(error.to_string()))
}

fn is_ours(command: &str) -> bool {
    let words = shell_words::split(command).unwrap_or_default();
    let [program, subcommand, ..] = words.as_slice() else {
        return false;
    };
    let is_wireward = Path::new(program).ends_with("wireward")
        || std::env::current_exe().is_ok_and(|own| own == Path::new(program));
    is_wireward && subcommand == "hook"
}

fn is_our_entry(hook: &Value) -> bool {
    hook.get("command")
        .and_then(Value::as_str)
        .is_some_and(is_ours)
}

fn hooks_in(config: &Table) -> impl Iterator<Item = &Value> {
    config
        .get("hooks")
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
}

/// The events that a Kimi config sends to `wireward hook`.
pub(crate) fn installed_events(text: &str) -> BTreeSet<String> {
    let config = parse(text).unwrap_or_default();
    hooks_in(&config)
        .filter(|hook| is_our_entry(hook))
        .filter_map(|hook| Some(hook.get("event")?.as_str()?.to_owned()))
        .collect()
}

/// The executable that a Kimi config runs as `wireward hook`, if it is no longer there.
pub(crate) fn missing_executable(text: &str) -> Option<String> {
    let config = parse(text).ok()?;
    let program = |hook: &Value| {
        shell_words::split(hook.get("command")?.as_str()?)
            .ok()?
            .into_iter()
            .next()
    };
    hooks_in(&config)
        .filter(|hook| is_our_entry(hook))
        .filter_map(program)
        .find(|program| which::which(program).is_err())
}

/// The config with `executable` registered for each of `events`.
pub(crate) fn with_hooks(
    text: &str,
    executable: &Path,
    events: &[&str],
    timeout: u64,
) -> Result<String, InstallError> {
    let command = shell_words::join([&*executable.to_string_lossy(), "hook"]);
    // Kimi allows the call if the hook cannot start or crashes.
    let entry = |event: &&str| {
        let command = if is_gate(event) {
            format!("{command} || exit 2")
        } else {
            command.clone()
        };
        Table::from_iter([
            ("event".into(), (*event).into()),
            ("command".into(), command.into()),
            ("timeout".into(), timeout.cast_signed().into()),
        ])
    };
    let (config, entries) = (parse(text)?, events.iter().map(entry).collect::<Vec<_>>());
    if let Some(at) = hooks_in(&config).position(|hook| !is_valid(hook)) {
        return Err(InstallError::BadHook(at + 1));
    }
    if hooks_in(&config)
        .filter(|hook| is_our_entry(hook))
        .filter_map(Value::as_table)
        .eq(&entries)
    {
        return Ok(text.to_owned());
    }
    let mut text = without_hooks(text)?;
    let inline_start = inline_hooks_start(&text);
    let lines: String = match inline_start {
        Some(_) => entries
            .into_iter()
            .map(|entry| format!("  {},\n", Value::Table(entry)))
            .collect(),
        None => entries
            .iter()
            .map(|entry| format!("[[hooks]]\n{entry}"))
            .collect(),
    };
    let block = format!("\n{BEGIN}\n{lines}{END}\n").replace('\n', line_end(&text));
    text.insert_str(inline_start.unwrap_or(text.len()), &block);
    parse(&text).and(Ok(text))
}

/// The config with our entries gone, and all else as it was.
pub(crate) fn without_hooks(text: &str) -> Result<String, InstallError> {
    let others = |mut config: Table| {
        let hooks: Vec<_> = hooks_in(&config)
            .filter(|hook| !is_our_entry(hook))
            .cloned()
            .collect();
        config.remove("hooks");
        (config, hooks)
    };
    let expected = others(parse(text)?);
    let (begin, end) = (
        format!("{}{BEGIN}", line_end(text)),
        format!("{END}{}", line_end(text)),
    );
    let cut = text
        .split_once(&begin)
        .and_then(|(before, rest)| Some(format!("{before}{}", rest.split_once(&end)?.1)));
    if let Some(cut) = cut.filter(|cut| {
        installed_events(cut).is_empty()
            && parse(cut).is_ok_and(|config| others(config) == expected)
    }) {
        return Ok(cut);
    }
    if installed_events(text).is_empty() {
        return Ok(text.to_owned());
    }
    // Kimi has rewritten the file, or someone has added to our block.
    let mut document: toml_edit::DocumentMut = text
        .parse()
        .map_err(|error: toml_edit::TomlError| InstallError::Syntax(error.to_string()))?;
    let mut comments = String::new();
    match document.get_mut("hooks") {
        Some(toml_edit::Item::ArrayOfTables(hooks)) => hooks.retain(|hook| {
            let is_ours = hook
                .get("command")
                .and_then(|command| command.as_str())
                .is_some_and(is_ours);
            // The comments above a table would go with it.
            comments.extend(
                hook.decor()
                    .prefix()
                    .and_then(|above| above.as_str())
                    .filter(|above| is_ours && above.contains('#')),
            );
            !is_ours
        }),
        Some(toml_edit::Item::Value(toml_edit::Value::Array(hooks))) => {
            hooks.retain(|hook| {
                !hook
                    .as_inline_table()
                    .and_then(|hook| hook.get("command")?.as_str())
                    .is_some_and(is_ours)
            });
        }
        _ => {}
    }
    Ok(format!("{document}{comments}")
        .split_inclusive('\n')
        .filter(|line| ![BEGIN, END].contains(&line.trim_end()))
        .collect())
}

fn line_end(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

/// Just inside the bracket of `hooks = [`, which kimi-cli writes and which rules out `[[hooks]]`.
fn inline_hooks_start(text: &str) -> Option<usize> {
    let body = text.trim_start_matches('\u{feff}');
    let start = text.len() - body.len()
        + DeTable::parse(body)
            .ok()?
            .get_ref()
            .get("hooks")?
            .span()
            .start;
    text[..start]
        .trim_end_matches([' ', '\t'])
        .ends_with('=')
        .then_some(start + 1)
}

fn is_valid(hook: &Value) -> bool {
    let is_fine = |(key, value): (&String, &Value)| match key.as_str() {
        "event" => value.as_str().is_some_and(|event| EVENTS.contains(&event)),
        "command" => value.as_str().is_some_and(|command| !command.is_empty()),
        "matcher" => value.is_str(),
        "timeout" => value
            .as_integer()
            .is_some_and(|seconds| (1..=600).contains(&seconds)),
        _ => false,
    };
    hook.as_table().is_some_and(|hook| {
        hook.contains_key("event") && hook.contains_key("command") && hook.iter().all(is_fine)
    })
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
