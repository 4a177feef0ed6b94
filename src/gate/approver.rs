//! Putting one call to a person, on the client or on another channel.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::link::CallerLink;
use crate::approval::{Channel, DEFAULT_TIMEOUT, Reply, Request};
use crate::config::schema::{ApprovalSettings, OnUnreachable};
use crate::os::threads::lock;
use crate::policy::{ChannelAnswer, Decider, Decision};
use crate::wire::approval::ApprovalResponse;
use crate::wire::message::RpcResult;
use crate::wire::server_request::ServerRequest;

pub(super) struct Approver {
    /// With `None`, the client is asked.
    channel: Option<Arc<dyn Channel>>,
    is_unattended: bool,
    timeout: Option<Duration>,
    pub approves_if_unreachable: bool,
    /// The keys of what the client has approved for the whole session.
    session_approvals: Mutex<BTreeSet<String>>,
}

/// One question, in the forms that the client and the other channels take.
pub(super) struct Question<'a> {
    pub for_channel: &'a Request,
    pub for_client: ServerRequest,
    pub session_key: Option<String>,
    /// When the engine stops waiting, if it ever does.
    pub deadline: Option<Instant>,
}

pub(super) struct Answer {
    pub channel: ChannelAnswer,
    /// What the client sent, if it was the client that answered.
    pub from_client: Option<RpcResult>,
}

impl From<ChannelAnswer> for Answer {
    fn from(channel: ChannelAnswer) -> Self {
        Self {
            channel,
            from_client: None,
        }
    }
}

impl Approver {
    pub fn new(
        settings: &ApprovalSettings,
        channel: Option<Arc<dyn Channel>>,
        session_approvals: BTreeSet<String>,
        is_unattended: bool,
    ) -> Self {
        let default_timeout = channel.is_some().then_some(DEFAULT_TIMEOUT);
        Self {
            channel,
            is_unattended,
            timeout: settings.timeout.or(default_timeout),
            approves_if_unreachable: settings.on_unreachable == Some(OnUnreachable::Approve),
            session_approvals: Mutex::new(session_approvals),
        }
    }

    pub fn asks_client(&self) -> bool {
        self.channel.is_none()
    }

    pub fn is_approved_for_session(&self, key: &str) -> bool {
        lock(&self.session_approvals).contains(key)
    }

    pub fn approve_for_session(&self, key: String) {
        lock(&self.session_approvals).insert(key);
    }

    /// Asks, and waits until there is an answer, the time is up, or the call is withdrawn.
    pub async fn ask(&self, question: Question<'_>, link: &CallerLink) -> Answer {
        let mut limit = self.timeout.unwrap_or(Duration::MAX);
        if let Some(deadline) = question.deadline {
            limit = limit.min(deadline.saturating_duration_since(Instant::now()));
        }
        let asking = async {
            match &self.channel {
                Some(channel) => ask_channel(&**channel, question.for_channel).await.into(),
                None => ask_client(question, self.is_unattended, link).await,
            }
        };
        match link.unless_withdrawn(timeout(limit, asking)).await {
            Some(Ok(answer)) => answer,
            Some(Err(_)) => ChannelAnswer::TimedOut(limit).into(),
            None => ChannelAnswer::Withdrawn.into(),
        }
    }

    /// Tells the channel how a request that it was asked has ended.
    pub fn report_settled(&self, request: &Request, decision: &Decision) {
        if let Some(channel) = &self.channel {
            channel.settled(&request.id, &decision.into());
        }
    }
}

async fn ask_channel(channel: &dyn Channel, request: &Request) -> ChannelAnswer {
    let (reply, answer) = Reply::new();
    channel.ask(request.clone(), reply);
    answer
        .await
        .unwrap_or_else(|_| ChannelAnswer::Unreachable("the channel dropped the request".into()))
}

async fn ask_client(question: Question<'_>, is_unattended: bool, link: &CallerLink) -> Answer {
    if !link.can_ask_client {
        return ChannelAnswer::Absent.into();
    }
    let Some(result) = link
        .ask_client(question.for_client, question.session_key)
        .await
    else {
        return ChannelAnswer::Unreachable("no client is there to answer".into()).into();
    };
    let response = ApprovalResponse::from_answer(&result);
    let by = Decider::CLIENT.to_owned();
    let channel = if response.approves() {
        ChannelAnswer::Approved { by }
    } else if is_unattended {
        ChannelAnswer::Unattended(response.feedback)
    } else {
        ChannelAnswer::Rejected {
            by,
            feedback: response.feedback,
        }
    };
    Answer {
        channel,
        from_client: Some(result),
    }
}
