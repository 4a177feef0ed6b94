//! Kimi Code's permission requests, which are the second check for MCP tools. Nothing here does I/O.

use agent_client_protocol_schema::v1::RequestPermissionRequest;
use serde_json::Value;

use super::allowed_calls::AllowedCalls;
use super::dialog::{self, Dialog};
use super::names::ToolNames;
use crate::call::names::{EXIT_PLAN_MODE, needs_approval};
use crate::call::{PathContext, ToolCall, approval_request};
use crate::engine::for_gate::ClientRequest;
use crate::engine::kimi_code::process::settings::Settings;
use crate::engine::kimi_code::turn::content::texts_in;
use crate::engine::kimi_code::turn::steps::model_call_id;
use crate::wire::raw_event::RawEvent;

pub(crate) enum PermissionStep {
    /// The call needs no further approval. This holds the response.
    Allow(Value),
    Ask {
        plan: Option<RawEvent>,
        request: ClientRequest,
        dialog: Dialog,
    },
    /// The gate has not allowed a call of this tool with this id.
    Unjudged { tool: String },
}

pub(crate) fn next_step(
    request: RequestPermissionRequest,
    allowed: &AllowedCalls,
    settings: &Settings,
    names: &ToolNames,
    paths: &PathContext,
) -> PermissionStep {
    let options = request.options;
    let fields = request.tool_call.fields;
    let call_id = model_call_id(&request.tool_call.tool_call_id.0);
    let tool = names.to_wire(fields.title.as_deref().unwrap_or_default());
    let judged = allowed.find(call_id, tool);
    let approval_of =
        |call: &ToolCall| ClientRequest::new(approval_request(call, paths), judged.cloned());
    if tool == EXIT_PLAN_MODE {
        let texts = texts_in(fields.content.as_deref().unwrap_or_default());
        let plan = Some(dialog::plan_display(
            texts.first().copied().unwrap_or_default(),
        ));
        if settings.capabilities.supports_question {
            let request = ClientRequest::new(dialog::plan_review_request(call_id, &options), None);
            return PermissionStep::Ask {
                plan,
                request,
                dialog: Dialog::PlanReview { options },
            };
        }
        let input = serde_json::json!({"description": texts.join("\n")});
        let call = ToolCall::new(call_id, tool, input);
        return PermissionStep::Ask {
            plan,
            request: approval_of(&call),
            dialog: Dialog::Permission { options },
        };
    }
    let Some(judged) = judged else {
        return PermissionStep::Unjudged {
            tool: tool.to_owned(),
        };
    };
    // The gate got the approval while it held the hook. As on kimi-cli, the client's own tools need none.
    if needs_approval(tool) || settings.tools.has(tool) {
        return PermissionStep::Allow(dialog::permission_response(&options, true));
    }
    PermissionStep::Ask {
        plan: None,
        request: approval_of(&judged.call),
        dialog: Dialog::Permission { options },
    }
}
