//! From what a hook did to what it means, and from all hooks to one verdict. No I/O happens here.

use std::time::Duration;

use serde_json::Value;

use crate::config::OnError;
use crate::text::clip;
use crate::wire::hook::{HookRequest, PERMISSION_REQUEST, STOP, is_gate};

/// Words that show that output was meant as a decision.
pub(super) const DECISION_WORDS: [&str; 3] =
    ["hookSpecificOutput", "permissionDecision", "\"decision\""];
const MAX_REASON_BYTES: usize = 16 << 10;
const NO_MATCH: &str = "No matching hook configured.";

/// What one hook said. There is no default on purpose.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Outcome {
    /// It has no objection.
    Allowed(String),
    /// It said yes in JSON, which settles a PermissionRequest.
    Approved(String),
    Ask(String),
    /// It said no.
    Refused(String),
    /// It gave no answer.
    Failed(String),
}

impl Outcome {
    pub fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Allowed(reason) | Self::Approved(reason) => ("allowed", reason),
            Self::Ask(reason) => ("ask", reason),
            Self::Refused(reason) => ("refused", reason),
            Self::Failed(cause) => ("failed", cause),
        }
    }
}

/// How a hook's process ended.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Exit {
    Code(i32),
    Signal(i32),
    TimedOut(Duration),
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Output {
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
    /// Whether all of stdout was kept.
    pub whole: bool,
    /// A decision word stood in the part of stdout that was not kept.
    pub decision_lost: bool,
}

pub(super) fn interpret(output: &Output, on_error: OnError) -> Outcome {
    let (stdout, stderr) = (output.stdout.trim(), output.stderr.trim());
    let reason = |text: &str| clip(text, MAX_REASON_BYTES).into_owned();
    let failed = |cause: String| match if stderr.is_empty() { stdout } else { stderr } {
        "" => Outcome::Failed(cause),
        said => Outcome::Failed(format!("{cause}: {}", reason(said))),
    };
    match output.exit {
        Exit::Code(0) => match decision(stdout, output.whole) {
            Some(refused @ Outcome::Refused(_)) => refused,
            _ if output.decision_lost => {
                Outcome::Failed("its decision JSON came after too much other output".into())
            }
            decided => decided.unwrap_or_else(|| Outcome::Allowed(reason(stdout))),
        },
        Exit::Code(1) if !stdout.is_empty() && on_error == OnError::Block => {
            Outcome::Refused(reason(stdout))
        }
        Exit::Code(2) => Outcome::Refused(reason(if stderr.is_empty() { stdout } else { stderr })),
        Exit::Code(126) => failed("exit code 126, the command is not executable".into()),
        Exit::Code(127) => failed("exit code 127, the command was not found".into()),
        Exit::Code(code) => failed(format!("exit code {code}")),
        Exit::Signal(9) => failed("killed by signal 9 (SIGKILL)".into()),
        Exit::Signal(signal) => failed(format!("killed by signal {signal}")),
        Exit::TimedOut(limit) => failed(format!("timed out after {} s", limit.as_secs_f64())),
    }
}

/// The strictest decision among the JSON objects in `stdout`, wherever they stand.
fn decision(stdout: &str, whole: bool) -> Option<Outcome> {
    let (mut found, mut noise, mut rest) = (Vec::new(), String::new(), stdout);
    let unreadable = || Outcome::Failed(format!("unreadable decision JSON: {}", clip(stdout, 300)));
    while let Some(start) = rest.find('{') {
        noise.push_str(&rest[..start]);
        let mut objects = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<Value>();
        let used = match objects.next() {
            Some(Ok(object)) => {
                found.extend(
                    decisions_in(&object).map(|decided| decided.unwrap_or_else(unreadable)),
                );
                objects.byte_offset()
            }
            Some(Err(error))
                if error.is_eof() && whole && rest[start + 1..].trim_start().starts_with('"') =>
            {
                found.push(unreadable());
                1
            }
            _ => 1,
        };
        rest = &rest[start + used..];
    }
    noise.push_str(rest);
    if DECISION_WORDS.iter().any(|word| noise.contains(word)) {
        found.push(unreadable());
    }
    found.into_iter().min_by_key(|outcome| match outcome {
        Outcome::Refused(_) => 0,
        Outcome::Failed(_) => 1,
        Outcome::Ask(_) => 2,
        Outcome::Allowed(_) | Outcome::Approved(_) => 3,
    })
}

/// One item for each decision field that is set; `None` for a value that we do not know.
fn decisions_in(object: &Value) -> impl Iterator<Item = Option<Outcome>> {
    let specific = &object["hookSpecificOutput"];
    let reasons = [
        &specific["permissionDecisionReason"],
        &specific["decision"]["message"],
        &object["reason"],
    ];
    let reason = clip(
        reasons
            .into_iter()
            .find_map(Value::as_str)
            .unwrap_or_default(),
        MAX_REASON_BYTES,
    )
    .into_owned();
    let nested = specific["decision"]
        .get("behavior")
        .unwrap_or(&specific["decision"]);
    // A decision in the wrong place or shape is still meant as one.
    let is_misshapen =
        !object["permissionDecision"].is_null() || !(specific.is_object() || specific.is_null());
    [&specific["permissionDecision"], nested, &object["decision"]]
        .into_iter()
        .filter(|value| !value.is_null())
        .map(move |value| match value.as_str()? {
            "deny" | "block" => Some(Outcome::Refused(reason.clone())),
            "ask" => Some(Outcome::Ask(reason.clone())),
            "allow" | "approve" => Some(Outcome::Approved(reason.clone())),
            _ => None,
        })
        .chain(is_misshapen.then_some(None))
}

/// One hook's part in a verdict.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Report {
    /// The command, or the plugin's or the client subscription's name.
    pub name: String,
    pub kind: &'static str,
    /// Where it is configured.
    pub source: String,
    pub outcome: Outcome,
    pub on_error: OnError,
    pub duration: Duration,
}

impl Report {
    pub const COMMAND: &str = "hook";
    pub const PLUGIN: &str = "plugin";
    pub const CLIENT: &str = "client hook";

    fn title(&self) -> String {
        format!("{} `{}` ({})", self.kind, self.name, self.source)
    }

    /// What the model and the user are told.
    pub fn reason(&self) -> String {
        match &self.outcome {
            Outcome::Failed(cause) => format!("The {} failed: {cause}", self.title()),
            // kimi-cli ignores a Stop that is blocked with no reason.
            Outcome::Refused(reason) if reason.is_empty() => {
                format!("Blocked by the {}.", self.title())
            }
            Outcome::Ask(reason) if reason.is_empty() => {
                format!("The {} asks for approval.", self.title())
            }
            outcome => outcome.parts().1.to_owned(),
        }
    }

    pub fn blocks(&self, event: &str) -> bool {
        match self.outcome {
            Outcome::Refused(_) => is_gate(event) || matches!(event, STOP | PERMISSION_REQUEST),
            Outcome::Failed(_) => is_gate(event) && self.on_error == OnError::Block,
            Outcome::Allowed(_) | Outcome::Approved(_) | Outcome::Ask(_) => false,
        }
    }
}

/// What all the hooks of one request come to.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// No hook objects. Holds what a hook printed, if anything.
    Allow(String),
    /// A hook wants a person to decide. Holds its reason.
    Ask(String),
    /// A hook refused, or a gate's hook failed. Holds the first such hook's reason.
    Block(String),
}

impl Verdict {
    pub(crate) fn of(event: &str, reports: &[Report]) -> Self {
        if let Some(blocking) = reports.iter().find(|report| report.blocks(event)) {
            Self::Block(blocking.reason())
        } else if let Some(asking) = reports
            .iter()
            .find(|report| is_gate(event) && matches!(report.outcome, Outcome::Ask(_)))
        {
            Self::Ask(asking.reason())
        } else if reports.is_empty() {
            Self::Allow(NO_MATCH.into())
        } else {
            Self::Allow(
                reports
                    .iter()
                    .map(Report::reason)
                    .find(|reason| !reason.is_empty())
                    .unwrap_or_default(),
            )
        }
    }

    /// Whether the action may go ahead as things stand.
    pub fn allows(&self) -> bool {
        matches!(self, Self::Allow(_))
    }

    /// The text that goes with the verdict.
    pub fn reason(&self) -> &str {
        let (Self::Allow(reason) | Self::Ask(reason) | Self::Block(reason)) = self;
        reason
    }

    /// The result that answers `request` on the wire: `{request_id, action, reason}`.
    ///
    /// Wire has no way to ask here, so [`Verdict::Ask`] blocks.
    pub fn to_response(&self, request: &HookRequest) -> Value {
        HookRequest::response(&request.id, !self.allows(), self.reason())
    }
}

#[cfg(test)]
mod tests;
