//! What one hook's exit and output mean. Nothing here does I/O.

use std::time::Duration;

use serde_json::{Map, Value};

use crate::call::hook_payload::changes_input;
use crate::config::OnError;
use crate::text::clip;
use crate::wire::hook::{PERMISSION_REQUEST, STOP, is_gate_event};
use crate::wire::hook_output::{DECISION_WORDS, HookStatement, StatedDecision};

const MAX_REASON_BYTES: usize = 16 << 10;

/// What one hook said, with its reason. There is no default on purpose.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Outcome {
    /// The hook has no objection.
    Allowed(String),
    /// The hook said yes in JSON, which settles a PermissionRequest.
    Approved(String),
    Ask(String),
    Refused(String),
    /// The hook gave no answer.
    Failed(String),
}

/// How a hook's process ended.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Exit {
    Code(i32),
    Signal(i32),
    TimedOut(Duration),
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct HookOutput {
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
    pub is_stdout_truncated: bool,
    /// Whether a decision stood in the part of stdout that was not kept.
    pub is_decision_lost: bool,
}

/// What a hook was asked.
pub(super) struct HookInput<'a> {
    pub event: &'a str,
    pub payload: &'a Map<String, Value>,
}

/// Reads a hook's result as the table in docs/hooks.md has it.
pub(super) fn interpret(output: &HookOutput, asked: &HookInput, on_error: OnError) -> Outcome {
    let stdout = output.stdout.trim();
    let stderr = output.stderr.trim();
    let complaint = as_reason(if stderr.is_empty() { stdout } else { stderr });
    let cause = match output.exit {
        Exit::Code(0) => return interpret_success(output, asked),
        Exit::Code(1) if !stdout.is_empty() && on_error == OnError::Block => {
            return Outcome::Refused(as_reason(stdout));
        }
        Exit::Code(2) => return Outcome::Refused(complaint),
        Exit::Code(126) => "exit code 126, the command is not executable".into(),
        Exit::Code(127) => "exit code 127, the command was not found".into(),
        Exit::Code(code) => format!("exit code {code}"),
        Exit::Signal(9) => "killed by signal 9 (SIGKILL)".into(),
        Exit::Signal(signal) => format!("killed by signal {signal}"),
        Exit::TimedOut(limit) => format!("timed out after {} s", limit.as_secs_f64()),
    };
    if complaint.is_empty() {
        Outcome::Failed(cause)
    } else {
        Outcome::Failed(format!("{cause}: {complaint}"))
    }
}

fn interpret_success(output: &HookOutput, asked: &HookInput) -> Outcome {
    let stdout = output.stdout.trim();
    let strictest = stated_outcomes(stdout, output.is_stdout_truncated, asked)
        .into_iter()
        .min_by_key(leniency);
    match strictest {
        Some(refused @ Outcome::Refused(_)) => refused,
        _ if output.is_decision_lost => {
            Outcome::Failed("its decision JSON came after too much other output".into())
        }
        Some(outcome) => outcome,
        None => Outcome::Allowed(as_reason(stdout)),
    }
}

fn leniency(outcome: &Outcome) -> u8 {
    match outcome {
        Outcome::Refused(_) => 0,
        Outcome::Failed(_) => 1,
        Outcome::Ask(_) => 2,
        Outcome::Allowed(_) | Outcome::Approved(_) => 3,
    }
}

fn as_reason(text: &str) -> String {
    clip(text, MAX_REASON_BYTES).into_owned()
}

/// Returns the refusal that follows from a request to stop, or from a change of the call's input.
fn implied_refusal(statement: &HookStatement, asked: &HookInput) -> Option<Outcome> {
    if !is_gate_event(asked.event) && asked.event != PERMISSION_REQUEST {
        return None;
    }
    if let Some(reason) = statement.stop_reason {
        return Some(Outcome::Refused(as_reason(reason)));
    }
    // Neither Kimi lets a hook change a call, and the hook has not agreed to the call as it is.
    let updated = statement
        .updated_input
        .filter(|updated| changes_input(asked.payload, updated))?;
    let is_denied = statement.decisions.contains(&StatedDecision::Deny);
    let reason = format!(
        "A hook wants this call made with other input. Make it again with: {updated} {}",
        statement.reason
    );
    (!is_denied).then(|| Outcome::Refused(as_reason(reason.trim_end())))
}

/// Lists the decisions of all JSON objects in `stdout`, wherever they stand among other text.
fn stated_outcomes(stdout: &str, is_truncated: bool, asked: &HookInput) -> Vec<Outcome> {
    let unreadable = || Outcome::Failed(format!("unreadable decision JSON: {}", clip(stdout, 300)));
    let mut outcomes = Vec::new();
    let mut other_text = String::new();
    let mut rest = stdout;
    while let Some(start) = rest.find('{') {
        other_text.push_str(&rest[..start]);
        let mut objects = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<Value>();
        // Unless an object starts at this brace, the search goes on just after it.
        rest = &rest[start + 1..];
        match objects.next() {
            Some(Ok(object)) => {
                let statement = HookStatement::read(&object);
                let reason = || as_reason(statement.reason);
                outcomes.extend(implied_refusal(&statement, asked));
                // On Stop, `"continue": false` asks for the end, which a refusal would put off.
                let decisions = if asked.event == STOP && statement.stop_reason.is_some() {
                    &[]
                } else {
                    &statement.decisions[..]
                };
                outcomes.extend(decisions.iter().map(|decision| match decision {
                    StatedDecision::Allow => Outcome::Approved(reason()),
                    StatedDecision::Ask => Outcome::Ask(reason()),
                    StatedDecision::Deny => Outcome::Refused(reason()),
                    StatedDecision::Unreadable => unreadable(),
                }));
                rest = &rest[objects.byte_offset() - 1..];
            }
            // The hook began an object and never ended it, so it may have died in the middle of a deny.
            Some(Err(error))
                if error.is_eof() && !is_truncated && rest.trim_start().starts_with('"') =>
            {
                outcomes.push(unreadable());
            }
            _ => {}
        }
    }
    other_text.push_str(rest);
    if DECISION_WORDS.iter().any(|word| other_text.contains(word)) {
        outcomes.push(unreadable());
    }
    outcomes
}
