//! The two ways into the gate: an event, and an engine's own request for an approval.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::ask::Question;
use super::link::CallerLink;
use super::{Gate, held_files};
use crate::approval::Request;
use crate::approval::preview::replaced_text;
use crate::call::{ToolCall, approval_request, call_shown_in};
use crate::engine::{ClientAnswer, ClientRequest, EngineTraits, HookEvent, JudgedCall, Standing};
use crate::hooks::context_of;
use crate::os::threads::run_within;
use crate::policy::{Decision, Facts, Mode, Occasion, Verdict, Veto, decide};
use crate::runlog::entry::Entry;
use crate::wire::approval::{ApprovalChoice, ApprovalResponse};
use crate::wire::hook::USER_PROMPT_SUBMIT;

/// A call that waits for a person is rejected this long before the engine would stop waiting.
const DEADLINE_MARGIN: Duration = Duration::from_secs(5);
const SEARCH_TIME_LIMIT: Duration = Duration::from_secs(10);

impl Gate {
    /// Takes an event through the whole gate. The decision is an allow or a block.
    pub async fn judge(&self, mut event: HookEvent, link: &CallerLink) -> Decision {
        let engine = event.engine;
        let timeout = engine.decision_timeout;
        let deadline = timeout.map(|limit| Instant::now() + limit.saturating_sub(DEADLINE_MARGIN));
        let is_sessions_call = event.call.is_some() && event.occasion != Occasion::OutsideSession;
        if is_sessions_call
            && let Some(limit) = self.options.max_calls
            && self.call_count.fetch_add(1, Ordering::Relaxed) >= limit
        {
            let reason = format!("This run has used up its tool calls: --max-calls is {limit}.");
            event.veto = Some(Veto(reason));
        }

        if is_sessions_call || (link.can_ask_client && event.request.event == USER_PROMPT_SUBMIT) {
            self.learn_secrets(!is_sessions_call, link).await;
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
            let request = approval_request(&call, &self.paths(engine));
            let mut question =
                self.question_about(&call, ClientRequest::new(request, None), &facts, engine);
            question.deadline = deadline;
            // The future is boxed, because every decision would otherwise carry the size of this rare one.
            decision = Box::pin(self.ask(question, facts, link)).await.decision;
        }
        if let Some(path) = in_sandbox.private_path.filter(|_| decision.allows()) {
            self.open_to_kimi(path, link).await;
        }
        if let Some(coverage) = &self.options.coverage
            && is_sessions_call
            && decision.allows()
        {
            let making_way = held_files::make_way_for(call, self.paths(engine), coverage);
            link.unless_withdrawn(making_way).await;
        }
        decision
    }

    /// The whole project is searched once a turn. A search that takes too long goes on by itself.
    async fn learn_secrets(&self, is_new_turn: bool, link: &CallerLink) {
        let config = self.config.clone();
        let learn = move || {
            if is_new_turn {
                config.secret_files.learn_all()
            } else {
                config.secret_files.learn_nearby()
            }
        };
        link.unless_withdrawn(run_within(SEARCH_TIME_LIMIT, learn))
            .await;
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

    fn question_about(
        &self,
        call: &ToolCall,
        asked: ClientRequest,
        facts: &Facts,
        engine: EngineTraits,
    ) -> Question {
        // The log says why a call would be asked about, even if chaos mode then approves it.
        let mut without_chaos = facts.clone();
        without_chaos.asking.mode = Mode::Ask;
        let so_far = decide(&without_chaos);
        let paths = self.paths(engine);
        let folder = call.start_folder(&paths);
        let mut for_client = asked.request;
        // A request that Kimi has worded shows the old text already, and the other channels read it themselves.
        if !asked.engine_sends_response
            && self.options.channel.is_none()
            && decide(facts).asks()
            && let Some(text) = replaced_text(call, &paths)
        {
            for_client.set_replaced_text(text);
        }
        Question {
            for_channel: Request {
                id: for_client.id.clone(),
                session_id: self.context.session_id.clone(),
                work_dir: self.context.cwd.clone(),
                cwd: folder.to_string_lossy().into_owned(),
                call_id: call.id.clone(),
                tool: call.tool.clone(),
                input: call.input.clone(),
                reason: if so_far.asks() {
                    so_far.reason
                } else {
                    String::new()
                },
            },
            for_client,
            engine,
            engine_sends_response: asked.engine_sends_response,
            deadline: None,
        }
    }
}
