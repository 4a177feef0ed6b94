//! Getting one logged yes or no. Every kind of question goes through [`Gate::ask`].

use std::borrow::Cow;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Gate;
use super::answers::Reach;
use super::link::{CallerLink, GateMessage};
use super::question::Question;
use crate::approval::{Channel, DEFAULT_TIMEOUT, Reply, Request};
use crate::engine::HookEvent;
use crate::hooks::permission_answer;
use crate::policy::session_approval::SessionApproval;
use crate::policy::{
    Action, Decider, Decision, Facts, PermissionAnswer, PersonsAnswer, Whom, decide,
};
use crate::runlog::entry::{ApprovalDecided, ApprovalOutcome, ApprovalRequested, Entry};
use crate::wire::approval::{ApprovalChoice, ApprovalResponse, Lasting};
use crate::wire::hook::PERMISSION_REQUEST;
use crate::wire::message::RpcResult;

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
        mut question: Question,
        mut facts: Facts,
        link: &CallerLink,
    ) -> Answer {
        link.record(requested_entry(&question.for_channel)).await;
        let channel = self.channel();
        let (mut client, mut reach) = (ClientsPart::default(), Reach::default());
        let mut decision = decide(&facts);
        while let Action::Ask(whom) = decision.action {
            match whom {
                Whom::EarlierAnswers => {
                    reach = self.reach_of(&question, &facts, link).await;
                    client.session_approval.clone_from(&reach.for_session);
                    facts.earlier_answer = Some(self.earlier_answer(&reach));
                }
                Whom::PermissionHooks => {
                    facts.permission_hooks = Some(self.run_permission_hooks(&question, link).await)
                }
                Whom::Person => {
                    question.for_channel.offer = self.offer(&question, &reach, &facts);
                    facts.persons_answer = Some(
                        self.ask_person(&question, channel.as_deref(), &mut client, link)
                            .await,
                    );
                }
            }
            decision = decide(&facts);
        }
        let (grant, lasting) = self
            .keep_answer(&question, reach, &facts, &mut decision, link)
            .await;
        if let (Some(channel), Some(_)) = (channel, &facts.persons_answer) {
            channel.settled(&question.for_channel.id, &(&decision).into());
        }
        // The person may have set up a secret while the question was open.
        if facts.persons_answer.is_some() && decision.allows() {
            link.unless_withdrawn(self.learn_secrets()).await;
        }
        // A cancel that cuts the matching of rules short shows as a veto.
        if link.is_withdrawn() && decision.by == Decider::Veto {
            decision.by = Decider::Cancel;
        }
        link.record(Entry::ApprovalDecided(ApprovalDecided {
            grant,
            lasting,
            ..decided_record(&question, &decision)
        }))
        .await;
        let for_engine = self.respond(&question, &decision, client, link).await;
        Answer {
            decision,
            for_engine,
        }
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
            PermissionAnswer::Approved(_) if self.config().veto().is_some() => {
                PermissionAnswer::Undecided
            }
            answer => answer,
        }
    }

    /// Waits until there is an answer, the time is up, or the question is withdrawn.
    async fn ask_person(
        &self,
        question: &Question,
        channel: Option<&dyn Channel>,
        client: &mut ClientsPart,
        link: &CallerLink,
    ) -> PersonsAnswer {
        let by_default = channel.map_or(Duration::MAX, |_| DEFAULT_TIMEOUT);
        let mut limit = self.config().approvals.timeout.unwrap_or(by_default);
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
        if self.options.client_takes_offers {
            request.set_offer(&question.for_channel.offer);
        }
        // Without a key, a yes to another question cannot cover this one.
        let lasting = client
            .session_approval
            .as_ref()
            .filter(|_| question.for_channel.offer.session);
        let session_key = lasting.map(|own| own.key.clone());
        client.result = link.ask_client(request, session_key).await;
        let by = Decider::CLIENT.to_owned();
        match client.result.as_ref().map(ApprovalResponse::from_answer) {
            None => PersonsAnswer::Unreachable("no client is there to answer".into()),
            Some(response) if response.approves() => {
                // Any other client has not shown what "always" would cover.
                let is_unseen =
                    response.lasting() == Lasting::Always && !self.options.client_takes_offers;
                PersonsAnswer::Approved {
                    by,
                    lasting: if is_unseen {
                        Lasting::Once
                    } else {
                        response.lasting()
                    },
                }
            }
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
        let lasting = clients.map_or(Lasting::Once, |own| own.lasting());
        let is_for_session = lasting == Lasting::Session;
        // An engine that hears `approve_for_session` stops asking about every call with the same action.
        let covers_whole_action = client
            .session_approval
            .is_some_and(|own| !own.is_narrower_than_action);
        let is_kept_from_engine = lasting == Lasting::Always
            || (is_for_session && (self.may_block_calls() || !covers_whole_action));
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

fn decided_record(question: &Question, decision: &Decision) -> ApprovalDecided {
    let request = &question.for_channel;
    ApprovalDecided {
        id: request.id.clone(),
        tool_call_id: request.call_id.clone(),
        tool: request.tool.clone(),
        outcome: ApprovalOutcome::approve_if(decision.allows()),
        by: decision.by.name().into(),
        reason: decision.reason.clone(),
        by_person: Some(matches!(decision.by, Decider::Person(_))),
        grant: None,
        lasting: None,
        mid_command: question
            .limit
            .as_ref()
            .is_some_and(|limit| limit.is_mid_command),
    }
}
