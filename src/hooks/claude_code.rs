//! What a hook that was written for Claude Code may count on, and does not get here.

use super::dialect::{quotes, source_of};
use crate::call::names::OF_CLAUDE_CODE;
use crate::config::{Fault, Subscription};
use crate::wire::hook::{NOTIFICATION, POST_TOOL_USE, takes_context};

/// Each field that no payload has, with what to use in its place.
const MISSING_FIELDS: [(&str, &str); 3] = [
    (
        "transcript_path",
        "read the session with `wireward log show --json SESSION_ID`",
    ),
    (
        "tool_response",
        "read `tool_output`, which has the start of the result as text",
    ),
    ("permission_mode", "do without it"),
];

pub(super) fn unmet_needs(hook: &Subscription) -> Vec<Fault> {
    let source = source_of(hook);
    let mut faults = Vec::new();
    let mut add =
        |problem: String, cure: &str| faults.push(hook.command_source.fault(problem, cure));
    for (field, cure) in MISSING_FIELDS {
        if source.contains(field) {
            add(
                format!("the hook reads `{field}`, which no event has here"),
                cure,
            );
        }
    }
    for (theirs, ours) in OF_CLAUDE_CODE {
        if quotes(&source, theirs) && !quotes(&source, ours) {
            add(
                format!("the hook tests for the tool `{theirs}`, which Kimi does not have"),
                &format!("test for `{ours}`"),
            );
        }
    }
    if source.contains("additionalContext") && !takes_context(&hook.event) {
        let event = &hook.event;
        let problem = format!("`additionalContext` does not reach the model from {event}");
        add(problem, "add it on UserPromptSubmit or SessionStart");
    }
    let gives_feedback =
        source.contains("exit 2") || source.contains("exit(2)") || quotes(&source, "block");
    if hook.event == POST_TOOL_USE && gives_feedback {
        add(
            "a refusal on PostToolUse is logged, but does not reach the model".into(),
            "make the check on Stop, whose refusal does",
        );
    }
    if hook.event == NOTIFICATION
        && hook.stated_dialect.is_none()
        && (hook.matcher.contains("_prompt") || source.contains("message"))
    {
        add(
            "Kimi sends Notification for background tasks, and never because it waits for a person"
                .into(),
            "for that, use the events PermissionRequest and Stop; to keep this hook as it is, give it a `dialect`",
        );
    }
    faults
}
