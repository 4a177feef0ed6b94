//! Making text that wireward did not write safe and short enough to show.

use std::borrow::Cow;
use std::fmt::Write;

/// Whether a character could move the cursor, or reorder or hide text. Line feeds and tabs cannot.
fn can_hide_text(character: char) -> bool {
    let is_control = character.is_control() && !matches!(character, '\n' | '\t');
    let is_invisible = matches!(
        character,
        '\u{ad}' | '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}'
            | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}'
    );
    is_control || is_invisible
}

fn escape_where(
    text: &str,
    needs_escape: impl Fn(char) -> bool,
    write_escape: impl Fn(char, &mut String),
) -> Cow<'_, str> {
    if !text.contains(&needs_escape) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 16);
    for character in text.chars() {
        if needs_escape(character) {
            write_escape(character, &mut escaped);
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

fn write_json_escape(character: char, out: &mut String) {
    for unit in character.encode_utf16(&mut [0; 2]) {
        // Writing to a String cannot fail.
        _ = write!(out, "\\u{unit:04x}");
    }
}

/// Returns `text` with every character that could hide something written as an escape.
pub(crate) fn visible(text: &str) -> Cow<'_, str> {
    escape_where(text, can_hide_text, |character, out| {
        out.extend(character.escape_default())
    })
}

/// Returns the same JSON value, with nothing in its strings that a terminal would act on.
pub(crate) fn visible_json(json: &str) -> Cow<'_, str> {
    // JSON already escapes the control characters below DEL inside strings.
    let needs_escape = |character| character >= '\x7f' && can_hide_text(character);
    escape_where(json, needs_escape, write_json_escape)
}

/// Returns the same JSON value in ASCII. Kimi sends hooks ASCII, because their locale may not be UTF-8.
pub(crate) fn ascii_json(json: &str) -> Cow<'_, str> {
    escape_where(json, |character| !character.is_ascii(), write_json_escape)
}

/// Works like [`visible`], and also escapes line feeds.
pub(crate) fn one_line(text: &str) -> String {
    visible(text).replace('\n', "\\n")
}

/// Returns at most `limit` bytes of `text`, followed by a note of how much was cut.
pub(crate) fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let end = text.floor_char_boundary(limit);
    format!("{}… ({} more bytes)", &text[..end], text.len() - end).into()
}

/// Returns the candidate that `word` is most likely a misspelling of, if one is close enough.
pub(crate) fn nearest<'a>(word: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let lowercase = word.to_lowercase();
    let distance =
        |candidate: &str| strsim::damerau_levenshtein(&lowercase, &candidate.to_lowercase());
    let max_distance = if word.len() < 6 { 1 } else { 2 };
    let closest = candidates
        .iter()
        .copied()
        .min_by_key(|candidate| distance(candidate));
    closest.filter(|candidate| distance(candidate) <= max_distance)
}

/// Words the cure for a `word` that is not one of the `known` ones.
pub(crate) fn suggest(word: &str, known: &[&str]) -> String {
    match nearest(word, known) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("use one of {}", known.join(", ")),
    }
}

/// `list` has words with white space between them.
pub(crate) fn is_among(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|known| known == word)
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
