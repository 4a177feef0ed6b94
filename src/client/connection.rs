//! The client's requests, and the messages that arrive while it waits for their responses.

use std::collections::VecDeque;
use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::ClientError;
use super::messages::{InitializeResult, Message, PromptResult, ReplayResult};
use super::transport::{ChildTransport, Transport};
use crate::text::clip;
use crate::wire::initialize::InitializeParams;
use crate::wire::message::{self, RpcError};
use crate::wire::user_input::InputParams;

#[derive(Deserialize)]
struct PlanModeResult {
    plan_mode: Option<bool>,
}

/// One connection to a Wire server. Request ids are `req-1`, `req-2`, and so on.
#[derive(Debug)]
pub struct Client<T> {
    transport: T,
    last_id: u64,
    /// The messages that arrived while a response was awaited, in order.
    kept: VecDeque<Message>,
    buffer_limit: usize,
    is_initialized: bool,
}

impl<T: Transport> Client<T> {
    /// A client that keeps up to 4,096 messages while it waits for a response.
    pub fn new(transport: T) -> Self {
        Self {
            transport,
            last_id: 0,
            kept: VecDeque::new(),
            buffer_limit: 4096,
            is_initialized: false,
        }
    }

    /// Changes how many messages are kept.
    #[must_use]
    pub fn with_buffer_limit(mut self, messages: usize) -> Self {
        self.buffer_limit = messages.max(1);
        self
    }

    /// Shakes hands. Returns `None` for an old server that has no `initialize`, which works without one.
    pub async fn initialize(
        &mut self,
        params: &InitializeParams,
    ) -> Result<Option<InitializeResult>, ClientError> {
        let result = match self.call("initialize", params).await {
            Err(error) if error.code() == Some(RpcError::UNKNOWN_METHOD) => None,
            other => Some(other?),
        };
        self.is_initialized = true;
        Ok(result)
    }

    /// Whether the handshake is done, or was found not to be needed.
    pub fn is_initialized(&self) -> bool {
        self.is_initialized
    }

    /// Runs a turn on text or a list of content parts.
    ///
    /// `on_message` sees every message up to the reply. For a request it returns the result to answer with;
    /// `None` refuses the request with an error.
    pub async fn prompt(
        &mut self,
        input: impl Serialize,
        on_message: impl FnMut(&Message) -> Option<Value>,
    ) -> Result<PromptResult, ClientError> {
        let id = self.start_prompt(input).await?;
        self.stream_until(&id, on_message).await
    }

    /// Starts a turn and returns its request's id. Read on with [`Self::next_message`] or [`Self::wait_for`].
    pub async fn start_prompt(&mut self, input: impl Serialize) -> Result<String, ClientError> {
        self.start("prompt", InputParams { user_input: input })
            .await
    }

    /// Adds input to the running turn.
    pub async fn steer(&mut self, input: impl Serialize) -> Result<(), ClientError> {
        self.call::<IgnoredAny>("steer", InputParams { user_input: input })
            .await?;
        Ok(())
    }

    /// Streams the session's history to `on_message`.
    pub async fn replay(
        &mut self,
        mut on_message: impl FnMut(&Message),
    ) -> Result<ReplayResult, ClientError> {
        let id = self.start("replay", json!({})).await?;
        self.stream_until(&id, |message| {
            on_message(message);
            None
        })
        .await
    }

    /// Turns plan mode on or off, and returns what it is now.
    pub async fn set_plan_mode(&mut self, enabled: bool) -> Result<bool, ClientError> {
        let result: PlanModeResult = self
            .call("set_plan_mode", json!({"enabled": enabled}))
            .await?;
        Ok(result.plan_mode == Some(true))
    }

    /// Cancels the running turn or replay, whose own reply follows.
    pub async fn cancel(&mut self) -> Result<(), ClientError> {
        self.call::<IgnoredAny>("cancel", json!({})).await?;
        Ok(())
    }

    /// Closes the connection, and waits for a child process to exit.
    pub async fn shutdown(self) -> Result<(), ClientError> {
        Ok(self.transport.close().await?)
    }

    /// Sends any request without waiting, and returns its id.
    pub async fn start(
        &mut self,
        method: &str,
        params: impl Serialize,
    ) -> Result<String, ClientError> {
        self.last_id += 1;
        let id = format!("req-{}", self.last_id);
        self.send_line(message::request(&id, method, to_value(params)?))
            .await?;
        Ok(id)
    }

    /// The next message, starting with those that were kept. Safe to cancel.
    pub async fn next_message(&mut self) -> Result<Message, ClientError> {
        match self.kept.pop_front() {
            Some(message) => Ok(message),
            None => self.receive().await,
        }
    }

    /// Like [`Self::next_message`], or [`ClientError::Timeout`].
    pub async fn next_message_within(&mut self, timeout: Duration) -> Result<Message, ClientError> {
        tokio::time::timeout(timeout, self.next_message())
            .await
            .map_err(|_| ClientError::Timeout)?
    }

    /// The result of the request `id`. Other messages are kept, in order, for [`Self::next_message`]. Safe to cancel.
    pub async fn wait_for<R: DeserializeOwned>(&mut self, id: &str) -> Result<R, ClientError> {
        if let Some(position) = self.kept.iter().position(|message| message.answers(id))
            && let Some(Message::Response { outcome, .. }) = self.kept.remove(position)
        {
            return typed(outcome?);
        }
        while self.kept.len() < self.buffer_limit {
            match self.receive().await? {
                Message::Response {
                    id: Some(answered),
                    outcome,
                } if answered == id => return typed(outcome?),
                other => self.kept.push_back(other),
            }
        }
        Err(ClientError::BufferFull(self.kept.len()))
    }

    /// Answers the server's request `id` with a result.
    pub async fn respond(&mut self, id: &str, result: impl Serialize) -> Result<(), ClientError> {
        self.send_line(message::response(id, &Ok(to_value(result)?)))
            .await
    }

    /// Answers the server's request `id` with an error.
    pub async fn respond_with_error(
        &mut self,
        id: &str,
        error: RpcError,
    ) -> Result<(), ClientError> {
        self.send_line(message::response(id, &Err(error))).await
    }

    async fn call<R: DeserializeOwned>(
        &mut self,
        method: &str,
        params: impl Serialize,
    ) -> Result<R, ClientError> {
        let id = self.start(method, params).await?;
        self.wait_for(&id).await
    }

    async fn stream_until<R: DeserializeOwned>(
        &mut self,
        id: &str,
        mut on_message: impl FnMut(&Message) -> Option<Value>,
    ) -> Result<R, ClientError> {
        loop {
            let message = match self.next_message().await? {
                Message::Response {
                    id: Some(answered),
                    outcome,
                } if answered == id => return typed(outcome?),
                other => other,
            };
            let result = on_message(&message);
            if let Message::Request { id, .. } = message {
                let answer = result
                    .ok_or_else(|| RpcError::internal("The client does not answer this request."));
                self.send_line(message::response(id, &answer)).await?;
            }
        }
    }

    pub(super) async fn send_line(&mut self, line: String) -> Result<(), ClientError> {
        Ok(self.transport.send(line).await?)
    }

    async fn receive(&mut self) -> Result<Message, ClientError> {
        Message::decode(&self.receive_json().await?)
    }

    pub(super) async fn receive_json(&mut self) -> Result<Value, ClientError> {
        loop {
            let line = self.transport.receive().await?.ok_or(ClientError::Closed)?;
            if !line.is_empty() {
                return serde_json::from_str(&line).map_err(|error| {
                    ClientError::Malformed(format!("{error}: {}", clip(&line, 200)))
                });
            }
        }
    }
}

fn to_value(value: impl Serialize) -> io::Result<Value> {
    Ok(serde_json::to_value(value)?)
}

pub(crate) fn typed<R: DeserializeOwned>(result: Value) -> Result<R, ClientError> {
    serde_json::from_value(result).map_err(|error| ClientError::Malformed(error.to_string()))
}

impl Client<ChildTransport> {
    /// Tells the server to stop now.
    pub(crate) fn terminate(&self) {
        self.transport.terminate();
    }

    /// Returns the next message, and the JSON text of its `params` with every field that they came with.
    /// No response may have been waited for. It is safe to cancel this.
    pub(crate) async fn next_with_params(&mut self) -> Result<(Message, String), ClientError> {
        let json = self.receive_json().await?;
        Ok((
            Message::decode(&json)?,
            message::MessageView::of(&json).params.to_string(),
        ))
    }

    pub(crate) async fn close_with_status(self) -> io::Result<ExitStatus> {
        self.transport.exit_status().await
    }
}
