//! A session as a person reads it. Records and events become a few kinds of item, which the terminal
//! and the HTML report each draw in their own way.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::entry::{
    Actor, ApprovalDecided, ApprovalOutcome, CheckRun, Entry, HookResolved, PluginRecord,
    SandboxRecord, Verified,
};
use super::reader::Record;
use super::runs::RunTracker;
use crate::call::ToolCall;
use crate::call::names::wire_name;
use crate::wire::approval::Lasting;
use crate::wire::event_view::{AgentEvent, EventView, is_content_part};
use crate::wire::hook::{
    HookAction, HookRequest, POST_TOOL_USE, POST_TOOL_USE_FAILURE, PRE_TOOL_USE, STOP,
    USER_PROMPT_SUBMIT, is_gate_event,
};
use crate::wire::message::RpcError;
use crate::wire::raw_event::StepTokens;
use crate::wire::tool_result::ToolReturn;

#[derive(Debug, PartialEq)]
pub(crate) enum Item {
    Prompt(String),
    Steer(String),
    /// One streamed part of the model's text.
    Text(String),
    /// One streamed part of the model's thinking.
    Think(String),
    Call(ToolCall),
    Result {
        call_id: String,
        is_error: bool,
        text: String,
    },
    Hook(HookItem),
    Approval(ApprovalItem),
    /// The sandbox has refused a running command something.
    Limit(LimitItem),
    Usage(StepTokens),
    FilesChanged(Vec<String>),
    Check(CheckRun),
    Verified(Verified),
    AnswerCut,
    /// The status with which a turn ended.
    TurnEnded(String),
    Error(String),
    /// A request was turned down. A turn that is running goes on.
    Refusal(String),
    Note(String),
}

#[derive(Debug, PartialEq)]
pub(crate) struct HookItem {
    pub event: String,
    pub target: String,
    /// The call's command or path, if the event is about a call.
    pub subject: String,
    pub is_blocked: bool,
    /// This is empty unless the event was blocked.
    pub reason: String,
    pub duration_ms: u64,
    /// Each hook's name and outcome.
    pub hooks: String,
}

#[derive(Debug, PartialEq)]
pub(crate) struct ApprovalItem {
    pub tool: String,
    pub outcome: Settlement,
    pub by: String,
    pub reason: String,
    pub is_by_person: bool,
    /// Whether a running command has raised the question, so that the answer is not about a call.
    pub is_mid_command: bool,
    /// The limit, if it is the sandbox that has stopped the call.
    pub limit: Option<LimitItem>,
}

impl ApprovalItem {
    /// Makes the item for a settlement of which no more is known.
    fn new(outcome: Settlement, by: &str, reason: String) -> Self {
        Self {
            tool: String::new(),
            outcome,
            by: by.into(),
            reason,
            is_by_person: false,
            is_mid_command: false,
            limit: None,
        }
    }
}

/// This is also an entry of `limits` in a run's result.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct LimitItem {
    pub limit: String,
    /// The config that would lift it, if any would.
    pub config: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Settlement {
    Approved,
    /// A rule, a hook or the sandbox has stopped the call.
    Blocked,
    /// The call needed an approval, and did not get it.
    Rejected,
}

impl Settlement {
    pub fn name(self) -> &'static str {
        match self {
            Self::Approved => "approved",
            Self::Blocked => "blocked",
            Self::Rejected => "rejected",
        }
    }
}

impl HookItem {
    /// A refused Stop only means "keep working", and other events cannot be stopped at all.
    pub fn stops_something(&self) -> bool {
        self.is_blocked && is_gate_event(&self.event)
    }
}

/// A call whose arguments are still arriving.
struct StreamingCall {
    id: String,
    tool: String,
    arguments: String,
}

impl StreamingCall {
    fn is_complete(&self) -> bool {
        serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok()
    }

    fn into_item(self) -> Item {
        let input = serde_json::from_str(&self.arguments).unwrap_or(Value::String(self.arguments));
        Item::Call(ToolCall {
            id: self.id,
            tool: self.tool,
            input,
        })
    }
}

/// Turns records, or live events, into items. It must see all of them, in order.
#[derive(Default)]
pub(crate) struct Transcript {
    /// The streaming call of each subagent. The main agent's key is `None`.
    streaming_calls: BTreeMap<Option<String>, StreamingCall>,
    /// The subject of each hook request that has no verdict yet, by the request's id.
    open_subjects: BTreeMap<String, String>,
    /// A blocked call's result repeats this text, which need not be shown twice.
    last_block_reason: Option<String>,
    /// Whether that text came from a hook's verdict.
    is_last_block_by_hook: bool,
    runs: RunTracker,
}

impl Transcript {
    pub fn read_record(&mut self, record: &Record) -> Vec<Item> {
        let Some(entry) = Entry::decode(record) else {
            return Vec::new();
        };
        let is_from_daemon = self.runs.is_from_daemon(record, &entry);
        let item = match entry {
            Entry::WireEvent(params) => {
                let mut items = self.read_event(params);
                // Hooks and approvals have records of their own, which tell more.
                items.retain(|item| !matches!(item, Item::Hook(_) | Item::Approval(_)));
                return items;
            }
            Entry::Response(json) if record.actor == Actor::Wireward.name() => response_item(json),
            entry => self.entry_item(entry, is_from_daemon),
        };
        let mut items = Vec::new();
        // The call that a verdict is about must come before the verdict.
        if matches!(item, Some(Item::Hook(_) | Item::Approval(_))) {
            items.extend(self.take_complete_call());
        }
        items.extend(item);
        items
    }

    /// Works like [`Self::read_record`] for a reader that has no use for the model's text, which most records are.
    pub fn read_without_text(&mut self, record: &Record) -> Vec<Item> {
        match Entry::decode_message(record) {
            Some(Entry::WireEvent(params)) if is_content_part(params) => Vec::new(),
            _ => self.read_record(record),
        }
    }

    /// Returns the calls that have not been shown, because the log ends with them.
    pub fn finish(&mut self) -> Vec<Item> {
        std::mem::take(&mut self.streaming_calls)
            .into_values()
            .map(StreamingCall::into_item)
            .collect()
    }

    fn entry_item(&mut self, entry: Entry, is_from_daemon: bool) -> Option<Item> {
        match entry {
            Entry::RunStarted(run) => Some(Item::Note(format!(
                "run started on the {} engine in {}",
                run.engine, run.work_dir
            ))),
            Entry::RunEnded(run) => Some(match run.error {
                Some(error) => Item::Error(error),
                None => Item::Note(format!("run ended: {}", run.reason)),
            }),
            Entry::ChaosMode(chaos) => Some(Item::Note(format!(
                "chaos mode {}",
                if chaos.enabled { "on" } else { "off" }
            ))),
            Entry::Diagnostic(diagnostic) => Some(Item::Note(diagnostic.message)),
            Entry::ConfigChanged(_) => Some(Item::Note(
                "the newly trusted config applies from here".into(),
            )),
            Entry::Sandbox(SandboxRecord::HostRefused { host, port, config }) => {
                Some(Item::Limit(LimitItem {
                    limit: format!("The sandbox refused a connection to {host}:{port}."),
                    config,
                }))
            }
            Entry::Sandbox(SandboxRecord::LimitMet { limit, config }) => {
                Some(Item::Limit(LimitItem { limit, config }))
            }
            Entry::Sandbox(SandboxRecord::ServerPublished { port, address }) => Some(Item::Note(
                format!("the server on port {port} is at {address}"),
            )),
            Entry::Sandbox(SandboxRecord::Command { confined: false }) => {
                Some(Item::Note("this command is not confined".into()))
            }
            Entry::Sandbox(SandboxRecord::CallRefused { reason, config }) => {
                self.last_block_reason = Some(reason.clone());
                let limit = Some(LimitItem {
                    limit: reason.clone(),
                    config,
                });
                Some(Item::Approval(ApprovalItem {
                    limit,
                    ..ApprovalItem::new(Settlement::Blocked, "sandbox", reason)
                }))
            }
            Entry::FilesChanged(changed) => Some(Item::FilesChanged(changed.files)),
            Entry::Check(check) => Some(Item::Check(check)),
            Entry::Verified(verified) => Some(Item::Verified(verified)),
            Entry::AnswerCut => Some(Item::AnswerCut),
            Entry::Plugin(record) => plugin_item(record),
            Entry::HookTriggered(triggered) => {
                let request = triggered.into_request();
                if let Some(call) = ToolCall::with_arguments_in(&request) {
                    self.open_subjects
                        .insert(request.id.clone(), call.summary());
                }
                if is_from_daemon || request.persons_answer().is_some() {
                    None
                } else {
                    Some(hook_event_item(&request))
                }
            }
            Entry::HookResolved(resolved) => self.verdict_item(resolved, is_from_daemon),
            Entry::ApprovalDecided(decided) => self.approval_item(decided),
            _ => None,
        }
    }

    fn approval_item(&mut self, decided: ApprovalDecided) -> Option<Item> {
        let outcome = match (decided.outcome, decided.by.as_str()) {
            (ApprovalOutcome::Approve, _) => Settlement::Approved,
            // An engine may still ask about a call that has been blocked, and that block has been told.
            (_, "hook")
                if self.last_block_reason.as_ref() == Some(&decided.reason)
                    && self.is_last_block_by_hook =>
            {
                return None;
            }
            (_, ApprovalDecided::BY_RULE | "hook") => Settlement::Blocked,
            _ => Settlement::Rejected,
        };
        if outcome != Settlement::Approved {
            self.last_block_reason = Some(decided.reason.clone());
            self.is_last_block_by_hook = false;
        }
        let grant = decided.grant.as_ref().map(|grant| match decided.lasting {
            Some(Lasting::Once) => format!("The agent may {grant}, once."),
            Some(Lasting::Session) => format!("The agent may {grant}, for the session."),
            Some(Lasting::Always) => format!("The agent may {grant}, always."),
            None => format!("The agent may not {grant}."),
        });
        let reason = format!("{} {}", grant.unwrap_or_default(), decided.reason)
            .trim()
            .to_owned();
        Some(Item::Approval(ApprovalItem {
            is_by_person: decided.is_by_person(),
            is_mid_command: decided.mid_command,
            tool: decided.tool,
            ..ApprovalItem::new(outcome, &decided.by, reason)
        }))
    }

    fn verdict_item(&mut self, resolved: HookResolved, is_from_daemon: bool) -> Option<Item> {
        let subject = self
            .open_subjects
            .remove(&resolved.request_id)
            .unwrap_or_default();
        let is_blocked = resolved.action == HookAction::Block;
        // `wireward hook` logs a verdict for every event, even if no hook ran.
        if !is_from_daemon && !is_blocked && resolved.hooks.is_empty() {
            return None;
        }
        let runs = resolved.hooks.iter();
        let hooks = Vec::from_iter(runs.map(|run| format!("{}: {}", run.name, run.outcome.name())));
        Some(self.hook_item(HookItem {
            event: resolved.event,
            target: resolved.target,
            subject,
            is_blocked,
            reason: resolved.reason,
            duration_ms: resolved.duration_ms,
            hooks: hooks.join(", "),
        }))
    }

    fn hook_item(&mut self, mut hook: HookItem) -> Item {
        hook.target = wire_name(&hook.target).to_owned();
        if hook.is_blocked {
            self.last_block_reason = Some(hook.reason.clone());
            self.is_last_block_by_hook = true;
        } else {
            hook.reason.clear();
        }
        Item::Hook(hook)
    }

    /// Reads the JSON text of an event's `{type, payload}`.
    pub fn read_event(&mut self, params: &str) -> Vec<Item> {
        let AgentEvent { subagent, event } = AgentEvent::parse(params);
        let mut items = Vec::new();
        if let Some(call) = self.streaming_calls.get_mut(&subagent) {
            let has_ended = match &event {
                EventView::ToolCallPart(part) => {
                    call.arguments.push_str(part);
                    false
                }
                EventView::ToolCall { .. }
                | EventView::StatusUpdate(_)
                | EventView::StepBegin
                | EventView::TurnEnd => true,
                // An earlier call's hook or result may come while this call's arguments still stream.
                _ => call.is_complete(),
            };
            if has_ended {
                let earlier = self.streaming_calls.remove(&subagent);
                items.extend(earlier.map(StreamingCall::into_item));
            }
        }
        items.extend(self.event_item(subagent, event));
        items
    }

    fn event_item(&mut self, subagent: Option<String>, event: EventView) -> Option<Item> {
        match event {
            EventView::ToolCall {
                id,
                tool,
                arguments,
            } => {
                self.streaming_calls.insert(
                    subagent,
                    StreamingCall {
                        id,
                        tool,
                        arguments,
                    },
                );
                None
            }
            EventView::ToolResult { call_id, returned } => Some(Item::Result {
                call_id,
                is_error: returned.is_error(),
                text: self.result_text(&returned),
            }),
            EventView::HookResolved {
                event,
                target,
                is_blocked,
                reason,
                duration_ms,
            } => Some(self.hook_item(HookItem {
                event,
                target,
                subject: String::new(),
                is_blocked,
                reason,
                duration_ms,
                hooks: String::new(),
            })),
            // The event does not say who has answered.
            EventView::ApprovalResponse(response) => {
                let outcome = if response.approves() {
                    Settlement::Approved
                } else {
                    Settlement::Rejected
                };
                Some(Item::Approval(ApprovalItem::new(
                    outcome,
                    "",
                    response.feedback,
                )))
            }
            EventView::StatusUpdate(tokens) if tokens != StepTokens::default() => {
                Some(Item::Usage(tokens))
            }
            // A subagent's words are left out, because they come back in its result.
            _ if subagent.is_some() => None,
            EventView::TurnBegin(text) => Some(Item::Prompt(text)),
            EventView::SteerInput(text) => Some(Item::Steer(text)),
            EventView::Think(text) => Some(Item::Think(text)),
            EventView::Text(text) => Some(Item::Text(text)),
            EventView::Plan(plan) => Some(Item::Text(plan + "\n")),
            _ => None,
        }
    }

    fn result_text(&self, returned: &ToolReturn) -> String {
        let message = returned.message();
        let output = returned.output();
        let text = if output.is_empty() {
            message
        } else if returned.is_error() && message != output {
            format!("{message}\n{output}")
        } else {
            output
        };
        if returned.is_error() && self.last_block_reason.as_ref() == Some(&text) {
            return "Blocked, so it did not run.".into();
        }
        text
    }

    /// Returns the main agent's latest call, if all of its arguments have come and it has not been shown.
    pub fn take_complete_call(&mut self) -> Option<Item> {
        if !self.streaming_calls.get(&None)?.is_complete() {
            return None;
        }
        self.streaming_calls
            .remove(&None)
            .map(StreamingCall::into_item)
    }
}

/// Tells what happened from an event of `wireward hook`.
fn hook_event_item(request: &HookRequest) -> Item {
    match request.event.as_str() {
        USER_PROMPT_SUBMIT => Item::Prompt(request.prompt()),
        PRE_TOOL_USE => Item::Call(ToolCall::from_hook(request)),
        POST_TOOL_USE | POST_TOOL_USE_FAILURE => Item::Result {
            call_id: request.call_id().unwrap_or_default().into(),
            is_error: request.event == POST_TOOL_USE_FAILURE,
            text: request.tool_output(),
        },
        STOP => Item::TurnEnded("finished".into()),
        event => Item::Note(
            format!("{event} {}", wire_name(&request.target))
                .trim_end()
                .into(),
        ),
    }
}

#[derive(Deserialize)]
struct LoggedResponse {
    result: Option<LoggedResult>,
    error: Option<RpcError>,
}

#[derive(Deserialize)]
struct LoggedResult {
    status: Option<String>,
    /// Only the result of a replay has this count.
    events: Option<u64>,
}

fn response_item(json: &str) -> Option<Item> {
    let response: LoggedResponse = serde_json::from_str(json).ok()?;
    if let Some(error) = response.error {
        let is_refusal = matches!(
            error.code,
            RpcError::WRONG_STATE
                | RpcError::INVALID_REQUEST
                | RpcError::INVALID_PARAMS
                | RpcError::UNKNOWN_METHOD
                | RpcError::PARSE
        );
        return Some(if is_refusal {
            Item::Refusal(error.message)
        } else {
            Item::Error(error.message)
        });
    }
    let result = response.result?;
    let status = result.status?;
    let ends_turn = result.events.is_none()
        && matches!(
            status.as_str(),
            "finished" | "cancelled" | "max_steps_reached"
        );
    ends_turn.then_some(Item::TurnEnded(status))
}

fn plugin_item(record: PluginRecord) -> Option<Item> {
    let (plugin, text) = match record {
        PluginRecord::Call {
            extension, error, ..
        } => (extension, error?),
        PluginRecord::Notification {
            extension, message, ..
        }
        | PluginRecord::Log { extension, message } => (extension, message),
        PluginRecord::Message {
            extension, content, ..
        } => (extension, content),
        PluginRecord::EventsDropped { extension, dropped } => {
            (extension, format!("missed {dropped} events"))
        }
    };
    Some(Item::Note(format!("plugin {plugin}: {text}")))
}
