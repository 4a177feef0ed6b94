//! Masking secrets in text and inside the strings of JSON text.

use std::borrow::Cow;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use regex::Regex;

const MASK: &str = "[REDACTED]";

/// Each shape as its fixed start and the pattern of the rest.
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

/// Spares nearly every record the regex, and start-up its compilation. `\u00` may spell any start.
static HINTS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(SHAPES.iter().map(|shape| shape.0).chain(["\\u00"]))
        .expect("fixed words")
});

static KNOWN: LazyLock<Regex> = LazyLock::new(|| {
    let shapes: Vec<_> = SHAPES
        .iter()
        .map(|(start, rest)| format!("{start}{rest}"))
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
    /// Masks the well-known shapes, `patterns`, and the values of the variables in `secret_env`.
    pub fn new(patterns: &[Regex], secret_env: &[String]) -> Self {
        let values = secret_env
            .iter()
            .filter_map(|name| std::env::var(name).ok())
            .filter(|value| value.trim().len() >= 6);
        let literals = values.filter_map(|value| Regex::new(&regex::escape(value.trim())).ok());
        Self {
            patterns: literals.chain(patterns.iter().cloned()).collect(),
        }
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = if HINTS.is_match(text) {
            KNOWN.replace_all(text, format!("${{1}}{MASK}"))
        } else {
            text.into()
        };
        for pattern in &self.patterns {
            let unless_empty =
                |found: &regex::Captures| if found[0].is_empty() { "" } else { MASK };
            if let Cow::Owned(masked) = pattern.replace_all(&text, unless_empty) {
                text = masked.into();
            }
        }
        text
    }

    /// Masks each string by itself, so that no pattern can break the JSON around it.
    pub fn json<'a>(&self, json: &'a str) -> Cow<'a, str> {
        if self.patterns.is_empty() && !HINTS.is_match(json) {
            return json.into();
        }
        let (mut masked, mut copied, mut at) = (String::new(), 0, 0);
        while let Some(literal) = next_string(json, at) {
            at = literal.end;
            let raw = &json[literal.start + 1..literal.end - 1];
            let decoded = raw
                .contains('\\')
                .then(|| serde_json::from_str::<String>(&json[literal.clone()]).ok())
                .flatten();
            if let Cow::Owned(text) = self.text(decoded.as_deref().unwrap_or(raw)) {
                masked.push_str(&json[copied..literal.start]);
                masked.push_str(&serde_json::Value::from(text).to_string());
                copied = literal.end;
            }
        }
        if copied == 0 {
            json.into()
        } else {
            (masked + &json[copied..]).into()
        }
    }
}

/// The next string literal at or after `from`, quotes included.
fn next_string(json: &str, from: usize) -> Option<std::ops::Range<usize>> {
    let bytes = json.as_bytes();
    let start = from + memchr::memchr(b'"', &bytes[from..])?;
    let mut at = start + 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)?;
        if bytes[at] == b'"' {
            return Some(start..at + 1);
        }
        at += 2;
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
