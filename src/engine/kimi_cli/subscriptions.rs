//! Our subscriptions to kimi-cli's hook events, and hiding them from the client.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use crate::config::home::kimi_cli_home;
use crate::config::install::installed_events;
use crate::engine::{Handshake, KimiFlags};
use crate::os::files::read_text;
use crate::wire::event::RawEvent;
use crate::wire::hook::{HookRequest, KIMI_CLI_EVENTS, PRE_TOOL_USE};
use crate::wire::params::str_of;

/// kimi-cli allows a call when a subscription times out, so its timer must never win: ten years.
const TIMEOUT_SECONDS: u64 = 10 * 365 * 86400;

type Trigger = (String, String);

#[derive(Default)]
pub(super) struct Subscriptions {
    events: BTreeSet<String>,
    /// Events for which Kimi's config has `wireward hook`, which does nothing under the daemon.
    installed: BTreeSet<String>,
    /// Sent in an `initialize` that Kimi has not answered yet.
    offered: Vec<String>,
    gated: bool,
    /// How many hooks of Kimi's own config match each event and target.
    own_hooks: HashMap<Trigger, usize>,
    /// HookResolved events that are Kimi's to send, since its own hooks may yet block.
    owed: HashMap<Trigger, usize>,
}

impl Subscriptions {
    pub fn new(flags: &KimiFlags) -> Self {
        let file = flags
            .config_file
            .clone()
            .unwrap_or_else(|| kimi_cli_home().join("config.toml"));
        let config = flags
            .config
            .clone()
            .or_else(|| read_text(&file).ok())
            .unwrap_or_default();
        Self {
            installed: installed_events(&config),
            ..Self::default()
        }
    }

    /// How many of the hooks that Kimi counts for an event are wireward's.
    fn ours(&self, event: &str) -> u64 {
        u64::from(self.events.contains(event)) + u64::from(self.installed.contains(event))
    }

    /// The parameters of `initialize`. Kimi would duplicate a subscription that it is sent twice.
    pub fn initialize_params(&mut self, handshake: Handshake) -> Value {
        self.gated |= handshake.gated;
        let is_fresh = |event: &String| {
            KIMI_CLI_EVENTS.contains(&event.as_str()) && !self.events.contains(event)
        };
        self.offered = handshake.events.into_iter().filter(is_fresh).collect();
        let mut params = handshake.raw;
        params["hooks"] = self
            .offered
            .iter()
            .map(|event| json!({"id": format!("wireward-{event}"), "event": event, "timeout": TIMEOUT_SECONDS}))
            .collect();
        params
    }

    /// Kimi has taken the subscriptions. They are left out of the counts in its `initialize` result.
    pub fn accepted(&mut self, result: &mut Value) {
        self.events.extend(self.offered.drain(..));
        if let Some(Value::Object(configured)) = result.pointer_mut("/hooks/configured") {
            configured.retain(|event, count| {
                *count = count
                    .as_u64()
                    .unwrap_or(0)
                    .saturating_sub(self.ours(event))
                    .into();
                *count != 0
            });
        }
    }

    /// Whether an event only reports one of our subscriptions. The worker reports the hooks behind them.
    pub fn hides(&mut self, event: &RawEvent) -> bool {
        if self.events.is_empty() && self.installed.is_empty() {
            return false;
        }
        let Some(payload) = event
            .payload_of_any_agent("HookTriggered")
            .or_else(|| event.payload_of_any_agent("HookResolved"))
        else {
            return false;
        };
        let trigger = (
            str_of(&payload, "event").to_owned(),
            str_of(&payload, "target").to_owned(),
        );
        let (ours, is_subscribed) = (self.ours(&trigger.0), self.events.contains(&trigger.0));
        match payload["hook_count"].as_u64() {
            _ if ours == 0 => false,
            Some(count) => {
                self.own_hooks
                    .insert(trigger, count.saturating_sub(ours) as usize);
                is_subscribed || count <= ours
            }
            None if is_subscribed => self
                .owed
                .get_mut(&trigger)
                .filter(|owed| **owed > 0)
                .map(|owed| *owed -= 1)
                .is_none(),
            None => self.own_hooks.remove(&trigger).is_none_or(|own| own == 0),
        }
    }

    pub fn own_hooks(&self, request: &HookRequest) -> usize {
        self.own_hooks
            .get(&(request.event.clone(), request.target.clone()))
            .copied()
            .unwrap_or(0)
    }

    pub fn expect_resolved(&mut self, event: String, target: String) {
        *self.owed.entry((event, target)).or_default() += 1;
    }

    pub fn veto(&self, request: &HookRequest) -> Option<String> {
        background_veto(request).filter(|_| self.gated)
    }
}

/// kimi-cli runs background subagents without hooks, so where there is a gate it must not launch one.
pub(crate) fn background_veto(request: &HookRequest) -> Option<String> {
    // Kimi also reads "true", "yes" and 1 as true.
    let in_background = !matches!(
        request.field("tool_input")["run_in_background"],
        Value::Null | Value::Bool(false)
    );
    (request.event == PRE_TOOL_USE && request.target == "Agent" && in_background).then(|| {
        "A background subagent would run without this session's guards. \
         Run it in the foreground: call Agent again without run_in_background."
            .into()
    })
}
