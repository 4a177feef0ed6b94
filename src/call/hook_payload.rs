//! Making a hook's payload look the same on both Kimis.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use super::names::{EDIT_FILE, wire_name};
use crate::wire::hook::{HookRequest, is_about_a_tool};
use crate::wire::json::text_of;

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
