//! JSON-RPC with `kimi acp`.

use std::collections::VecDeque;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::engine::child::Child;
use crate::engine::error::EngineFailure;
use crate::wire::acp::notification;
use crate::wire::json::str_of;
use crate::wire::line::Line;
use crate::wire::message::{self, Envelope, PartialMessage, RpcError, RpcResult};

pub(crate) enum Incoming {
    Response {
        id: u64,
        result: RpcResult,
    },
    Notification {
        method: String,
        params: Value,
    },
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    /// A warning about a line that could not be read.
    Warning(String),
    /// Kimi has gone.
    Closed,
}

pub(crate) struct Acp {
    pub child: Child,
    last_id: u64,
    /// The messages that arrived while [`Self::call`] waited for its response.
    unread: VecDeque<Incoming>,
}

impl Acp {
    pub fn new(child: Child) -> Self {
        Self {
            child,
            last_id: 0,
            unread: VecDeque::new(),
        }
    }

    /// Sends a request and returns its id. The response will come from [`Self::next`].
    pub fn start(&mut self, method: &str, params: impl Serialize) -> Result<u64, EngineFailure> {
        self.last_id += 1;
        self.child
            .send(&message::request(self.last_id, method, params))?;
        Ok(self.last_id)
    }

    /// Sends a request that Kimi answers without asking anything back, and waits for the response.
    pub async fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: impl Serialize,
    ) -> Result<T, EngineFailure> {
        let awaited = self.start(method, params)?;
        loop {
            match self.read().await? {
                Incoming::Response { id, result } if id == awaited => {
                    return Ok(serde_json::from_value(result?).map_err(RpcError::internal)?);
                }
                Incoming::Closed => return Err(self.child.explain_exit().await),
                other => self.unread.push_back(other),
            }
        }
    }

    pub fn notify(&self, method: &str, params: impl Serialize) -> Result<(), EngineFailure> {
        self.child
            .send(&notification(method, json!(params)).to_string())
    }

    pub fn respond(&self, id: &Value, result: &RpcResult) -> Result<(), EngineFailure> {
        self.child.send(&message::response(id, result))
    }

    /// Takes those of the unread notifications whose kind of update is wanted, each with its method.
    pub fn take_notifications(&mut self, is_wanted: impl Fn(&str) -> bool) -> Vec<(String, Value)> {
        let mut taken = Vec::new();
        for message in std::mem::take(&mut self.unread) {
            match message {
                Incoming::Notification { method, params }
                    if is_wanted(str_of(&params["update"], "sessionUpdate")) =>
                {
                    taken.push((method, params))
                }
                other => self.unread.push_back(other),
            }
        }
        taken
    }

    /// Returns the next message. It is safe to cancel this.
    pub async fn next(&mut self) -> Result<Incoming, EngineFailure> {
        match self.unread.pop_front() {
            Some(message) => Ok(message),
            None => self.read().await,
        }
    }

    async fn read(&mut self) -> Result<Incoming, EngineFailure> {
        let unreadable = match self.child.next_line().await {
            None => return Ok(Incoming::Closed),
            Some(Line::TooLong(ends)) => ends,
            Some(Line::Text(line)) => match parse(&line) {
                Some(message) => return Ok(message),
                None => line,
            },
        };
        self.refuse_unreadable(&unreadable).map(Incoming::Warning)
    }

    /// Returns a warning. A request is refused, because Kimi would wait for ever on one that we dropped.
    fn refuse_unreadable(&self, line: &str) -> Result<String, EngineFailure> {
        let partial = PartialMessage::read(line);
        match (partial.method.as_deref(), partial.id) {
            (Some(method), Some(id)) => {
                self.respond(&id, &Err(RpcError::invalid_request()))?;
                Ok(format!(
                    "refused the engine's `{method}` request, which cannot be read"
                ))
            }
            (Some("session/update"), None) => {
                Ok("dropped an update of the engine's that cannot be read".into())
            }
            _ => self.child.warn_of_stray_line(line),
        }
    }
}

fn parse(line: &str) -> Option<Incoming> {
    let message = Envelope::parse(line).ok()?;
    let Some(method) = message.method().map(str::to_owned) else {
        return Some(Incoming::Response {
            id: message.id.as_ref()?.as_u64()?,
            result: message.result(),
        });
    };
    let params = message.params().ok()?;
    Some(match message.id {
        Some(id) => Incoming::Request { id, method, params },
        None => Incoming::Notification { method, params },
    })
}
