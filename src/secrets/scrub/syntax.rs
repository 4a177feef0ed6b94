//! Telling a password from the syntax around it, in a line of any tool's settings.
//!
//! A password may have any sign anywhere. So a sign is taken for syntax only where a password could not stand like that.

use std::path::Path;

use super::line::{Place, leaves_a_quote_open};
use crate::secrets::names::original_name;
use crate::text::is_among;

/// A shell's startup file has one of these in its name, as `.bash_functions` and `zshrc.local` do.
const WORDS_OF_SHELLS: &str = "aliases bash bashrc cshrc exports fish functions kshrc profile sh tcshrc xinitrc xprofile zlogin zprofile zsh zshenv zshrc";
const ENDINGS_OF_TYPED: &str = "c cjs el go gradle h irbrc java js json jsonc kts lua mjs pl pryrc py pythonrc rb Rprofile rs sbt toml ts vim vimrc";
const SWITCHES: &str = "0 1 false False no none None null off on true True yes";

/// This decides what a value without quotes can be, other than a password.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    Shell,
    /// Text always has quotes, as in JSON, TOML and most languages.
    Typed,
    Yaml,
    Flat,
}

/// What follows a setting's name.
pub(super) enum Value<'a> {
    Text(&'a str),
    Number(&'a str),
    /// The value is a list or a block, which may go on in the next lines.
    Opened,
    /// The value is a switch, or code such as `$(pass show a)`, and stays.
    Code,
}

impl Syntax {
    pub fn of(file: &Path) -> Self {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let name = original_name(&name);
        match name.rsplit('.').next().unwrap_or_default() {
            "yaml" | "yml" => Self::Yaml,
            ending if is_among(ENDINGS_OF_TYPED, ending) => Self::Typed,
            _ if name
                .split(['.', '_', '-'])
                .any(|word| is_among(WORDS_OF_SHELLS, word)) =>
            {
                Self::Shell
            }
            _ => Self::Flat,
        }
    }

    /// Returns the syntax that holds at a place, as a file such as `.toolrc` may be JSON.
    pub fn at(self, place: &Place) -> Self {
        match self {
            Self::Flat if place.is_in_command => Self::Shell,
            Self::Flat if place.before.trim_end().ends_with("\":") => Self::Typed,
            own => own,
        }
    }

    /// `value` goes to its closing quote, or else to the end of the line.
    pub fn read<'a>(self, value: &'a str, place: &Place) -> Value<'a> {
        let (own_quote, open) = (place.own_quote, place.open_quotes);
        let is_bare = own_quote.is_none();
        let value = match own_quote {
            // That quote ends a text, as in `read -p "Password: " word`.
            Some(own) if open.contains(&own) => return Value::Code,
            Some(_) => value,
            None if open.is_empty() => self.bare_word(value, place),
            None => {
                let unquoted = open.iter().fold(value, |value, quote| up_to(value, *quote));
                self.bare_word(unquoted.split("\\\"").next().unwrap_or_default(), place)
            }
        };
        let is_expanded = value.contains("$(")
            || value.starts_with('`')
            || (value.starts_with('$') && !value.starts_with("${"));
        match self {
            _ if is_among(SWITCHES, value) => Value::Code,
            Self::Shell
                if (is_expanded && own_quote != Some('\''))
                    || (is_bare && is_shell_syntax(value)) =>
            {
                Value::Code
            }
            _ if !is_bare => Value::Text(value),
            _ if value.parse::<u64>().is_ok() => Value::Number(value),
            _ if !open.is_empty() => Value::Text(value),
            Self::Typed | Self::Yaml if value.starts_with('[') => Value::Opened,
            Self::Typed => Value::Code,
            Self::Yaml if value.starts_with(['{', '&', '*']) => Value::Code,
            Self::Yaml | Self::Flat if value.is_empty() || is_among("| |- > >-", value) => {
                Value::Opened
            }
            _ => Value::Text(value),
        }
    }

    fn bare_word<'a>(self, value: &'a str, place: &Place) -> &'a str {
        let ends: &[char] = match self {
            // A header's value has spaces, as in `Authorization: token …`.
            Self::Shell if place.before.ends_with(": ") => &[';', ')'],
            Self::Shell => &[' ', ';', ')'],
            Self::Typed if place.open_quotes.is_empty() => &[',', '}', ';'],
            Self::Yaml if place.is_in_braces => &[',', '}'],
            _ => &[],
        };
        ends.iter()
            .fold(value, |value, end| up_to(value, *end))
            .trim_end()
    }
}

/// Returns the text up to the first `end` that no backslash escapes.
fn up_to(text: &str, end: char) -> &str {
    let mut is_escaped = false;
    let is_end = |sign| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && sign == '\\';
        !was_escaped && sign == end
    };
    text.split(is_end).next().unwrap_or_default()
}

/// Whether a word is an array, a comparison, a pattern, or a part of something that goes on after it.
fn is_shell_syntax(word: &str) -> bool {
    word.starts_with(['(', '=', '*'])
        || leaves_a_quote_open(word)
        || word.matches('{').count() != word.matches('}').count()
}
