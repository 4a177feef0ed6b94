//! Masking a text that arrives in parts, any of which may end in the middle of a secret.

use std::borrow::Cow;

use super::redactor::Redactor;

/// This is longer than any shape's prefix.
const CONTEXT_BYTES: usize = 16;
const CONTEXT_BYTES_FOR_PATTERNS: usize = 256;
/// No secret is longer. With this limit, a stream's memory and its work for each part stay bounded.
const MAX_HELD_BYTES: usize = 32 << 10;

/// Ordinary text passes at once. An end that may be the start of a secret waits for the next part.
#[derive(Debug)]
pub(crate) struct MaskedStream {
    redactor: Redactor,
    /// The end of what has been passed on, as it came, and then what waits.
    text: String,
    passed_bytes: usize,
}

impl MaskedStream {
    pub fn new(redactor: Redactor) -> Self {
        Self {
            redactor,
            text: String::new(),
            passed_bytes: 0,
        }
    }

    /// Returns what can be passed on now. That is borrowed if it is just `part`.
    pub fn push<'a>(&mut self, part: &'a str) -> Cow<'a, str> {
        let has_waiting_text = self.text.len() > self.passed_bytes;
        self.text += part;
        let secrets = self.redactor.find_all(&self.text);
        let mut end = self
            .redactor
            .begun_at(&self.text)
            .unwrap_or(self.text.len());
        // A secret is masked in one piece, and one that reaches the end may go on.
        let is_open =
            |span: &&std::ops::Range<usize>| span.end > end || span.end == self.text.len();
        if let Some(open) = secrets.iter().find(is_open) {
            end = end.min(open.start);
        }
        end = end.max(self.passed_bytes);
        if self.text.len() - end > MAX_HELD_BYTES {
            end = self.text.len();
        }
        let passed = if secrets.is_empty() && !has_waiting_text && end == self.text.len() {
            part.into()
        } else {
            self.redactor
                .mask(&self.text, self.passed_bytes..end, &secrets)
                .into()
        };
        let context = if self.redactor.has_patterns() {
            CONTEXT_BYTES_FOR_PATTERNS
        } else {
            CONTEXT_BYTES
        };
        let forgotten = self.text.floor_char_boundary(end.saturating_sub(context));
        self.text.drain(..forgotten);
        self.passed_bytes = end - forgotten;
        passed
    }

    /// Returns what still waits. The stream can then be used for another text.
    pub fn finish(&mut self) -> String {
        let text = std::mem::take(&mut self.text);
        let waiting = std::mem::take(&mut self.passed_bytes)..text.len();
        if waiting.is_empty() {
            return String::new();
        }
        self.redactor
            .mask(&text, waiting, &self.redactor.find_all(&text))
    }
}
