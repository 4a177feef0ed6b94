//! What Kimi Code asks over ACP: permissions, plan reviews and questions.

use std::collections::BTreeMap;

use agent_client_protocol_schema::v1::{
    CreateElicitationResponse, ElicitationAcceptAction, ElicitationAction, ElicitationContentValue,
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse, SelectedPermissionOutcome,
};
use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::steps::{bare_id, text_in, wire_call};
use super::{Live, then};
use crate::engine::{Ask, Died, Output, Passage};
use crate::wire::event::RawEvent;
use crate::wire::message::{Outcome, RpcError};
use crate::wire::params::{question_request, rejection_message, str_of};
use crate::wire::tool::Call;

const PLAN_QUESTION: &str = "Approve this plan?";

impl Live<'_> {
    pub(super) fn request(&mut self, id: Value, method: &str, params: Value) -> Result<(), Died> {
        let handled =
            match method {
                "session/request_permission" => serde_json::from_value(params)
                    .map(|request| self.permission(id.clone(), request)),
                "fs/write_text_file" => serde_json::from_value(params)
                    .map(|request| self.write_file(id.clone(), request)),
                "elicitation/create" => {
                    self.questions(id.clone(), &params);
                    Ok(())
                }
                _ => {
                    return self
                        .kimi
                        .acp
                        .respond(&id, &Err(RpcError::unknown_method(method)));
                }
            };
        handled.or_else(|_| {
            self.kimi
                .acp
                .respond(&id, &Err(RpcError::invalid_params(method)))
        })
    }

    pub(super) fn can_ask_questions(&self) -> bool {
        self.state.capabilities.supports_question
    }

    /// Withdraws a request when the turn ends, as Kimi withdraws none itself.
    pub(super) fn turn_token(&self) -> CancellationToken {
        self.turn
            .as_ref()
            .map_or_else(CancellationToken::new, |turn| {
                turn.withdrawn.token().child_token()
            })
    }

    fn ask(
        &mut self,
        kind: &str,
        payload: Value,
        settle: impl FnOnce(&mut Live, Outcome) -> Result<(), Died> + Send + 'static,
    ) {
        let (ask, answer) = Ask::new(kind, payload, self.turn_token());
        self.outlet.push(Output::Ask(ask));
        self.waits.push(
            answer
                .map(|answer| then(move |live| settle(live, answer)))
                .boxed(),
        );
    }

    /// ACP drops free text, so it reaches the model as a message after the step.
    fn tell_model(&mut self, text: &str) {
        if let Some(turn) = &mut self.turn {
            turn.say_next(text);
        }
    }

    fn choose(&self, id: &Value, option: Option<&PermissionOption>) -> Result<(), Died> {
        let selected = option.map(|option| {
            RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(
                option.option_id.clone(),
            ))
        });
        self.kimi.acp.respond(
            id,
            &Ok(json!(RequestPermissionResponse::new(
                selected.unwrap_or(RequestPermissionOutcome::Cancelled)
            ))),
        )
    }

    fn permission(
        &mut self,
        id: Value,
        RequestPermissionRequest {
            tool_call, options, ..
        }: RequestPermissionRequest,
    ) {
        let texts = text_in(tool_call.fields.content.as_deref().unwrap_or_default());
        let described = json!({"description": texts.join("\n")});
        let mut call = wire_call(
            bare_id(&tool_call.tool_call_id.0),
            tool_call.fields.title.as_deref().unwrap_or_default(),
            described,
            &self.state.tools,
        );
        let passed = self
            .passed
            .iter()
            .rfind(|passed| passed.id == call.id && passed.tool == call.tool);
        let of_kind = |options: &[PermissionOption], kind| {
            options.iter().find(|option| option.kind == kind).cloned()
        };
        // As on kimi-cli, the client's own tools need no approval beyond the gate's.
        if passed.is_some() && self.state.tools.has(&call.tool) {
            let yes = of_kind(&options, PermissionOptionKind::AllowOnce);
            return self.waits.push(
                std::future::ready(then(move |live| live.choose(&id, yes.as_ref()))).boxed(),
            );
        }
        if call.tool == "ExitPlanMode" {
            let plan = texts.first().copied().unwrap_or_default();
            let (file_path, content) = plan
                .strip_prefix("Plan saved to: ")
                .and_then(|rest| rest.split_once("\n\n"))
                .unwrap_or(("", plan));
            self.outlet.event(RawEvent::new(
                "PlanDisplay",
                json!({"content": content, "file_path": file_path}),
            ));
            if self.can_ask_questions() {
                return self.plan_review(id, &call, options);
            }
        } else if let Some(passed) = passed {
            call = passed.clone();
        }
        self.ask(
            "ApprovalRequest",
            call.approval_request(),
            move |live, answer| {
                let passage = Passage::of_approval(&answer);
                match (&passage, &mut live.turn) {
                    (Passage::Reject(feedback), Some(turn)) if feedback.is_empty() => {
                        turn.end_after_step = true
                    }
                    (Passage::Reject(feedback), _) => live.tell_model(&rejection_message(feedback)),
                    _ => {}
                }
                let kind = if passage == Passage::Allow {
                    PermissionOptionKind::AllowOnce
                } else {
                    PermissionOptionKind::RejectOnce
                };
                live.choose(&id, of_kind(&options, kind).as_ref())
            },
        );
    }

    fn plan_review(&mut self, id: Value, call: &Call, options: Vec<PermissionOption>) {
        let labels: Value = options
            .iter()
            .map(|option| json!({"label": option.name}))
            .collect();
        let question = question_request(
            &call.id,
            &json!([{"question": PLAN_QUESTION, "header": "Plan", "options": labels}]),
        );
        self.ask("QuestionRequest", question, move |live, answer| {
            let answer = answer.unwrap_or_default();
            let said = str_of(&answer["answers"], PLAN_QUESTION);
            let chosen = options.iter().find(|option| option.name == said);
            if chosen.is_none() && !said.is_empty() {
                live.tell_model(&format!("Revise the plan: {said}"));
            } else if chosen.is_some_and(|option| &*option.option_id.0 == "plan_reject_and_exit") {
                live.note_plan_mode(false);
            }
            live.choose(
                &id,
                chosen.or_else(|| {
                    options
                        .iter()
                        .find(|option| &*option.option_id.0 == "plan_revise")
                }),
            )
        });
    }

    /// The form lacks each question's own text, which the call's arguments have.
    fn questions(&mut self, id: Value, params: &Value) {
        let call_id = bare_id(str_of(params, "toolCallId"));
        let call = self
            .passed
            .iter()
            .rfind(|call| call.id == call_id && call.tool == "AskUserQuestion");
        let payload = question_request(
            call_id,
            call.map_or(&Value::Null, |call| &call.input["questions"]),
        );
        let questions = payload["questions"].as_array().cloned().unwrap_or_default();
        self.ask("QuestionRequest", payload, move |live, answer| {
            let answer = answer.unwrap_or_default();
            let mut form = BTreeMap::new();
            for (number, question) in questions.iter().enumerate() {
                let text = str_of(question, "question");
                let Some(said) = answer["answers"][text].as_str() else {
                    continue;
                };
                match form_value(question, said) {
                    Some(value) => _ = form.insert(format!("q{number}"), value),
                    None => live.tell_model(&format!("My answer to \"{text}\" is: {said}")),
                }
            }
            let action = if form.is_empty() {
                ElicitationAction::Decline
            } else {
                ElicitationAction::Accept(ElicitationAcceptAction::new().content(form))
            };
            live.kimi
                .acp
                .respond(&id, &Ok(json!(CreateElicitationResponse::new(action))))
        });
    }
}

/// The options that an answer names, or `None` if it is free text.
fn form_value(question: &Value, said: &str) -> Option<ElicitationContentValue> {
    let is_label = |text: &str| {
        question["options"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|option| option["label"] == text)
    };
    if question["multi_select"] != true {
        return is_label(said).then(|| ElicitationContentValue::String(said.into()));
    }
    let labels: Vec<_> = if is_label(said) {
        vec![said.to_owned()]
    } else {
        said.split(',')
            .map(|label| label.trim().to_owned())
            .collect()
    };
    labels
        .iter()
        .all(|label| is_label(label))
        .then_some(ElicitationContentValue::StringArray(labels))
}
