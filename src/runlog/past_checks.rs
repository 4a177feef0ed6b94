//! The gate requests of a past session, each with the verdict that it got then.

use std::collections::{HashMap, HashSet};

use super::entry::{CheckResult, CheckedBy, Entry, GateChecked};
use super::reader::Record;
use super::transcript::{Item, Transcript};
use crate::call::ToolCall;
use crate::wire::hook::{HookContext, HookRequest, PRE_TOOL_USE, is_gate_event};

pub(crate) struct PastCheck {
    pub seq: u64,
    pub request: HookRequest,
    pub verdict: CheckResult,
    /// This and the fingerprint of the config are missing from the logs of release 0.1.0.
    pub by: Option<CheckedBy>,
    pub config: Option<String>,
}

pub(crate) struct PastChecks {
    context: HookContext,
    /// The fingerprint of the config of the latest run.
    config: Option<String>,
    transcript: Transcript,
    /// The gate requests that have no verdict yet, by their ids.
    open_requests: HashMap<String, HookRequest>,
    /// The model's calls that have no result yet, by their ids.
    open_calls: HashMap<String, ToolCall>,
    /// The ids of the open calls that have been through the gate.
    checked_calls: HashSet<String>,
}

impl PastChecks {
    pub fn new(context: HookContext) -> Self {
        Self {
            context,
            config: None,
            transcript: Transcript::default(),
            open_requests: HashMap::new(),
            open_calls: HashMap::new(),
            checked_calls: HashSet::new(),
        }
    }

    /// Returns the gate request that this record completes, if it completes one.
    pub fn read(&mut self, record: &Record) -> Option<PastCheck> {
        let seq = record.seq;
        match Entry::decode(record)? {
            Entry::HookTriggered(triggered) if is_gate_event(&triggered.event) => {
                let request = triggered.into_request();
                self.open_requests.insert(request.id.clone(), request);
                None
            }
            Entry::RunStarted(run) => {
                self.config = run.config;
                None
            }
            Entry::ConfigChanged(changed) => {
                self.config = Some(changed.config);
                None
            }
            Entry::RunEnded(_) => {
                self.config = None;
                None
            }
            Entry::GateChecked(checked) => {
                let verdict = checked.verdict;
                let by = checked.by;
                let request = self.request_of(checked);
                self.checked_calls
                    .insert(request.call_id().unwrap_or_default().into());
                Some(PastCheck {
                    seq,
                    request,
                    verdict,
                    by,
                    config: self.config.clone(),
                })
            }
            // With nothing configured, kimi-cli brings no call to the gate. Its events still show the calls.
            Entry::WireEvent(params) => {
                let call = self.finished_unchecked_call(params)?;
                Some(PastCheck {
                    seq,
                    request: call.to_hook(PRE_TOOL_USE, &self.context),
                    verdict: CheckResult::Allow,
                    by: None,
                    config: self.config.clone(),
                })
            }
            _ => None,
        }
    }

    fn request_of(&mut self, checked: GateChecked) -> HookRequest {
        if let Some(request) = self.open_requests.remove(&checked.request_id) {
            return request;
        }
        let mut request = HookRequest::new(checked.event, checked.target.unwrap_or_default());
        request.input_data = checked.input_data.unwrap_or_default().into_owned();
        request
    }

    fn finished_unchecked_call(&mut self, event_params: &str) -> Option<ToolCall> {
        let mut finished = None;
        for item in self.transcript.read_event(event_params) {
            match item {
                Item::Call(call) => {
                    self.open_calls.insert(call.id.clone(), call);
                }
                Item::Result { call_id, .. } => {
                    let call = self.open_calls.remove(&call_id);
                    if !self.checked_calls.remove(&call_id) {
                        finished = call;
                    }
                }
                _ => {}
            }
        }
        // Kimi refuses a call whose arguments are not an object before any hook sees it.
        finished.filter(|call| call.input.is_object())
    }
}
