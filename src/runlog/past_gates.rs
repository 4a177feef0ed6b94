//! The gate requests of a past session, each with the verdict that it got then.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::story::{Item, Story};
use super::{Record, kind};
use crate::wire::hook::{HookRequest, Origin, PRE_TOOL_USE, is_gate};
use crate::wire::params::{str_of, text_of};
use crate::wire::tool::Call;

pub(crate) struct PastGate {
    pub seq: u64,
    pub request: HookRequest,
    pub verdict: String,
}

pub(crate) struct PastGates {
    origin: Origin,
    story: Story,
    triggered: HashMap<String, HookRequest>,
    /// The model's calls that have no result yet, and which of them have met the gate.
    calls: HashMap<String, Call>,
    gated: HashSet<String>,
}

impl PastGates {
    pub fn new(origin: Origin) -> Self {
        Self {
            origin,
            story: Story::default(),
            triggered: HashMap::new(),
            calls: HashMap::new(),
            gated: HashSet::new(),
        }
    }

    /// The gate request that this record completes, if it completes one.
    pub fn read(&mut self, record: &Record) -> Option<PastGate> {
        let (request, verdict) = match &*record.kind {
            kind::HOOK_TRIGGERED => {
                let payload = record.value();
                self.triggered.extend(
                    request_in(&payload)
                        .map(|request| (str_of(&payload, "request_id").to_owned(), request)),
                );
                return None;
            }
            kind::GATE_CHECKED => {
                let payload = record.value();
                let request = self
                    .triggered
                    .remove(str_of(&payload, "request_id"))
                    .or_else(|| request_in(&payload))?;
                self.gated.insert(text_of(request.field("tool_call_id")));
                (request, str_of(&payload, "verdict").to_owned())
            }
            // With nothing configured, kimi-cli brings no call to the gate, so its events have to tell.
            kind::WIRE_EVENT => {
                let call = self
                    .story
                    .record(record)
                    .into_iter()
                    .filter_map(|item| self.ungated_call(item))
                    .last()?;
                (
                    self.origin.request(PRE_TOOL_USE, call.hook_fields()),
                    "allow".to_owned(),
                )
            }
            _ => return None,
        };
        Some(PastGate {
            seq: record.seq,
            request,
            verdict,
        })
    }

    fn ungated_call(&mut self, item: Item) -> Option<Call> {
        match item {
            Item::Call(call) => self.calls.insert(call.id.clone(), call).and(None),
            Item::Result { call_id, .. } => {
                let was_gated = self.gated.remove(&call_id);
                self.calls
                    .remove(&call_id)
                    .filter(|call| !was_gated && call.input.is_object())
            }
            _ => None,
        }
    }
}

fn request_in(payload: &Value) -> Option<HookRequest> {
    let request: HookRequest = serde::Deserialize::deserialize(payload).ok()?;
    is_gate(&request.event).then_some(request)
}
