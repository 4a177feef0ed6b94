//! The second half of the gate: getting one decision on a call, and logging it once.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::examine::Finding;
use super::judges::{Circumstances, Judged};
use super::{Gate, Link, Note};
use crate::approval::preview::add_old_text;
use crate::approval::{Answer, DEFAULT_TIMEOUT, Decision, Reply, Request};
use crate::config::schema::OnUnreachable;
use crate::engine::Passage;
use crate::hooks::{Outcome as Said, Verdict};
use crate::os::threads::lock;
use crate::runlog::kind;
use crate::wire::hook::PERMISSION_REQUEST;
use crate::wire::message::Outcome;
use crate::wire::params::str_of;
use crate::wire::tool::Call;

/// A call that needs a yes.
pub(super) struct Approval<'a> {
    pub call: &'a Call,
    pub finding: &'a Finding,
    /// The `{type, payload}` that the client would be shown.
    pub params: Value,
    /// The engine sends the ApprovalResponse event itself.
    pub echoed: bool,
    /// When the engine stops waiting.
    pub deadline: Option<Instant>,
}

impl Gate {
    /// The decision, and the answer for an engine that asked.
    pub(super) async fn approve(&self, approval: Approval<'_>, link: &Link) -> (Decision, Outcome) {
        let Approval {
            call,
            finding,
            params,
            ..
        } = &approval;
        let asked_because = matches!(finding, Finding::AskedByHook(_) | Finding::AskedByRule(_))
            .then(|| finding.parts().1);
        let request = Request {
            id: str_of(&params["payload"], "id").to_owned(),
            session_id: self.origin.session_id.clone(),
            work_dir: self.origin.cwd.clone(),
            call_id: call.id.clone(),
            tool: call.tool.clone(),
            input: call.input.clone(),
            reason: asked_because.unwrap_or_default().to_owned(),
        };
        let record = json!({
            "id": request.id, "tool_call_id": call.id, "tool": call.tool, "input": call.input, "reason": request.reason,
        });
        link.record(kind::APPROVAL_REQUESTED, record).await;

        // `approve_for_session` never covers a call that a hook or a rule singles out.
        let action = (asked_because.is_none() && self.channel.is_none())
            .then(|| str_of(&params["payload"], "action").to_owned());
        let mut clients_answer = None;
        let decision = match self.decide_unasked(&approval, action.as_ref(), link).await {
            Some(decision) => decision,
            None => {
                let answer = async {
                    let Some(channel) = &self.channel else {
                        let mut params = params.clone();
                        if let Some(block) = params
                            .pointer_mut("/payload/display/0")
                            .filter(|_| !approval.echoed)
                        {
                            add_old_text(block, call, &self.work_dir);
                        }
                        let answer = link
                            .ask(&request.id, params, action)
                            .await
                            .ok_or("no client is there to answer")?;
                        return Ok(client_decision(clients_answer.insert(answer)));
                    };
                    let (reply, answer) = Reply::new();
                    channel.ask(request.clone(), reply);
                    answer
                        .await
                        .unwrap_or_else(|_| Err("the channel dropped the request".into()))
                };
                let decision = self.wait_for(answer, approval.deadline, link).await;
                self.channel
                    .iter()
                    .for_each(|channel| channel.settled(&request.id, &decision));
                decision
            }
        };
        let (outcome, feedback) = if decision.approved {
            ("approve", "")
        } else {
            ("reject", decision.reason.as_str())
        };
        let record = json!({
            "id": request.id, "tool_call_id": call.id, "tool": call.tool, "outcome": outcome, "by": decision.by,
            "reason": decision.reason,
        });
        link.record(kind::APPROVAL_DECIDED, record).await;

        let withdrawn = link.withdrawn.is_cancelled();
        let ours = json!({"request_id": request.id, "response": outcome, "feedback": if withdrawn { "" } else { feedback }});
        let for_session = matches!(&clients_answer, Some(Ok(result)) if result["response"] == "approve_for_session");
        // A guarded engine must go on asking, so we keep `approve_for_session` to ourselves.
        let kept_back = for_session && self.is_gated();
        if !approval.echoed || kept_back || withdrawn {
            let mut payload = ours.clone();
            if for_session {
                payload["response"] = "approve_for_session".into();
            }
            link.note(Note::Answered { payload, withdrawn }).await;
        }
        (
            decision,
            clients_answer.filter(|_| !kept_back).unwrap_or(Ok(ours)),
        )
    }

    /// Everything in the order of docs/approvals.md that comes before the channel.
    async fn decide_unasked(
        &self,
        approval: &Approval<'_>,
        action: Option<&String>,
        link: &Link,
    ) -> Option<Decision> {
        match approval.finding {
            Finding::Block(reason) => return Some(Decision::reject("hook", reason)),
            Finding::Denied(reason) => return Some(Decision::reject("rule", reason)),
            Finding::AskedByHook(_) => {}
            _ if self.chaos.is_on() => {
                return Some(Decision::approve("chaos", "Chaos mode is on."));
            }
            Finding::Approve(reason) => return Some(Decision::approve("rule", reason)),
            _ if action.is_some_and(|action| lock(&self.approved_actions).contains(action)) => {
                return Some(Decision::approve("client", "Approved for the session."));
            }
            Finding::Allow(_) | Finding::AskedByRule(_) => {}
        }
        let request = self
            .origin
            .request(PERMISSION_REQUEST, approval.call.hook_fields());
        let Judged {
            verdict, reports, ..
        } = self
            .run_hooks(&request, Circumstances::default(), link)
            .await;
        if let Verdict::Block(reason) = verdict {
            return Some(Decision::reject("hook", reason));
        }
        // One hook's yes does not stand for another that broke or wants a person.
        let in_doubt = reports
            .iter()
            .any(|report| matches!(report.outcome, Said::Failed(_) | Said::Ask(_)))
            || self.obstacle().is_some();
        let approving = reports
            .iter()
            .find(|report| matches!(report.outcome, Said::Approved(_)))
            .filter(|_| !in_doubt)?;
        Some(Decision::approve(
            "hook",
            format!(
                "`{}` ({}) {}",
                approving.name,
                approving.source,
                approving.reason()
            )
            .trim_end(),
        ))
    }

    async fn wait_for(
        &self,
        answer: impl Future<Output = Answer>,
        deadline: Option<Instant>,
        link: &Link,
    ) -> Decision {
        let configured = self
            .config
            .approvals
            .timeout
            .or(self.channel.as_ref().map(|_| DEFAULT_TIMEOUT));
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let limit = configured
            .into_iter()
            .chain(left)
            .min()
            .unwrap_or(Duration::MAX);
        match link
            .unless_withdrawn(tokio::time::timeout(limit, answer))
            .await
        {
            None => Decision::reject("cancel", "The request was withdrawn."),
            Some(Err(_)) => Decision::reject(
                "timeout",
                format!(
                    "Nobody approved the call in time: the request timed out after {:.0} s.",
                    limit.as_secs_f64()
                ),
            ),
            Some(Ok(Ok(decision))) => decision,
            Some(Ok(Err(cause))) => {
                let approved = self.config.approvals.on_unreachable == Some(OnUnreachable::Approve)
                    && (link.has_client || self.channel.is_some());
                Decision {
                    approved,
                    by: "unreachable".into(),
                    reason: format!("Nobody could be asked for approval: {cause}."),
                }
            }
        }
    }
}

fn client_decision(answer: &Outcome) -> Decision {
    match Passage::of_approval(answer) {
        Passage::Allow => Decision::approve("client", ""),
        Passage::Reject(feedback) | Passage::Block(feedback) => {
            Decision::reject("client", feedback)
        }
    }
}
