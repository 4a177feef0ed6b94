//! Taking the credentials out of a file of settings, and leaving it valid.

mod forms;
mod line;
mod syntax;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::Path;

use forms::{announced_tokens, secret_arguments, secret_settings_of};
use line::{Line, before};
use syntax::{Syntax, Value};

use super::names::{ends_with_secret_word, names_a_password};
use super::shapes;
use super::values::{is_path, is_token, looks_secret, urls_with_password};

/// A part of the text that has to go.
struct Credential {
    span: Range<usize>,
    stand_in: &'static str,
    /// A setting such as `"eos_token": "</s>"` only has a secret's name.
    is_certain: bool,
}

/// Each secret's value becomes empty, or 0 where the syntax needs something. A URL loses its login.
pub(crate) fn without_credentials(file: &Path, text: &str) -> String {
    let mut credentials = credentials_in(text, Syntax::of(file));
    credentials.sort_by_key(|own| own.span.start);
    let (mut result, mut done) = (String::new(), 0);
    for Credential { span, stand_in, .. } in credentials {
        if span.start >= done {
            result.extend([&text[done..span.start], stand_in]);
        }
        done = done.max(span.end);
    }
    result + &text[done..]
}

/// Whether a file that may be any tool's data is worth scrubbing.
pub(crate) fn holds_credentials(file: &Path, text: &str) -> bool {
    credentials_in(text, Syntax::of(file))
        .iter()
        .any(|own| own.is_certain)
}

/// The credentials may overlap.
fn credentials_in(text: &str, syntax: Syntax) -> Vec<Credential> {
    let credential = |secret: &str, stand_in, is_certain| {
        let start = before(text, secret).len();
        Credential {
            span: start..start + secret.len(),
            stand_in,
            is_certain,
        }
    };
    let mut found = Vec::new();
    for line in text.lines() {
        found.extend(urls_with_password(line).map(|(login, _)| credential(login, "", true)));
        let mut reading = Line::new(line);
        for (name, value) in secret_settings_of(line, syntax) {
            let place = reading.place_of(value);
            let syntax = syntax.at(&place);
            let (secret, stand_in) = match syntax.read(value, &place) {
                Value::Text(secret) if !secret.is_empty() && !is_path(secret) => (secret, ""),
                Value::Number(secret) => (secret, "0"),
                Value::Opened => {
                    let words = words_of_block(&text[before(text, value).len()..]);
                    found.extend(
                        words
                            .filter(|word| is_token(word) && looks_secret(name, word))
                            .map(|word| credential(word, "0", true)),
                    );
                    continue;
                }
                _ => continue,
            };
            let names_the_secret = ends_with_secret_word(name);
            // Where text has quotes, a number is no password: a model's vocabulary has `"password": 4711`.
            let may_be_password =
                !secret.starts_with("${") && (syntax != Syntax::Typed || stand_in.is_empty());
            let is_certain = (looks_secret(name, secret) && (names_the_secret || is_token(secret)))
                || (names_the_secret && names_a_password(name) && may_be_password);
            found.extend(
                (is_certain || names_the_secret).then(|| credential(secret, stand_in, is_certain)),
            );
        }
    }
    found.extend(
        secret_arguments(text)
            .filter(|word| is_token(word))
            .map(|word| credential(word, "", true)),
    );
    found.extend(announced_tokens(text).map(|token| credential(token, "0", true)));
    found.extend(
        shapes::find_all(text)
            .into_iter()
            .map(|span| credential(&text[span], "", true)),
    );
    found
}

/// Lists the words of the list or block that `text` starts with. That ends at a closing sign, or at a line with a setting.
fn words_of_block(text: &str) -> impl Iterator<Item = &str> {
    let is_setting = |line: &str| {
        line.trim_end_matches(['=', '"', ',', ' '])
            .contains(['=', ':'])
    };
    let is_end = |rest: &&str| match rest.strip_prefix('\n') {
        Some(below) => below.lines().next().is_some_and(is_setting),
        None => rest.starts_with(']') || rest.starts_with("</"),
    };
    let mut rests = text
        .match_indices(['\n', ']', '<'])
        .map(|(position, _)| &text[position..]);
    let block = rests.find(is_end).map_or(text, |rest| before(text, rest));
    block.split(|sign: char| sign.is_whitespace() || "[,\"'".contains(sign))
}
