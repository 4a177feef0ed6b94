//! The patterns of a fixture.
//!
//! An object matches if it has the pattern's fields. `"$name"` captures a value, which must be the same
//! wherever the name comes again. `"$_"` matches any value.

use std::collections::HashMap;

use serde_json::{Map, Value};

use crate::diff;
use crate::text::clip;

const WILDCARD: &str = "$_";

/// The values that `"$name"` patterns have matched so far.
#[derive(Clone, Default)]
pub(super) struct Captures(HashMap<String, Value>);

impl Captures {
    /// Captures nothing unless the whole pattern matches.
    pub fn try_match(&mut self, pattern: &Value, actual: &Value) -> bool {
        let mut attempt = self.clone();
        let is_match = attempt.matches(pattern, actual);
        if is_match {
            *self = attempt;
        }
        is_match
    }

    fn matches(&mut self, pattern: &Value, actual: &Value) -> bool {
        match (pattern, actual) {
            (Value::String(name), _) if name == WILDCARD => true,
            (Value::String(name), _) if is_capture(name) => {
                let captured = self.0.entry(name.clone()).or_insert_with(|| actual.clone());
                captured == actual
            }
            (Value::Object(wanted), Value::Object(fields)) => {
                wanted.iter().all(|(name, pattern)| {
                    fields
                        .get(name)
                        .is_some_and(|field| self.matches(pattern, field))
                })
            }
            (Value::Array(wanted), Value::Array(items)) => {
                let mut pairs = wanted.iter().zip(items);
                wanted.len() == items.len() && pairs.all(|(own, item)| self.matches(own, item))
            }
            _ => pattern == actual,
        }
    }

    /// Returns `template` with each captured name replaced by its value.
    pub fn fill_in(&self, template: &Value) -> Value {
        match template {
            Value::String(name) => self.0.get(name).unwrap_or(template).clone(),
            Value::Array(items) => items.iter().map(|item| self.fill_in(item)).collect(),
            Value::Object(fields) => fields
                .iter()
                .map(|(name, field)| (name, self.fill_in(field)))
                .collect(),
            other => other.clone(),
        }
    }

    /// Shows, as a diff, how `actual` fails to match.
    pub fn difference(&self, pattern: &Value, actual: &Value) -> String {
        let pattern = self.fill_in(pattern);
        let expected = format!("{pattern:#}\n");
        let received = format!("{:#}\n", relevant_part(&pattern, actual));
        let diff = diff::hunks(&expected, &received, 8);
        format!(
            "--- expected\n+++ received\n{diff}received in full: {}",
            clip(&actual.to_string(), 2000)
        )
    }
}

fn is_capture(text: &str) -> bool {
    let Some(name) = text.strip_prefix('$') else {
        return false;
    };
    !name.is_empty()
        && name
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// Returns `actual` without the parts that the pattern does not constrain.
fn relevant_part(pattern: &Value, actual: &Value) -> Value {
    match (pattern, actual) {
        (Value::String(name), _) if is_capture(name) => pattern.clone(),
        (Value::Object(wanted), Value::Object(fields)) => {
            let mut relevant = Map::new();
            for (name, pattern) in wanted {
                if let Some(field) = fields.get(name) {
                    relevant.insert(name.clone(), relevant_part(pattern, field));
                }
            }
            relevant.into()
        }
        _ => actual.clone(),
    }
}
