//! A client's own hook subscription. Unlike Kimi, we count its errors and its silence as failure.

use std::time::{Duration, Instant};

use super::link::CallerLink;
use crate::call::hook_payload::payload_for;
use crate::config::{MatchError, Matcher, OnError};
use crate::hooks::{HookKind, HookReport, Outcome};
use crate::wire::hook::{HookAction, HookRequest, HookResponse};
use crate::wire::initialize::HookSubscription;
use crate::wire::server_request::ServerRequest;

const MAX_TIMEOUT_SECONDS: i64 = 86400;

#[derive(Debug, Clone)]
pub(super) struct ClientHook {
    pub subscription: HookSubscription,
    matcher: Matcher,
}

/// A client's hook that an event selects.
pub(super) struct SelectedClientHook {
    subscription: HookSubscription,
    /// The name under which the target matched. A hook whose matcher failed is selected in order to fail.
    matched: Result<String, MatchError>,
}

impl ClientHook {
    pub fn new(subscription: HookSubscription) -> Self {
        Self {
            matcher: Matcher::of_event(&subscription.event, &subscription.matcher),
            subscription,
        }
    }

    /// The request's event must be the subscription's.
    pub async fn select(self, request: &HookRequest) -> Option<SelectedClientHook> {
        let found = self.matcher.find(&request.event, &request.target).await;
        let matched = found.transpose()?;
        Some(SelectedClientHook {
            subscription: self.subscription,
            matched,
        })
    }
}

impl SelectedClientHook {
    pub async fn run(self, request: &HookRequest, link: &CallerLink) -> HookReport {
        let start = Instant::now();
        let outcome = match &self.matched {
            Ok(name) => self.ask(request, name, link).await,
            Err(error) => Outcome::Failed(error.to_string()),
        };
        HookReport {
            name: self.subscription.id,
            kind: HookKind::Client,
            source: "subscribed in initialize".into(),
            outcome,
            context: String::new(),
            on_error: OnError::Block,
            duration: start.elapsed(),
        }
    }

    async fn ask(&self, request: &HookRequest, matched_name: &str, link: &CallerLink) -> Outcome {
        let mut for_client = HookRequest::new(&request.event, matched_name);
        for_client.subscription_id.clone_from(&self.subscription.id);
        for_client.input_data = payload_for(request, matched_name).into_owned();

        let wanted = self.subscription.timeout;
        let seconds = wanted.clamp(1, MAX_TIMEOUT_SECONDS).unsigned_abs();
        let answer = link.ask_client(ServerRequest::hook(&for_client), None);
        let result = match tokio::time::timeout(Duration::from_secs(seconds), answer).await {
            Ok(Some(Ok(result))) => result,
            Ok(Some(Err(error))) => {
                return Outcome::Failed(format!("it answered with an error: {error}"));
            }
            Ok(None) => return Outcome::Failed("the client's input has ended".into()),
            Err(_) => return Outcome::Failed(format!("timed out after {seconds} s")),
        };
        match HookResponse::read(&result) {
            Ok(response) if response.action == HookAction::Allow => {
                Outcome::Allowed(response.reason.into())
            }
            Ok(response) => Outcome::Refused(response.reason.into()),
            Err(cause) => Outcome::Failed(cause.to_string()),
        }
    }
}
