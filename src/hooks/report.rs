//! One hook's part in a verdict, and what the parts of all hooks come to. Nothing here does I/O.

use std::time::Duration;

use super::outcome::Outcome;
use crate::config::OnError;
use crate::os::clock::fractional_millis;
use crate::policy::{PermissionAnswer, Verdict};
use crate::runlog::entry::{HookRun, HookRunOutcome};
use crate::wire::hook::{PERMISSION_REQUEST, STOP, is_gate_event};

const NO_MATCHING_HOOK: &str = "No matching hook configured.";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum HookKind {
    Command,
    Plugin,
    /// A subscription of the client's own.
    Client,
}

impl HookKind {
    fn name(self) -> &'static str {
        match self {
            Self::Command => "hook",
            Self::Plugin => "plugin",
            Self::Client => "client hook",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct HookReport {
    /// The command, the plugin's name, or the id of the client's subscription.
    pub name: String,
    pub kind: HookKind,
    /// Where the hook is configured.
    pub source: String,
    pub outcome: Outcome,
    /// What the hook has printed for the model.
    pub context: String,
    pub on_error: OnError,
    pub duration: Duration,
}

impl HookReport {
    /// Words what the model and the user are told.
    pub fn reason(&self) -> String {
        let title = || format!("{} `{}` ({})", self.kind.name(), self.name, self.source);
        match &self.outcome {
            Outcome::Failed(cause) => format!("The {} failed: {cause}", title()),
            // kimi-cli ignores a Stop that is blocked with no reason.
            Outcome::Refused(reason) if reason.is_empty() => format!("Blocked by the {}.", title()),
            Outcome::Ask(reason) if reason.is_empty() => {
                format!("The {} asks for approval.", title())
            }
            Outcome::Allowed(reason)
            | Outcome::Approved(reason)
            | Outcome::Ask(reason)
            | Outcome::Refused(reason) => reason.clone(),
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.outcome, Outcome::Failed(_))
    }

    fn asks(&self) -> bool {
        matches!(self.outcome, Outcome::Ask(_))
    }

    pub fn blocks(&self, event: &str) -> bool {
        match self.outcome {
            Outcome::Refused(_) => {
                is_gate_event(event) || matches!(event, STOP | PERMISSION_REQUEST)
            }
            Outcome::Failed(_) => is_gate_event(event) && self.on_error == OnError::Block,
            Outcome::Allowed(_) | Outcome::Approved(_) | Outcome::Ask(_) => false,
        }
    }

    pub fn to_record(&self) -> HookRun {
        HookRun {
            name: self.name.clone(),
            kind: self.kind.name().into(),
            source: self.source.clone(),
            outcome: match self.outcome {
                Outcome::Allowed(_) | Outcome::Approved(_) => HookRunOutcome::Allowed,
                Outcome::Ask(_) => HookRunOutcome::Ask,
                Outcome::Refused(_) => HookRunOutcome::Refused,
                Outcome::Failed(_) => HookRunOutcome::Failed,
            },
            reason: self.reason(),
            duration_ms: fractional_millis(self.duration),
        }
    }
}

/// Combines the reports of one event. Any block wins, and then any ask.
pub(crate) fn verdict_of(event: &str, reports: &[HookReport]) -> Verdict {
    if let Some(blocking) = reports.iter().find(|report| report.blocks(event)) {
        return Verdict::Block(blocking.reason());
    }
    if is_gate_event(event)
        && let Some(asking) = reports.iter().find(|report| report.asks())
    {
        return Verdict::Ask(asking.reason());
    }
    if reports.is_empty() {
        return Verdict::Allow(NO_MATCHING_HOOK.into());
    }
    let first_reason = reports
        .iter()
        .map(HookReport::reason)
        .find(|reason| !reason.is_empty());
    Verdict::Allow(first_reason.unwrap_or_default())
}

/// Lists what the hooks that have no objection have printed for the model.
pub(crate) fn context_of(reports: &[HookReport]) -> Vec<String> {
    let has_context = |report: &&HookReport| {
        matches!(report.outcome, Outcome::Allowed(_) | Outcome::Approved(_))
            && !report.context.is_empty()
    };
    let with_context = reports.iter().filter(has_context);
    with_context.map(|report| report.context.clone()).collect()
}

/// Combines the reports of a PermissionRequest. One hook's yes does not stand for another that failed
/// or wants a person.
pub(crate) fn permission_answer(reports: &[HookReport]) -> PermissionAnswer {
    if let Verdict::Block(reason) = verdict_of(PERMISSION_REQUEST, reports) {
        return PermissionAnswer::Refused(reason);
    }
    if reports.iter().any(HookReport::asks) {
        return PermissionAnswer::AskPerson;
    }
    if reports.iter().any(HookReport::has_failed) {
        return PermissionAnswer::Undecided;
    }
    match reports
        .iter()
        .find(|report| matches!(report.outcome, Outcome::Approved(_)))
    {
        Some(report) => {
            let reason = format!("`{}` ({}) {}", report.name, report.source, report.reason());
            PermissionAnswer::Approved(reason.trim_end().into())
        }
        None => PermissionAnswer::Undecided,
    }
}
