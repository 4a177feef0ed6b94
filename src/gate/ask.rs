//! Getting one logged yes or no. Every kind of question goes through [`Gate::ask`].

use std::borrow::Cow;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Gate;
use super::link::{CallerLink, GateMessage};
use crate::approval::{Channel, DEFAULT_TIMEOUT, Reply, Request};
use crate::config::MATCH_TIME_LIMIT;
use crate::engine::{EngineTraits, HookEvent};
use crate::hooks::permission_answer;
use crate::os::threads::{lock, run_within};
use crate::policy::session_approval::SessionApproval;
use crate::policy::{
    Action, Decider, Decision, Facts, PermissionAnswer, PersonsAnswer, Whom, decide,
};
use crate::runlog::entry::{ApprovalDecided, ApprovalOutcome, ApprovalRequested, Entry};
use crate::wire::approval::{ApprovalChoice, ApprovalResponse};
use crate::wire::hook::PERMISSION_REQUEST;
use crate::wire::message::RpcResult;
use crate::wire::server_request::ServerRequest;

/// One question, in the forms that the client and the other channels take.
pub(super) struct Question {
    pub for_channel: Request,
    pub for_client: ServerRequest,
    pub engine: EngineTraits,
    /// Whether the engine has asked, and sends the ApprovalResponse event itself.
    pub engine_sends_response: bool,
    /// When the engine stops waiting, if it ever does.
    pub deadline: Option<Instant>,
}

pub(super) struct Answer {
    pub decision: Decision,
    /// What an engine that has asked is told.
    pub for_engine: RpcResult,
}

/// What came of asking, beside the facts.
#[derive(Default)]
struct ClientsPart {
    /// What an `approve_for_session` would cover, if it may cover anything.
    session_approval: Option<SessionApproval>,
    /// What the client sent, if it was asked and has answered.
    result: Option<RpcResult>,
}

impl Gate {
    /// Asks whomever the decision names, until it is an allow or a block.
    pub(super) async fn ask(
        &self,
        question: Question,
        mut facts: Facts,
        link: &CallerLink,
    ) -> Answer {
        link.record(requested_entry(&question.for_channel)).await;
        let mut client = ClientsPart::default();
        let mut decision = decide(&facts);
        while let Action::Ask(whom) = decision.action {
            match whom {
                Whom::SessionApprovals => {
                    client.session_approval = self.session_approval(&question, &facts, link).await;
                    let approved = lock(&self.options.session_approvals);
                    let approval = client.session_approval.as_ref();
                    facts.is_approved_for_session =
                        Some(approval.is_some_and(|own| approved.contains(&own.key)));
                }
                Whom::PermissionHooks => {
                    let answer = self.run_permission_hooks(&question, link).await;
                    facts.permission_hooks = Some(answer);
                }
                Whom::Person => {
                    facts.persons_answer = Some(self.ask_person(&question, &mut client, link).await)
                }
            }
            decision = decide(&facts);
        }
        if let (Some(channel), Some(_)) = (&self.options.channel, &facts.persons_answer) {
            channel.settled(&question.for_channel.id, &(&decision).into());
        }
        // A cancel that cuts the matching of rules short shows as a veto.
        if link.is_withdrawn() && decision.by == Decider::Veto {
            decision.by = Decider::Cancel;
        }
        link.record(decided_entry(&question.for_channel, &decision))
            .await;
        let for_engine = self.respond(&question, &decision, client, link).await;
        Answer {
            decision,
            for_engine,
        }
    }

    /// Works out what an `approve_for_session` of the call would cover. With `None`, it covers no other call.
    async fn session_approval(
        &self,
        question: &Question,
        facts: &Facts,
        link: &CallerLink,
    ) -> Option<SessionApproval> {
        let call = facts.call.clone()?;
        let action = question.for_client.approval_subject().action;
        let workspace = self.workspace(question.engine);
        let reach = question.engine.command_approval;
        let resolve = move || SessionApproval::of(&call, &action, &workspace, reach);
        link.unless_withdrawn(run_within(MATCH_TIME_LIMIT, resolve))
            .await?
            .ok()
    }

    async fn run_permission_hooks(
        &self,
        question: &Question,
        link: &CallerLink,
    ) -> PermissionAnswer {
        let call = question.for_channel.call();
        let event = HookEvent {
            engine: question.engine,
            ..call.to_hook(PERMISSION_REQUEST, &self.context).into()
        };
        match permission_answer(&self.hooks.run(&event, link).await.reports) {
            // A yes counts for nothing if the project's files have changed meanwhile.
            PermissionAnswer::Approved(_) if self.config.veto().is_some() => {
                PermissionAnswer::Undecided
            }
            answer => answer,
        }
    }

    /// Waits until there is an answer, the time is up, or the question is withdrawn.
    async fn ask_person(
        &self,
        question: &Question,
        client: &mut ClientsPart,
        link: &CallerLink,
    ) -> PersonsAnswer {
        let channel = self.options.channel.as_deref();
        let by_default = channel.map_or(Duration::MAX, |_| DEFAULT_TIMEOUT);
        let mut limit = self.config.approvals.timeout.unwrap_or(by_default);
        if let Some(deadline) = question.deadline {
            limit = limit.min(deadline.saturating_duration_since(Instant::now()));
        }
        let asking = async {
            match channel {
                Some(channel) => ask_channel(channel, &question.for_channel).await,
                None if link.can_ask_client => self.ask_client(question, client, link).await,
                None => PersonsAnswer::Absent,
            }
        };
        match link.unless_withdrawn(timeout(limit, asking)).await {
            Some(Ok(answer)) => answer,
            Some(Err(_)) => PersonsAnswer::TimedOut(limit),
            None => PersonsAnswer::Withdrawn,
        }
    }

    async fn ask_client(
        &self,
        question: &Question,
        client: &mut ClientsPart,
        link: &CallerLink,
    ) -> PersonsAnswer {
        let mut request = question.for_client.clone();
        request.show_reason(&question.for_channel.reason);
        let session_key = client.session_approval.as_ref().map(|own| own.key.clone());
        client.result = link.ask_client(request, session_key).await;
        let by = Decider::CLIENT.to_owned();
        match client.result.as_ref().map(ApprovalResponse::from_answer) {
            None => PersonsAnswer::Unreachable("no client is there to answer".into()),
            Some(response) if response.approves() => PersonsAnswer::Approved { by },
            Some(response) if self.options.is_unattended => {
                PersonsAnswer::Unattended(response.feedback)
            }
            Some(ApprovalResponse { feedback, .. }) => PersonsAnswer::Rejected { by, feedback },
        }
    }

    /// Makes the engine's answer, and sends the client any ApprovalResponse that the engine will not.
    async fn respond(
        &self,
        question: &Question,
        decision: &Decision,
        client: ClientsPart,
        link: &CallerLink,
    ) -> RpcResult {
        let is_withdrawn = link.is_withdrawn();
        let (choice, feedback) = match decision.allows() {
            true => (ApprovalChoice::Approve, ""),
            // With feedback the model would carry on, and a cancelled turn must end.
            false if is_withdrawn => (ApprovalChoice::Reject, ""),
            false => (ApprovalChoice::Reject, decision.reason.as_str()),
        };
        let mut response = ApprovalResponse::new(&question.for_channel.id, choice, feedback);
        let ours = response.to_answer();
        let clients = client.result.as_ref().map(ApprovalResponse::from_answer);
        let is_for_session =
            clients.is_some_and(|own| own.choice == ApprovalChoice::ApproveForSession);
        // An engine that hears `approve_for_session` stops asking about every call with the same action.
        let covers_whole_action = client
            .session_approval
            .is_some_and(|own| !own.is_narrower_than_action);
        let is_kept_from_engine =
            is_for_session && (self.may_block_calls() || !covers_whole_action);
        if !question.engine_sends_response || is_kept_from_engine || is_withdrawn {
            if is_for_session {
                response.choice = ApprovalChoice::ApproveForSession;
            }
            link.send(GateMessage::ApprovalSettled {
                response,
                is_withdrawn,
            })
            .await;
        }
        client
            .result
            .filter(|_| !is_kept_from_engine)
            .unwrap_or(ours)
    }
}

async fn ask_channel(channel: &dyn Channel, request: &Request) -> PersonsAnswer {
    let (reply, answer) = Reply::new();
    channel.ask(request.clone(), reply);
    let dropped = |_| PersonsAnswer::Unreachable("the channel dropped the request".into());
    answer.await.unwrap_or_else(dropped)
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
        outcome: ApprovalOutcome::approve_if(decision.allows()),
        by: decision.by.name().into(),
        reason: decision.reason.clone(),
    })
}
