//! The JSON in which a hook states a decision, in the forms that Kimi and Claude Code accept.

use serde_json::Value;

/// Output that holds one of these words was meant as a decision.
pub(crate) const DECISION_WORDS: [&str; 4] = [
    "hookSpecificOutput",
    "permissionDecision",
    "\"decision\"",
    "\"continue\":",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum StatedDecision {
    Allow,
    Ask,
    Deny,
    /// The hook meant to decide, but used a value or a shape that we do not know.
    Unreadable,
}

/// What one JSON object in a hook's output says.
pub(crate) struct HookStatement<'a> {
    /// There is one entry for each decision field that is set.
    pub decisions: Vec<StatedDecision>,
    pub reason: &'a str,
    /// This is set if the hook says `"continue": false`.
    pub stop_reason: Option<&'a str>,
    /// The arguments with which the hook wants the tool called.
    pub updated_input: Option<&'a Value>,
}

impl<'a> HookStatement<'a> {
    pub fn read(object: &'a Value) -> Self {
        let specific = &object["hookSpecificOutput"];
        let nested = specific["decision"]
            .get("behavior")
            .unwrap_or(&specific["decision"]);
        let mut decisions: Vec<_> = [&specific["permissionDecision"], nested, &object["decision"]]
            .into_iter()
            .filter(|field| !field.is_null())
            .map(read_decision)
            .collect();

        let is_misplaced = !object["permissionDecision"].is_null();
        let is_misshapen = !specific.is_object() && !specific.is_null();
        if is_misplaced || is_misshapen {
            decisions.push(StatedDecision::Unreadable);
        }

        let reasons = [
            &specific["permissionDecisionReason"],
            &specific["decision"]["message"],
            &object["reason"],
        ];
        let reason = reasons
            .into_iter()
            .find_map(Value::as_str)
            .unwrap_or_default();
        let inputs = [
            &specific["updatedInput"],
            &specific["decision"]["updatedInput"],
            &object["updatedInput"],
        ];
        Self {
            decisions,
            reason,
            stop_reason: (object["continue"] == false)
                .then(|| object["stopReason"].as_str().unwrap_or(reason)),
            updated_input: inputs.into_iter().find(|input| !input.is_null()),
        }
    }
}

fn read_decision(field: &Value) -> StatedDecision {
    match field.as_str() {
        Some("allow" | "approve") => StatedDecision::Allow,
        Some("ask") => StatedDecision::Ask,
        Some("deny" | "block") => StatedDecision::Deny,
        _ => StatedDecision::Unreadable,
    }
}

/// Returns what a hook's stdout has for the model: all of it if it is text, or else the JSON's fields for that.
pub(crate) fn context_in(stdout: &str) -> String {
    let Ok(object @ Value::Object(_)) = serde_json::from_str(stdout) else {
        return stdout.to_owned();
    };
    let fields = [&object["hookSpecificOutput"], &object]
        .into_iter()
        .flat_map(|holder| [&holder["additionalContext"], &holder["message"]]);
    Vec::from_iter(fields.filter_map(Value::as_str)).join("\n")
}
