//! The payloads of the gate's records. They are on every verdict's path, so they are serialized without building a
//! tree.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::hooks::Report;

#[derive(Serialize)]
pub(super) struct HookTriggered<'a> {
    pub event: &'a str,
    pub target: &'a str,
    pub hook_count: usize,
    pub request_id: &'a str,
    pub subscription_id: &'a str,
    pub input_data: &'a Map<String, Value>,
}

#[derive(Serialize)]
pub(super) struct HookResolved<'a> {
    pub event: &'a str,
    pub target: &'a str,
    pub action: &'a str,
    pub reason: &'a str,
    pub duration_ms: u64,
    pub request_id: &'a str,
    pub hooks: Vec<HookOutcome<'a>>,
}

#[derive(Serialize)]
pub(super) struct HookOutcome<'a> {
    name: &'a str,
    kind: &'a str,
    source: &'a str,
    outcome: &'a str,
    reason: String,
    duration_ms: f64,
}

impl<'a> From<&'a Report> for HookOutcome<'a> {
    fn from(report: &'a Report) -> Self {
        let Report {
            name,
            kind,
            source,
            outcome,
            duration,
            ..
        } = report;
        Self {
            name,
            kind,
            source,
            outcome: outcome.parts().0,
            reason: report.reason(),
            duration_ms: duration.as_micros() as f64 / 1000.0,
        }
    }
}

#[derive(Serialize)]
pub(super) struct GateChecked<'a> {
    pub request_id: &'a str,
    pub event: &'a str,
    pub verdict: &'a str,
    pub reason: &'a str,
    /// Only where no `hook_triggered` record has it.
    #[serde(flatten)]
    pub subject: Option<Subject<'a>>,
}

#[derive(Serialize)]
pub(super) struct Subject<'a> {
    pub target: &'a str,
    pub input_data: &'a Map<String, Value>,
}
