//! The first half of the gate: trust, hooks, plugins and rules. Nobody is asked here.

use super::judges::{Circumstances, Judged};
use super::records::{GateChecked, Subject};
use super::{Gate, Link};
use crate::approval::rules;
use crate::config::schema::RuleAction;
use crate::hooks::{HookRequest, Report, Verdict};
use crate::runlog::kind;
use crate::wire::hook::{self, PRE_TOOL_USE};
use crate::wire::tool::Call;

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

impl Gate {
    pub async fn examine(
        &self,
        request: &HookRequest,
        circumstances: Circumstances,
        link: &Link,
    ) -> Finding {
        let Judged {
            verdict,
            mut reports,
            was_logged,
        } = self.run_hooks(request, circumstances, link).await;
        let call = (request.event == PRE_TOOL_USE && !self.config.rules.is_empty())
            .then(|| Call::of(request));
        let finding = self.with_rules(verdict, call.as_ref());
        if hook::is_gate(&request.event) && !link.withdrawn.is_cancelled() {
            // `check --against` cannot ask a client's hooks again, so their part is left out of this record.
            let client_took_part = reports
                .extract_if(.., |report| report.kind == Report::CLIENT)
                .count()
                > 0;
            let of_config = client_took_part
                .then(|| self.with_rules(Verdict::of(&request.event, &reports), call.as_ref()));
            let (verdict, reason) = of_config.as_ref().unwrap_or(&finding).parts();
            let subject = (!was_logged).then_some(Subject {
                target: &request.target,
                input_data: &request.input_data,
            });
            link.record(
                kind::GATE_CHECKED,
                GateChecked {
                    request_id: &request.id,
                    event: &request.event,
                    verdict,
                    reason,
                    subject,
                },
            )
            .await;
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
            RuleAction::Ask => {
                Finding::AskedByRule(format!("The rule at {} asks for approval.", rule.source))
            }
            RuleAction::Allow => {
                Finding::Approve(format!("Allowed by the rule at {}.", rule.source))
            }
        }
    }
}
