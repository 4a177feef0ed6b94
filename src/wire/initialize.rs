//! The handshake: the parameters of `initialize`, and the part of its result that wireward changes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::json::null_as_default;

pub(crate) const PROTOCOL_VERSION: &str = "1.10";

/// The parameters of `initialize`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InitializeParams {
    /// The Wire version that the client speaks.
    pub protocol_version: String,
    /// Who is connecting.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<Peer>,
    /// What the client can show.
    #[serde(default, deserialize_with = "null_as_default")]
    pub capabilities: Capabilities,
    /// Tools that the client runs for the model.
    #[serde(default, deserialize_with = "null_as_default")]
    pub external_tools: Vec<ExternalTool>,
    /// Events that the client wants to judge.
    #[serde(default, deserialize_with = "null_as_default")]
    pub hooks: Vec<HookSubscription>,
}

impl Default for InitializeParams {
    fn default() -> Self {
        Self {
            protocol_version: PROTOCOL_VERSION.into(),
            client: None,
            capabilities: Capabilities::default(),
            external_tools: Vec::new(),
            hooks: Vec::new(),
        }
    }
}

/// The name and version of a client or a server.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Peer {
    /// The program's name.
    pub name: String,
    /// Its version, if it gives one.
    pub version: Option<String>,
}

impl Peer {
    /// A peer with a version.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            version: Some(version.into()),
        }
    }
}

/// What a client can show its user.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Capabilities {
    /// It answers `QuestionRequest`.
    pub supports_question: bool,
    /// The model may enter and leave plan mode.
    pub supports_plan_mode: bool,
}

/// A tool that the client runs when the model calls it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ExternalTool {
    /// The name that the model calls.
    pub name: String,
    /// What the model is told about it.
    pub description: String,
    /// A JSON Schema of its arguments.
    pub parameters: Map<String, Value>,
}

impl ExternalTool {
    /// A tool whose arguments fit the JSON Schema `parameters`.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        parameters: Map<String, Value>,
    ) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            parameters,
        }
    }
}

/// A client's own hook: it gets a `HookRequest` for each event that matches.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HookSubscription {
    /// Comes back as the request's `subscription_id`.
    pub id: String,
    /// Such as `PreToolUse`.
    pub event: String,
    /// A regex on the target; empty matches all.
    #[serde(default)]
    pub matcher: String,
    /// Seconds that the client has to answer.
    #[serde(default = "default_timeout")]
    pub timeout: i64,
}

impl HookSubscription {
    /// A subscription to every target of `event`, with 30 seconds to answer.
    pub fn new(id: impl Into<String>, event: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            event: event.into(),
            matcher: String::new(),
            timeout: default_timeout(),
        }
    }
}

fn default_timeout() -> i64 {
    30
}

/// The parameters of a client's `initialize`, both parsed and as they were written.
#[derive(Debug, Clone)]
pub(crate) struct Initialize {
    pub params: InitializeParams,
    /// This keeps the fields that we do not know, for an engine that speaks Wire itself.
    pub raw: Value,
}

impl Initialize {
    pub fn parse(raw: Value) -> serde_json::Result<Self> {
        Ok(Self {
            params: InitializeParams::deserialize(&raw)?,
            raw,
        })
    }

    /// Tells the engine that the client can show no question and no plan.
    pub fn clear_capabilities(&mut self) {
        self.params.capabilities = Capabilities::default();
        self.raw["capabilities"] = json!({});
    }
}

impl From<InitializeParams> for Initialize {
    fn from(params: InitializeParams) -> Self {
        Self {
            raw: json!(params),
            params,
        }
    }
}

/// Adds to the number of hooks that an engine's `initialize` result gives for each event.
pub(crate) fn add_hook_counts(result: &mut Value, counts: BTreeMap<String, u64>) {
    let Some(Value::Object(configured)) = result.pointer_mut("/hooks/configured") else {
        return;
    };
    for (event, count) in counts {
        let engines_own = configured.get(&event).and_then(Value::as_u64).unwrap_or(0);
        configured.insert(event, engines_own.saturating_add(count).into());
    }
}
