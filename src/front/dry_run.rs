//! The gate for `wireward check`. Hooks run, but nobody is asked and nothing is logged.

use std::path::Path;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::call::ToolCall;
use crate::config::{Config, Home};
use crate::engine::EngineTraits;
use crate::gate::{CallerLink, Gate, GateEvent, GateOptions};
use crate::hooks::HookReport;
use crate::policy::{Decision, Ruling, Veto, decide};
use crate::wire::hook::{HookContext, HookRequest, PRE_TOOL_USE};

pub(crate) struct DryRun {
    gate: Gate,
}

pub(crate) struct DryRunResult {
    pub decision: Decision,
    pub reports: Vec<HookReport>,
}

impl DryRun {
    pub fn new(config: Config, home: &Home, work_dir: &Path, options: GateOptions) -> Self {
        Self {
            gate: Gate::new(config, home, work_dir, "wireward-check", options),
        }
    }

    pub fn context(&self) -> &HookContext {
        &self.gate.context
    }

    pub fn config_fingerprint(&self) -> &str {
        &self.gate.config_fingerprint
    }

    pub fn config_veto(&self) -> Option<Veto> {
        self.gate.config_veto()
    }

    /// Lists each effect of a call with its own ruling.
    pub fn explain(&self, call: &ToolCall, engine: EngineTraits) -> Vec<(String, Ruling)> {
        self.gate.explain(call, engine)
    }

    /// Decides on a request as far as the config alone can, for a call that `engine` would run.
    pub async fn examine(&self, request: HookRequest, engine: EngineTraits) -> DryRunResult {
        // The receiver is dropped at once, so the gate's records go nowhere.
        let (messages, _) = mpsc::channel(1);
        let link = CallerLink {
            messages,
            can_ask_client: false,
            call_id: None,
            withdrawn: CancellationToken::new(),
        };
        let mut event = GateEvent::new(request, engine);
        let mut examination = self.gate.examine(&mut event, &link).await;
        if event.request.event == PRE_TOOL_USE {
            self.gate
                .add_sandbox(
                    &mut examination.facts,
                    || ToolCall::from_hook(&event.request),
                    engine,
                    &link,
                )
                .await;
        }
        // The plugins' queues are bounded, and a full one would fail a later call.
        self.gate.plugins().take_mail();
        DryRunResult {
            decision: decide(&examination.facts),
            reports: examination.reports,
        }
    }
}
