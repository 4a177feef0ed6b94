//! One message a line: reading under a limit, and the repairs that keep a line parseable.

use std::io;

use memchr::memmem;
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
    too_long: bool,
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
            too_long: false,
            limit,
        }
    }

    /// The next line, or `None` at the end of input. Safe to cancel.
    pub async fn next(&mut self) -> io::Result<Option<Line>> {
        loop {
            let chunk = self.source.fill_buf().await?;
            if chunk.is_empty() {
                return Ok((!self.partial.is_empty()).then(|| self.take()));
            }
            let end = memchr::memchr(b'\n', chunk);
            let part = &chunk[..end.unwrap_or(chunk.len())];
            self.too_long |= self.partial.len() + part.len() > self.limit;
            self.partial.extend_from_slice(part);
            let used = part.len() + usize::from(end.is_some());
            self.source.consume(used);
            if self.too_long && self.partial.len() > 2 * KEPT_END_BYTES {
                self.partial
                    .drain(KEPT_END_BYTES..self.partial.len() - KEPT_END_BYTES);
                self.partial.shrink_to_fit();
            }
            if end.is_some() {
                return Ok(Some(self.take()));
            }
        }
    }

    fn take(&mut self) -> Line {
        let text = decode(std::mem::take(&mut self.partial));
        if std::mem::take(&mut self.too_long) {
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

/// Half an emoji is valid in Python's and Node's JSON, and fatal to serde_json.
fn replace_lone_surrogates(text: &mut String) {
    let unit_at = |text: &str, at: usize| {
        u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok()
    };
    let mut at = 0;
    while let Some(found) = text
        .as_bytes()
        .get(at..)
        .and_then(|rest| memchr::memchr(b'\\', rest))
    {
        at += found;
        at += match unit_at(text, at) {
            Some(0xD800..=0xDBFF) if matches!(unit_at(text, at + 6), Some(0xDC00..=0xDFFF)) => 12,
            Some(0xD800..=0xDFFF) => {
                text.replace_range(at..at + 6, "\\ufffd");
                6
            }
            _ => 2,
        };
    }
}

/// Appends JSON text with U+2028 and U+2029 escaped, as some readers split lines at them.
pub(crate) fn append_escaped(out: &mut Vec<u8>, json: &[u8]) {
    let mut copied = 0;
    for at in memmem::find_iter(json, b"\xE2\x80") {
        let escape = match json.get(at + 2) {
            Some(0xA8) => b"\\u2028",
            Some(0xA9) => b"\\u2029",
            _ => continue,
        };
        out.extend_from_slice(&json[copied..at]);
        out.extend_from_slice(escape);
        copied = at + 3;
    }
    out.extend_from_slice(&json[copied..]);
}

/// Whether arrays and objects nest past [`MAX_DEPTH`].
pub(crate) fn too_deep(json: &str) -> bool {
    let (mut depth, mut in_string) = (0usize, false);
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' if in_string => _ = bytes.next(),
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
        assert!(!too_deep(&"[".repeat(MAX_DEPTH)));
        assert!(too_deep(&"[".repeat(MAX_DEPTH + 1)));
        assert!(!too_deep(&format!(r#""\"{}""#, "[".repeat(500))));
    }
}
