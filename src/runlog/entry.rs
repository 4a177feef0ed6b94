//! The records that wireward writes, as types. docs/run-log.md describes them for other readers.
//!
//! Logs of earlier releases must stay readable. So kinds and fields are only ever added, and a new
//! field needs `#[serde(default)]`.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::reader::Record;
use crate::wire::approval::Lasting;
use crate::wire::hook::{HookAction, HookRequest};
use crate::wire::json::to_json;

/// The payload of a record. The variant decides the record's `kind`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Entry<'a> {
    RunStarted(RunStarted),
    RunEnded(RunEnded),
    /// The JSON text of a client's request.
    Request(&'a str),
    /// The JSON text of a reply to the client, or of the client's answer.
    Response(&'a str),
    /// The JSON text of the `{type, payload}` of an event that the client was sent.
    WireEvent(&'a str),
    /// The JSON text of the `{type, payload}` of a request that the client was sent.
    WireRequest(&'a str),
    HookTriggered(HookTriggered<'a>),
    HookResolved(HookResolved),
    GateChecked(GateChecked<'a>),
    ApprovalRequested(ApprovalRequested<'a>),
    ApprovalDecided(ApprovalDecided),
    ChaosMode(ChaosMode),
    ConfigChanged(ConfigChanged),
    Plugin(PluginRecord),
    Sandbox(SandboxRecord),
    FilesChanged(FilesChanged),
    Check(CheckRun),
    Verified(Verified),
    /// The model's answer has ended at its limit of tokens.
    AnswerCut,
    Diagnostic(Diagnostic),
}

/// An entry in the form in which it is written.
#[derive(Debug)]
pub(crate) struct EncodedEntry<'a> {
    pub kind: &'static str,
    /// JSON text on one line.
    pub payload: Cow<'a, str>,
}

impl EncodedEntry<'_> {
    pub fn into_owned(self) -> EncodedEntry<'static> {
        EncodedEntry {
            kind: self.kind,
            payload: self.payload.into_owned().into(),
        }
    }
}

impl<'a> Entry<'a> {
    pub fn encode(&self) -> EncodedEntry<'a> {
        let (kind, payload) = match self {
            Self::RunStarted(payload) => ("run_started", to_json(payload).into()),
            Self::RunEnded(payload) => ("run_ended", to_json(payload).into()),
            Self::Request(json) => ("request", Cow::Borrowed(*json)),
            Self::Response(json) => ("response", Cow::Borrowed(*json)),
            Self::WireEvent(json) => ("wire_event", Cow::Borrowed(*json)),
            Self::WireRequest(json) => ("wire_request", Cow::Borrowed(*json)),
            Self::HookTriggered(payload) => ("hook_triggered", to_json(payload).into()),
            Self::HookResolved(payload) => ("hook_resolved", to_json(payload).into()),
            Self::GateChecked(payload) => ("gate_checked", to_json(payload).into()),
            Self::ApprovalRequested(payload) => ("approval_requested", to_json(payload).into()),
            Self::ApprovalDecided(payload) => ("approval_decided", to_json(payload).into()),
            Self::ChaosMode(payload) => ("chaos_mode", to_json(payload).into()),
            Self::ConfigChanged(payload) => ("config_changed", to_json(payload).into()),
            Self::Plugin(payload) => ("plugin", to_json(payload).into()),
            Self::Sandbox(payload) => ("sandbox", to_json(payload).into()),
            Self::FilesChanged(payload) => ("files_changed", to_json(payload).into()),
            Self::Check(payload) => ("check", to_json(payload).into()),
            Self::Verified(payload) => ("verified", to_json(payload).into()),
            Self::AnswerCut => ("answer_cut", "{}".into()),
            Self::Diagnostic(payload) => ("diagnostic", to_json(payload).into()),
        };
        EncodedEntry { kind, payload }
    }

    /// Reads a record's payload. Returns `None` for a kind or a shape that this release does not know.
    pub fn decode(record: &Record<'a>) -> Option<Self> {
        let json = record.payload.get();
        let entry = match &*record.kind {
            "run_started" => serde_json::from_str(json).map(Self::RunStarted),
            "run_ended" => serde_json::from_str(json).map(Self::RunEnded),

            "hook_triggered" => serde_json::from_str(json).map(Self::HookTriggered),
            "hook_resolved" => serde_json::from_str(json).map(Self::HookResolved),
            "gate_checked" => serde_json::from_str(json).map(Self::GateChecked),
            "approval_requested" => serde_json::from_str(json).map(Self::ApprovalRequested),
            "approval_decided" => serde_json::from_str(json).map(Self::ApprovalDecided),
            "chaos_mode" => serde_json::from_str(json).map(Self::ChaosMode),
            "config_changed" => serde_json::from_str(json).map(Self::ConfigChanged),
            "plugin" => serde_json::from_str(json).map(Self::Plugin),
            "sandbox" => serde_json::from_str(json).map(Self::Sandbox),
            "files_changed" => serde_json::from_str(json).map(Self::FilesChanged),
            "check" => serde_json::from_str(json).map(Self::Check),
            "verified" => serde_json::from_str(json).map(Self::Verified),
            "answer_cut" => Ok(Self::AnswerCut),
            "diagnostic" => serde_json::from_str(json).map(Self::Diagnostic),
            _ => return Self::decode_message(record),
        };
        entry.ok()
    }

    /// Works like [`Self::decode`] for the records that hold a Wire message, and parses no other record.
    pub fn decode_message(record: &Record<'a>) -> Option<Self> {
        let json = record.payload.get();
        match &*record.kind {
            "request" => Some(Self::Request(json)),
            "response" => Some(Self::Response(json)),
            "wire_event" => Some(Self::WireEvent(json)),
            "wire_request" => Some(Self::WireRequest(json)),
            _ => None,
        }
    }

    pub fn diagnostic(message: impl Into<String>) -> Self {
        Self::Diagnostic(Diagnostic {
            message: message.into(),
        })
    }
}

/// Who did what a record tells.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Actor {
    Client,
    Engine,
    /// wireward itself. The log calls it `worker`.
    Wireward,
    Plugin,
}

impl Actor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Engine => "engine",
            Self::Wireward => "worker",
            Self::Plugin => "plugin",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunStarted {
    pub version: String,
    pub pid: u32,
    pub session_id: String,
    pub work_dir: String,
    pub engine: String,
    /// The type of the model's provider in Kimi's config, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    pub chaos: bool,
    /// The fingerprint of the config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
}

/// A running session has taken up a config that has been trusted since its start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ConfigChanged {
    /// The fingerprint of the new config.
    pub config: String,
}

/// What the checkpoints around a turn show, by paths from the project's root.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct FilesChanged {
    pub files: Vec<String>,
}

/// One run of one of the lines that prove a run's work.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct CheckRun {
    pub command: String,
    /// This is `None` if the check could not start, or was stopped.
    pub exit_code: Option<u8>,
    /// The end of what it has printed, or why it has no exit code.
    pub output: String,
    pub duration_ms: u64,
}

impl CheckRun {
    pub fn has_passed(&self) -> bool {
        self.exit_code == Some(0)
    }

    /// This reads on from the command.
    pub fn outcome(&self) -> String {
        match self.exit_code {
            Some(0) => "passed".into(),
            Some(code) => format!("failed with exit code {code}"),
            None => "did not run to its end".into(),
        }
    }
}

/// This follows the checks of one attempt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verified {
    pub passed: bool,
    pub attempts: u64,
    /// The git tree of the files that were checked, if they are in a repository.
    pub tree: Option<String>,
    /// This is `None` without checkpoints.
    pub changed_tests: Option<Vec<String>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunEnded {
    pub reason: String,
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct HookTriggered<'a> {
    pub event: String,
    pub target: String,
    pub hook_count: usize,
    pub request_id: String,
    pub subscription_id: String,
    pub input_data: Cow<'a, Map<String, Value>>,
}

impl HookTriggered<'_> {
    pub fn into_request(self) -> HookRequest {
        HookRequest {
            id: self.request_id,
            subscription_id: self.subscription_id,
            event: self.event,
            target: self.target,
            input_data: self.input_data.into_owned(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct HookResolved {
    pub event: String,
    pub target: String,
    pub action: HookAction,
    pub reason: String,
    pub duration_ms: u64,
    pub request_id: String,
    pub hooks: Vec<HookRun>,
}

/// One hook's part in a [`HookResolved`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct HookRun {
    pub name: String,
    /// This is `hook`, `plugin` or `client hook`.
    pub kind: String,
    pub source: String,
    pub outcome: HookRunOutcome,
    pub reason: String,
    pub duration_ms: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum HookRunOutcome {
    Allowed,
    Ask,
    Refused,
    Failed,
}

impl HookRunOutcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Ask => "ask",
            Self::Refused => "refused",
            Self::Failed => "failed",
        }
    }
}

/// What the config's hooks and rules made of a gate, before anyone was asked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct GateChecked<'a> {
    pub request_id: String,
    pub event: String,
    pub verdict: CheckResult,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<CheckedBy>,
    pub reason: String,
    /// The target and the input are here only if no [`HookTriggered`] has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_data: Option<Cow<'a, Map<String, Value>>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CheckedBy {
    /// Something that is no part of the policy, such as a limit of the run.
    Veto,
    Hook,
    /// The rules and presets, also where none of them applied.
    Rules,
}

/// A decision in the words of the log and of `wireward check`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CheckResult {
    /// Nothing objects, but the call may still need an approval.
    Allow,
    /// An `allow` rule approves the call.
    Approve,
    Ask,
    Block,
}

impl CheckResult {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Approve => "approve",
            Self::Ask => "ask",
            Self::Block => "block",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ApprovalRequested<'a> {
    pub id: String,
    pub tool_call_id: String,
    pub tool: String,
    pub input: Cow<'a, Value>,
    pub reason: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ApprovalDecided {
    pub id: String,
    pub tool_call_id: String,
    pub tool: String,
    pub outcome: ApprovalOutcome,
    pub by: String,
    pub reason: String,
    /// Whether a person has given this very answer. Release 0.1.0 does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by_person: Option<bool>,
    /// The limit that was asked about, or what an "always" covers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<String>,
    /// How long a yes to `grant` holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lasting: Option<Lasting>,
    /// Whether a running command has raised the question, so that the answer is not about a call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub mid_command: bool,
}

impl ApprovalDecided {
    pub fn is_by_person(&self) -> bool {
        const AUTOMATIC: [&str; 8] = [
            "default",
            "hook",
            "rule",
            "sandbox",
            "chaos",
            "timeout",
            "cancel",
            "unreachable",
        ];
        self.by_person
            .unwrap_or(!AUTOMATIC.contains(&self.by.as_str()))
    }
    /// The value of `by` where a rule decided.
    pub const BY_RULE: &str = "rule";
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ApprovalOutcome {
    Approve,
    Reject,
}

impl ApprovalOutcome {
    pub fn approve_if(is_approved: bool) -> Self {
        if is_approved {
            Self::Approve
        } else {
            Self::Reject
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChaosMode {
    pub enabled: bool,
    pub by: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum SandboxRecord {
    /// Where a command runs if it is approved.
    Command { confined: bool },
    /// A file tool's call was outside the limits, or a request was for what cannot be granted.
    CallRefused {
        reason: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        config: Option<String>,
    },
    HostRefused {
        host: String,
        port: u16,
        /// The config that would lift the limit, if any would.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        config: Option<String>,
    },
    /// A command has met any other limit.
    LimitMet {
        limit: String,
        config: Option<String>,
    },
    /// A command's server can be reached at this address of the machine.
    ServerPublished {
        port: u16,
        address: std::net::SocketAddr,
    },
}

/// Something that a plugin did. `extension` is the plugin's name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum PluginRecord {
    /// A call of an export other than `on_tool_call`, whose calls are in [`HookResolved`].
    Call {
        extension: String,
        export: String,
        duration_ms: f64,
        error: Option<String>,
    },
    Notification {
        extension: String,
        message: String,
        level: String,
    },
    Message {
        extension: String,
        content: String,
        role: String,
    },
    Log {
        extension: String,
        message: String,
    },
    EventsDropped {
        extension: String,
        dropped: u64,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Diagnostic {
    pub message: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_record_of_release_0_1_0_decodes_and_encodes_to_the_same_payload() {
        for log in [
            include_str!("../../tests/data/released-0.1.0/sessions/script/events.jsonl"),
            include_str!("../../tests/data/released-0.1.0/sessions/kimi-cli/events.jsonl"),
            include_str!("../../tests/data/released-0.1.0/sessions/kimi-code/events.jsonl"),
            include_str!("../../tests/data/released-0.1.0/sessions/interactive/events.jsonl"),
        ] {
            for line in log.lines() {
                let record: Record = serde_json::from_str(line).unwrap();
                let encoded = Entry::decode(&record)
                    .unwrap_or_else(|| panic!("{line}"))
                    .encode();
                assert_eq!(encoded.kind, record.kind);
                assert_eq!(
                    serde_json::from_str::<Value>(&encoded.payload).unwrap(),
                    record.value()
                );
            }
        }
    }
}
