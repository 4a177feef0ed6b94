//! What the engines that do not speak Wire themselves have in common, and the stand-in for a missing Kimi.

use serde_json::{Value, json};

use super::{Action, Command, Commands, Died, Outlet, Output};
use crate::wire::event::RawEvent;
use crate::wire::hook::KIMI_CLI_EVENTS;
use crate::wire::message::{Outcome, RpcError};
use crate::wire::params::ExternalTool;
use crate::wire::{PROTOCOL_VERSION, tool};

/// The client's tools, sorted into those that the model gets and those that it does not.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct ExternalTools {
    pub accepted: Vec<ExternalTool>,
    /// The result's `external_tools` for the latest offer.
    report: Value,
}

impl ExternalTools {
    /// Adds to the tools of earlier handshakes, as Kimi does. `objection` is the engine's own test.
    pub fn offer(
        &mut self,
        offered: &[ExternalTool],
        objection: impl Fn(&ExternalTool, &[ExternalTool]) -> Option<&'static str>,
    ) {
        let (mut accepted, mut rejected) = (Vec::new(), Vec::new());
        for tool in offered {
            self.accepted.retain(|earlier| earlier.name != tool.name);
            let conflict = tool::known_names()
                .any(|name| name == tool.name)
                .then_some("conflicts with builtin tool");
            match conflict.or_else(|| objection(tool, &self.accepted)) {
                Some(reason) => rejected.push(json!({"name": tool.name, "reason": reason})),
                None => {
                    accepted.push(&tool.name);
                    self.accepted.push(tool.clone());
                }
            }
        }
        self.report = if offered.is_empty() {
            Value::Null
        } else {
            json!({"accepted": accepted, "rejected": rejected})
        };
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
    if !tools.report.is_null() {
        result["external_tools"] = tools.report.clone();
    }
    result
}

/// Sends the event that goes with a change of plan mode, and returns the reply.
pub(super) fn plan_mode_set(outlet: &mut Outlet, enabled: bool) -> Outcome {
    outlet.event(RawEvent::status(json!({"plan_mode": enabled})));
    Ok(json!({"status": "ok", "plan_mode": enabled}))
}

pub(super) fn no_replay() -> Outcome {
    Err(RpcError::internal("this engine keeps no history to replay"))
}

pub(super) async fn run_without_kimi(
    advice: &str,
    mut commands: Commands,
    outlet: &mut Outlet,
) -> Result<(), Died> {
    let mut tools = ExternalTools::default();
    while let Some(command) = commands.recv().await {
        let Command::Request(ticket, action) = command else {
            continue;
        };
        let outcome = match action {
            Action::Initialize(handshake) => {
                tools.offer(&handshake.params.external_tools, |_, _| None);
                Ok(initialize_result(&tools, KIMI_CLI_EVENTS))
            }
            _ => Err(RpcError::new(RpcError::NO_MODEL, advice)),
        };
        outlet.push(Output::Reply(ticket, outcome));
        outlet.drain().await;
    }
    Ok(())
}
