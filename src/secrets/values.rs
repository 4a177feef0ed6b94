//! Finding the secret values in a variable or in a file of secrets.
//!
//! Such a file also holds ports, hosts and switches. Masking those would spoil every text that mentions them.

use std::path::Path;

use percent_encoding::percent_decode_str;

use super::names::{is_plain_name, is_secret_name};

const MAX_VALUE_BYTES: usize = 8 << 10;
/// A value counts from this length if its name says that it is a secret.
const MIN_NAMED_BYTES: usize = 8;
/// Any other counts from this length if it mixes letters and digits.
const MIN_MIXED_BYTES: usize = 12;
/// A value of this length counts whatever it is made of, and so does a mixed run inside a URL.
const MIN_LONG_BYTES: usize = 20;

/// Whether a command in the sandbox must not get this variable, and its value must be masked.
pub(crate) fn is_secret_variable(name: &str, value: &str) -> bool {
    is_secret_name(name) || urls_with_password(value).next().is_some()
}

pub(super) fn values_in_variable(name: &str, value: &str) -> Vec<String> {
    let mut found = Vec::new();
    if is_secret_variable(name, value) {
        add_setting(name, value.trim(), &mut found);
        value.lines().for_each(|line| add_unnamed(line, &mut found));
    }
    found
}

/// Reads any format that has `NAME=value` or `"name": "value"`, or a secret on a line of its own.
pub(crate) fn values_in_file(path: &Path, text: &str) -> Vec<String> {
    let mut found = Vec::new();
    for line in text.trim_start_matches('\u{feff}').lines() {
        for (sign, _) in line.match_indices(['=', ':']) {
            let before = line[..sign].trim_end().trim_end_matches(['"', '\'']);
            let mut names = before.rsplit(|letter: char| !is_in_names(letter));
            let name = names.next().unwrap_or_default();
            if !name.is_empty() {
                add_setting(name, value_at_start(&line[sign + 1..]), &mut found);
            }
        }
        add_unnamed(line, &mut found);
        if path.ends_with(".pgpass") {
            let password = line.splitn(5, ':').nth(4);
            add_setting("password", password.unwrap_or_default(), &mut found);
        }
    }
    // This is how `.netrc` and Maven's settings name a password.
    let words = text.split(|letter: char| letter.is_whitespace() || "<>".contains(letter));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    for pair in words.windows(2).filter(|pair| pair[0] == "password") {
        add_setting("password", value_at_start(pair[1]), &mut found);
    }
    found
}

fn is_in_names(letter: char) -> bool {
    letter.is_alphanumeric() || "_-.".contains(letter)
}

/// Returns the value without its quotes, or else without a comment after it.
fn value_at_start(text: &str) -> &str {
    let text = text[..text.floor_char_boundary(MAX_VALUE_BYTES)].trim_start();
    let value = match text.chars().next() {
        Some(quote @ ('"' | '\'')) => text[1..].split(quote).next(),
        _ => text.split(" #").next(),
    };
    value.unwrap_or_default().trim_end()
}

fn add_setting(name: &str, value: &str, found: &mut Vec<String>) {
    let is_secret = if is_secret_name(name) {
        is_more_than_a_word(value) && !is_address(value)
    } else {
        !is_plain_name(name) && is_token(value)
    };
    if is_secret {
        found.push(value.to_owned());
    }
}

/// Adds what is a secret by its form alone.
fn add_unnamed(line: &str, found: &mut Vec<String>) {
    let line = line.trim();
    let is_setting = line.trim_end_matches('=').contains(['=', ':', '[']);
    if !is_setting && is_mixed(line) && is_token(line) {
        found.push(line.to_owned());
    }
    let runs = line.split(|letter: char| !letter.is_ascii_alphanumeric());
    let random_runs = runs.filter(|run| run.len() >= MIN_LONG_BYTES && is_mixed(run));
    found.extend(random_runs.map(str::to_owned));
    for (login, password) in urls_with_password(line) {
        if is_more_than_a_word(password) {
            found.push(password.to_owned());
            found.push(percent_decode_str(password).decode_utf8_lossy().into());
        } else if login.len() >= MIN_NAMED_BYTES {
            found.push(login.to_owned());
        }
    }
}

/// Lists the `user:password@` and the password of each URL that has one.
fn urls_with_password(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("://").skip(1).filter_map(|rest| {
        let authority = rest.split(['/', ' ', '"']).next()?;
        let login = &authority[..=authority.rfind('@')?];
        let (_, password) = login[..login.len() - 1].split_once(':')?;
        (!password.is_empty()).then_some((login, password))
    })
}

/// A password such as `postgres` or `changeme` is also a word of the project.
fn is_more_than_a_word(value: &str) -> bool {
    let is_all = |test: fn(&u8) -> bool| value.as_bytes().iter().all(test);
    let is_word = is_all(u8::is_ascii_lowercase) || is_all(u8::is_ascii_uppercase);
    let least = if is_word || is_all(u8::is_ascii_digit) {
        MIN_MIXED_BYTES
    } else {
        MIN_NAMED_BYTES
    };
    value.len() >= least
}

fn is_token(value: &str) -> bool {
    let least = if is_mixed(value) {
        MIN_MIXED_BYTES
    } else {
        MIN_LONG_BYTES
    };
    let is_one_piece = !value.contains([' ', ',', '"']);
    value.len() >= least && is_one_piece && !is_address(value)
}

fn is_mixed(value: &str) -> bool {
    value.contains(|letter: char| letter.is_ascii_digit()) && value.contains(char::is_alphabetic)
}

/// A key in base 64 may start with a slash too, but it is unlikely to lack capitals or to start with a real folder.
fn is_address(value: &str) -> bool {
    let top = Path::new(value)
        .ancestors()
        .filter(|folder| folder.file_name().is_some())
        .last();
    let is_absolute = value.starts_with('/')
        && (!value.contains(char::is_uppercase) || top.is_some_and(Path::exists));
    is_absolute
        || value.contains("://")
        || ["./", "../", "~/", "${"]
            .iter()
            .any(|start| value.starts_with(start))
}
