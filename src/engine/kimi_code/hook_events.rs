//! What the engine itself makes of Kimi Code's hook events. Nothing here does I/O.

use crate::call::ToolCall;
use crate::call::hook_payload::convert_from_kimi_code;
use crate::call::names::{ASK_USER_QUESTION, ENTER_PLAN_MODE};
use crate::engine::kimi_code::tools::names::ToolNames;
use crate::policy::Veto;
use crate::wire::hook::{HookRequest, is_about_a_tool};
use crate::wire::initialize::Capabilities;

/// These tools reach files or the network from inside Kimi, so that only the hook stands before them.
const GUARDED_BY_HOOK_ALONE: [&str; 5] = ["Grep", "Glob", "ReadMediaFile", "FetchURL", "SearchWeb"];

/// `session_id` is the client's id, if the event is from its session.
pub(crate) fn convert_to_wire(
    request: &mut HookRequest,
    names: &ToolNames,
    session_id: Option<&str>,
) {
    convert_from_kimi_code(request);
    if is_about_a_tool(&request.event) {
        request.target = names.to_wire(&request.target).to_owned();
        request
            .input_data
            .insert("tool_name".into(), request.target.as_str().into());
    }
    if let Some(id) = session_id {
        request.input_data.insert("session_id".into(), id.into());
    }
}

/// Says why a call must be blocked whatever the policy says, if it must.
pub(crate) fn veto(call: &ToolCall, client: &Capabilities) -> Option<Veto> {
    let reason = match call.tool.as_str() {
        ASK_USER_QUESTION if !client.supports_question => {
            "Nobody can answer questions here. Decide for yourself, or ask in your reply."
        }
        ENTER_PLAN_MODE if !client.supports_plan_mode => {
            "This client does not support plan mode. Go on without it."
        }
        "CronCreate" => {
            "Scheduled prompts are not available here, because a cancel could not stop them. Do \
             the work now, or tell the user when to ask again."
        }
        _ => return None,
    };
    Some(Veto(reason.into()))
}

/// Whether Kimi may go on working by itself after this call.
pub(crate) fn may_outlive_turn(call: &ToolCall) -> bool {
    matches!(call.tool.as_str(), "CreateGoal" | "UpdateGoal") || call.runs_in_background()
}

/// Whether this call succeeds without any request to wireward.
pub(crate) fn runs_inside_kimi(call: &ToolCall) -> bool {
    GUARDED_BY_HOOK_ALONE.contains(&call.tool.as_str())
}
