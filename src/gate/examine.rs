//! Gathering the facts about an event from the hooks, the rules and the sandbox. Nobody is asked here.
//!
//! A regex can be very slow, and resolving a path reads the disk. So both run on a thread of their own,
//! under a time limit.

use std::borrow::Cow;

use super::link::{CallerLink, WITHDRAWN};
use super::{Gate, masks};
use crate::call::ToolCall;
use crate::config::MATCH_TIME_LIMIT;
use crate::engine::{EngineTraits, HookEvent};
use crate::hooks::{HookKind, HookReport, verdict_of};
use crate::os::threads::run_within;
use crate::policy::{Facts, Veto, decide};
use crate::runlog::entry::{Entry, GateChecked};
use crate::wire::hook::{HookRequest, is_gate_event};

const BACKGROUND_AGENT_VETO: &str = "A background subagent would run without this session's guards. \
    Run it in the foreground: call Agent again without run_in_background.";

impl Gate {
    /// Runs the hooks and matches the rules. The facts hold nothing of the session, and each hook has a report.
    pub async fn examine(
        &self,
        event: &mut HookEvent,
        link: &CallerLink,
    ) -> (Facts, Vec<HookReport>) {
        if let (Some(call), None) = (&event.call, &event.veto) {
            event.veto = self.call_veto(call, event.engine);
        }
        if let Some(call) = event
            .call
            .clone()
            .filter(|call| masks::may_write_mask(call))
            && event.veto.is_none()
        {
            let (paths, redactor) = (self.paths(event.engine), self.config().redactor.clone());
            let check = move || masks::veto_overwrite(&call, &paths, &redactor);
            let checked = run_within(MATCH_TIME_LIMIT, check).await;
            event.veto = checked.unwrap_or_else(|cause| {
                Some(Veto(format!(
                    "The files that this call writes could not be checked: {cause}."
                )))
            });
        }
        let results = self.hooks.run(event, link).await;
        let mut facts = Facts {
            veto: results.veto,
            hooks: results.verdict,
            ..Facts::about(event.call.clone())
        };
        if facts.veto.is_none() {
            self.add_ruling(&mut facts, event.engine, link).await;
        }
        if is_gate_event(&event.request.event) && !link.is_withdrawn() {
            let checked =
                checked_entry(&event.request, &facts, &results.reports, results.is_logged);
            link.record(checked).await;
        }
        (facts, results.reports)
    }

    /// Says why a call must be refused before any hook or rule sees it, if it must.
    fn call_veto(&self, call: &ToolCall, engine: EngineTraits) -> Option<Veto> {
        let starts_background_agent = call.tool == "Agent" && call.runs_in_background();
        if starts_background_agent
            && !engine.hooks_reach_background_agents
            && self.may_block_calls()
        {
            return Some(Veto(BACKGROUND_AGENT_VETO.into()));
        }
        call.overlong_path().map(Veto)
    }

    /// If the rules cannot be checked, the call is vetoed.
    pub(super) async fn add_ruling(
        &self,
        facts: &mut Facts,
        engine: EngineTraits,
        link: &CallerLink,
    ) {
        let policy = self.config().policy.clone();
        let Some(call) = facts.call.clone().filter(|_| !policy.is_empty()) else {
            return;
        };
        // What is denied or asked about depends on whether there is a sandbox.
        if engine.can_be_confined {
            self.has_working_sandbox(link).await;
        }
        let workspace = self.workspace(engine);
        let matching = run_within(MATCH_TIME_LIMIT, move || policy.judge(&call, &workspace));
        match link.unless_withdrawn(matching).await {
            Some(Ok(ruling)) => facts.rules = ruling,
            Some(Err(cause)) => {
                let reason =
                    format!("The rules could not be checked, so this call is blocked: {cause}.");
                facts.veto = Some(Veto(reason));
            }
            None => facts.veto = Some(Veto(WITHDRAWN.into())),
        }
    }
}

/// Makes the record that `check --against` compares with. That command cannot ask a client's hooks
/// again, so their part is left out.
fn checked_entry<'a>(
    request: &'a HookRequest,
    facts: &Facts,
    reports: &[HookReport],
    is_request_logged: bool,
) -> Entry<'a> {
    let is_clients = |report: &HookReport| report.kind == HookKind::Client;
    let mut facts = Cow::Borrowed(facts);
    if reports.iter().any(is_clients) {
        let mut reports = reports.to_vec();
        reports.retain(|report| !is_clients(report));
        facts.to_mut().hooks = verdict_of(&request.event, &reports);
    }
    let decision = decide(&facts);
    Entry::GateChecked(GateChecked {
        request_id: request.id.clone(),
        event: request.event.clone(),
        verdict: decision.check_result(),
        by: Some(decision.checked_by()),
        reason: decision.reason,
        target: (!is_request_logged).then(|| request.target.clone()),
        input_data: (!is_request_logged).then_some(Cow::Borrowed(&request.input_data)),
    })
}
