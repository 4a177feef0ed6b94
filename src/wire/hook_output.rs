//! The JSON in which a hook states a decision, in the forms that Kimi and Claude Code accept.

use serde_json::Value;

/// Output that holds one of these words was meant as a decision.
pub(crate) const DECISION_WORDS: [&str; 3] =
    ["hookSpecificOutput", "permissionDecision", "\"decision\""];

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
        Self { decisions, reason }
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
