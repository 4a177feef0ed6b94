//! Taking the credentials out of a file of settings, and leaving it valid.

use std::ops::Range;
use std::path::Path;

use super::names::{is_plain_name, is_secret_name};
use super::shapes;
use super::values::{is_certainly_secret, settings_in, urls_with_password, value_at_start};
use crate::text::is_among;

/// A shell's startup file has one of these in its name, as `.bash_functions` and `zshrc.local` do.
const WORDS_OF_SHELLS: &str = "aliases bash bashrc cshrc exports fish functions kshrc profile sh tcshrc xinitrc xprofile zlogin zprofile zsh zshenv zshrc";
const ENDINGS_OF_PROGRAMS: &str =
    "cjs el gradle irbrc js kts lua mjs pl pryrc py pythonrc rb Rprofile vim vimrc";
const SWITCHES: &str = "0 1 false False no none None null off on true True yes";

/// This decides what a value without quotes can be, other than a password.
#[derive(Clone, Copy, PartialEq)]
enum Syntax {
    Shell,
    /// In other languages, text always has quotes.
    Program,
    /// JSON, TOML and YAML have lists and tables.
    Nested,
    Flat,
}

impl Syntax {
    fn of(file: &Path) -> Self {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        match name.rsplit('.').next().unwrap_or_default() {
            "json" | "jsonc" | "toml" | "yaml" | "yml" => Self::Nested,
            ending if is_among(ENDINGS_OF_PROGRAMS, ending) => Self::Program,
            _ if name
                .split(['.', '_', '-'])
                .any(|word| is_among(WORDS_OF_SHELLS, word)) =>
            {
                Self::Shell
            }
            _ => Self::Flat,
        }
    }
}

/// A part of a line that has to go.
struct Credential<'a> {
    secret: &'a str,
    stand_in: &'static str,
    /// A setting such as `"key": "ctrl+a"` only has a secret's name.
    is_certain: bool,
}

/// Each secret's value becomes empty, or 0 if it is a number. A URL loses its login.
pub(crate) fn without_credentials(file: &Path, text: &str) -> String {
    let syntax = Syntax::of(file);
    // A private key spans lines, so the shapes go first.
    let text = replaced(
        text,
        shapes::find_all(text).into_iter().map(|span| (span, "")),
    );
    let scrub = |line: &str| {
        replaced(
            line,
            credentials_in(line, syntax).map(|own| (span_in(line, own.secret), own.stand_in)),
        )
    };
    text.split_inclusive('\n').map(scrub).collect()
}

/// Whether a file that may be any tool's data is worth scrubbing.
pub(crate) fn holds_credentials(file: &Path, text: &str) -> bool {
    let syntax = Syntax::of(file);
    !shapes::find_all(text).is_empty()
        || text
            .lines()
            .any(|line| credentials_in(line, syntax).any(|own| own.is_certain))
}

fn credentials_in(line: &str, syntax: Syntax) -> impl Iterator<Item = Credential<'_>> {
    let of_shell = (syntax == Syntax::Shell).then(|| settings_in_words(line));
    let settings = settings_in(line).chain(of_shell.into_iter().flatten());
    let named = settings
        .filter(|(name, _)| is_secret_name(name) && !is_plain_name(name))
        .filter_map(move |(name, value)| {
            let (secret, stand_in) =
                credential_in(value, &line[..span_in(line, value).start], syntax)?;
            Some(Credential {
                secret,
                stand_in,
                is_certain: is_certainly_secret(name, secret),
            })
        });
    named.chain(urls_with_password(line).map(|(secret, _)| Credential {
        secret,
        stand_in: "",
        is_certain: true,
    }))
}

/// Lists what fish's `set -x NAME value`, csh's `setenv NAME value` and `mysql -pPASSWORD` set.
fn settings_in_words(line: &str) -> Vec<(&str, &str)> {
    let value_at = |word: &str| value_at_start(&line[span_in(line, word).start..]);
    let mut words = line
        .split_whitespace()
        .filter(|word| !word.starts_with('-'));
    if let (Some("set" | "setenv"), Some(name), Some(word)) =
        (words.next(), words.next(), words.next())
    {
        return vec![(name, value_at(word))];
    }
    let passwords = line
        .split_whitespace()
        .filter_map(|word| word.strip_prefix("-p"))
        .filter(|rest| !rest.is_empty());
    let is_mysql = line.contains("mysql") || line.contains("mariadb");
    passwords
        .filter(|_| is_mysql)
        .map(|word| ("password", value_at(word)))
        .collect()
}

fn span_in(line: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - line.as_ptr().addr();
    start..start + part.len()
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

/// Returns the secret part of a value that has a secret name, and what stands in for it. `before` is the line up to the value.
///
/// A password may have any sign anywhere. So a sign is taken for syntax only where a password could not stand like that.
fn credential_in<'a>(
    value: &'a str,
    before: &str,
    syntax: Syntax,
) -> Option<(&'a str, &'static str)> {
    let own_quote = before
        .chars()
        .last()
        .filter(|sign| matches!(sign, '"' | '\''));
    // A setting may stand inside another's text, as in an alias or a connection string.
    let outer_quote = open_quote(before).filter(|_| own_quote.is_none());
    let value = outer_quote.map_or(value, |quote| up_to(value, quote));
    // Git hands a value that starts with `!` to a shell.
    let is_gits_command = before
        .split_once('=')
        .is_some_and(|(_, rest)| rest.trim_start_matches([' ', '"']).starts_with('!'));
    let syntax = if is_gits_command {
        Syntax::Shell
    } else {
        syntax
    };
    let is_bare = own_quote.is_none();
    let value = if syntax == Syntax::Shell && is_bare {
        [' ', ';', ')'].into_iter().fold(value, up_to)
    } else {
        value
    };

    // JSON may have all its settings on one line.
    let is_in_json =
        is_bare && before.trim_end().ends_with("\":") && !value.starts_with(['[', '{']);
    let value = if is_in_json {
        [',', '}'].into_iter().fold(value, up_to)
    } else {
        value
    };
    let word = value.trim_end_matches([';', ',', '}', ' ']);
    let is_expanded = value.contains("$(")
        || value.starts_with('`')
        || (value.starts_with('$') && !value.starts_with("${"));
    let is_syntax = match syntax {
        Syntax::Shell => {
            (is_expanded && own_quote != Some('\'')) || (is_bare && is_shell_syntax(value))
        }
        Syntax::Program => is_bare && outer_quote.is_none(),
        Syntax::Nested => is_bare && value.starts_with(['[', '{']),
        Syntax::Flat => is_bare && opens_a_list(value),
    };
    match word.parse::<u64>() {
        _ if is_among(SWITCHES, word) || value.starts_with("~/") => None,
        Ok(_) if is_bare => Some((word, "0")),
        _ => (!is_syntax).then_some((value, "")),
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

fn open_quote(text: &str) -> Option<char> {
    unescaped(text).fold(None, |open, (_, sign)| match open {
        Some(quote) => (quote != sign).then_some(quote),
        None => matches!(sign, '"' | '\'').then_some(sign),
    })
}

/// Whether a word is an array, or a part of something that goes on after it.
fn is_shell_syntax(word: &str) -> bool {
    word.starts_with('(')
        || open_quote(word).is_some()
        || word.matches('{').count() > word.matches('}').count()
}

/// A file such as `.toolrc` may be JSON too.
fn opens_a_list(value: &str) -> bool {
    let rest = value.trim_start_matches(['[', '{']);
    rest.len() < value.len() && (rest.is_empty() || rest.starts_with([' ', '"', '\'', ']', '}']))
}
