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
use super::values::{has_random_letters, is_path, is_token, looks_secret, urls_with_password};

const SIGNS_IN_TOKENS: &str = "+-./:=_~";

/// What speaks for a part of a text being a secret, from the weakest to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Evidence {
    /// It only has a secret's name, as in `"eos_token": "</s>"`.
    Weak,
    /// Its name leaves no doubt among settings, as in `password = plum`. Code and data have such lines too.
    Name,
    /// It has random letters too, or a well-known shape.
    Look,
}

/// A part of the text that has to go.
struct Credential {
    span: Range<usize>,
    stand_in: &'static str,
    evidence: Evidence,
}

/// The credentials in a file's text. They may overlap.
pub(crate) struct Credentials<'a> {
    text: &'a str,
    found: Vec<Credential>,
    /// The last list or block that has been read ends here.
    end_of_block: usize,
}

pub(crate) fn without_credentials(file: &Path, text: &str) -> String {
    Credentials::find(file, text).remove(Evidence::Weak)
}

impl<'a> Credentials<'a> {
    pub fn find(file: &Path, text: &'a str) -> Self {
        let mut own = Self {
            text,
            found: Vec::new(),
            end_of_block: 0,
        };
        let syntax = Syntax::of(file);
        for line in text.lines() {
            for (login, password) in urls_with_password(line) {
                own.add(login, "", evidence_for(password));
            }
            let mut reading = Line::new(line);
            for (name, value) in secret_settings_of(line, syntax) {
                let place = reading.place_of(value);
                let syntax = syntax.at(&place);
                match syntax.read(value, &place) {
                    Value::Text(secret) if !secret.is_empty() && !is_path(secret) => {
                        own.add_text(name, secret)
                    }
                    Value::Number(secret) => own.add_number(name, secret, syntax),
                    Value::Opened => own.add_block(name, value),
                    _ => {}
                }
            }
        }
        for word in secret_arguments(text).filter(|word| is_token(word)) {
            own.add(word, "", evidence_for(word));
        }
        for token in announced_tokens(text) {
            own.add(token, "0", Evidence::Look);
        }
        for span in shapes::find_all(text) {
            own.add(&text[span], "", Evidence::Look);
        }
        own
    }

    pub fn has_any(&self, least: Evidence) -> bool {
        self.found.iter().any(|own| own.evidence >= least)
    }

    /// Each secret's value becomes empty, or 0 where the syntax needs something. A URL loses its login.
    pub fn remove(mut self, least: Evidence) -> String {
        self.found.retain(|own| own.evidence >= least);
        self.found.sort_by_key(|own| own.span.start);
        let (mut result, mut done) = (String::new(), 0);
        for Credential { span, stand_in, .. } in self.found {
            if span.start >= done {
                result.extend([&self.text[done..span.start], stand_in]);
            }
            done = done.max(span.end);
        }
        result + &self.text[done..]
    }

    /// `secret` is a part of the text.
    fn add(&mut self, secret: &str, stand_in: &'static str, evidence: Evidence) {
        let start = before(self.text, secret).len();
        self.found.push(Credential {
            span: start..start + secret.len(),
            stand_in,
            evidence,
        });
    }

    fn add_text(&mut self, name: &str, secret: &str) {
        let Some(evidence) = evidence_of_name(name, secret, !secret.starts_with("${")) else {
            return;
        };
        self.add(secret, "", evidence);
        // In code whose syntax is unknown, a value goes on to the end of the line. Only its random words are sure.
        let words = secret
            .split(|sign: char| !sign.is_ascii_alphanumeric() && !SIGNS_IN_TOKENS.contains(sign));
        for word in words.filter(|word| has_random_letters(word)) {
            self.add(word, "", Evidence::Look);
        }
    }

    fn add_number(&mut self, name: &str, number: &str, syntax: Syntax) {
        // Where text has quotes, a number is no password: a model's vocabulary has `"password": 4711`.
        if let Some(evidence) = evidence_of_name(name, number, syntax != Syntax::Typed) {
            self.add(number, "0", evidence);
        }
    }

    /// `value` starts the list or block.
    fn add_block(&mut self, name: &str, value: &str) {
        let start = before(self.text, value).len();
        if start < self.end_of_block {
            return;
        }
        let block = block_at_start(&self.text[start..]);
        self.end_of_block = start + block.len();
        let words = block.split(|sign: char| sign.is_whitespace() || "[,\"'".contains(sign));
        for word in words.filter(|word| is_token(word) && looks_secret(name, word)) {
            self.add(word, "0", evidence_for(word));
        }
    }
}

/// Returns `None` if the name is that of something about a secret, as `token_ttl` is.
fn evidence_of_name(name: &str, value: &str, may_be_password: bool) -> Option<Evidence> {
    let names_the_secret = ends_with_secret_word(name);
    let is_certain = (looks_secret(name, value) && (names_the_secret || is_token(value)))
        || (names_the_secret && names_a_password(name) && may_be_password);
    if is_certain {
        Some(Evidence::Name)
    } else {
        names_the_secret.then_some(Evidence::Weak)
    }
}

/// `secret` stands where only a secret can.
fn evidence_for(secret: &str) -> Evidence {
    if has_random_letters(secret) {
        Evidence::Look
    } else {
        Evidence::Name
    }
}

/// Returns the list or block that `text` starts with. That ends at a closing sign, or at a line with a setting.
fn block_at_start(text: &str) -> &str {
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
    rests.find(is_end).map_or(text, |rest| before(text, rest))
}
