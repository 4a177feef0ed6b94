//! A call's way through the driver: its hook goes to the gate, and then Kimi asks to have it carried out.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::Driver;
use super::session_link::Completed;
use crate::call::ToolCall;
use crate::call::names::{ASK_USER_QUESTION, EXIT_PLAN_MODE};
use crate::engine::error::EngineFailure;
use crate::engine::for_gate::{ClientRequest, HookEvent, JudgedCall};
use crate::engine::hook_relay::{RelayAnswer, RelayedHook};
use crate::engine::kimi_code::hook_events::{convert_to_wire, may_outlive_turn, veto};
use crate::engine::kimi_code::tools::allowed_calls::ExpectedRequests;
use crate::engine::kimi_code::tools::dialog::Dialog;
use crate::engine::kimi_code::tools::host::{Refusal, Served, ToolHost};
use crate::engine::kimi_code::tools::permissions::{self, PermissionStep};
use crate::engine::kimi_code::tools::server::ExternalCall;
use crate::engine::kimi_code::turn::journal_entry::TurnFailure;
use crate::engine::kimi_code::turn::steps::model_call_id;
use crate::engine::traits::EngineTraits;
use crate::policy::Occasion;
use crate::secrets::Redactor;
use crate::wire::hook::{PRE_TOOL_USE, STOP_FAILURE};
use crate::wire::json::{str_of, text_of};
use crate::wire::message::{RpcError, RpcResult};
use crate::wire::server_request::ServerRequest;
use crate::wire::tool_result::ToolReturn;

impl Driver<'_> {
    pub(super) fn handle_hook(&mut self, mut hook: RelayedHook) -> Result<(), EngineFailure> {
        // A Kimi that the agent starts inherits the overlay, so its events come here too.
        let is_our_session = hook.request.session_id() == Some(&self.kimi.session_id);
        let is_call = hook.request.event == PRE_TOOL_USE;
        if is_call
            && is_our_session
            && self.turn.is_interrupting()
            && let Some(prompt) = &mut self.prompt
        {
            prompt.held_calls.push(hook);
            return Ok(());
        }
        if is_our_session && hook.request.event == STOP_FAILURE {
            self.turn.stop_failure(TurnFailure {
                name: hook.request.target.clone(),
                message: text_of(hook.request.field("error_message")),
            });
        }
        let kimi_name = hook.request.target.clone();
        let session_id = is_our_session.then_some(self.launch.session.id.as_str());
        convert_to_wire(&mut hook.request, &self.names, session_id);
        let RelayedHook {
            request,
            killed,
            reply,
        } = hook;
        // The approval is got while the hook is held. Kimi Code itself would not ask about a write inside
        // a git tree, and it would not tell the model why a call was rejected.
        let mut event = HookEvent::read(request, EngineTraits::KIMI_CODE, Occasion::LastChance);
        let Some(call) = event.call.clone() else {
            self.judge_other_event(event, reply);
            return Ok(());
        };
        let is_main_agents = is_our_session && self.turn.call_reached_gate(&call, &kimi_name);
        self.carry_out_turn_outputs()?;
        event.veto = veto(&call, &self.settings.capabilities);
        let expected = ExpectedRequests::of(&call, &self.paths);
        let decision = self.session.ask_gate(event, Some(killed));
        self.session.wait_for(decision, move |decision| {
            if is_our_session {
                Completed::Call {
                    call,
                    expected,
                    is_main_agents,
                    decision,
                    reply,
                }
            } else {
                Completed::Event { decision, reply }
            }
        });
        Ok(())
    }

    fn judge_other_event(&mut self, event: HookEvent, reply: oneshot::Sender<RelayAnswer>) {
        if self.kimi.started_with.events.contains(&event.request.event) {
            // Kimi kills the hooks of a cancelled step, but a hook that only observes may as well finish.
            let decision = self.session.ask_gate(event, Some(CancellationToken::new()));
            self.session
                .wait_for(decision, |decision| Completed::Event { decision, reply });
        } else {
            // The hook's process may have been killed already.
            _ = reply.send(RelayAnswer::Allow);
        }
    }

    /// A reply that cannot be sent here is one for which Kimi has stopped waiting.
    pub(super) fn complete(&mut self, completed: Completed) -> Result<(), EngineFailure> {
        match completed {
            Completed::Event { decision, reply } => _ = reply.send(RelayAnswer::from(&decision)),
            // Dropping the reply blocks the call.
            Completed::Call { .. } if self.is_cancelling => {}
            Completed::Call {
                call,
                expected,
                is_main_agents,
                mut decision,
                reply,
            } => {
                if let Some(permit) = decision.permit.take() {
                    self.may_work_alone |= may_outlive_turn(&call);
                    self.tools
                        .allowed
                        .add(JudgedCall::new(call, &decision), expected, permit);
                } else if is_main_agents {
                    self.turn
                        .set_known_result(&call.id, decision.to_tool_error());
                    if decision.ends_turn() && !self.launch.client.goes_on_after_rejection {
                        self.turn.end_after_step();
                    }
                }
                _ = reply.send(RelayAnswer::from(&decision));
            }
            Completed::ExternalCall {
                call_id,
                answer,
                reply,
            } => {
                let returned = ToolReturn::from_client(answer);
                self.turn.set_known_result(&call_id, returned.clone());
                _ = reply.send(returned);
            }
            Completed::Dialog {
                rpc_id,
                dialog,
                answer,
            } => {
                let result = dialog.conclude(answer);
                for message in &result.messages_for_model {
                    self.turn.tell_model(message);
                }
                if result.ends_turn && !self.launch.client.goes_on_after_rejection {
                    self.turn.end_after_step();
                }
                if result.leaves_plan_mode {
                    self.turn.set_plan_mode(false);
                }
                self.kimi.acp.respond(&rpc_id, &Ok(result.response))?;
            }
            Completed::Response { rpc_id, result } => self.kimi.acp.respond(&rpc_id, &result)?,
        }
        Ok(())
    }

    pub(super) fn handle_kimis_request(&mut self, rpc_id: Value, method: &str, params: Value) {
        let response = if self.kimi.editor.is_some() && is_for_editor(method, &params) {
            self.ask_editor(method, params)
        } else if method == "elicitation/create" {
            return self.ask_questions(rpc_id, model_call_id(str_of(&params, "toolCallId")));
        } else if method == "session/request_permission" {
            let result = match self.next_permission_step(params) {
                Ok(PermissionStep::Ask {
                    plan,
                    request,
                    dialog,
                }) => {
                    self.send_all();
                    if let Some(plan) = plan {
                        self.session.out.event(plan);
                    }
                    return self.start_dialog(rpc_id, request, dialog);
                }
                Ok(PermissionStep::Allow(response)) => Ok(response),
                Ok(PermissionStep::Unjudged { tool }) => {
                    Err(self.refuse_unjudged(&format!("call {tool}")))
                }
                Err(_) => Err(RpcError::invalid_params(method)),
            };
            ready(result).boxed()
        } else {
            self.carry_out_call(method, params)
        };
        self.session
            .wait_for(response, |result| Completed::Response { rpc_id, result });
    }

    fn next_permission_step(&self, params: Value) -> serde_json::Result<PermissionStep> {
        let request = serde_json::from_value(params)?;
        Ok(permissions::next_step(
            request,
            &self.tools.allowed,
            self.settings,
            &self.names,
            &self.paths,
        ))
    }

    /// Serves a request by which Kimi runs a command or touches a file.
    fn carry_out_call(&mut self, method: &str, params: Value) -> BoxFuture<'static, RpcResult> {
        let judge = |call: ToolCall| {
            let context = self.launch.hook_context();
            let (engine, occasion) = (EngineTraits::KIMI_CODE, Occasion::Housekeeping);
            let event = HookEvent::before(call.into(), &context, engine, occasion);
            self.session.ask_gate(event, None)
        };
        match self.tools.serve(method, params, judge) {
            Ok(Served::Here(response)) => response,
            Ok(Served::ByEditor(params, mask)) => {
                let answer = self.ask_editor(method, params);
                answer
                    .map(|answer| Ok(with_masked_content(answer?, mask)))
                    .boxed()
            }
            Err(Refusal::Error(error)) => ready(Err(error)).boxed(),
            Err(Refusal::Unjudged(action)) => ready(Err(self.refuse_unjudged(&action))).boxed(),
        }
    }

    fn ask_editor(&mut self, method: &str, params: Value) -> BoxFuture<'static, RpcResult> {
        match &mut self.kimi.editor {
            Some(relay) => relay.ask(method, params).boxed(),
            None => ready(Err(RpcError::unknown_method(method))).boxed(),
        }
    }

    /// Kimi's form lacks the text of each question, so the questions are taken from the call's arguments.
    fn ask_questions(&mut self, rpc_id: Value, call_id: &str) {
        let questions = match self.tools.allowed.find(call_id, ASK_USER_QUESTION) {
            Some(judged) => judged.call.input["questions"].clone(),
            None => Value::Null,
        };
        let request = ClientRequest::new(ServerRequest::question(call_id, &questions), None);
        self.start_dialog(rpc_id, request, Dialog::Questions { questions });
    }

    fn start_dialog(&mut self, rpc_id: Value, request: ClientRequest, dialog: Dialog) {
        let answer = self.session.ask_client(request);
        self.session.wait_for(answer, |answer| Completed::Dialog {
            rpc_id,
            dialog,
            answer,
        });
    }

    /// A call that has not passed the gate is dropped, which fails it.
    pub(super) fn handle_external_call(&mut self, external: ExternalCall) {
        let Some(permit) = self
            .tools
            .allowed
            .take_external(&external.name, &external.arguments)
        else {
            self.refuse_unjudged(&format!("call {}", external.name));
            return;
        };
        let call = permit.call();
        let call_id = call.id.clone();
        let request = ServerRequest::tool_call(&call.id, &call.tool, &call.input);
        let answer = self.session.ask_client(ClientRequest::new(request, None));
        self.session
            .wait_for(answer, |answer| Completed::ExternalCall {
                call_id,
                answer,
                reply: external.reply,
            });
    }

    /// Acts on a sign that a call has got past the hook. Returns the answer for Kimi's request.
    pub(super) fn refuse_unjudged(&mut self, action: &str) -> RpcError {
        if self.is_cancelling {
            return RpcError::internal("The user has cancelled this turn.");
        }
        self.hook_failed(&format!("Kimi Code went on to {action} with no verdict"))
    }

    pub(super) fn hook_failed(&mut self, sign: &str) -> RpcError {
        let cause = match self.kimi.sockets.overlay.missing_hook_part() {
            Some(part) => format!("{} is gone", part.display()),
            None => "Kimi Code could not start it, or it was killed".into(),
        };
        let reason = format!(
            "wireward's hook has stopped working: {cause}. {sign}. It was stopped, and the next prompt starts it afresh."
        );
        self.stop_work(&reason);
        RpcError::internal(reason)
    }
}

/// Whether a request of Kimi's is one that wireward has no part in. A plan review and a question only look like
/// requests for permission.
fn is_for_editor(method: &str, params: &Value) -> bool {
    match method {
        "session/request_permission" => {
            [EXIT_PLAN_MODE, ASK_USER_QUESTION].contains(&str_of(&params["toolCall"], "title"))
        }
        _ => !ToolHost::serves(method),
    }
}

fn with_masked_content(mut answer: Value, mask: Option<Redactor>) -> Value {
    if let (Some(mask), Some(Value::String(content))) = (mask, answer.get_mut("content")) {
        *content = mask.text(content).into_owned();
    }
    answer
}
