//! The two ways into the gate: an event, and an engine's own request for an approval.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::link::CallerLink;
use super::{Gate, held_files};
use crate::call::{approval_request, call_shown_in};
use crate::engine::{ClientAnswer, ClientRequest, EngineTraits, HookEvent, JudgedCall, Standing};
use crate::hooks::context_of;
use crate::policy::{Decision, Facts, Occasion, Verdict, Veto, decide};
use crate::runlog::entry::Entry;
use crate::wire::approval::{ApprovalChoice, ApprovalResponse};
use crate::wire::hook::{USER_PROMPT_SUBMIT, is_gate_event};

/// A call that waits for a person is rejected this long before the engine would stop waiting.
const DEADLINE_MARGIN: Duration = Duration::from_secs(5);

impl Gate {
    /// Takes an event through the whole gate. The decision is an allow or a block.
    pub async fn judge(&self, mut event: HookEvent, link: &CallerLink) -> Decision {
        let engine = event.engine;
        let timeout = engine.decision_timeout;
        let deadline = timeout.map(|limit| Instant::now() + limit.saturating_sub(DEADLINE_MARGIN));
        if is_gate_event(&event.request.event)
            && let Some(changed) = self.take_up_trusted_config()
        {
            link.record(changed).await;
        }
        let is_sessions_call = event.call.is_some() && event.occasion != Occasion::OutsideSession;
        if is_sessions_call
            && let Some(limit) = self.options.max_calls
            && self.call_count.fetch_add(1, Ordering::Relaxed) >= limit
        {
            let reason = format!("This run has used up its tool calls: --max-calls is {limit}.");
            event.veto = Some(Veto(reason));
        }

        if is_sessions_call {
            link.unless_withdrawn(self.learn_secrets()).await;
        }
        let (mut facts, reports) = self.examine(&mut event, link).await;
        let in_sandbox = self.check_sandbox(&mut facts, engine, link).await;
        if let Some(record) = in_sandbox.record {
            link.record(Entry::Sandbox(record)).await;
        }
        // Whoever starts a turn must learn at once that it has no sandbox.
        if event.request.event == USER_PROMPT_SUBMIT {
            self.has_working_sandbox(link).await;
        }
        facts.occasion = event.occasion;
        facts.asking = self.asking();
        let mut decision = decide(&facts);
        let Some(call) = event.call else {
            decision.context = context_of(&reports);
            return decision;
        };

        if decision.is_approval {
            let request = || ClientRequest::new(approval_request(&call, &self.paths(engine)), None);
            let mut question = match in_sandbox.requested {
                Some(limit) => self.question_at(limit, &call.id, &facts, engine),
                None => self.question_about(&call, request(), &facts, engine),
            };
            question.deadline = deadline;
            // The future is boxed, because every decision would otherwise carry the size of this rare one.
            decision = Box::pin(self.ask(question, facts, link)).await.decision;
        }
        if decision.allows() && engine.can_be_confined && call.command_line().is_none() {
            self.open_to_kimi(in_sandbox.private_path, link).await;
        }
        if let Some(coverage) = self.coverage()
            && is_sessions_call
            && decision.allows()
        {
            let making_way = held_files::make_way_for(call, self.paths(engine), coverage);
            link.unless_withdrawn(making_way).await;
        }
        decision
    }

    /// Answers an engine's ApprovalRequest. One call asks once, and a call that was blocked stays blocked.
    pub async fn answer_approval_request(
        &self,
        mut asked: ClientRequest,
        engine: EngineTraits,
        link: &CallerLink,
    ) -> ClientAnswer {
        let (call, standing) = match asked.judged.take() {
            Some(JudgedCall { call, standing }) => (call, Some(standing)),
            None => (
                Arc::new(call_shown_in(&asked.request.approval_subject())),
                None,
            ),
        };
        let mut facts = Facts::about(Some(call.clone()));
        match standing {
            Some(Standing::Approved) => {
                let approval =
                    ApprovalResponse::new(&asked.request.id, ApprovalChoice::Approve, "");
                return approval.to_answer().into();
            }
            Some(Standing::Blocked(reason)) => facts.hooks = Verdict::Block(reason),
            Some(Standing::Passed) => self.add_ruling(&mut facts, engine, link).await,
            // The call has slipped past PreToolUse, so it is examined now, on what the request shows of it.
            None if self.wants_calls() => {
                let occasion = Occasion::ApprovalRequest;
                let mut event = HookEvent::before(call.clone(), &self.context, engine, occasion);
                (facts, _) = self.examine(&mut event, link).await;
            }
            None => {}
        }
        self.add_sandbox(&mut facts, engine, link).await;
        facts.occasion = Occasion::ApprovalRequest;
        facts.asking = self.asking();
        let question = self.question_about(&call, asked, &facts, engine);
        let answer = self.ask(question, facts, link).await;
        ClientAnswer {
            result: answer.for_engine,
            permit: answer.decision.permit,
        }
    }
}
