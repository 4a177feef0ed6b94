//! JSON-RPC with `kimi acp`.

use std::collections::VecDeque;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::engine::Died;
use crate::engine::child::Child;
use crate::wire::line::Line;
use crate::wire::message::{self, Envelope, Outcome, Remains, RpcError};

pub(super) enum Incoming {
    Response(u64, Outcome),
    Notification(String, Value),
    Request(Value, String, Value),
    Warning(String),
}

pub(super) struct Acp {
    pub child: Child,
    next_id: u64,
    /// What arrived while [`Self::call`] waited for its response.
    set_aside: VecDeque<Incoming>,
}

impl Acp {
    pub fn new(child: Child) -> Self {
        Self {
            child,
            next_id: 0,
            set_aside: VecDeque::new(),
        }
    }

    /// Sends a request whose response will come from [`Self::next`].
    pub fn begin(&mut self, method: &str, params: impl Serialize) -> Result<u64, Died> {
        self.next_id += 1;
        self.child
            .send(&message::request(self.next_id, method, params))?;
        Ok(self.next_id)
    }

    /// For requests that Kimi answers without asking anything back.
    pub async fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: impl Serialize,
    ) -> Result<Result<T, RpcError>, Died> {
        let awaited = self.begin(method, params)?;
        loop {
            match self.read().await {
                Some(Ok(Incoming::Response(id, outcome))) if id == awaited => {
                    return Ok(outcome.and_then(|result| {
                        serde_json::from_value(result).map_err(RpcError::internal)
                    }));
                }
                Some(other) => self.set_aside.push_back(other?),
                None => return Err(self.child.epitaph().await),
            }
        }
    }

    pub fn notify(&self, method: &str, params: impl Serialize) -> Result<(), Died> {
        self.child
            .send(&json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string())
    }

    pub fn respond(&self, id: &Value, outcome: &Outcome) -> Result<(), Died> {
        self.child.send(&message::response(id, outcome))
    }

    /// The next message, or `None` once Kimi has gone. Safe to cancel.
    pub async fn next(&mut self) -> Option<Result<Incoming, Died>> {
        match self.set_aside.pop_front() {
            Some(message) => Some(Ok(message)),
            None => self.read().await,
        }
    }

    async fn read(&mut self) -> Option<Result<Incoming, Died>> {
        let line = self.child.next_line().await?;
        let (Line::Text(text) | Line::TooLong(text)) = &line;
        let parsed = Envelope::parse(text)
            .ok()
            .filter(|_| matches!(line, Line::Text(_)))
            .and_then(|message| {
                Some(match (message.method(), &message.id) {
                    (Some(method), Some(id)) => {
                        Incoming::Request(id.clone(), method.into(), message.params().ok()?)
                    }
                    (Some(method), None) => {
                        Incoming::Notification(method.into(), message.params().ok()?)
                    }
                    (None, id) => Incoming::Response(id.as_ref()?.as_u64()?, message.outcome()),
                })
            });
        Some(parsed.map_or_else(|| self.unreadable(text).map(Incoming::Warning), Ok))
    }

    fn unreadable(&self, line: &str) -> Result<String, Died> {
        match Remains::of(line) {
            Remains {
                id: Some(id),
                method: Some(method),
            } => {
                self.respond(&id, &Err(message::invalid_request()))?;
                Ok(format!(
                    "refused the engine's `{method}` request, which cannot be read"
                ))
            }
            Remains {
                method: Some(method),
                ..
            } if method == "session/update" => {
                Ok("dropped an update of the engine's that cannot be read".into())
            }
            _ => self.child.junk(line),
        }
    }
}
