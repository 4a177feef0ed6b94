//! Getting one logged yes or no for a call that needs an approval.

use std::borrow::Cow;

use tokio::time::Instant;

use super::approver::{Approver, Question};
use super::call_matcher::CallMatcher;
use super::event::GateEvent;
use super::hook_runner::HookRunner;
use super::link::{CallerLink, GateMessage};
use crate::approval::Request;
use crate::approval::preview::replaced_text;
use crate::call::ToolCall;
use crate::engine::EngineTraits;
use crate::hooks::permission_answer;
use crate::policy::session_approval::SessionApproval;
use crate::policy::{Action, Decider, Decision, Facts, PermissionAnswer, decide};
use crate::runlog::entry::{ApprovalDecided, ApprovalOutcome, ApprovalRequested, Entry};
use crate::wire::approval::{ApprovalChoice, ApprovalResponse};
use crate::wire::hook::{HookContext, PERMISSION_REQUEST};
use crate::wire::message::RpcResult;
use crate::wire::server_request::ServerRequest;

/// A call that needs an approval, with the facts that are known of it so far.
pub(super) struct Approval<'a> {
    pub call: &'a ToolCall,
    pub facts: Facts,
    /// The request that the client would be shown.
    pub request: ServerRequest,
    /// Whether the engine made the request, and sends the ApprovalResponse event itself.
    pub engine_sends_response: bool,
    /// When the engine stops waiting, if it ever does.
    pub deadline: Option<Instant>,
}

pub(super) struct ApprovalResult {
    pub decision: Decision,
    /// The answer for an engine that has asked.
    pub for_engine: RpcResult,
}

/// The parts of the gate that an approval uses.
pub(super) struct ApprovalFlow<'a> {
    pub context: &'a HookContext,
    pub hooks: &'a HookRunner,
    pub matcher: &'a CallMatcher,
    pub approver: &'a Approver,
    pub is_chaos_on: bool,
    /// Whether anything may stop a later call, so that the engine must go on asking.
    pub may_block_calls: bool,
    pub engine: EngineTraits,
    pub link: &'a CallerLink,
}

/// The decision, with what led to it.
struct Settled {
    decision: Decision,
    /// What the client sent, if it was asked and has answered.
    from_client: Option<RpcResult>,
    session_approval: Option<SessionApproval>,
}

impl ApprovalFlow<'_> {
    pub async fn run(self, approval: Approval<'_>) -> ApprovalResult {
        let engine_sends_response = approval.engine_sends_response;
        let request = self.channel_request(&approval);
        self.link.record(requested_entry(&request)).await;
        let mut settled = self.settle(approval, &request).await;
        // A cancel that cuts the matching of rules short shows as a veto.
        if self.link.is_withdrawn() && settled.decision.by == Decider::Veto {
            settled.decision.by = Decider::Cancel;
        }
        self.link
            .record(decided_entry(&request, &settled.decision))
            .await;
        self.respond(&request.id, settled, engine_sends_response)
            .await
    }

    fn channel_request(&self, approval: &Approval) -> Request {
        let call = approval.call;
        let so_far = decide(&approval.facts);
        let folder = call.start_folder(&self.matcher.paths(self.engine));
        Request {
            id: approval.request.id.clone(),
            session_id: self.context.session_id.clone(),
            work_dir: self.context.cwd.clone(),
            cwd: folder.to_string_lossy().into_owned(),
            call_id: call.id.clone(),
            tool: call.tool.clone(),
            input: call.input.clone(),
            reason: if so_far.action == Action::Ask {
                so_far.reason
            } else {
                String::new()
            },
        }
    }

    /// Gathers the remaining facts, the cheapest first, for as long as the decision is still to ask.
    async fn settle(&self, approval: Approval<'_>, request: &Request) -> Settled {
        let Approval {
            call,
            mut facts,
            request: mut for_client,
            engine_sends_response,
            deadline,
        } = approval;
        facts.is_chaos_on = self.is_chaos_on;
        facts.approves_if_unreachable = self.approver.approves_if_unreachable;

        let session_approval = self
            .session_approval(call, &for_client, &decide(&facts))
            .await;
        let session_key = session_approval
            .as_ref()
            .map(|approval| approval.key.clone());
        if let Some(key) = &session_key {
            facts.is_approved_for_session = self.approver.is_approved_for_session(key);
        }

        if decide(&facts).action == Action::Ask {
            facts.permission_hooks = Some(self.run_permission_hooks(call).await);
        }

        let mut from_client = None;
        if decide(&facts).action == Action::Ask {
            // A request that the engine has made shows the old text already.
            if !engine_sends_response
                && self.approver.asks_client()
                && let Some(text) = replaced_text(call, &self.matcher.paths(self.engine))
            {
                for_client.set_replaced_text(text);
            }
            if !request.reason.is_empty() {
                for_client.show_reason(&request.reason);
            }
            let question = Question {
                for_channel: request,
                for_client,
                session_key,
                deadline,
            };
            let answer = self.approver.ask(question, self.link).await;
            facts.channel = Some(answer.channel);
            from_client = answer.from_client;
            self.approver.report_settled(request, &decide(&facts));
        }
        Settled {
            decision: decide(&facts),
            from_client,
            session_approval,
        }
    }

    /// Only the client can approve for the session, and never a call that a hook or a rule has singled out.
    async fn session_approval(
        &self,
        call: &ToolCall,
        request: &ServerRequest,
        so_far: &Decision,
    ) -> Option<SessionApproval> {
        let is_ordinary_question = so_far.action == Action::Ask && so_far.by == Decider::Default;
        if !is_ordinary_question || !self.approver.asks_client() {
            return None;
        }
        let action = request.approval_subject().action;
        self.matcher
            .session_approval(call.clone(), action, self.engine, self.link)
            .await
    }

    async fn run_permission_hooks(&self, call: &ToolCall) -> PermissionAnswer {
        let event = GateEvent::new(call.to_hook(PERMISSION_REQUEST, self.context), self.engine);
        let answer = permission_answer(&self.hooks.run(&event, self.link).await.reports);
        // A yes counts for nothing if the project's files have changed meanwhile.
        if matches!(answer, PermissionAnswer::Approved(_)) && self.hooks.config_veto().is_some() {
            return PermissionAnswer::Undecided;
        }
        answer
    }

    /// Makes the engine's answer, and sends the client any ApprovalResponse that the engine will not.
    async fn respond(
        &self,
        request_id: &str,
        settled: Settled,
        engine_sends_response: bool,
    ) -> ApprovalResult {
        let is_withdrawn = self.link.is_withdrawn();
        let ours = approval_response(request_id, &settled.decision, is_withdrawn);
        let clients_choice = settled
            .from_client
            .as_ref()
            .map(|answer| ApprovalResponse::from_answer(answer).choice);
        let is_for_session = clients_choice == Some(ApprovalChoice::ApproveForSession);
        // An engine that hears `approve_for_session` stops asking about every call with the same action.
        let covers_whole_action = settled
            .session_approval
            .is_some_and(|approval| !approval.is_narrower_than_action);
        let is_kept_from_engine = is_for_session && (self.may_block_calls || !covers_whole_action);

        if !engine_sends_response || is_kept_from_engine || is_withdrawn {
            let mut response = ours.clone();
            if is_for_session {
                response.choice = ApprovalChoice::ApproveForSession;
            }
            self.link
                .send(GateMessage::ApprovalSettled {
                    response,
                    is_withdrawn,
                })
                .await;
        }
        let for_engine = match settled.from_client {
            Some(answer) if !is_kept_from_engine => answer,
            _ => ours.to_answer(),
        };
        ApprovalResult {
            decision: settled.decision,
            for_engine,
        }
    }
}

fn approval_response(
    request_id: &str,
    decision: &Decision,
    is_withdrawn: bool,
) -> ApprovalResponse {
    if decision.allows() {
        return ApprovalResponse::new(request_id, ApprovalChoice::Approve, "");
    }
    // With feedback the model would carry on, and a cancelled turn must end.
    let feedback = if is_withdrawn { "" } else { &decision.reason };
    ApprovalResponse::new(request_id, ApprovalChoice::Reject, feedback)
}

fn requested_entry(request: &Request) -> Entry<'_> {
    Entry::ApprovalRequested(ApprovalRequested {
        id: request.id.clone(),
        tool_call_id: request.call_id.clone(),
        tool: request.tool.clone(),
        input: Cow::Borrowed(&request.input),
        reason: request.reason.clone(),
    })
}

fn decided_entry(request: &Request, decision: &Decision) -> Entry<'static> {
    Entry::ApprovalDecided(ApprovalDecided {
        id: request.id.clone(),
        tool_call_id: request.call_id.clone(),
        tool: request.tool.clone(),
        outcome: if decision.allows() {
            ApprovalOutcome::Approve
        } else {
            ApprovalOutcome::Reject
        },
        by: decision.by.name().into(),
        reason: decision.reason.clone(),
    })
}
