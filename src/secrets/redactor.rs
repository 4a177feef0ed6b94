//! Masking secrets in text and inside the strings of JSON text.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock, PoisonError, RwLock, RwLockReadGuard};

use aho_corasick::AhoCorasick;
use regex::Regex;

use super::shapes;
use super::values::values_in_variable;

pub(crate) const MASK: &str = "[REDACTED]";
/// A shorter value is no real secret, and masking it would spoil ordinary text.
const MIN_SECRET_BYTES: usize = 6;
const MAX_VALUES: usize = 20_000;
/// Nearly every text ends with the first letter of some secret, so fewer than this many do not count as a start.
const MIN_START_BYTES: usize = 3;

/// Clones share the values that any of them learns.
#[derive(Clone, Default)]
pub(crate) struct Redactor {
    /// The user's own patterns for the log.
    patterns: Arc<RwLock<Vec<Regex>>>,
    values: Arc<RwLock<Values>>,
    /// Whether a mask is followed by the line breaks of what it hides, so that later lines keep their numbers.
    keeps_lines: bool,
}

#[derive(Default)]
struct Values {
    sorted: Vec<String>,
    longest: usize,
    /// The [`first_bytes`] of each value, in order. They spare most texts a search among the values.
    starts: Vec<u32>,
    /// This is built at its first use, as values are learnt in several steps.
    searcher: OnceLock<Option<AhoCorasick>>,
}

impl std::fmt::Debug for Redactor {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Redactor").finish_non_exhaustive()
    }
}

impl Values {
    fn searcher(&self) -> Option<&AhoCorasick> {
        // Building fails only past sizes that `MAX_VALUES` rules out.
        let build = || AhoCorasick::new(&self.sorted).ok();
        (!self.sorted.is_empty()).then(|| self.searcher.get_or_init(build).as_ref())?
    }

    fn are_in(&self, text: &str) -> bool {
        self.searcher()
            .is_some_and(|searcher| searcher.is_match(text))
    }

    fn any_starts_with(&self, start: &str) -> bool {
        if self.starts.binary_search(&first_bytes(start)).is_err() {
            return false;
        }
        let position = self.sorted.partition_point(|value| value.as_str() < start);
        self.sorted
            .get(position)
            .is_some_and(|value| value.starts_with(start))
    }
}

impl Redactor {
    /// Masks the well-known shapes, `patterns`, and the secrets in our environment, which include the
    /// variables in `secret_env`.
    pub fn new(patterns: &[Regex], secret_env: &[String]) -> Self {
        let redactor = Self {
            patterns: Arc::new(patterns.to_vec().into()),
            ..Self::default()
        };
        let mut values = Vec::new();
        for (name, value) in std::env::vars_os() {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            values.extend(values_in_variable(&name, &value));
            if secret_env.iter().any(|secret| *secret == name) {
                values.push(value.trim().to_owned());
            }
        }
        redactor.learn(values);
        redactor
    }

    /// Returns the redactor for what goes to the model. The user's patterns are for the log alone.
    pub fn for_model(&self) -> Self {
        Self {
            patterns: Arc::default(),
            values: self.values.clone(),
            keeps_lines: true,
        }
    }

    /// A value stays secret for the rest of the run, even if its file changes.
    pub fn learn(&self, mut found: Vec<String>) {
        found.retain(|value| value.len() >= MIN_SECRET_BYTES);
        // The log holds JSON, and a call's arguments are JSON within that.
        for value in found.clone() {
            let escaped = escaped(&value);
            found.extend([self::escaped(&escaped), escaped]);
        }
        let mut values = self.values.write().unwrap_or_else(PoisonError::into_inner);
        found.retain(|value| values.sorted.binary_search(value).is_err());
        found.sort();
        found.dedup();
        found.truncate(MAX_VALUES - values.sorted.len());
        if !found.is_empty() {
            values.sorted.extend(found);
            values.sorted.sort();
            values.longest = values.sorted.iter().map(String::len).max().unwrap_or(0);
            values.starts = values
                .sorted
                .iter()
                .map(|value| first_bytes(value))
                .collect();
            values.starts.dedup();
            values.searcher.take();
        }
    }

    fn values(&self) -> RwLockReadGuard<'_, Values> {
        self.values.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn patterns(&self) -> RwLockReadGuard<'_, Vec<Regex>> {
        self.patterns.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Replaces the user's patterns, in every clone too.
    pub fn set_patterns(&self, patterns: &[Regex]) {
        *self
            .patterns
            .write()
            .unwrap_or_else(PoisonError::into_inner) = patterns.to_vec();
    }

    pub(super) fn has_patterns(&self) -> bool {
        !self.patterns().is_empty()
    }

    /// Lists where the secrets are, in order. Those that overlap are joined.
    pub(super) fn find_all(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = shapes::find_all(text);
        let values = self.values();
        if let Some(searcher) = values.searcher().filter(|_| values.are_in(text)) {
            found.extend(searcher.find_overlapping_iter(text).map(|one| one.range()));
        }
        for pattern in self.patterns().iter() {
            found.extend(pattern.find_iter(text).map(|one| one.range()));
        }
        found.retain(|span| !span.is_empty());
        found.sort_by_key(|span| span.start);
        found.dedup_by(|next, kept| {
            let overlaps = next.start < kept.end;
            if overlaps {
                kept.end = kept.end.max(next.end);
            }
            overlaps
        });
        found
    }

    /// Returns where the text's end starts to look like the first part of a secret, if it does.
    pub(super) fn begun_at(&self, text: &str) -> Option<usize> {
        let values = self.values();
        let first = text.len().saturating_sub(values.longest);
        let mut starts = first..(text.len() + 1).saturating_sub(MIN_START_BYTES);
        let of_value = starts.find(|start| {
            text.get(*start..)
                .is_some_and(|end| values.any_starts_with(end))
        });
        // There is no telling how a user's pattern may go on, so the last word waits.
        let last_word = text
            .trim_end_matches(|letter: char| !letter.is_whitespace())
            .len();
        let of_pattern = self.has_patterns().then_some(last_word);
        [of_value, of_pattern, shapes::begun_at(text)]
            .into_iter()
            .flatten()
            .min()
    }

    /// Returns `part` of the text, with a mask for whatever it holds of the `secrets`.
    pub(super) fn mask(&self, text: &str, part: Range<usize>, secrets: &[Range<usize>]) -> String {
        let mut masked = String::new();
        let mut position = part.start;
        for secret in secrets
            .iter()
            .filter(|one| one.end > part.start && one.start < part.end)
        {
            let start = secret.start.max(position);
            masked += &text[position..start];
            masked += MASK;
            position = secret.end.min(part.end);
            if self.keeps_lines {
                masked.extend(text[start..position].matches('\n'));
            }
        }
        masked + &text[position..part.end]
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match &self.find_all(text)[..] {
            [] => text.into(),
            secrets => self.mask(text, 0..text.len(), secrets).into(),
        }
    }

    /// Masks each string by itself, so that no pattern can break the JSON around it.
    pub fn json<'a>(&self, json: &'a str) -> Cow<'a, str> {
        if !self.has_patterns() && !shapes::may_be_in(json) && !self.values().are_in(json) {
            return json.into();
        }
        let mut masked = String::new();
        let mut copied_up_to = 0;
        let mut position = 0;
        while let Some(literal) = next_string(json, position) {
            position = literal.end;
            if let Cow::Owned(text) = self.text(&unquote(&json[literal.clone()])) {
                masked.push_str(&json[copied_up_to..literal.start]);
                masked.push_str(&serde_json::Value::from(text).to_string());
                copied_up_to = literal.end;
            }
        }
        if copied_up_to == 0 {
            return json.into();
        }
        masked.push_str(&json[copied_up_to..]);
        masked.into()
    }
}

/// Packs the first [`MIN_START_BYTES`] of a text into a number, which sorts as the text does.
fn first_bytes(text: &str) -> u32 {
    text.bytes()
        .take(MIN_START_BYTES)
        .fold(0, |packed, byte| packed << 8 | u32::from(byte))
}

/// Returns text as it stands inside a JSON string.
fn escaped(text: &str) -> String {
    let literal = serde_json::Value::from(text).to_string();
    literal[1..literal.len() - 1].to_owned()
}

/// Returns the text that a JSON string literal stands for.
fn unquote(literal: &str) -> Cow<'_, str> {
    if literal.contains('\\')
        && let Ok(text) = serde_json::from_str::<String>(literal)
    {
        return text.into();
    }
    literal[1..literal.len() - 1].into()
}

/// Finds the next string literal at or after `from`, with its quotes.
fn next_string(json: &str, from: usize) -> Option<std::ops::Range<usize>> {
    let bytes = json.as_bytes();
    let start = from + memchr::memchr(b'"', &bytes[from..])?;
    let mut position = start + 1;
    loop {
        position += memchr::memchr2(b'"', b'\\', bytes.get(position..)?)?;
        if bytes[position] == b'"' {
            return Some(start..position + 1);
        }
        // This skips the backslash and the character that it escapes.
        position += 2;
    }
}
