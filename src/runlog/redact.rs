//! Masking secrets in text and inside the strings of JSON text.

use std::borrow::Cow;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use regex::Regex;

use crate::config::Config;

pub(crate) const MASK: &str = "[REDACTED]";
/// A shorter value is no real secret, and masking it would spoil ordinary text.
const MIN_SECRET_BYTES: usize = 6;

/// The well-known shapes of secrets. Each is a fixed prefix and a regex for the rest.
const SHAPES: &[(&str, &str)] = &[
    ("sk-", "[A-Za-z0-9_-]{20,}"),
    ("sk_live_", "[A-Za-z0-9]{16,}"),
    ("rk_live_", "[A-Za-z0-9]{16,}"),
    ("ghp_", "[A-Za-z0-9]{20,}"),
    ("gho_", "[A-Za-z0-9]{20,}"),
    ("ghu_", "[A-Za-z0-9]{20,}"),
    ("ghs_", "[A-Za-z0-9]{20,}"),
    ("ghr_", "[A-Za-z0-9]{20,}"),
    ("github_pat_", "[A-Za-z0-9_]{20,}"),
    ("glpat-", "[A-Za-z0-9_-]{20,}"),
    ("xox", "[abeprs]-[A-Za-z0-9-]{10,}"),
    ("AKIA", "[A-Z0-9]{16}"),
    ("ASIA", "[A-Z0-9]{16}"),
    ("AIza", "[A-Za-z0-9_-]{30,}"),
    ("hf_", "[A-Za-z0-9]{30,}"),
    ("npm_", "[A-Za-z0-9]{30,}"),
    ("pypi-", "[A-Za-z0-9_-]{40,}"),
    (
        "eyJ",
        r"[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}",
    ),
    ("Bearer ", "[A-Za-z0-9._~+/=-]{20,}"),
    (
        "-----BEGIN ",
        "[A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*-----|$)",
    ),
];

/// Text with none of these prefixes needs no regex, so most runs never compile it. A JSON escape could
/// spell any prefix, so `\u00` counts as one.
static PREFIXES: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(SHAPES.iter().map(|(prefix, _)| *prefix).chain(["\\u00"]))
        .expect("fixed words")
});

static KNOWN_SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    let shapes: Vec<_> = SHAPES
        .iter()
        .map(|(prefix, rest)| format!("{prefix}{rest}"))
        .collect();
    // Tool arguments are JSON within JSON, where a line break before a secret reads `\n`.
    Regex::new(&format!(
        r"(^|[^A-Za-z0-9]|\\[nrt])(?:{})",
        shapes.join("|")
    ))
    .expect("fixed patterns")
});

#[derive(Debug, Clone, Default)]
pub(crate) struct Redactor {
    patterns: Vec<Regex>,
}

impl Redactor {
    pub fn of(config: &Config) -> Self {
        Self::new(&config.redact, &config.approvals.secret_env())
    }

    /// Masks the well-known shapes, `patterns`, and the values of the variables in `secret_env`.
    pub fn new(patterns: &[Regex], secret_env: &[String]) -> Self {
        let mut all = Vec::new();
        for name in secret_env {
            let value = std::env::var(name).unwrap_or_default();
            if value.trim().len() >= MIN_SECRET_BYTES {
                all.extend(Regex::new(&regex::escape(value.trim())));
            }
        }
        all.extend_from_slice(patterns);
        Self { patterns: all }
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = if PREFIXES.is_match(text) {
            KNOWN_SHAPES.replace_all(text, format!("${{1}}{MASK}"))
        } else {
            text.into()
        };
        for pattern in &self.patterns {
            let mask_unless_empty =
                |found: &regex::Captures| if found[0].is_empty() { "" } else { MASK };
            if let Cow::Owned(masked) = pattern.replace_all(&text, mask_unless_empty) {
                text = masked.into();
            }
        }
        text
    }

    /// Masks each string by itself, so that no pattern can break the JSON around it.
    pub fn json<'a>(&self, json: &'a str) -> Cow<'a, str> {
        if self.patterns.is_empty() && !PREFIXES.is_match(json) {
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn secrets_are_masked_and_the_json_stays_whole() {
        let key = format!("sk-{}", "a1".repeat(16));
        let redactor = Redactor::new(&[Regex::new(r#"pin=.*"#).unwrap()], &[]);
        let record = json!({
            "plain": format!("use {key} now"),
            "after_newline": format!("\n{key}"),
            "arguments": json!({"content": format!("\n{key}")}).to_string(),
            "pem": "-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----\nrest",
            "own": "pin=\"12\"",
            "innocent": "task-with-a-long-and-harmless-name",
        });
        let masked: Value = serde_json::from_str(&redactor.json(&record.to_string())).unwrap();
        let expected = json!({
            "plain": "use [REDACTED] now",
            "after_newline": "\n[REDACTED]",
            "arguments": r#"{"content":"\n[REDACTED]"}"#,
            "pem": "[REDACTED]\nrest",
            "own": "[REDACTED]",
            "innocent": "task-with-a-long-and-harmless-name",
        });
        assert_eq!(masked, expected);
    }
}
