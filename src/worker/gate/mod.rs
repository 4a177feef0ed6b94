//! The gate: everything that has a say on an event, in one order, for the daemon and `wireward hook` alike.

mod approve;
mod client_hook;
mod examine;
mod judges;
mod ledger;
mod link;
mod records;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use approve::Approval;
use client_hook::ClientHook;
pub(crate) use examine::Finding;
pub(crate) use judges::Circumstances;
use ledger::{Ledger, Standing};
pub(crate) use link::{ClientAsk, Link, Note};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::ChaosSwitch;
use crate::approval::Channel;
use crate::config::schema::RuleAction;
use crate::config::{Config, Home};
use crate::engine::Passage;
use crate::hooks::plugins::{MISSING_FEATURE, Plugins};
use crate::hooks::{HookRequest, Hooks};
use crate::os::threads::lock;
use crate::wire::hook::{
    EVENTS, Origin, PERMISSION_REQUEST, PRE_TOOL_USE, SESSION_END, SESSION_START,
    USER_PROMPT_SUBMIT,
};
use crate::wire::message::Outcome;
use crate::wire::params::HookSubscription;
use crate::wire::tool::Call;

/// Left between rejecting a held call and the moment at which its hook would give up.
const DEADLINE_MARGIN: Duration = Duration::from_secs(5);

pub(crate) struct Gate {
    pub origin: Origin,
    pub plugins: Plugins,
    /// `None` stands for the client.
    pub channel: Option<Arc<dyn Channel>>,
    pub chaos: ChaosSwitch,
    /// The engine may have stopped asking, so every call that is not a read is decided at PreToolUse.
    pub distrusts_engine: bool,
    /// Chaos mode may be switched off in mid-run, so the engine must go on asking.
    pub chaos_may_end: bool,
    pub approved_actions: Mutex<BTreeSet<String>>,
    config: Config,
    work_dir: PathBuf,
    hooks: Hooks,
    client_hooks: Mutex<Vec<ClientHook>>,
    ledger: Mutex<Ledger>,
}

/// How an event came to the gate.
#[derive(Debug, Default)]
pub(crate) struct Arrival {
    pub circumstances: Circumstances,
    /// The engine wants an approval for this call, and cannot ask later.
    pub needs_approval: bool,
    /// How long the verdict is waited for.
    pub patience: Option<Duration>,
}

impl Gate {
    pub fn new(mut config: Config, home: &Home, work_dir: &Path, session_id: &str) -> Self {
        if !cfg!(feature = "plugins") && !config.plugins.is_empty() {
            config.plugins.clear();
            config.unusable.get_or_insert(MISSING_FEATURE.into());
        }
        Self {
            origin: Origin {
                session_id: session_id.into(),
                cwd: work_dir.to_string_lossy().into_owned(),
            },
            plugins: Plugins::start(
                &config.plugins,
                &home.cache(),
                &config.approvals.secret_env(),
            ),
            channel: None,
            chaos: ChaosSwitch::default(),
            distrusts_engine: false,
            chaos_may_end: false,
            approved_actions: Mutex::default(),
            work_dir: work_dir.to_owned(),
            hooks: Hooks::of(&config),
            client_hooks: Mutex::default(),
            ledger: Mutex::default(),
            config,
        }
    }

    /// Why every gate blocks just now, if it does.
    pub fn obstacle(&self) -> Option<String> {
        self.config.unusable.clone().or_else(|| {
            self.config
                .pinned_files
                .verify()
                .err()
                .map(|error| error.to_string())
        })
    }

    /// Adds the client's subscriptions. One with an id that is known replaces the old.
    pub fn subscribe(&self, subscriptions: &[HookSubscription]) {
        let mut hooks = lock(&self.client_hooks);
        hooks.retain(|old| {
            !subscriptions
                .iter()
                .any(|new| new.id == old.subscription.id && new.event == old.subscription.event)
        });
        hooks.extend(
            subscriptions
                .iter()
                .filter(|new| EVENTS.contains(&new.event.as_str()))
                .cloned()
                .map(ClientHook::new),
        );
    }

    /// How many hooks of the config's and the client's each event has.
    pub fn hook_counts(&self) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        let client_hooks = lock(&self.client_hooks);
        for event in self
            .config
            .hooks
            .iter()
            .map(|hook| &hook.event)
            .chain(client_hooks.iter().map(|hook| &hook.subscription.event))
        {
            *counts.entry(event.clone()).or_default() += 1;
        }
        counts
    }

    /// Whether anything may stop a tool call that the engine would let through.
    pub fn is_gated(&self) -> bool {
        self.holds_calls()
            || self.chaos_may_end
            || self.plugins.count() > 0
            || self
                .config
                .rules
                .iter()
                .any(|rule| rule.action != RuleAction::Allow)
            || self.hook_counts().contains_key(PRE_TOOL_USE)
    }

    fn holds_calls(&self) -> bool {
        self.distrusts_engine || self.channel.is_some()
    }

    /// The events that the engine must bring to the gate. The worker fires the others itself.
    pub fn engine_events(&self) -> BTreeSet<String> {
        let mut events: BTreeSet<_> = self.hook_counts().into_keys().collect();
        if self.is_gated()
            || !self.config.rules.is_empty()
            || !self.config.pinned_files.is_empty()
            || events.contains(PERMISSION_REQUEST)
        {
            events.insert(PRE_TOOL_USE.into());
        }
        events.retain(|event| {
            ![
                USER_PROMPT_SUBMIT,
                SESSION_START,
                SESSION_END,
                PERMISSION_REQUEST,
            ]
            .contains(&event.as_str())
        });
        events
    }

    /// Takes an event through the whole gate. Also returns what the hooks said when they allowed it.
    pub async fn pass(
        &self,
        request: &HookRequest,
        arrival: Arrival,
        link: &Link,
    ) -> (Passage, String) {
        let deadline = arrival
            .patience
            .map(|patience| Instant::now() + patience.saturating_sub(DEADLINE_MARGIN));
        let finding = self.examine(request, arrival.circumstances, link).await;
        let said = finding.parts().1.to_owned();
        // With no client there is no engine that will ask again, and so nothing to remember.
        let is_settled = !link.has_client && matches!(finding, Finding::Allow(_));
        if request.event != PRE_TOOL_USE || is_settled {
            // A prompt has no approval to go to, so `ask` blocks it.
            return (
                if matches!(finding, Finding::Allow(_)) {
                    Passage::Allow
                } else {
                    Passage::Block(said.clone())
                },
                said,
            );
        }
        let call = Call::of(request);
        let is_held =
            arrival.needs_approval || (link.has_client && self.holds_calls() && !call.only_reads());
        let passage = match &finding {
            Finding::Block(reason) => Some(Passage::Block(reason.clone())),
            Finding::Allow(_) | Finding::Approve(_) if !is_held => None,
            _ => {
                let params = json!({"type": "ApprovalRequest", "payload": call.approval_request()});
                // Boxed, as every verdict would otherwise carry the size of this rare future.
                let (decision, _) = Box::pin(self.approve(
                    Approval {
                        call: &call,
                        finding: &finding,
                        params,
                        echoed: false,
                        deadline,
                    },
                    link,
                ))
                .await;
                Some(match (decision.approved, decision.by.as_str()) {
                    (true, _) => Passage::Allow,
                    (false, "rule" | "hook") => Passage::Block(decision.reason),
                    (false, "unreachable") => Passage::Block(
                        format!(
                            "{} {}",
                            if finding.parts().0 == "ask" {
                                &said
                            } else {
                                ""
                            },
                            decision.reason
                        )
                        .trim()
                        .into(),
                    ),
                    (false, _) => Passage::Reject(decision.reason),
                })
            }
        };
        if link.has_client {
            let standing = passage.as_ref().map_or(Standing::Open, |passage| {
                passage
                    .refusal()
                    .map_or(Standing::Approved, Standing::Blocked)
            });
            lock(&self.ledger).enter(call, standing);
        }
        (passage.unwrap_or(Passage::Allow), said)
    }

    /// Answers an engine's ApprovalRequest. One call asks once, and a call that was blocked stays blocked.
    pub async fn answer_engine(&self, params: Value, echoed: bool, link: &Link) -> Outcome {
        let shown = Call::shown_in(&params["payload"]);
        let entry = lock(&self.ledger).find(&shown);
        let (call, finding) = match entry {
            Some((_, Standing::Approved)) => {
                return Ok(json!({"request_id": params["payload"]["id"], "response": "approve"}));
            }
            Some((call, Standing::Blocked(reason))) => (call, Finding::Block(reason)),
            Some((call, Standing::Open)) => {
                let finding = self.rule_on(&call);
                (call, finding)
            }
            // It has slipped past PreToolUse, so it is examined now, on what the request shows of it.
            None if self.engine_events().contains(PRE_TOOL_USE) => {
                let finding = self
                    .examine(
                        &self.origin.request(PRE_TOOL_USE, shown.hook_fields()),
                        Circumstances::default(),
                        link,
                    )
                    .await;
                (shown, finding)
            }
            None => (shown, Finding::Allow(String::new())),
        };
        self.approve(
            Approval {
                call: &call,
                finding: &finding,
                params,
                echoed,
                deadline: None,
            },
            link,
        )
        .await
        .1
    }

    pub fn has_open_calls(&self) -> bool {
        !lock(&self.ledger).is_empty()
    }

    pub fn turn_finished(&self) {
        lock(&self.ledger).forget_blocked();
    }

    pub fn call_finished(&self, call_id: &str) {
        lock(&self.ledger).forget(call_id);
    }
}
