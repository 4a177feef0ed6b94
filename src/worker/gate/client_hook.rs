//! A client's own hook subscription. Unlike Kimi, we count its errors and silence as failure.

use std::time::{Duration, Instant};

use serde_json::json;

use super::Link;
use crate::config::{Matcher, OnError};
use crate::hooks::{HookRequest, Outcome, Report, input_for};
use crate::wire::new_id;
use crate::wire::params::{HookSubscription, str_of};

#[derive(Debug, Clone)]
pub(super) struct ClientHook {
    pub subscription: HookSubscription,
    matcher: Matcher,
}

impl ClientHook {
    pub fn new(subscription: HookSubscription) -> Self {
        Self {
            matcher: Matcher::new(&subscription.matcher),
            subscription,
        }
    }

    /// The name under which the target matches, or why the matcher failed.
    pub fn matches<'a>(&self, request: &'a HookRequest) -> Option<Result<&'a str, String>> {
        (self.subscription.event == request.event).then(|| {
            self.matcher
                .find(&request.event, &request.target)
                .transpose()
        })?
    }

    pub async fn run(
        self,
        request: &HookRequest,
        matched: Result<&str, String>,
        link: &Link,
    ) -> Report {
        let start = Instant::now();
        let outcome = match matched {
            Ok(name) => self.ask(request, name, link).await,
            Err(cause) => Outcome::Failed(cause),
        };
        let (name, source) = (self.subscription.id, "subscribed in initialize".into());
        Report {
            name,
            kind: Report::CLIENT,
            source,
            outcome,
            on_error: OnError::Block,
            duration: start.elapsed(),
        }
    }

    async fn ask(&self, request: &HookRequest, name: &str, link: &Link) -> Outcome {
        let (id, seconds) = (
            new_id(),
            self.subscription.timeout.clamp(1, 86400).unsigned_abs(),
        );
        let payload = json!({
            "id": id, "subscription_id": self.subscription.id, "event": request.event, "target": name,
            "input_data": input_for(request, name),
        });
        match tokio::time::timeout(
            Duration::from_secs(seconds),
            link.ask(
                &id,
                json!({"type": "HookRequest", "payload": payload}),
                None,
            ),
        )
        .await
        {
            Ok(Some(Ok(result))) => match str_of(&result, "action") {
                "allow" => Outcome::Allowed(str_of(&result, "reason").into()),
                "block" => Outcome::Refused(str_of(&result, "reason").into()),
                _ => Outcome::Failed(format!(
                    "its action is {}, not \"allow\" or \"block\"",
                    result["action"]
                )),
            },
            Ok(Some(Err(error))) => Outcome::Failed(format!("it answered with an error: {error}")),
            Ok(None) => Outcome::Failed("the client's input has ended".into()),
            Err(_) => Outcome::Failed(format!("timed out after {seconds} s")),
        }
    }
}
