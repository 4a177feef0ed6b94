//! The forms in which a line gives a name its value.

use super::line::before;
use super::syntax::Syntax;
use crate::secrets::names::{is_plain_name, is_secret_name};
use crate::secrets::values::{settings_in, value_at_start};

const SECRET_OPTIONS: [&str; 3] = ["--api-key", "--password", "--token"];
/// In any syntax, random letters that soon follow one of these are a secret.
const ANNOUNCEMENTS: [&str; 8] = [
    "<master>",
    "anaconda.org/t/",
    "api_key",
    "apikey",
    "password",
    "secret",
    "sshpass",
    "token",
];
const MAX_BYTES_TO_TOKEN: usize = 32;
const MIN_TOKEN_BYTES: usize = 20;
/// Certificates have lines of this length, with nothing but random letters.
const BYTES_OF_PEM_LINE: usize = 64;

/// Lists each secret's name with its value, from left to right. A value is a part of the line.
pub(super) fn secret_settings_of(line: &str, syntax: Syntax) -> Vec<(&str, &str)> {
    // A variable that is used, and the end of a path, name no setting.
    let is_named = |name: &str| {
        let start = before(line, name);
        !start.ends_with('/')
            && (syntax == Syntax::Typed || !start.trim_end_matches('{').ends_with('$'))
    };
    let mut earlier = None;
    let named = settings_in(line).filter(|(name, _)| is_named(name));
    let all = named.map(
        |(name, value)| match (earlier.replace((name, value)), name) {
            // XML has `<add key="Password" value="…"/>`.
            (Some(("key" | "name", real_name)), "value") => (real_name, value),
            // Bundler names a login after its host.
            (None, _)
                if name.starts_with("BUNDLE_")
                    && name.contains("__")
                    && !value.contains([' ', '/']) =>
            {
                ("auth", value)
            }
            _ => (name, value),
        },
    );
    let all = all.chain(settings_in_words(line, syntax));
    let mut secrets =
        Vec::from_iter(all.filter(|(name, _)| is_secret_name(name) && !is_plain_name(name)));
    secrets.sort_by_key(|(_, value)| value.as_ptr());
    secrets
}

/// Lists the secrets in lists of arguments, such as `["--token", "…"]`, which may span lines.
pub(super) fn secret_arguments(text: &str) -> impl Iterator<Item = &str> {
    let options = SECRET_OPTIONS
        .into_iter()
        .flat_map(|option| text.split(option).skip(1));
    options.filter_map(|rest| {
        Some(rest.strip_prefix("\",")?.trim_start())
            .filter(|next| next.starts_with('"'))
            .map(value_at_start)
    })
}

/// Lists the secrets whose syntax none of the other forms knows.
pub(super) fn announced_tokens(text: &str) -> impl Iterator<Item = &str> {
    let lines = text
        .lines()
        .filter(|line| line.len() != BYTES_OF_PEM_LINE || line.contains([' ', '"', ':', '<', '_']));
    let runs = lines.flat_map(|line| line.split(|letter: char| !letter.is_ascii_alphanumeric()));
    let is_random = |run: &&str| {
        let kinds = [
            u8::is_ascii_digit,
            u8::is_ascii_lowercase,
            u8::is_ascii_uppercase,
        ];
        run.len() >= MIN_TOKEN_BYTES && kinds.iter().all(|kind| run.as_bytes().iter().any(kind))
    };
    runs.filter(is_random).filter(|run| {
        let start = before(text, run);
        let near = start
            [start.floor_char_boundary(start.len().saturating_sub(MAX_BYTES_TO_TOKEN))..]
            .to_lowercase();
        ANNOUNCEMENTS.iter().any(|word| near.contains(word))
    })
}

/// Lists what is set with a space in between, as by fish's `set -x NAME value` or the option `--token VALUE`.
fn settings_in_words(line: &str, syntax: Syntax) -> Vec<(&str, &str)> {
    let value_at = |word: &str| value_at_start(&line[before(line, word).len()..]);
    let mut operands = line
        .split_whitespace()
        .filter(|word| !word.starts_with('-'));
    let mut first_three = || [operands.next(), operands.next(), operands.next()];
    match syntax {
        Syntax::Flat
            if let [Some(name), Some(word), None] = first_three()
                && name.ends_with("_authToken\"") =>
        {
            return vec![("token", value_at(word))];
        }
        Syntax::Shell if let [Some("set" | "setenv"), Some(name), Some(word)] = first_three() => {
            return vec![(name, value_at(word))];
        }
        Syntax::Shell => {}
        _ => return Vec::new(),
    }
    let (words, is_curl) = (
        Vec::from_iter(line.split_whitespace()),
        line.contains("curl "),
    );
    let options = words
        .windows(2)
        .filter(|pair| !pair[1].starts_with(['-', ')', '|', '&', '<', '>', '\\', ']']));
    let options = options.filter_map(|pair| match pair[0] {
        option if SECRET_OPTIONS.contains(&option) => Some((pair[0], value_at(pair[1]))),
        "-u" if is_curl => Some(("password", value_at(pair[1].split_once(':')?.1))),
        _ => None,
    });
    let is_mysql = line.contains("mysql ") || line.contains("mariadb ");
    let joined = words
        .iter()
        .filter_map(|word| word.strip_prefix("-p"))
        .filter(|rest| is_mysql && !rest.is_empty());
    options
        .chain(joined.map(|rest| ("password", value_at(rest))))
        .collect()
}
