//! A typed Wire client, for wireward or for `kimi --wire`.
//!
//! ```no_run
//! use wireward::client::{ChildTransport, Client, ContentPart, Event, InitializeParams, Message, Request};
//!
//! # async fn example() -> Result<(), wireward::client::ClientError> {
//! let mut client = Client::new(ChildTransport::spawn(std::process::Command::new("wireward"))?);
//! client.initialize(&InitializeParams::default()).await?;
//! let result = client
//!     .prompt("List the files here.", |message| match message {
//!         Message::Event(Event::ContentPart(ContentPart::Text { text, .. })) => {
//!             print!("{text}");
//!             None
//!         }
//!         Message::Request { request: Request::ApprovalRequest(approval), .. } => Some(approval.approve()),
//!         _ => None,
//!     })
//!     .await?;
//! println!("\n{:?}", result.status);
//! client.shutdown().await
//! # }
//! ```
//!
//! A test plays the server through [`MemoryTransport`]:
//!
//! ```
//! use serde_json::json;
//! use wireward::client::{Client, MemoryTransport};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), wireward::client::ClientError> {
//! let (transport, mut server) = MemoryTransport::pair();
//! server.inject(json!({"id": "req-1", "error": {"code": -32000, "message": "No agent turn is in progress"}}));
//!
//! let error = Client::new(transport).cancel().await.unwrap_err();
//! assert_eq!(error.code(), Some(-32000));
//! assert_eq!(server.next_sent().await.unwrap()["method"], "cancel");
//! # Ok(())
//! # }
//! ```

mod events;
pub(crate) mod fixture;
mod messages;
mod transport;

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

pub use events::{ContentPart, Event, FunctionCall, ReturnValue, TokenUsage};
pub use messages::{
    ApprovalRequest, InitializeResult, Message, PromptResult, Question, QuestionOption,
    QuestionRequest, ReplayResult, Request, Status, ToolCallRequest,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
pub use transport::{ChildTransport, MemoryServer, MemoryTransport, Transport};

use crate::wire::message;
pub use crate::wire::message::RpcError;
pub use crate::wire::params::{
    Capabilities, ExternalTool, HookSubscription, InitializeParams, Peer,
};

/// What can go wrong for a [`Client`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The server answered with an error.
    #[error(transparent)]
    Rpc(#[from] RpcError),
    /// The transport failed.
    #[error("the connection to the server failed: {0}")]
    Io(#[from] io::Error),
    /// The server has closed its output.
    #[error("the server has closed the connection")]
    Closed,
    /// Nothing arrived in time. Nothing is lost.
    #[error("no message arrived in time")]
    Timeout,
    /// A line or a result was not what Wire allows. Later messages can still be read.
    #[error("the server sent something that is not Wire: {0}")]
    Malformed(String),
    /// This many messages wait to be read. Read some, then wait again; none is lost.
    #[error("{0} messages are waiting to be read")]
    BufferFull(usize),
}

impl ClientError {
    /// The JSON-RPC error code, if the server gave one.
    pub fn code(&self) -> Option<i64> {
        match self {
            Self::Rpc(error) => Some(error.code),
            _ => None,
        }
    }
}

/// One connection to a Wire server. Request ids are `req-1`, `req-2`, and so on.
#[derive(Debug)]
pub struct Client<T> {
    transport: T,
    last_id: u64,
    /// What arrived while a response was awaited, in order.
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
        self.start("prompt", json!({"user_input": to_value(input)?}))
            .await
    }

    /// Adds input to the running turn.
    pub async fn steer(&mut self, input: impl Serialize) -> Result<(), ClientError> {
        self.call::<Value>("steer", json!({"user_input": to_value(input)?}))
            .await
            .map(drop)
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
        Ok(self
            .call::<Value>("set_plan_mode", json!({"enabled": enabled}))
            .await?["plan_mode"]
            == true)
    }

    /// Cancels the running turn or replay, whose own reply follows.
    pub async fn cancel(&mut self) -> Result<(), ClientError> {
        self.call::<Value>("cancel", json!({})).await.map(drop)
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
        self.transport
            .send(message::request(&id, method, to_value(params)?))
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
        let mut checked = 0;
        loop {
            let found = self
                .kept
                .range(checked..)
                .position(|message| message.answers(id));
            if let Some(Message::Response { outcome, .. }) =
                found.and_then(|at| self.kept.remove(checked + at))
            {
                return typed(outcome?);
            }
            checked = self.kept.len();
            if checked >= self.buffer_limit {
                return Err(ClientError::BufferFull(checked));
            }
            let message = self.receive().await?;
            self.kept.push_back(message);
        }
    }

    /// Answers the server's request `id` with a result.
    pub async fn respond(&mut self, id: &str, result: impl Serialize) -> Result<(), ClientError> {
        Ok(self
            .transport
            .send(message::response(id, &Ok(to_value(result)?)))
            .await?)
    }

    /// Answers the server's request `id` with an error.
    pub async fn respond_with_error(
        &mut self,
        id: &str,
        error: RpcError,
    ) -> Result<(), ClientError> {
        Ok(self
            .transport
            .send(message::response(id, &Err(error)))
            .await?)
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
            let message = self.next_message().await?;
            if let (true, Message::Response { outcome, .. }) = (message.answers(id), &message) {
                return typed(outcome.clone()?);
            }
            match (on_message(&message), message) {
                (Some(result), Message::Request { id, .. }) => self.respond(&id, result).await?,
                (None, Message::Request { id, .. }) => {
                    self.respond_with_error(
                        &id,
                        RpcError::internal("The client does not answer this request."),
                    )
                    .await?
                }
                _ => {}
            }
        }
    }

    async fn receive(&mut self) -> Result<Message, ClientError> {
        Message::decode(&self.receive_json().await?)
    }

    async fn receive_json(&mut self) -> Result<Value, ClientError> {
        loop {
            let line = self.transport.receive().await?.ok_or(ClientError::Closed)?;
            if !line.is_empty() {
                return serde_json::from_str(&line).map_err(|error| {
                    ClientError::Malformed(format!("{error}: {}", crate::text::clip(&line, 200)))
                });
            }
        }
    }
}

fn to_value(value: impl Serialize) -> io::Result<Value> {
    Ok(serde_json::to_value(value)?)
}

fn typed<R: DeserializeOwned>(result: Value) -> Result<R, ClientError> {
    serde_json::from_value(result).map_err(|error| ClientError::Malformed(error.to_string()))
}
