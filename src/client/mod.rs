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

mod connection;
mod error;
mod events;
pub(crate) mod fixture;
mod messages;
mod pattern;
mod transport;

pub use connection::Client;
pub(crate) use connection::typed;
pub use error::ClientError;
pub use events::{ContentPart, Event, FunctionCall, ReturnValue, TokenUsage};
pub use messages::{
    ApprovalRequest, InitializeResult, Message, PromptResult, Question, QuestionOption,
    QuestionRequest, ReplayResult, Request, Status, ToolCallRequest,
};
pub use transport::{ChildTransport, MemoryServer, MemoryTransport, Transport};

pub use crate::wire::initialize::{
    Capabilities, ExternalTool, HookSubscription, InitializeParams, Peer,
};
pub use crate::wire::message::RpcError;
