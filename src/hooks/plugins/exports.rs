//! The functions that a plugin may export, with what each takes and returns.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::text::clip;

/// The reason for which every gate blocks in a build that cannot run the config's plugins.
pub(crate) const MISSING_FEATURE: &str = "The config has [[plugins]], but this wireward was built without them, \
    so every gate blocks. Install it again, with `--features plugins` added to `cargo install`.";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Export {
    ToolCall,
    ToolResult,
    AgentEvent,
    SessionShutdown,
}

impl Export {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::ToolCall => "on_tool_call",
            Self::ToolResult => "on_tool_result",
            Self::AgentEvent => "on_agent_event",
            Self::SessionShutdown => "on_session_shutdown",
        }
    }
}

/// Why a plugin did not load or a call of it failed. The text reads on from "The plugin … failed:".
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[cfg_attr(not(feature = "plugins"), expect(dead_code))]
pub(crate) enum PluginFailure {
    #[cfg(not(feature = "plugins"))]
    #[error("{MISSING_FEATURE}")]
    NotBuiltIn,
    #[error("it does not load: {0}")]
    Load(String),
    #[error("it did not finish loading")]
    StillLoading,
    #[error("timed out waiting for its turn")]
    Busy,
    #[error("timed out after {0} s")]
    TimedOut(f64),
    #[error("it went past its memory limit of {0} MiB")]
    OutOfMemory(u64),
    /// This holds what the plugin or its runtime said.
    #[error("{0}")]
    Trapped(String),
    #[error("its output is not the expected JSON ({cause}): {output}")]
    BadOutput { cause: String, output: String },
}

/// What is known of a plugin once it has loaded.
#[derive(Debug, Clone, Default)]
pub(crate) struct PluginInfo {
    pub name: String,
    pub version: String,
    pub exports: Vec<Export>,
}

/// Returns the name of a plugin whose `init` gives none.
pub(super) fn default_name(module: &Path) -> String {
    let stem = module.file_stem().unwrap_or_default();
    stem.to_string_lossy().into_owned()
}

/// The input of an export. Its `event` field names the export.
#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(super) enum Input<'a> {
    ToolCall {
        tool_name: &'a str,
        tool_call_id: &'a str,
        input: &'a Value,
    },
    ToolResult {
        tool_name: &'a str,
        tool_call_id: &'a str,
        content: &'a str,
        is_error: bool,
    },
    SessionShutdown {
        reason: &'a str,
    },
}

/// The input of `on_agent_event`, whose `event` field is the type of a Wire event.
#[derive(Serialize)]
pub(super) struct AgentEventInput<'a, T: ?Sized> {
    pub event: &'a str,
    pub data: &'a T,
}

#[derive(Default, Deserialize)]
pub(super) struct ToolCallAnswer {
    pub block: Option<bool>,
    pub reason: Option<String>,
}

#[derive(Default, Deserialize)]
pub(super) struct ToolResultAnswer {
    pub content: Option<String>,
    pub is_error: Option<bool>,
}

/// A tool's result as a plugin sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolOutput {
    /// The tool's output.
    pub content: String,
    /// Whether the tool failed.
    pub is_error: bool,
}

/// Parses an export's output. A plugin that lacks the export has no output, and gives the default answer.
pub(super) fn parse_answer<T: DeserializeOwned + Default>(
    output: Option<String>,
) -> Result<T, PluginFailure> {
    let Some(output) = output else {
        return Ok(T::default());
    };
    // It is read as an object first, because serde would also fill a struct from a list.
    serde_json::from_str::<Map<String, Value>>(&output)
        .and_then(|object| serde_json::from_value(Value::Object(object)))
        .map_err(|error| PluginFailure::BadOutput {
            cause: error.to_string(),
            output: clip(&output, 200).into(),
        })
}
