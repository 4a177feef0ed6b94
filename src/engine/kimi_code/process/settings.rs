//! What the client has asked for. It outlives any one Kimi process.

use std::collections::BTreeSet;

use crate::engine::interface::EngineRequest;
use crate::engine::kimi_code::tools::names;
use crate::engine::kimi_code::turn::UnsentMessages;
use crate::engine::wire_results::ExternalTools;
use crate::wire::hook::PRE_TOOL_USE;
use crate::wire::initialize::{Capabilities, ExternalTool};

#[derive(Default)]
pub(crate) struct Settings {
    pub tools: ExternalTools,
    pub capabilities: Capabilities,
    pub plan_mode: bool,
    pub unsent: UnsentMessages,
    /// Kimi's id for the session, once an editor has been told that it is open.
    pub editors_session: Option<String>,
    pub at_start: StartSettings,
}

/// The settings that Kimi reads only when it starts, so that a change needs a new process.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct StartSettings {
    /// The hook events that the gate wants.
    pub events: BTreeSet<String>,
    /// The client's tools, sorted by name.
    pub tools: Vec<ExternalTool>,
    /// Whether chaos mode is on and nothing can stop a call, so that Kimi need not ask.
    pub may_stop_asking: bool,
}

impl Settings {
    pub fn new(plan_mode: bool) -> Self {
        Self {
            plan_mode,
            ..Self::default()
        }
    }

    /// Takes over the settings of a handshake. Other requests have none.
    pub fn apply(&mut self, request: &EngineRequest) {
        let EngineRequest::Initialize(handshake) = request else {
            return;
        };
        let params = &handshake.initialize.params;
        self.tools
            .offer(&params.external_tools, names::reason_to_reject);
        self.capabilities = params.capabilities.clone();
        let mut tools = self.tools.accepted.clone();
        tools.sort_by(|left, right| left.name.cmp(&right.name));
        self.at_start = StartSettings {
            events: handshake.events.clone(),
            tools,
            may_stop_asking: handshake.allows_auto_approval()
                && !handshake.events.contains(PRE_TOOL_USE),
        };
    }
}
