//! Reading one `[[approvals.rules]]` entry.

use std::collections::BTreeSet;

use fancy_regex::Regex;
use serde::Deserialize;

use super::fault::{Fault, Source};
use super::foreign_rules;
use super::host_pattern::HostPattern;
use super::path_patterns::PathPatterns;
use super::preset::Preset;
use super::rule::{Pattern, Rule, RuleAction, RuleSubject, ToolSubject};
use super::subscription::Scope;
use super::table_reader::{Invalid, TableReader};
use crate::call::{CommandPattern, names};
use crate::text::{nearest, suggest};

const SUBJECT_KEYS: [&str; 5] = ["command", "read", "write", "host", "tool"];

#[derive(Deserialize)]
#[serde(untagged, expecting = "it must be a string or a list of strings")]
pub(super) enum Strings {
    One(String),
    Many(Vec<String>),
}

impl Strings {
    pub fn into_list(self) -> Vec<String> {
        match self {
            Self::One(text) => vec![text],
            Self::Many(texts) => texts,
        }
    }
}

pub(super) fn read_rule(table: &mut TableReader, scope: Scope) -> Option<Rule> {
    table.require(&["action"]);
    check_one_subject(table);
    let action = table.value("action");
    let is_allow = action == Some(RuleAction::Allow);
    if table.has("overrides") && !is_allow {
        table.add_fault(Invalid::new(
            "only an `allow` rule can have `overrides`",
            "remove the key",
        ));
    }
    // Every key is read before any `?`, so that one fault does not hide the others.
    let overrides = read_presets(table, "overrides");
    let reason = table.value("reason");
    let runs_unconfined = table.value("sandbox") == Some(false);
    if runs_unconfined && (!table.has("command") || action == Some(RuleAction::Deny)) {
        table.add_fault(Invalid::new(
            "`sandbox = false` needs a `command` rule that allows or asks",
            "remove the key",
        ));
    }
    let subjects = [
        read_list(table, "command", |texts| {
            parse_each(texts, CommandPattern::parse).map(RuleSubject::Command)
        }),
        read_list(table, "read", |texts| {
            parse_paths(texts).map(RuleSubject::Read)
        }),
        read_list(table, "write", |texts| {
            parse_paths(texts).map(RuleSubject::Write)
        }),
        read_list(table, "host", |texts| {
            parse_each(texts, HostPattern::parse).map(RuleSubject::Host)
        }),
        read_tool(table, is_allow),
    ];
    let (subject, patterns) = subjects.into_iter().flatten().next()?;
    Some(Rule {
        subject,
        patterns,
        action: action?,
        reason,
        overrides,
        runs_unconfined,
        scope,
        source: table.source(),
    })
}

pub(super) fn read_presets(table: &mut TableReader, key: &'static str) -> BTreeSet<Preset> {
    let find = |name: &String| {
        Preset::named(name).ok_or_else(|| {
            Invalid::new(
                format!("there is no preset `{name}`"),
                suggest(name, &Preset::ALL.map(Preset::name)),
            )
        })
    };
    table
        .checked_value(key, |names: Strings| {
            names.into_list().iter().map(find).collect()
        })
        .unwrap_or_default()
}

fn check_one_subject(table: &mut TableReader) {
    let given: Vec<_> = SUBJECT_KEYS
        .into_iter()
        .filter(|key| table.has(key))
        .collect();
    let invalid = match given[..] {
        [] => Invalid::new(
            "a rule needs a subject",
            "add one of `command`, `read`, `write`, `host` and `tool`",
        ),
        [first, second, ..] => Invalid::new(
            format!("this rule has both `{first}` and `{second}`"),
            "write one rule for each",
        ),
        [only] if only != "tool" && table.has("input") => {
            Invalid::new("`input` goes only with `tool`", "remove the key")
        }
        [_] => return,
    };
    table.add_fault(invalid);
}

/// Reads a subject, and returns it with its patterns as they were written.
fn read_list(
    table: &mut TableReader,
    key: &'static str,
    parse: impl Fn(&[String]) -> Result<RuleSubject, Invalid>,
) -> Option<(RuleSubject, Vec<String>)> {
    table.checked_value(key, |texts: Strings| {
        let texts = texts.into_list();
        if texts.is_empty() || texts.iter().any(|text| text.trim().is_empty()) {
            return Err(Invalid::new(
                format!("`{key}` is empty, or has an empty entry"),
                "say what the rule is about",
            ));
        }
        foreign_rules::check(key, &texts)?;
        Ok((parse(&texts)?, texts))
    })
}

pub(super) fn parse_each<T, E: ToString>(
    texts: &[String],
    parse: fn(&str) -> Result<T, E>,
) -> Result<Vec<T>, Invalid> {
    let parse_one = |text: &String| {
        let problem = format!("`{text}` is not a valid pattern");
        parse(text).map_err(|cure| Invalid::new(problem, cure.to_string()))
    };
    texts.iter().map(parse_one).collect()
}

fn parse_paths(texts: &[String]) -> Result<PathPatterns, Invalid> {
    let cure = "write it as in a .gitignore file, where `~/` starts at the home folder and `//` at the file system's root";
    PathPatterns::parse(texts).map_err(|error| Invalid::new(error.to_string(), cure))
}

fn read_tool(table: &mut TableReader, is_allow: bool) -> Option<(RuleSubject, Vec<String>)> {
    let source = table.source_of("tool");
    let tool = table.checked_value("tool", |text: String| {
        foreign_rules::check("tool", std::slice::from_ref(&text))?;
        compile_whole(text)
    });
    let compile_input = if is_allow {
        compile_whole
    } else {
        compile_anywhere
    };
    let input = table.checked_value("input", compile_input);
    let tool = tool?;
    let misspelling = find_misspelling(&tool, &source).filter(|_| !is_allow);
    let patterns = vec![tool.text.clone()];
    let subject = ToolSubject {
        tool,
        input,
        misspelling,
    };
    Some((RuleSubject::Tool(subject.into()), patterns))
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

pub(super) fn invalid_regex(text: &str, error: impl ToString) -> Invalid {
    let error = error.to_string();
    // The lines before the last one repeat the pattern.
    let cause = error.lines().last().unwrap_or_default();
    Invalid::new(
        format!("`{text}` is not a valid regex: {cause}"),
        "correct it, or escape the character with a backslash",
    )
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::super::parse_config;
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

    #[test]
    fn a_rule_that_cannot_mean_what_it_says_is_a_fault() {
        for (keys, problem) in [
            ("action = 'deny'", "a rule needs a subject"),
            (
                "action = 'deny', read = 'a', write = 'a'",
                "has both `read` and `write`",
            ),
            (
                "action = 'deny', command = 'ls', input = 'a'",
                "`input` goes only with `tool`",
            ),
            ("action = 'deny', command = []", "is empty"),
            (
                "action = 'deny', command = 1",
                "a string or a list of strings",
            ),
            ("action = 'allow', command = 'git * --force'", "no wildcard"),
            (
                "action = 'deny', command = 'A=1 ls'",
                "start with a program",
            ),
            ("action = 'deny', read = '../a'", "`..`"),
            ("action = 'deny', read = '!a'", "matches nothing"),
            ("action = 'deny', read = ' '", "is empty"),
            ("action = 'deny', read = '{a'", "unclosed"),
            (
                "action = 'deny', host = 'https://example.org/'",
                "not a host",
            ),
            (
                "action = 'deny', read = 'a', overrides = 'secrets'",
                "only an `allow` rule",
            ),
            (
                "action = 'allow', read = 'a', overrides = 'secret'",
                "did you mean `secrets`",
            ),
        ] {
            let text = format!("approvals.rules = [{{ {keys} }}]");
            let faults = parse_config(Path::new("c"), &text, Scope::User, Path::new("/")).faults;
            assert!(
                matches!(&faults[..], [only] if only.to_string().contains(problem)),
                "{keys}: {faults:?}"
            );
        }
    }
}
