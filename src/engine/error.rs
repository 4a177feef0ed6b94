//! Why an engine cannot be used, or cannot go on.

use std::io;
use std::path::PathBuf;

use agent_client_protocol_schema::ProtocolVersion;

use crate::sandbox::SandboxError;
use crate::wire::message::RpcError;

/// An engine that cannot be used as asked.
#[derive(Debug, thiserror::Error)]
pub(crate) enum EngineError {
    #[error("--engine-cmd {0:?} is not a command: it is empty, or a quote is not closed")]
    BadCommand(String),
    #[error(
        "`{command} --version` does not say which Kimi it is: {cause}. Name it with --engine kimi-code or --engine kimi-cli"
    )]
    Probe { command: String, cause: io::Error },
    #[error("the script {} cannot be used: {cause}", path.display())]
    BadScript { path: PathBuf, cause: String },
    #[error("--script needs the script engine, but --engine names another")]
    ScriptForKimi,
    #[error("the {engine} engine cannot honour {flag}: {why}")]
    Flag {
        engine: &'static str,
        flag: &'static str,
        why: String,
    },
    #[error("the engine cannot use {what} {path:?}, because the path is not valid UTF-8")]
    PathNotUtf8 { what: &'static str, path: PathBuf },
}

/// Why a running engine can go no further, in whole sentences for the user.
#[derive(Debug, thiserror::Error)]
pub(crate) enum EngineFailure {
    #[error("The engine `{program}` cannot start: {cause}")]
    CannotStart { program: String, cause: io::Error },
    #[error("The engine cannot start in the sandbox: {0}.")]
    Sandbox(#[from] SandboxError),
    #[error("Kimi's commands cannot be put into the sandbox: {0}.")]
    Shim(io::Error),
    #[error("The hooks for Kimi cannot be set up: {0}")]
    Hooks(io::Error),
    #[error("{} cannot be read: {cause}", path.display())]
    SessionMapping { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Unusable(#[from] EngineError),
    #[error("Kimi Code refused the handshake: {0}")]
    Handshake(RpcError),
    #[error(
        "Kimi Code speaks version {0} of ACP, and wireward speaks version 1. Upgrade wireward."
    )]
    AcpVersion(ProtocolVersion),
    /// Kimi still runs, and has said no. Unlike the other failures, this one need not end the engine.
    #[error("{}", .0.message)]
    Refused(#[from] RpcError),
    #[error("{0}")]
    NoInterface(String),
    #[error(
        "wireward's hook has stopped working, and Kimi went on to {0} with no verdict. So Kimi was stopped."
    )]
    Unjudged(String),
    #[error("The engine has stopped reading its input.")]
    NotReading,
    #[error("The engine sent a message that cannot be read: {0}")]
    Unreadable(String),
    #[error("The engine ended unexpectedly ({status}).{}{said}", if said.is_empty() { "" } else { " " })]
    Exited { status: String, said: String },
}
