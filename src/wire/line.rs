//! One message a line: reading under a limit, and the repairs that keep a line parseable.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

pub(crate) const MAX_LINE_BYTES: usize = 100 << 20;
pub(crate) const MAX_DEPTH: usize = 128;
/// How much of each end of an oversized line is kept, to find its id.
const KEPT_END_BYTES: usize = 4096;

#[derive(Debug, PartialEq)]
pub(crate) enum Line {
    Text(String),
    /// The two ends of a line past the limit, with the middle cut out.
    TooLong(String),
}

pub(crate) struct LineReader<R> {
    source: BufReader<R>,
    partial: Vec<u8>,
    is_too_long: bool,
    limit: usize,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(source: R) -> Self {
        Self::with_limit(source, MAX_LINE_BYTES)
    }

    fn with_limit(source: R, limit: usize) -> Self {
        Self {
            source: BufReader::with_capacity(64 << 10, source),
            partial: Vec::new(),
            is_too_long: false,
            limit,
        }
    }

    /// Returns the next line, or `None` at the end of the input. It is safe to cancel this.
    pub async fn next(&mut self) -> io::Result<Option<Line>> {
        loop {
            let chunk = self.source.fill_buf().await?;
            if chunk.is_empty() {
                if self.partial.is_empty() {
                    return Ok(None);
                }
                return Ok(Some(self.take_line()));
            }
            let end = memchr::memchr(b'\n', chunk);
            let part = &chunk[..end.unwrap_or(chunk.len())];
            self.is_too_long |= self.partial.len() + part.len() > self.limit;
            self.partial.extend_from_slice(part);
            let used = part.len() + usize::from(end.is_some());
            self.source.consume(used);
            if self.is_too_long && self.partial.len() > 2 * KEPT_END_BYTES {
                self.partial
                    .drain(KEPT_END_BYTES..self.partial.len() - KEPT_END_BYTES);
                self.partial.shrink_to_fit();
            }
            if end.is_some() {
                return Ok(Some(self.take_line()));
            }
        }
    }

    fn take_line(&mut self) -> Line {
        let text = decode(std::mem::take(&mut self.partial));
        if std::mem::take(&mut self.is_too_long) {
            Line::TooLong(text)
        } else {
            Line::Text(text)
        }
    }
}

/// Turns the bytes of a JSON document into text that serde_json accepts.
pub(crate) fn decode(bytes: Vec<u8>) -> String {
    let mut text = String::from_utf8(bytes)
        .unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into_owned());
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    text.truncate(text.trim_end().len());
    replace_lone_surrogates(&mut text);
    text
}

/// Half an emoji is valid in Python's and Node's JSON, but serde_json refuses the whole document.
fn replace_lone_surrogates(text: &mut String) {
    const ESCAPE_BYTES: usize = r"\ud83d".len();
    let mut position = 0;
    while let Some(rest) = text.as_bytes().get(position..)
        && let Some(distance) = memchr::memchr(b'\\', rest)
    {
        position += distance;
        let unit = escaped_unit(text, position);
        let next_unit = escaped_unit(text, position + ESCAPE_BYTES);
        match (unit, next_unit) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => position += 2 * ESCAPE_BYTES,
            (Some(0xD800..=0xDFFF), _) => {
                text.replace_range(position..position + ESCAPE_BYTES, r"\ufffd");
                position += ESCAPE_BYTES;
            }
            // The escaped character is skipped too, because it may be a second backslash.
            _ => position += 2,
        }
    }
}

/// Reads the UTF-16 code unit of the escape at `position`, if there is one.
fn escaped_unit(text: &str, position: usize) -> Option<u16> {
    let digits = text.get(position..)?.strip_prefix(r"\u")?.get(..4)?;
    u16::from_str_radix(digits, 16).ok()
}

/// Appends JSON text with U+2028 and U+2029 escaped, as some readers split lines at them.
pub(crate) fn append_escaped(out: &mut Vec<u8>, json: &[u8]) {
    let mut copied = 0;
    for position in memchr::memchr_iter(0xE2, json) {
        let escape = match json[position + 1..] {
            [0x80, 0xA8, ..] => b"\\u2028",
            [0x80, 0xA9, ..] => b"\\u2029",
            _ => continue,
        };
        out.extend_from_slice(&json[copied..position]);
        out.extend_from_slice(escape);
        copied = position + 3;
    }
    out.extend_from_slice(&json[copied..]);
}

/// Whether arrays and objects nest past [`MAX_DEPTH`].
pub(crate) fn is_too_deep(json: &str) -> bool {
    let mut depth: usize = 0;
    let mut in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' if in_string => {
                bytes.next();
            }
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_DEPTH {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_line_past_the_limit_is_reported_and_the_next_is_served() {
        let mut lines = LineReader::with_limit(&b"\xEF\xBB\xBF1\r\n123456\n12345"[..], 5);
        assert_eq!(lines.next().await.unwrap(), Some(Line::Text("1".into())));
        assert_eq!(
            lines.next().await.unwrap(),
            Some(Line::TooLong("123456".into()))
        );
        assert_eq!(
            lines.next().await.unwrap(),
            Some(Line::Text("12345".into()))
        );
        assert_eq!(lines.next().await.unwrap(), None);
    }

    #[test]
    fn only_lone_surrogates_are_replaced() {
        for (json, text) in [
            (r#""a\ud83d""#, "a\u{fffd}"),
            (r#""\ude00\ud83d\ude00""#, "\u{fffd}😀"),
            (r#""\\ud83d""#, "\\ud83d"),
        ] {
            assert_eq!(
                serde_json::from_str::<String>(&decode(json.into())).unwrap(),
                text
            );
        }
    }

    #[test]
    fn depth_counts_brackets_outside_strings() {
        assert!(!is_too_deep(&"[".repeat(MAX_DEPTH)));
        assert!(is_too_deep(&"[".repeat(MAX_DEPTH + 1)));
        assert!(!is_too_deep(&format!(r#""\"{}""#, "[".repeat(500))));
    }
}
