//! Making a hook's payload look the same on both Kimis.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use super::names::{EDIT_FILE, READ_FILE, WRITE_FILE, wire_name};
use super::path::PathContext;
use crate::wire::hook::{HookRequest, is_about_a_tool};
use crate::wire::json::{str_of, text_of};

/// Adds Wire's argument names beside Kimi Code's own.
pub(crate) fn add_wire_arguments(tool: &str, input: &mut Value) {
    match wire_name(tool) {
        // Any `edit` is overwritten, because the model could send a harmless one beside the real arguments.
        EDIT_FILE if input["old_string"].is_string() => {
            input["edit"] = json!({
                "old": input["old_string"],
                "new": input["new_string"],
                "replace_all": input["replace_all"] == true,
            });
        }
        "Glob" if input["path"].is_string() => input["directory"] = input["path"].clone(),
        _ => {}
    }
}

/// Brings a payload that Kimi Code wrote into Wire's form.
pub(crate) fn convert_from_kimi_code(request: &mut HookRequest) {
    if let Some(input) = request.input_data.get_mut("tool_input") {
        add_wire_arguments(&request.target, input);
    }
    if let Some(prompt) = request.input_data.get_mut("prompt")
        && prompt.is_array()
    {
        *prompt = text_of(prompt).into();
    }
}

/// Returns the payload for a hook whose matcher matched the target under the name `matched`.
pub(crate) fn payload_for<'a>(
    request: &'a HookRequest,
    matched: &str,
) -> Cow<'a, Map<String, Value>> {
    let mut payload = Cow::Borrowed(&request.input_data);
    if !is_about_a_tool(&request.event) {
        return payload;
    }
    if let Some(given) = request.field("tool_name").as_str()
        && given != matched
        && wire_name(given) == wire_name(&request.target)
    {
        payload.to_mut().insert("tool_name".into(), matched.into());
    }
    // On kimi-cli it is Wire's arguments that the tool uses, so those that are there must stay.
    if lacks_wire_arguments(matched, request.field("tool_input"))
        && let Some(input) = payload.to_mut().get_mut("tool_input")
    {
        add_wire_arguments(matched, input);
    }
    payload
}

fn lacks_wire_arguments(tool: &str, input: &Value) -> bool {
    match wire_name(tool) {
        EDIT_FILE => input["edit"].is_null(),
        "Glob" => input["directory"].is_null(),
        _ => false,
    }
}

/// Adds the absolute `file_path` that Claude Code gives a hook. One that the model has written is replaced.
pub(crate) fn add_file_path(
    payload: &mut Cow<Map<String, Value>>,
    request: &HookRequest,
    paths: &PathContext,
) {
    let is_file_tool = matches!(
        wire_name(&request.target),
        WRITE_FILE | EDIT_FILE | READ_FILE | "ReadMediaFile"
    );
    if is_file_tool
        && is_about_a_tool(&request.event)
        && let Some(path) = request.field("tool_input")["path"].as_str()
        && let Some(absolute) = paths.file(path).before_links.first()
        && let Some(input) = payload.to_mut().get_mut("tool_input")
    {
        input["file_path"] = absolute.to_string_lossy().into();
    }
}

/// Repeats two fields under Claude Code's names. Nothing in a hook need show that it reads these.
pub(crate) fn add_claude_code_names(payload: &mut Cow<Map<String, Value>>) {
    for (ours, theirs) in [
        ("tool_call_id", "tool_use_id"),
        ("response", "last_assistant_message"),
    ] {
        if let Some(value) = payload.get(ours).cloned() {
            payload.to_mut().entry(theirs).or_insert(value);
        }
    }
}

/// Adds the fields that a hook for Kimi Code or Claude Code reads, and that kimi-cli's payload lacks.
pub(crate) fn add_claude_code_fields(payload: &mut Map<String, Value>, session_id: Option<&str>) {
    if let Some(id) = session_id {
        payload.insert("session_id".into(), id.into());
    }
    if let Some(body) = payload.get("body").cloned() {
        payload.entry("message").or_insert(body);
    }
    if payload.get("tool_name").is_some_and(|name| name == "Edit")
        && let Some(input) = payload.get_mut("tool_input")
        && !input["edit"].is_null()
    {
        // kimi-cli takes one edit or a list of them. A guard must see the text of all.
        let edits = input["edit"]
            .as_array()
            .cloned()
            .unwrap_or_else(|| vec![input["edit"].clone()]);
        let joined =
            |field| Vec::from_iter(edits.iter().map(|edit| str_of(edit, field))).join("\n");
        input["old_string"] = joined("old").into();
        input["new_string"] = joined("new").into();
    }
}

/// Whether a hook's `updatedInput` differs from the `tool_input` that the hook was given.
pub(crate) fn changes_input(payload: &Map<String, Value>, updated: &Value) -> bool {
    // Leaving these out changes nothing. All but the last repeat other arguments.
    const MAY_BE_LEFT_OUT: [&str; 7] = [
        "path",
        "file_path",
        "directory",
        "edit",
        "old_string",
        "new_string",
        "description",
    ];
    let (Some(Value::Object(given)), Value::Object(updated)) = (payload.get("tool_input"), updated)
    else {
        return true;
    };
    let is_changed = |(name, value)| given.get(name) != Some(value);
    let is_dropped =
        |name: &String| !updated.contains_key(name) && !MAY_BE_LEFT_OUT.contains(&&**name);
    updated.iter().any(is_changed) || given.keys().any(is_dropped)
}
