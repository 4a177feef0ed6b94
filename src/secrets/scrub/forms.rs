//! The forms in which a line gives a name its value.

use super::syntax::Syntax;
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

/// Returns the line up to a part of it.
pub(super) fn before<'a>(line: &'a str, part: &str) -> &'a str {
    &line[..part.as_ptr().addr() - line.as_ptr().addr()]
}

/// Lists each name with its value, which is a part of the line.
pub(super) fn settings_of(line: &str, syntax: Syntax) -> Vec<(&str, &str)> {
    // A variable that is used, and the end of a path, name no setting.
    let is_named = |name: &str| {
        let start = before(line, name);
        !start.ends_with('/')
            && (syntax == Syntax::Typed || !start.trim_end_matches('{').ends_with('$'))
    };
    let mut settings = Vec::from_iter(settings_in(line).filter(|(name, _)| is_named(name)));
    // XML has `<add key="Password" value="…"/>`.
    let attributes = settings
        .windows(2)
        .filter(|pair| matches!((pair[0].0, pair[1].0), ("key" | "name", "value")));
    settings.extend(Vec::from_iter(
        attributes.map(|pair| (pair[0].1, pair[1].1)),
    ));
    // Bundler names a login after its host.
    let of_bundler = settings.first().filter(|(name, value)| {
        name.starts_with("BUNDLE_") && name.contains("__") && !value.contains([' ', '/'])
    });
    settings.extend(of_bundler.map(|(_, login)| ("auth", *login)));
    settings.extend(settings_in_words(line, syntax));
    settings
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
    let words = Vec::from_iter(line.split_whitespace());
    let operands = Vec::from_iter(words.iter().filter(|word| !word.starts_with('-')));
    match (syntax, &operands[..]) {
        (Syntax::Flat, [name, word]) if name.ends_with("_authToken\"") => {
            return vec![("token", value_at(word))];
        }
        (Syntax::Shell, [set, name, word, ..]) if ["set", "setenv"].contains(*set) => {
            return vec![(name, value_at(word))];
        }
        (Syntax::Shell, _) => {}
        _ => return Vec::new(),
    }
    let options = words
        .windows(2)
        .filter(|pair| !pair[1].starts_with(['-', ')', '|', '&', '<', '>', '\\', ']']));
    let options = options.filter_map(|pair| match pair[0] {
        option if SECRET_OPTIONS.contains(&option) => Some((pair[0], value_at(pair[1]))),
        "-u" if line.contains("curl ") => Some(("password", value_at(pair[1].split_once(':')?.1))),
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
