//! Why an engine cannot be used, or cannot go on.

use std::path::PathBuf;

/// An engine that cannot be used as asked.
#[derive(Debug, thiserror::Error)]
pub(crate) enum EngineError {
    #[error("--engine-cmd {0:?} is not a command: it is empty, or a quote is not closed")]
    BadCommand(String),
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
#[error("{0}")]
pub(super) struct EngineFailure(pub String);
