//! The error of the typed client.

use std::io;

use crate::wire::message::RpcError;

/// What can go wrong for a [`Client`](super::Client).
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
