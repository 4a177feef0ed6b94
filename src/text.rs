//! Making text from elsewhere safe and short enough to show.

use std::borrow::Cow;
use std::fmt::Write;

/// Whether a character could move the cursor, or reorder or hide text. Line feeds and tabs cannot.
fn hides(c: char) -> bool {
    (c.is_control() && !matches!(c, '\n' | '\t'))
        || matches!(
            c,
            '\u{ad}' | '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}'
        )
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}')
}

fn escape_where(
    text: &str,
    needs_escape: impl Fn(char) -> bool,
    escape: impl Fn(char, &mut String),
) -> Cow<'_, str> {
    if !text.contains(&needs_escape) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 16);
    text.chars().for_each(|c| {
        if needs_escape(c) {
            escape(c, &mut escaped)
        } else {
            escaped.push(c)
        }
    });
    escaped.into()
}

fn json_escape(c: char, out: &mut String) {
    c.encode_utf16(&mut [0; 2])
        .iter()
        .for_each(|unit| _ = write!(out, "\\u{unit:04x}"));
}

/// `text` with every character that could hide something written as an escape.
pub(crate) fn visible(text: &str) -> Cow<'_, str> {
    escape_where(text, hides, |c, out| out.extend(c.escape_default()))
}

/// The same JSON value, with nothing in its strings that a terminal would act on.
pub(crate) fn visible_json(json: &str) -> Cow<'_, str> {
    escape_where(json, |c| c >= '\x7f' && hides(c), json_escape)
}

/// The same JSON value in ASCII, as Kimi sends it to hooks: their locale may not be UTF-8.
pub(crate) fn ascii_json(json: &str) -> Cow<'_, str> {
    escape_where(json, |c| !c.is_ascii(), json_escape)
}

/// Like [`visible`], on one line.
pub(crate) fn one_line(text: &str) -> String {
    visible(text).replace('\n', "\\n")
}

/// At most `limit` bytes of `text`, and a note of how much was cut.
pub(crate) fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let end = text.floor_char_boundary(limit);
    format!("{}… ({} more bytes)", &text[..end], text.len() - end).into()
}

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn nearest<'a>(word: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let distance = |candidate: &str| {
        strsim::damerau_levenshtein(&word.to_lowercase(), &candidate.to_lowercase())
    };
    let limit = if word.len() < 6 { 1 } else { 2 };
    candidates
        .iter()
        .copied()
        .min_by_key(|candidate| distance(candidate))
        .filter(|candidate| distance(candidate) <= limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_can_hide_part_of_a_command() {
        assert_eq!(
            one_line("rm x\r\x1b[2Kls\u{202e}\nok"),
            r"rm x\r\u{1b}[2Kls\u{202e}\nok"
        );
    }

    #[test]
    fn a_cut_falls_between_characters() {
        assert_eq!(clip("日本語", 4), "日… (6 more bytes)");
    }
}
