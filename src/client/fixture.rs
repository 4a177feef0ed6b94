//! Fixtures: conversations as data, played against a server.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::connection::Client;
use super::error::ClientError;
use super::pattern::Captures;
use super::transport::Transport;
use crate::os::files::read_text;
use crate::wire::message::MessageView;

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
    /// With a config, the fixture runs in a temporary project.
    pub config: Option<String>,
    pub script: Option<Value>,
}

#[derive(Debug, Default)]
pub(crate) struct Fixture {
    pub setup: Setup,
    /// The steps, by their line numbers.
    steps: BTreeMap<usize, Step>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum FixtureError {
    #[error("cannot be read")]
    Unreadable(#[from] std::io::Error),
    #[error("line {line}: not a step of `send`, `expect`, `setup` or `comment`: {cause}")]
    BadStep {
        line: usize,
        cause: serde_json::Error,
    },
    #[error("it has no `expect` step, so it would pass whatever happens")]
    ExpectsNothing,
    #[error("line {line}: cannot send: {cause}")]
    CannotSend { line: usize, cause: ClientError },
    #[error("line {line}: {cause}\n{difference}")]
    Mismatch {
        line: usize,
        cause: String,
        difference: String,
    },
}

impl Fixture {
    pub fn read(path: &Path) -> Result<Self, FixtureError> {
        let mut fixture = Self::default();
        for (line, text) in (1..).zip(read_text(path)?.lines()) {
            if text.trim().is_empty() {
                continue;
            }
            match serde_json::from_str(text) {
                Err(cause) => return Err(FixtureError::BadStep { line, cause }),
                Ok(Step::Setup(setup)) => fixture.setup = setup,
                Ok(step) => {
                    fixture.steps.insert(line, step);
                }
            }
        }
        if !fixture
            .steps
            .values()
            .any(|step| matches!(step, Step::Expect(_)))
        {
            return Err(FixtureError::ExpectsNothing);
        }
        Ok(fixture)
    }

    /// `timeout` limits the wait for each expected message.
    pub async fn play(
        &self,
        client: &mut Client<impl Transport>,
        timeout: Duration,
    ) -> Result<(), FixtureError> {
        let mut captures = Captures::default();
        for (&line, step) in &self.steps {
            match step {
                Step::Send(message) => {
                    let text = match message {
                        Value::String(text) => text.clone(),
                        template => captures.fill_in(template).to_string(),
                    };
                    client
                        .send_line(text)
                        .await
                        .map_err(|cause| FixtureError::CannotSend { line, cause })?;
                }
                Step::Expect(pattern) => {
                    let mut nearest_miss = Value::Null;
                    let expecting = expect(client, pattern, &mut captures, &mut nearest_miss);
                    let cause = match tokio::time::timeout(timeout, expecting).await {
                        Ok(Ok(true)) => continue,
                        Ok(Ok(false)) => "the message does not match".into(),
                        Ok(Err(error)) => error.to_string(),
                        Err(_) => ClientError::Timeout.to_string(),
                    };
                    return Err(FixtureError::Mismatch {
                        line,
                        cause,
                        difference: captures.difference(pattern, &nearest_miss),
                    });
                }
                Step::Setup(_) | Step::Comment(_) => {}
            }
        }
        Ok(())
    }
}

/// Returns whether a matching message came. Events that do not match are passed over, but a request or
/// a response must match.
async fn expect(
    client: &mut Client<impl Transport>,
    pattern: &Value,
    captures: &mut Captures,
    nearest_miss: &mut Value,
) -> Result<bool, ClientError> {
    loop {
        let message = client.receive_json().await?;
        if captures.try_match(pattern, &message) {
            return Ok(true);
        }
        let view = MessageView::of(&message);
        if view.method != Some("event") {
            if nearest_miss.is_null() {
                *nearest_miss = message;
            }
            return Ok(false);
        }
        if view.kind == MessageView::of(pattern).kind {
            *nearest_miss = message;
        }
    }
}
