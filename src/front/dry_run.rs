//! The gate for `wireward check`. Hooks run, but nobody is asked and nothing is logged.

use std::path::Path;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::engine::HookEvent;
use crate::gate::{CallerLink, ConfigSnapshot, Gate, GateOptions};
use crate::hooks::HookReport;
use crate::policy::{Decision, decide};

pub(crate) struct DryRun {
    pub gate: Gate,
}

impl DryRun {
    pub fn new(config: ConfigSnapshot, work_dir: &Path, options: GateOptions) -> Self {
        Self {
            gate: Gate::new(config, work_dir, "wireward-check", options),
        }
    }

    /// Decides on an event as far as the config alone can, and says what each hook did.
    pub async fn examine(&self, mut event: HookEvent) -> (Decision, Vec<HookReport>) {
        // The receiver is dropped at once, so the gate's records go nowhere.
        let (messages, _) = mpsc::channel(1);
        let link = CallerLink {
            messages,
            can_ask_client: false,
            call_id: None,
            withdrawn: CancellationToken::new(),
        };
        let (mut facts, reports) = self.gate.examine(&mut event, &link).await;
        self.gate.add_sandbox(&mut facts, event.engine, &link).await;
        // The plugins' queues are bounded, and a full one would fail a later call.
        self.gate.plugins().take_mail();
        (decide(&facts), reports)
    }
}
