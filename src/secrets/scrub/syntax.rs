//! Telling a password from the syntax around it, in a line of any tool's settings.
//!
//! A password may have any sign anywhere. So a sign is taken for syntax only where a password could not stand like that.

use std::path::Path;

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
        match name
            .trim_end_matches(".bak")
            .rsplit('.')
            .next()
            .unwrap_or_default()
        {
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

    /// Returns the syntax that holds after `before`, which is the start of a line.
    pub fn after(self, before: &str) -> Self {
        // Git hands a value that starts with `!` to a shell, and a file such as `.toolrc` may be JSON.
        let first_value = before
            .split_once('=')
            .map(|(_, rest)| rest.trim_start_matches([' ', '"']));
        match self {
            Self::Flat if first_value.is_some_and(|value| value.starts_with('!')) => Self::Shell,
            Self::Flat if before.trim_end().ends_with("\":") => Self::Typed,
            own => own,
        }
    }

    /// `value` goes to its closing quote, or else to the end of the line. `before` is the line up to it.
    pub fn read<'a>(self, value: &'a str, before: &str) -> Value<'a> {
        let own_quote = before
            .chars()
            .last()
            .filter(|sign| matches!(sign, '"' | '\''));
        // A setting may stand inside another's text, as in an alias or a connection string.
        let open = open_quotes(&before[..before.len() - usize::from(own_quote.is_some())]);
        let is_bare = own_quote.is_none();
        let value = match own_quote {
            // That quote ends a text, as in `read -p "Password: " word`.
            Some(own) if open.contains(&own) => return Value::Code,
            Some(_) => value,
            None if open.is_empty() => self.bare_word(value, before),
            None => {
                let unquoted = open.iter().fold(value, |value, quote| up_to(value, *quote));
                self.bare_word(unquoted.split("\\\"").next().unwrap_or_default(), before)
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

    fn bare_word<'a>(self, value: &'a str, before: &str) -> &'a str {
        let is_in_braces = before.matches('{').count() > before.matches('}').count();
        let ends: &[char] = match self {
            // A header's value has spaces, as in `Authorization: token …`.
            Self::Shell if before.ends_with(": ") => &[';', ')'],
            Self::Shell => &[' ', ';', ')'],
            Self::Typed if open_quotes(before).is_empty() => &[',', '}', ';'],
            Self::Yaml if is_in_braces => &[',', '}'],
            _ => &[],
        };
        ends.iter()
            .fold(value, |value, end| up_to(value, *end))
            .trim_end()
    }
}

/// Lists the characters that no backslash escapes, with their positions.
fn unescaped(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut is_escaped = false;
    text.char_indices().filter(move |(_, sign)| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && *sign == '\\';
        !was_escaped
    })
}

fn up_to(text: &str, end: char) -> &str {
    unescaped(text)
        .find(|(_, sign)| *sign == end)
        .map_or(text, |(position, _)| &text[..position])
}

/// Lists the quotes that are open at the end of the text, from the outside in.
fn open_quotes(text: &str) -> Vec<char> {
    let mut open = Vec::new();
    for (_, quote) in unescaped(text).filter(|(_, sign)| matches!(sign, '"' | '\'')) {
        match open.iter().position(|own| *own == quote) {
            Some(position) => open.truncate(position),
            None => open.push(quote),
        }
    }
    open
}

/// Whether a word is an array, a comparison, a pattern, or a part of something that goes on after it.
fn is_shell_syntax(word: &str) -> bool {
    word.starts_with(['(', '=', '*'])
        || !open_quotes(word).is_empty()
        || word.matches('{').count() != word.matches('}').count()
}
