//! Running every kind of hook on one event at once: commands, plugins and the client's own.

use std::borrow::Cow;
use std::time::Instant;

use futures_util::future::join_all;
use serde_json::json;

use super::records::{HookResolved, HookTriggered};
use super::{Gate, Link};
use crate::hooks::{HookRequest, Outcome, Report, Verdict};
use crate::os::threads::lock;
use crate::runlog::kind;
use crate::text::{clip, one_line};
use crate::wire::hook::{self, PRE_TOOL_USE};
use crate::wire::tool::Call;

const WITHDRAWN: &str = "Cancelled before a verdict was reached.";

/// What the engine adds to an event.
#[derive(Debug, Default)]
pub(crate) struct Circumstances {
    pub engine_hooks: usize,
    pub veto: Option<String>,
    /// Log the event even if no hook matches it.
    pub always_log: bool,
}

pub(super) struct Judged {
    pub verdict: Verdict,
    pub reports: Vec<Report>,
    /// The event has a `hook_triggered` record.
    pub was_logged: bool,
}

impl Gate {
    pub(super) async fn run_hooks(
        &self,
        request: &HookRequest,
        circumstances: Circumstances,
        link: &Link,
    ) -> Judged {
        let (start, event, is_gate) = (
            Instant::now(),
            request.event.as_str(),
            hook::is_gate(&request.event),
        );
        let obstacle = self.obstacle();
        let veto = obstacle.clone().filter(|_| is_gate).or(circumstances.veto);
        let mut commands = self.hooks.select(request);
        commands
            .retain(|selected| veto.is_none() && (obstacle.is_none() || selected.is_the_users()));
        let client_hooks: Vec<_> = lock(&self.client_hooks)
            .iter()
            .filter(|_| link.has_client && veto.is_none())
            .filter_map(|hook| hook.matches(request).map(|matched| (hook.clone(), matched)))
            .collect();
        let plugins = if event == PRE_TOOL_USE && veto.is_none() && self.plugins.have_a_say() {
            self.plugins.count()
        } else {
            0
        };
        let (runs_files, count) = (
            !commands.is_empty(),
            commands.len() + client_hooks.len() + plugins + circumstances.engine_hooks,
        );
        if count == 0 && veto.is_none() && !circumstances.always_log {
            return Judged {
                verdict: Verdict::of(event, &[]),
                reports: Vec::new(),
                was_logged: false,
            };
        }

        // The records are made while the hooks run, and the client hears of them before it is asked itself.
        let (commands, plugins, clients) = futures_util::future::join3(
            link.unless_withdrawn(self.hooks.run_selected(request, commands)),
            link.unless_withdrawn(async {
                if plugins > 0 {
                    self.plugins.judge(&Call::of(request)).await
                } else {
                    Vec::new()
                }
            }),
            async {
                self.report_start(request, count, link).await;
                link.unless_withdrawn(join_all(
                    client_hooks
                        .into_iter()
                        .map(|(hook, matched)| hook.run(request, matched, link)),
                ))
                .await
            },
        )
        .await;
        let reports: Vec<_> = [commands, plugins, clients]
            .into_iter()
            .flatten()
            .flatten()
            .collect();
        // Trust again: a call running beside this one may have rewritten a script just before it started.
        let verdict = match veto
            .or_else(|| (is_gate && runs_files).then(|| self.obstacle()).flatten())
        {
            Some(reason) => Verdict::Block(reason),
            None if link.withdrawn.is_cancelled() && is_gate => Verdict::Block(WITHDRAWN.into()),
            None if link.withdrawn.is_cancelled() => Verdict::Allow(WITHDRAWN.into()),
            None => Verdict::of(event, &reports),
        };
        let is_unheeded = |report: &&Report| {
            matches!(report.outcome, Outcome::Failed(_)) && !report.blocks(event)
        };
        for failed in reports
            .iter()
            .filter(is_unheeded)
            .filter(|report| report.kind != Report::CLIENT)
        {
            tracing::warn!("{event}: {}", one_line(&clip(&failed.reason(), 500)));
        }

        let (blocks, duration_ms) = (
            matches!(verdict, Verdict::Block(_)),
            start.elapsed().as_millis() as u64,
        );
        let (target, action, reason) = (&request.target, hook::action(blocks), verdict.reason());
        let hooks = reports.iter().map(Into::into).collect();
        link.record(
            kind::HOOK_RESOLVED,
            HookResolved {
                event,
                target,
                action,
                reason,
                duration_ms,
                request_id: &request.id,
                hooks,
            },
        )
        .await;
        if link.has_client && count > 0 && (blocks || circumstances.engine_hooks == 0) {
            let reason = if blocks { reason } else { "" };
            let payload = json!({
                "event": event, "target": target, "action": action, "reason": reason, "duration_ms": duration_ms,
            });
            link.event("HookResolved", payload).await;
        }
        Judged {
            verdict,
            reports,
            was_logged: true,
        }
    }

    async fn report_start(&self, request: &HookRequest, hook_count: usize, link: &Link) {
        let HookRequest {
            id,
            subscription_id,
            event,
            target,
            input_data,
        } = request;
        let mut input = Cow::Borrowed(input_data);
        // The log keeps no tool output that a plugin would have rewritten.
        if event.starts_with("PostToolUse") && self.plugins.may_export("on_tool_result") {
            input
                .to_mut()
                .retain(|name, _| !matches!(name.as_str(), "tool_output" | "error"));
        }
        link.record(
            kind::HOOK_TRIGGERED,
            HookTriggered {
                event,
                target,
                hook_count,
                request_id: id,
                subscription_id,
                input_data: &input,
            },
        )
        .await;
        if link.has_client && hook_count > 0 {
            link.event(
                "HookTriggered",
                json!({"event": event, "target": target, "hook_count": hook_count}),
            )
            .await;
        }
    }
}
