//! Our subscriptions to kimi-cli's hook events, and hiding them from the client.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use crate::config::install::installed_events;
use crate::config::kimi_folders::kimi_cli_home;
use crate::engine::flags::KimiFlags;
use crate::engine::interface::Handshake;
use crate::os::files::read_text;
use crate::wire::hook::{HookRequest, KIMI_CLI_EVENTS};
use crate::wire::json::str_of;
use crate::wire::raw_event::RawEvent;

/// kimi-cli allows a call when a subscription times out. With ten years, that never happens.
const TIMEOUT_SECONDS: u64 = 10 * 365 * 86400;

/// What Kimi's HookTriggered and HookResolved events say of the event that they belong to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Trigger {
    event: String,
    target: String,
}

impl Trigger {
    pub fn of(request: &HookRequest) -> Self {
        Self {
            event: request.event.clone(),
            target: request.target.clone(),
        }
    }

    fn in_payload(payload: &Value) -> Self {
        Self {
            event: str_of(payload, "event").into(),
            target: str_of(payload, "target").into(),
        }
    }
}

#[derive(Default)]
pub(super) struct Subscriptions {
    /// The events that Kimi has agreed to send us.
    subscribed: BTreeSet<String>,
    /// The events in an `initialize` that Kimi has not answered yet.
    offered: Vec<String>,
    /// The events for which Kimi's config has `wireward hook`, which does nothing under the daemon.
    installed: BTreeSet<String>,
    /// How many hooks of Kimi's own config match each trigger.
    kimis_own_hooks: HashMap<Trigger, usize>,
    /// How many HookResolved events the client must get from Kimi, because Kimi's own hooks may yet block.
    owed_results: HashMap<Trigger, usize>,
}

impl Subscriptions {
    pub fn new(flags: &KimiFlags) -> Self {
        let config = match (&flags.config, &flags.config_file) {
            (Some(text), _) => Ok(text.clone()),
            (None, Some(file)) => read_text(file),
            (None, None) => read_text(&kimi_cli_home().join("config.toml")),
        };
        Self {
            installed: installed_events(&config.unwrap_or_default()),
            ..Self::default()
        }
    }

    /// Returns how many of the hooks that Kimi counts for an event are wireward's.
    fn our_hook_count(&self, event: &str) -> u64 {
        u64::from(self.subscribed.contains(event)) + u64::from(self.installed.contains(event))
    }

    /// Makes the parameters of `initialize`, with our subscriptions in place of the client's.
    pub fn initialize_params(&mut self, handshake: Handshake) -> Value {
        // Kimi would duplicate a subscription that it is sent twice.
        let is_new = |event: &String| {
            KIMI_CLI_EVENTS.contains(&event.as_str()) && !self.subscribed.contains(event)
        };
        self.offered = handshake.events.into_iter().filter(is_new).collect();
        let subscription = |event| json!({"id": format!("wireward-{event}"), "event": event, "timeout": TIMEOUT_SECONDS});
        let mut params = handshake.initialize.raw;
        params["hooks"] = self.offered.iter().map(subscription).collect();
        params
    }

    /// Notes that Kimi has taken the subscriptions, and removes them from the counts in its `result`.
    pub fn confirm(&mut self, result: &mut Value) {
        self.subscribed.extend(self.offered.drain(..));
        let Some(Value::Object(counts)) = result.pointer_mut("/hooks/configured") else {
            return;
        };
        for (event, count) in counts.iter_mut() {
            let with_ours = count.as_u64().unwrap_or(0);
            *count = with_ours.saturating_sub(self.our_hook_count(event)).into();
        }
        counts.retain(|_, count| *count != 0);
    }

    /// Whether an event only reports one of our subscriptions. The gate reports the hooks behind them.
    pub fn hides(&mut self, event: &RawEvent) -> bool {
        if self.subscribed.is_empty() && self.installed.is_empty() {
            return false;
        }
        if let Some(payload) = event.payload_of_any_agent("HookTriggered") {
            return self.hides_start(
                Trigger::in_payload(&payload),
                payload["hook_count"].as_u64().unwrap_or(0),
            );
        }
        if let Some(payload) = event.payload_of_any_agent("HookResolved") {
            return self.hides_result(&Trigger::in_payload(&payload));
        }
        false
    }

    fn hides_start(&mut self, trigger: Trigger, hook_count: u64) -> bool {
        let ours = self.our_hook_count(&trigger.event);
        if ours == 0 {
            return false;
        }
        let kimis_own = hook_count.saturating_sub(ours) as usize;
        let is_hidden = self.subscribed.contains(&trigger.event) || kimis_own == 0;
        self.kimis_own_hooks.insert(trigger, kimis_own);
        is_hidden
    }

    fn hides_result(&mut self, trigger: &Trigger) -> bool {
        if self.subscribed.contains(&trigger.event) {
            if let Some(owed) = self.owed_results.get_mut(trigger)
                && *owed > 0
            {
                *owed -= 1;
                return false;
            }
            return true;
        }
        if self.installed.contains(&trigger.event) {
            return self.kimis_own_hooks.remove(trigger).unwrap_or(0) == 0;
        }
        false
    }

    pub fn kimis_own_hook_count(&self, trigger: &Trigger) -> usize {
        self.kimis_own_hooks.get(trigger).copied().unwrap_or(0)
    }

    /// Lets Kimi's next HookResolved for `trigger` through to the client.
    pub fn show_next_result(&mut self, trigger: Trigger) {
        *self.owed_results.entry(trigger).or_default() += 1;
    }
}
