//! The results that an engine must make itself when its program does not speak Wire.

use serde::Serialize;
use serde_json::{Value, json};

use crate::call::names::is_built_in;
use crate::wire::initialize::{ExternalTool, PROTOCOL_VERSION};
use crate::wire::message::{RpcError, RpcResult};

/// An engine's own reason to reject a tool, given the tools that it has accepted so far.
pub(super) type ToolValidator = fn(&ExternalTool, &[ExternalTool]) -> Option<&'static str>;

pub(super) const ACCEPT_EVERY_TOOL: ToolValidator = |_, _| None;

/// The client's tools that the model gets.
#[derive(Debug, Default)]
pub(super) struct ExternalTools {
    pub accepted: Vec<ExternalTool>,
    latest_offer: OfferResult,
}

/// The `external_tools` field of the result of `initialize`.
#[derive(Debug, Default, Serialize)]
struct OfferResult {
    accepted: Vec<String>,
    rejected: Vec<RejectedTool>,
}

#[derive(Debug, Serialize)]
struct RejectedTool {
    name: String,
    reason: &'static str,
}

impl ExternalTools {
    /// Adds to the tools of earlier handshakes, as Kimi does.
    pub fn offer(&mut self, offered: &[ExternalTool], reason_to_reject: ToolValidator) {
        self.latest_offer = OfferResult::default();
        for tool in offered {
            self.accepted.retain(|earlier| earlier.name != tool.name);
            let name = tool.name.clone();
            let rejection = if is_built_in(&name) {
                Some("conflicts with builtin tool")
            } else {
                reason_to_reject(tool, &self.accepted)
            };
            match rejection {
                Some(reason) => self
                    .latest_offer
                    .rejected
                    .push(RejectedTool { name, reason }),
                None => {
                    self.latest_offer.accepted.push(name);
                    self.accepted.push(tool.clone());
                }
            }
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.accepted.iter().any(|tool| tool.name == name)
    }
}

pub(super) fn initialize_result(tools: &ExternalTools, events: &[&str]) -> Value {
    let mut result = json!({
        "protocol_version": PROTOCOL_VERSION,
        "server": {"name": "wireward", "version": env!("CARGO_PKG_VERSION")},
        "slash_commands": [],
        "hooks": {"supported_events": events, "configured": {}},
        "capabilities": {"supports_question": true},
    });
    let offer = &tools.latest_offer;
    if !offer.accepted.is_empty() || !offer.rejected.is_empty() {
        result["external_tools"] = json!(offer);
    }
    result
}

pub(super) fn plan_mode_result(enabled: bool) -> RpcResult {
    Ok(json!({"status": "ok", "plan_mode": enabled}))
}

pub(super) fn no_history_to_replay() -> RpcResult {
    Err(RpcError::internal("this engine keeps no history to replay"))
}
