//! Fixtures: conversations as data, played against a server.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::{Client, ClientError, Transport};
use crate::os::files::read_text;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    /// A message, or a string that is sent as it is.
    Send(Value),
    Expect(Value),
    Setup(Setup),
    Comment(serde::de::IgnoredAny),
}

/// How the daemon is started for a fixture.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Setup {
    pub args: Vec<String>,
    /// A project config; the fixture then runs in a temporary project.
    pub config: Option<String>,
    pub script: Option<Value>,
}

#[derive(Debug, Default)]
pub(crate) struct Fixture {
    pub setup: Setup,
    /// Each with its line.
    steps: Vec<(usize, Step)>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum FixtureError {
    #[error("cannot be read")]
    Unreadable(#[from] std::io::Error),
    #[error("line {0}: not a step of `send`, `expect`, `setup` or `comment`: {1}")]
    BadStep(usize, serde_json::Error),
    #[error("it has no `expect` step, so it would pass whatever happens")]
    ExpectsNothing,
    #[error("line {line}: {cause}\n{difference}")]
    Mismatch {
        line: usize,
        cause: String,
        difference: String,
    },
}

/// Values that `"$name"` patterns have matched.
type Captures = HashMap<String, Value>;

impl Fixture {
    pub fn read(path: &Path) -> Result<Self, FixtureError> {
        let mut fixture = Self::default();
        for (number, line) in (1..)
            .zip(read_text(path)?.lines())
            .filter(|(_, line)| !line.trim().is_empty())
        {
            match serde_json::from_str(line)
                .map_err(|error| FixtureError::BadStep(number, error))?
            {
                Step::Setup(setup) => fixture.setup = setup,
                step => fixture.steps.push((number, step)),
            }
        }
        if fixture
            .steps
            .iter()
            .any(|(_, step)| matches!(step, Step::Expect(_)))
        {
            Ok(fixture)
        } else {
            Err(FixtureError::ExpectsNothing)
        }
    }

    pub async fn play(
        &self,
        client: &mut Client<impl Transport>,
        patience: Duration,
    ) -> Result<(), FixtureError> {
        let mut captures = Captures::new();
        for (line, step) in &self.steps {
            let mismatch = |cause, difference| FixtureError::Mismatch {
                line: *line,
                cause,
                difference,
            };
            match step {
                Step::Send(message) => {
                    let text = message
                        .as_str()
                        .map_or_else(|| filled(message, &captures).to_string(), str::to_owned);
                    client.transport.send(text).await.map_err(|error| {
                        mismatch(format!("cannot send: {error}"), String::new())
                    })?;
                }
                Step::Expect(pattern) => {
                    let mut nearest = Value::Null;
                    let found = tokio::time::timeout(
                        patience,
                        expect(client, pattern, &mut captures, &mut nearest),
                    )
                    .await;
                    let cause = match found.unwrap_or(Err(ClientError::Timeout)) {
                        Ok(true) => continue,
                        Ok(false) => "the message does not match".into(),
                        Err(error) => error.to_string(),
                    };
                    return Err(mismatch(
                        cause,
                        difference(&filled(pattern, &captures), &nearest),
                    ));
                }
                Step::Setup(_) | Step::Comment(_) => {}
            }
        }
        Ok(())
    }
}

/// Events that do not match are passed over; a request or a response must match. `nearest` keeps the best miss.
async fn expect(
    client: &mut Client<impl Transport>,
    pattern: &Value,
    captures: &mut Captures,
    nearest: &mut Value,
) -> Result<bool, ClientError> {
    loop {
        let (message, mut tried) = (client.receive_json().await?, captures.clone());
        if matches(pattern, &message, &mut tried) {
            *captures = tried;
            return Ok(true);
        }
        let is_event = message["method"] == "event";
        if (is_event && message["params"]["type"] == pattern["params"]["type"])
            || (!is_event && nearest.is_null())
        {
            *nearest = message;
        }
        if !is_event {
            return Ok(false);
        }
    }
}

/// An object matches if it has the pattern's fields; `"$name"` captures a value, and `"$_"` matches any.
fn matches(pattern: &Value, actual: &Value, captures: &mut Captures) -> bool {
    match (pattern, actual) {
        (Value::String(name), _) if is_capture(name) => {
            name == "$_"
                || captures
                    .entry(name.clone())
                    .or_insert_with(|| actual.clone())
                    == actual
        }
        (Value::Object(wanted), Value::Object(fields)) => wanted.iter().all(|(name, pattern)| {
            fields
                .get(name)
                .is_some_and(|field| matches(pattern, field, captures))
        }),
        (Value::Array(wanted), Value::Array(items)) => {
            wanted.len() == items.len()
                && wanted
                    .iter()
                    .zip(items)
                    .all(|(pattern, item)| matches(pattern, item, captures))
        }
        _ => pattern == actual,
    }
}

fn is_capture(text: &str) -> bool {
    text.strip_prefix('$').is_some_and(|name| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}

fn filled(template: &Value, captures: &Captures) -> Value {
    match template {
        Value::String(name) => captures.get(name).unwrap_or(template).clone(),
        Value::Array(items) => items.iter().map(|item| filled(item, captures)).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| (name, filled(field, captures)))
            .collect(),
        other => other.clone(),
    }
}

fn difference(pattern: &Value, actual: &Value) -> String {
    let (expected, got) = (
        format!("{pattern:#}\n"),
        format!("{:#}\n", as_far_as(pattern, actual)),
    );
    let lines = similar::TextDiff::from_lines(&expected, &got);
    format!(
        "--- expected\n+++ received\n{}received in full: {}",
        lines.unified_diff().context_radius(8),
        crate::text::clip(&actual.to_string(), 2000)
    )
}

/// `actual`, less the fields that the pattern says nothing of.
fn as_far_as(pattern: &Value, actual: &Value) -> Value {
    match (pattern, actual) {
        (Value::String(name), _) if is_capture(name) => pattern.clone(),
        (Value::Object(wanted), Value::Object(fields)) => wanted
            .iter()
            .filter_map(|(name, pattern)| Some((name, as_far_as(pattern, fields.get(name)?))))
            .collect(),
        _ => actual.clone(),
    }
}
