//! Bringing Kimi Code's hook events, plan-file writes and external tool calls to the worker.

use std::path::{Path, PathBuf};

use agent_client_protocol_schema::v1::{WriteTextFileRequest, WriteTextFileResponse};
use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::journal::Failure;
use super::mcp::RelayedCall;
use super::relay::{HOOK_DEADLINE, RelayedHook};
use super::steps::wire_call;
use super::{Live, then};
use crate::config::home::kimi_code_home;
use crate::engine::{Ask, HookCall, Output, Passage};
use crate::wire::hook::{self, HookRequest, PRE_TOOL_USE};
use crate::wire::message::RpcError;
use crate::wire::params::{external_result, text_of};
use crate::wire::tool::{Call, to_wire_form};

/// Passed calls are remembered only until Kimi has asked what it asks about them.
const REMEMBERED_CALLS: usize = 256;

impl Live<'_> {
    pub(super) fn hook(&mut self, hook: RelayedHook) {
        // A Kimi that the agent starts inherits the overlay, so its calls are guarded too.
        let is_ours = *hook.request.field("session_id") == self.kimi.session_id;
        let is_call = hook.request.event == PRE_TOOL_USE;
        let hook = match &mut self.turn {
            Some(turn) if is_call && is_ours => turn.unless_interrupting(hook),
            _ => Some(hook),
        };
        let Some(RelayedHook {
            mut request,
            gone,
            reply,
        }) = hook
        else {
            return;
        };
        if let Some(turn) = self
            .turn
            .as_mut()
            .filter(|_| is_ours && request.event == "StopFailure")
        {
            turn.failed(Failure {
                name: request.target.clone(),
                message: text_of(request.field("error_message")),
            });
        }
        if !is_call && !self.kimi.setup.events.contains(&request.event) {
            _ = reply.send(None);
            return;
        }
        let kimi_name = request.target.clone();
        self.present_as_wire(&mut request, is_ours);
        if !is_call {
            // Kimi kills the hooks of a cancelled step, but an observer may as well finish.
            let (hook_call, passage) = HookCall::new(request, CancellationToken::new());
            self.outlet.push(Output::Hook(hook_call));
            self.waits.push(
                passage
                    .map(|passage| {
                        then(move |_| {
                            _ = reply.send(passage.refusal());
                            Ok(())
                        })
                    })
                    .boxed(),
            );
            return;
        }
        let call = Call::of(&request);
        let is_main = is_ours
            && self
                .turn
                .as_mut()
                .is_some_and(|turn| turn.steps.gated(&call, &kimi_name, self.outlet));
        let (mut hook_call, passage) = HookCall::new(request, gone);
        hook_call.veto = self.veto(&call);
        // As kimi-cli does. Kimi Code itself would not ask about a write inside a git tree, and drops feedback.
        hook_call.needs_approval = matches!(
            call.tool.as_str(),
            "Shell" | "WriteFile" | "StrReplaceFile" | "TaskStop"
        ) || call.tool.starts_with("mcp__");
        hook_call.deadline = Some(HOOK_DEADLINE);
        self.outlet.push(Output::Hook(hook_call));
        let settle = move |passage: Passage| {
            then(move |live| {
                match (passage.tool_error(), &mut live.turn) {
                    (None, _) => live.remember(call),
                    (Some(result), Some(turn)) if is_main => {
                        turn.steps.know_result(&call.id, result);
                        turn.end_after_step |= passage == Passage::Reject(String::new());
                    }
                    _ => {}
                }
                _ = reply.send(passage.refusal());
                Ok(())
            })
        };
        self.waits.push(passage.map(settle).boxed());
    }

    fn present_as_wire(&self, request: &mut HookRequest, is_ours: bool) {
        to_wire_form(request);
        if hook::is_about_a_tool(&request.event) {
            request.target = wire_call("", &request.target, Value::Null, &self.state.tools).tool;
            request
                .input_data
                .insert("tool_name".into(), request.target.as_str().into());
        }
        if is_ours {
            request
                .input_data
                .insert("session_id".into(), self.launch.session.id.as_str().into());
        }
    }

    fn veto(&self, call: &Call) -> Option<String> {
        let reason = match call.tool.as_str() {
            _ if self.abandoned => "The user has cancelled this turn. Stop now.",
            "AskUserQuestion" if !self.can_ask_questions() => {
                "Nobody can answer questions here. Decide for yourself, or ask in your reply."
            }
            "EnterPlanMode" if !self.state.capabilities.supports_plan_mode => {
                "This client does not support plan mode. Go on without it."
            }
            _ => return None,
        };
        Some(reason.into())
    }

    fn remember(&mut self, call: Call) {
        if self.passed.len() == REMEMBERED_CALLS {
            self.passed.pop_front();
        }
        self.passed.push_back(call);
    }

    /// `tools/call` carries no id, so it is paired with a call that has passed the gate. Any other is dropped.
    pub(super) fn external_call(
        &mut self,
        RelayedCall {
            name,
            arguments,
            reply,
        }: RelayedCall,
    ) {
        let same_tool = || {
            self.passed
                .iter()
                .enumerate()
                .filter(|(_, call)| call.tool == name)
        };
        let at = same_tool()
            .rfind(|(_, call)| call.input == arguments)
            .or_else(|| same_tool().next_back())
            .map(|(at, _)| at);
        let Some(call) = at.and_then(|at| self.passed.remove(at)) else {
            return;
        };
        let (ask, answer) = Ask::new(
            "ToolCallRequest",
            json!({"id": call.id, "name": call.tool, "arguments": call.input.to_string()}),
            self.turn_token(),
        );
        self.outlet.push(Output::Ask(ask));
        let settle = |answer| {
            then(move |live| {
                let result = external_result(answer);
                if let Some(turn) = &mut live.turn {
                    turn.steps.know_result(&call.id, result.clone());
                }
                _ = reply.send(result);
                Ok(())
            })
        };
        self.waits.push(answer.map(settle).boxed());
    }

    /// Kimi hands us its writes. All have passed the gate, but for those to the plan file.
    pub(super) fn write_file(
        &mut self,
        id: Value,
        WriteTextFileRequest { path, content, .. }: WriteTextFileRequest,
    ) {
        let passage = if is_plan_file(&path) && !content.is_empty() {
            let call = Call {
                id: crate::wire::new_id(),
                tool: "WriteFile".into(),
                input: json!({"path": path.to_string_lossy(), "content": content}),
            };
            let (hook_call, passage) = HookCall::new(
                self.launch
                    .origin()
                    .request(PRE_TOOL_USE, call.hook_fields()),
                self.turn_token(),
            );
            self.outlet.push(Output::Hook(hook_call));
            passage.boxed()
        } else {
            std::future::ready(Passage::Allow).boxed()
        };
        let write = async move {
            let written = match passage.await.refusal() {
                Some(reason) => Err(reason),
                None => tokio::fs::write(&path, content)
                    .await
                    .map_err(|error| format!("cannot write {}: {error}", path.display())),
            };
            then(move |live| {
                live.kimi.acp.respond(
                    &id,
                    &written
                        .map(|()| json!(WriteTextFileResponse::new()))
                        .map_err(RpcError::internal),
                )
            })
        };
        self.waits.push(write.boxed());
    }
}

fn is_plan_file(path: &Path) -> bool {
    let resolved = |path: Option<&Path>| path.and_then(|path| path.canonicalize().ok());
    let sessions: Option<PathBuf> = resolved(Some(&kimi_code_home().join("sessions")));
    resolved(path.parent())
        .zip(sessions)
        .is_some_and(|(folder, sessions)| folder.starts_with(sessions))
}
