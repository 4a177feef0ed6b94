//! Rules that are written in another tool's syntax, and so could never match what their author means.

use super::table_reader::Invalid;
use crate::call::names;
use crate::os::paths::user_home;
use crate::text::is_among;

/// A list that starts with one of these programs and goes on with one of these words is meant as one command.
const HAVE_SUBCOMMANDS: &str = "apt apt-get aws az brew bun cargo docker dotnet gcloud gh git go helm kubectl make npm pip pip3 \
    pnpm podman poetry systemctl terraform uv yarn";
const SUBCOMMANDS: &str = "add api apply auth blame branch build check checkout ci clean clippy clone commit compose config \
    container create delete deploy describe destroy dev diff ec2 exec fetch fmt get iam image images info init install issue lint \
    list log login logs ls merge plan pr ps publish pull push rebase release remote remove repo reset restore run s3 show start \
    stash status stop switch sync system tag test uninstall update volume worktree";

/// Reads Claude Code's `Tool(what)`, and returns the key and the value that mean the same here.
fn translate(text: &str) -> Option<String> {
    let (tool, inner) = text.trim().strip_suffix(')')?.split_once('(')?;
    let path = inner.strip_prefix("./").unwrap_or(inner);
    Some(match names::wire_name(tool) {
        _ if without_wildcard(inner).is_empty() => format!("tool = {tool:?}"),
        names::SHELL | "shell" | "run_shell_command" => format!(
            "command = {:?}",
            without_wildcard(inner).replace(" * ", " ")
        ),
        names::READ_FILE | "Grep" | "Glob" => format!("read = {path:?}"),
        names::WRITE_FILE | names::EDIT_FILE | "MultiEdit" => format!("write = {path:?}"),
        "WebFetch" | "FetchURL" => format!("host = {:?}", inner.trim_start_matches("domain:")),
        _ => return None,
    })
}

fn without_wildcard(command: &str) -> &str {
    command
        .trim_start_matches('^')
        .trim_end_matches(['*', ':', '.', ' ', '$'])
}

fn misspelt(text: &str, why: &str, right: impl std::fmt::Display) -> Result<(), Invalid> {
    Err(Invalid::new(
        format!("`{text}` {why}"),
        format!("write `{right}`"),
    ))
}

/// `key` is the rule's subject, and `texts` its values.
pub(super) fn check(key: &str, texts: &[String]) -> Result<(), Invalid> {
    for text in texts {
        if let Some(right) = translate(text) {
            return misspelt(
                text,
                "is in another tool's syntax, and matches nothing here",
                right,
            );
        }
        match key {
            "command" => check_command(text)?,
            "read" | "write" => check_path(key, text)?,
            "host" => check_host(text)?,
            _ => check_tool(text)?,
        }
    }
    // Codex gives one command as a list of its words.
    if let [program, second, ..] = texts
        && key == "command"
        && !texts.iter().any(|text| text.contains(' '))
        && (second.starts_with('-')
            || (is_among(HAVE_SUBCOMMANDS, program) && is_among(SUBCOMMANDS, second)))
    {
        let right = format!("command = {:?}", texts.join(" "));
        return misspelt(
            &format!("{texts:?}"),
            &format!("names {} commands, and not one", texts.len()),
            right,
        );
    }
    Ok(())
}

fn check_command(text: &str) -> Result<(), Invalid> {
    let has_quotes = text.contains(['"', '\'']);
    if let Some((start, group)) = text
        .strip_suffix([')', '}'])
        .and_then(|text| text.split_once(['(', '{']))
        && group.contains(['|', ','])
        && !has_quotes
    {
        let commands = Vec::from_iter(
            group
                .split(['|', ','])
                .map(|choice| format!("{start}{choice}")),
        );
        return misspelt(
            text,
            "is a pattern for several commands",
            format!("command = {commands:?}"),
        );
    }
    let choices: Vec<_> = text
        .split('|')
        .flat_map(|part| part.split(", "))
        .map(str::trim)
        .collect();
    if choices.len() > 1 && !has_quotes && !text.contains(" | ") && !text.contains(['(', '^']) {
        return misspelt(
            text,
            "is several commands in one string",
            format!("command = {choices:?}"),
        );
    }
    let plain = without_wildcard(
        text.strip_prefix("/^")
            .map_or(text, |regex| regex.trim_end_matches('/')),
    )
    .replace(r"\s+", " ")
    .replace(r"\s", " ")
    .replace(r"\b", "");
    if (text.trim_start_matches('/').starts_with('^')
        || text.ends_with('*')
        || text.contains(r"\s")
        || text.contains(r"\b"))
        && !has_quotes
        && !plain.is_empty()
    {
        return misspelt(
            text,
            "is a pattern, but a rule gives a command's first words",
            format!("command = {plain:?}"),
        );
    }
    if names::wire_name(text) == names::SHELL {
        return misspelt(
            text,
            "is a tool, and not a program",
            format!("tool = {text:?}"),
        );
    }
    Ok(())
}

fn check_path(key: &str, text: &str) -> Result<(), Invalid> {
    let path = text.trim_start_matches('!');
    let home = format!("{}/", user_home().display());
    let starts = ["$HOME/", "${HOME}/", &home];
    let (why, right) = if let Some(rest) = starts
        .iter()
        .find_map(|start| path.strip_prefix(start).filter(|_| *start != "//"))
    {
        ("does not start at the home folder", format!("~/{rest}"))
    } else if let Some(rest) = ["$PWD/", "${PWD}/", "$CLAUDE_PROJECT_DIR/"]
        .iter()
        .find_map(|start| path.strip_prefix(start))
    {
        ("has a variable, which is not expanded", format!("/{rest}"))
    } else if path.contains(',') && !path.contains(['{', '[', '\\']) {
        let paths = Vec::from_iter(text.split(',').map(str::trim));
        return misspelt(
            text,
            "is several paths in one string",
            format!("{key} = {paths:?}"),
        );
    } else if path.starts_with('^')
        || (path.ends_with('$') && path.contains('\\'))
        || path.starts_with(r".*\.")
    {
        let glob = path
            .trim_start_matches('^')
            .trim_end_matches('$')
            .replace(".*", "*");
        (
            "is a regex, but paths are written as in .gitignore",
            glob.replace('\\', ""),
        )
    } else {
        return Ok(());
    };
    let negation = &text[..text.len() - path.len()];
    misspelt(
        text,
        why,
        format!("{key} = {:?}", format!("{negation}{right}")),
    )
}

fn check_host(text: &str) -> Result<(), Invalid> {
    if text.starts_with('.') {
        return misspelt(text, "is not a host", format!("host = \"*{text}\""));
    }
    let after_scheme = text.split_once("://").map(|(_, rest)| rest);
    let Some(rest) = after_scheme.or(text.strip_prefix("domain:")) else {
        return Ok(());
    };
    let host = rest.split(['/', ':']).next().unwrap_or(rest);
    misspelt(text, "is not a host", format!("host = {host:?}"))
}

fn check_tool(text: &str) -> Result<(), Invalid> {
    let is_plain = |name: &str| {
        name.chars()
            .all(|letter| letter.is_alphanumeric() || "_-".contains(letter))
    };
    for name in text.split('|').map(str::trim) {
        let stem = name
            .strip_suffix('*')
            .filter(|stem| is_plain(stem) && !names::is_built_in(stem));
        let is_whole_server =
            is_plain(name) && name.starts_with("mcp__") && name.matches("__").count() == 1;
        let (why, right) = match (stem, names::kimis_name_for(name)) {
            (Some(stem), _) => (
                "is a regex here, in which `*` only repeats the character before it",
                format!("{stem}.*"),
            ),
            (_, Some(ours)) if !text.split('|').any(|other| other == ours) => {
                ("is Claude Code's name for a tool", ours.to_owned())
            }
            _ if name.contains("__*_") => (
                "is a regex here, in which `*` only repeats the character before it",
                name.replace("__*", "__.*"),
            ),
            _ if is_whole_server => ("is a server, and not a tool", format!("{name}__.*")),
            _ if name.contains(',') && name.split(',').map(str::trim).all(is_plain) => (
                "is a list, but this is a regex",
                name.replace(' ', "").replace(',', "|"),
            ),
            _ => continue,
        };
        return misspelt(
            name,
            why,
            format!("tool = {:?}", text.replace(name, &right)),
        );
    }
    Ok(())
}
