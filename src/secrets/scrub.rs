//! Taking the credentials out of a file of settings, and leaving it valid.

use std::ops::Range;
use std::path::Path;

use super::names::{is_plain_name, is_secret_name};
use super::shapes;
use super::values::{settings_in, urls_with_password};
use crate::text::is_among;

/// Settings that are a program end in one of these, after a dot.
const ENDINGS_OF_PROGRAMS: &str = "aliases bash bash_aliases bash_login bash_profile bashrc cjs cshrc el exports fish functions gradle \
    irbrc js kshrc kts lua mjs nu pl profile pryrc py pythonrc rb Rprofile sh tcshrc vim vimrc xinitrc xprofile zlogin zprofile zsh \
    zshenv zshrc";
const SWITCHES: &str = "0 1 false False no none None null off on true True yes";

/// Each secret's value becomes empty, or 0 if it is a number. A URL loses its login.
pub(crate) fn without_credentials(file: &Path, text: &str) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let ending = name.trim_end_matches(".local").rsplit('.').next();
    let is_program = ending.is_some_and(|ending| is_among(ENDINGS_OF_PROGRAMS, ending));
    // A private key spans lines, so the shapes go first.
    let text = replaced(
        text,
        shapes::find_all(text).into_iter().map(|span| (span, "")),
    );
    let scrub = |line: &str| {
        let span_of = |part: &str| {
            let start = part.as_ptr().addr() - line.as_ptr().addr();
            start..start + part.len()
        };
        let named =
            settings_in(line).filter(|(name, _)| is_secret_name(name) && !is_plain_name(name));
        let credentials = named.filter_map(|(_, value)| {
            let quote = line[..span_of(value).start]
                .chars()
                .last()
                .filter(|sign| matches!(sign, '"' | '\''));
            credential_in(value, quote, is_program)
        });
        let logins = urls_with_password(line).map(|(login, _)| (login, ""));
        replaced(
            line,
            credentials
                .chain(logins)
                .map(|(secret, stand_in)| (span_of(secret), stand_in)),
        )
    };
    text.split_inclusive('\n').map(scrub).collect()
}

/// The spans may overlap.
fn replaced<'a>(text: &str, spans: impl Iterator<Item = (Range<usize>, &'a str)>) -> String {
    let mut spans = Vec::from_iter(spans);
    spans.sort_by_key(|(span, _)| span.start);
    let (mut result, mut done) = (String::new(), 0);
    for (span, stand_in) in spans {
        if span.start >= done {
            result.extend([&text[done..span.start], stand_in]);
        }
        done = done.max(span.end);
    }
    result + &text[done..]
}

/// Returns the secret part of a value that has a secret name, and what stands in for it.
///
/// A password may have any sign anywhere. So a sign is taken for syntax only where a password could not stand like that.
fn credential_in(
    value: &str,
    quote: Option<char>,
    is_program: bool,
) -> Option<(&str, &'static str)> {
    let is_bare = quote.is_none();
    let value = value
        .split_once("; ")
        .filter(|_| is_program && is_bare)
        .map_or(value, |(statement, _)| statement);
    let word = value.trim_end_matches([';', ',', '}', ' ']);
    let is_expanded = word.contains("$(")
        || word.starts_with('`')
        || (word.starts_with('$') && !word.starts_with("${"));
    let is_call = word.ends_with([')', '(']) && word.contains('(') && !word.contains('\\');
    let is_code = is_program && ((is_expanded && quote != Some('\'')) || (is_call && is_bare));
    let is_setting = is_among(SWITCHES, word)
        || value.starts_with("~/")
        || is_code
        || (is_bare && opens_a_list(value));
    match word.parse::<u64>() {
        _ if is_setting => None,
        Ok(_) if is_bare => Some((word, "0")),
        _ => Some((value, "")),
    }
}

/// Whether a value starts a list or a table of JSON, TOML or YAML, or a block of a program.
fn opens_a_list(value: &str) -> bool {
    let rest = value.trim_start_matches(['[', '{']);
    rest.len() < value.len() && (rest.is_empty() || rest.starts_with([' ', '"', '\'', ']', '}']))
}
