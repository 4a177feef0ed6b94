//! What the start of a line says about a value that follows: the quotes and braces that are open there.

/// Reads a line once from left to right, as JSON may have megabytes on one.
pub(super) struct Line<'a> {
    text: &'a str,
    /// The line has been read up to this position.
    position: usize,
    quotes: Quotes,
    open_braces: isize,
    /// Git hands a value that starts with `!` to a shell. This is where that sign is.
    start_of_command: Option<usize>,
}

/// The place of a value in its line.
pub(super) struct Place<'a> {
    /// The line up to the value.
    pub before: &'a str,
    pub own_quote: Option<char>,
    /// A setting may stand inside another's text, as in an alias or a connection string. These are listed from the outside in.
    pub open_quotes: &'a [char],
    pub is_in_braces: bool,
    pub is_in_command: bool,
}

impl<'a> Line<'a> {
    pub fn new(text: &'a str) -> Self {
        let first_value = text
            .split_once('=')
            .map(|(_, rest)| rest.trim_start_matches([' ', '"']));
        Self {
            text,
            position: 0,
            quotes: Quotes::default(),
            open_braces: 0,
            start_of_command: first_value
                .filter(|value| value.starts_with('!'))
                .map(|value| before(text, value).len()),
        }
    }

    /// `value` is a part of the line, and starts no sooner than the one before it.
    pub fn place_of(&mut self, value: &str) -> Place<'_> {
        let before = before(self.text, value);
        let unquoted = before.strip_suffix(['"', '\'']).unwrap_or(before);
        for sign in unquoted[self.position..].chars() {
            self.quotes.read(sign);
            self.open_braces += isize::from(sign == '{') - isize::from(sign == '}');
        }
        self.position = unquoted.len();
        Place {
            before,
            own_quote: before[unquoted.len()..].chars().next(),
            open_quotes: &self.quotes.open,
            is_in_braces: self.open_braces > 0,
            is_in_command: self
                .start_of_command
                .is_some_and(|start| start < before.len()),
        }
    }
}

#[derive(Default)]
struct Quotes {
    open: Vec<char>,
    is_escaped: bool,
}

impl Quotes {
    fn read(&mut self, sign: char) {
        if !self.is_escaped && matches!(sign, '"' | '\'') {
            match self.open.iter().position(|own| *own == sign) {
                Some(position) => self.open.truncate(position),
                None => self.open.push(sign),
            }
        }
        self.is_escaped = !self.is_escaped && sign == '\\';
    }
}

pub(super) fn leaves_a_quote_open(text: &str) -> bool {
    let mut quotes = Quotes::default();
    text.chars().for_each(|sign| quotes.read(sign));
    !quotes.open.is_empty()
}

/// Returns a text up to a part of it.
pub(super) fn before<'a>(text: &'a str, part: &str) -> &'a str {
    &text[..part.as_ptr().addr() - text.as_ptr().addr()]
}
