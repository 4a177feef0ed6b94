//! The first half of the gate: trust, hooks, plugins and rules. Nobody is asked here.

use std::time::Instant;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Gate, Link};
use crate::approval::rules;
use crate::config::schema::RuleAction;
use crate::hooks::{HookRequest, Outcome, Report, Verdict};
use crate::os::lock;
use crate::runlog::kind;
use crate::text::{clip, one_line};
use crate::wire::hook::{self, PRE_TOOL_USE};
use crate::wire::tool::Call;

pub(super) const WITHDRAWN: &str = "Cancelled before a verdict was reached.";

/// What the config makes of an event.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Finding {
    /// Nothing objects; the engine may still want an approval.
    Allow(String),
    /// An `allow` rule approves it.
    Approve(String),
    AskedByRule(String),
    AskedByHook(String),
    Denied(String),
    Block(String),
}

impl Finding {
    /// The word for it in the log and in `wireward check`, and the reason.
    pub fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Allow(reason) => ("allow", reason),
            Self::Approve(reason) => ("approve", reason),
            Self::AskedByRule(reason) | Self::AskedByHook(reason) => ("ask", reason),
            Self::Denied(reason) | Self::Block(reason) => ("block", reason),
        }
    }
}

/// What the engine adds to an event.
#[derive(Debug, Default)]
pub(crate) struct Circumstances {
    pub engine_hooks: usize,
    pub veto: Option<String>,
    /// Log the event even if no hook matches it.
    pub always_log: bool,
}

impl Gate {
    pub async fn examine(&self, request: &HookRequest, circumstances: Circumstances, link: &Link) -> Finding {
        let (verdict, reports, was_logged) = self.run_hooks(request, circumstances, link).await;
        let call = (request.event == PRE_TOOL_USE).then(|| Call::of(request));
        let finding = self.with_rules(verdict, call.as_ref());
        if hook::is_gate(&request.event) && !link.withdrawn.is_cancelled() {
            // `check --against` cannot ask a client's hooks again, so their part is left out of this record.
            let own: Vec<_> = reports.iter().filter(|report| report.kind != Report::CLIENT).cloned().collect();
            let of_config = if own.len() == reports.len() {
                finding.clone()
            } else {
                self.with_rules(Verdict::of(&request.event, &own), call.as_ref())
            };
            let (verdict, reason) = of_config.parts();
            let mut record =
                json!({"request_id": request.id, "event": request.event, "verdict": verdict, "reason": reason});
            if !was_logged {
                (record["target"], record["input_data"]) =
                    (request.target.as_str().into(), request.input_data.clone().into());
            }
            link.record(kind::GATE_CHECKED, record).await;
        }
        finding
    }

    fn with_rules(&self, verdict: Verdict, call: Option<&Call>) -> Finding {
        match (verdict, call.map(|call| self.rule_on(call))) {
            (Verdict::Block(reason), _) => Finding::Block(reason),
            (_, Some(denied @ Finding::Denied(_))) => denied,
            (Verdict::Ask(reason), _) => Finding::AskedByHook(reason),
            (Verdict::Allow(reason), None | Some(Finding::Allow(_))) => Finding::Allow(reason),
            (Verdict::Allow(_), Some(ruled)) => ruled,
        }
    }

    pub(super) fn rule_on(&self, call: &Call) -> Finding {
        let Some(rule) = rules::strictest(&self.config.rules, call, &self.work_dir) else {
            return Finding::Allow(String::new());
        };
        match rule.action {
            RuleAction::Deny => Finding::Denied(format!("Denied by the rule at {}.", rule.source)),
            RuleAction::Ask => Finding::AskedByRule(format!("The rule at {} asks for approval.", rule.source)),
            RuleAction::Allow => Finding::Approve(format!("Allowed by the rule at {}.", rule.source)),
        }
    }

    /// The verdict of every kind of hook, each one's report, and whether the event went into the log.
    pub(super) async fn run_hooks(
        &self,
        request: &HookRequest,
        circumstances: Circumstances,
        link: &Link,
    ) -> (Verdict, Vec<Report>, bool) {
        let (start, event, is_gate) = (Instant::now(), request.event.as_str(), hook::is_gate(&request.event));
        let obstacle = self.obstacle();
        let veto = obstacle.clone().filter(|_| is_gate).or(circumstances.veto);
        let mut selected = self.hooks.select(request);
        selected.retain(|selected| veto.is_none() && (obstacle.is_none() || selected.is_the_users()));
        let client_hooks: Vec<_> = lock(&self.client_hooks)
            .iter()
            .filter(|_| link.has_client && veto.is_none())
            .filter_map(|hook| hook.matches(request).map(|matched| (hook.clone(), matched)))
            .collect();
        let asks_plugins = event == PRE_TOOL_USE && veto.is_none() && self.plugins.have_a_say();
        let count = selected.len()
            + client_hooks.len()
            + if asks_plugins { self.plugins.count() } else { 0 }
            + circumstances.engine_hooks;
        if count == 0 && veto.is_none() && !circumstances.always_log {
            return (Verdict::of(event, &[]), Vec::new(), false);
        }

        let heading = json!({"event": event, "target": request.target});
        let with = |fields: Value| {
            heading
                .as_object()
                .into_iter()
                .chain(fields.as_object())
                .flatten()
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect()
        };
        let mut triggered: Value =
            with(json!({"hook_count": count, "request_id": request.id, "subscription_id": request.subscription_id}));
        triggered["input_data"] = self.loggable_input(request);
        link.record(kind::HOOK_TRIGGERED, triggered).await;
        if count > 0 {
            link.event("HookTriggered", with(json!({"hook_count": count}))).await;
        }
        let all = async {
            let plugins =
                async { if asks_plugins { self.plugins.judge(&Call::of(request)).await } else { Vec::new() } };
            let clients = join_all(client_hooks.into_iter().map(|(hook, matched)| hook.run(request, matched, link)));
            let (commands, plugins, clients) =
                tokio::join!(self.hooks.run_selected(request, selected), plugins, clients);
            commands.into_iter().chain(plugins).chain(clients).collect::<Vec<_>>()
        };
        let reports = link.unless_withdrawn(all).await;
        // Trust again: a call running beside this one may have rewritten the guard just before it started.
        let veto = veto.or_else(|| (is_gate && count > 0).then(|| self.obstacle()).flatten());
        let verdict = match (veto, &reports) {
            (Some(reason), _) => Verdict::Block(reason),
            (None, Some(reports)) => Verdict::of(event, reports),
            (None, None) if is_gate => Verdict::Block(WITHDRAWN.into()),
            (None, None) => Verdict::Allow(WITHDRAWN.into()),
        };
        let reports = reports.unwrap_or_default();
        for unheeded in reports.iter().filter(|report| {
            matches!(report.outcome, Outcome::Failed(_)) && !report.blocks(event) && report.kind != Report::CLIENT
        }) {
            tracing::warn!("{event}: {}", one_line(&clip(&unheeded.reason(), 500)));
        }

        let (blocks, duration_ms) = (matches!(verdict, Verdict::Block(_)), start.elapsed().as_millis() as u64);
        let resolved =
            |reason: &str| with(json!({"action": hook::action(blocks), "reason": reason, "duration_ms": duration_ms}));
        let mut record: Value = resolved(verdict.reason());
        (record["request_id"], record["hooks"]) =
            (request.id.as_str().into(), reports.iter().map(Report::to_json).collect());
        link.record(kind::HOOK_RESOLVED, record).await;
        if count > 0 && (blocks || circumstances.engine_hooks == 0) {
            link.event("HookResolved", resolved(if blocks { verdict.reason() } else { "" })).await;
        }
        (verdict, reports, true)
    }

    /// The log keeps no tool output that a plugin would have rewritten.
    fn loggable_input(&self, request: &HookRequest) -> Value {
        let mut input = request.input_data.clone();
        if request.event.starts_with("PostToolUse") && self.plugins.may_export("on_tool_result") {
            input.retain(|name, _| !matches!(name.as_str(), "tool_output" | "error"));
        }
        input.into()
    }
}
