//! What Kimi Code asks over ACP, as Wire requests: permissions, plan reviews and questions. Nothing here
//! does I/O.

use std::collections::BTreeMap;

use agent_client_protocol_schema::v1::{
    CreateElicitationResponse, ElicitationAcceptAction, ElicitationAction, ElicitationContentValue,
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionResponse,
    SelectedPermissionOutcome,
};
use serde_json::{Value, json};

use crate::wire::approval::{ApprovalResponse, rejection_message};
use crate::wire::json::{items_of, str_of};
use crate::wire::message::RpcResult;
use crate::wire::raw_event::RawEvent;
use crate::wire::server_request::ServerRequest;

const PLAN_QUESTION: &str = "Approve this plan?";

/// What is kept of Kimi's request while the client is being asked.
pub(crate) enum Dialog {
    Permission {
        options: Vec<PermissionOption>,
    },
    PlanReview {
        options: Vec<PermissionOption>,
    },
    /// This holds the `questions` argument of the AskUserQuestion call.
    Questions {
        questions: Value,
    },
}

/// What follows from the client's answer.
#[derive(Default)]
pub(crate) struct DialogResult {
    /// The result of Kimi's request.
    pub response: Value,
    /// The free text in the answer. ACP would drop it, so it must reach the model another way.
    pub messages_for_model: Vec<String>,
    pub ends_turn: bool,
    pub leaves_plan_mode: bool,
}

impl Dialog {
    pub fn conclude(self, answer: RpcResult) -> DialogResult {
        match self {
            Self::Permission { options } => conclude_permission(&options, &answer),
            Self::PlanReview { options } => {
                conclude_plan_review(&options, &answer.unwrap_or_default())
            }
            Self::Questions { questions } => {
                conclude_questions(&questions, &answer.unwrap_or_default())
            }
        }
    }
}

/// Makes the PlanDisplay event from the text of ExitPlanMode's permission request.
pub(crate) fn plan_display(text: &str) -> RawEvent {
    let with_path = text
        .strip_prefix("Plan saved to: ")
        .and_then(|rest| rest.split_once("\n\n"));
    match with_path {
        Some((file_path, plan)) => RawEvent::plan_display(plan, file_path),
        None => RawEvent::plan_display(text, ""),
    }
}

pub(crate) fn plan_review_request(call_id: &str, options: &[PermissionOption]) -> ServerRequest {
    let labels: Value = options
        .iter()
        .map(|option| json!({"label": option.name}))
        .collect();
    ServerRequest::question(
        call_id,
        &json!([{"question": PLAN_QUESTION, "header": "Plan", "options": labels}]),
    )
}

/// Makes the result of a permission request that allows or rejects this one call.
pub(crate) fn permission_response(options: &[PermissionOption], is_allowed: bool) -> Value {
    let kind = if is_allowed {
        PermissionOptionKind::AllowOnce
    } else {
        PermissionOptionKind::RejectOnce
    };
    choose(options.iter().find(|option| option.kind == kind))
}

fn choose(option: Option<&PermissionOption>) -> Value {
    let outcome = match option {
        Some(option) => RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(
            option.option_id.clone(),
        )),
        None => RequestPermissionOutcome::Cancelled,
    };
    json!(RequestPermissionResponse::new(outcome))
}

fn conclude_permission(options: &[PermissionOption], answer: &RpcResult) -> DialogResult {
    let answer = ApprovalResponse::from_answer(answer);
    let mut result = DialogResult {
        response: permission_response(options, answer.approves()),
        ends_turn: !answer.approves() && answer.feedback.is_empty(),
        ..DialogResult::default()
    };
    if !answer.approves() && !result.ends_turn {
        result
            .messages_for_model
            .push(rejection_message(&answer.feedback));
    }
    result
}

fn conclude_plan_review(options: &[PermissionOption], answer: &Value) -> DialogResult {
    let has_id = |option: &PermissionOption, id: &str| &*option.option_id.0 == id;
    let said = str_of(&answer["answers"], PLAN_QUESTION);
    if let Some(chosen) = options.iter().find(|option| option.name == said) {
        return DialogResult {
            response: choose(Some(chosen)),
            leaves_plan_mode: has_id(chosen, "plan_reject_and_exit"),
            ..DialogResult::default()
        };
    }
    let revise = options.iter().find(|option| has_id(option, "plan_revise"));
    let mut result = DialogResult {
        response: choose(revise),
        ..DialogResult::default()
    };
    if !said.is_empty() {
        result
            .messages_for_model
            .push(format!("Revise the plan: {said}"));
    }
    result
}

fn conclude_questions(questions: &Value, answer: &Value) -> DialogResult {
    let mut form = BTreeMap::new();
    let mut messages_for_model = Vec::new();
    for (number, question) in items_of(questions).iter().enumerate() {
        let text = str_of(question, "question");
        let Some(said) = answer["answers"][text].as_str() else {
            continue;
        };
        if let Some(chosen) = chosen_options(question, said) {
            form.insert(format!("q{number}"), chosen);
        } else {
            messages_for_model.push(format!("My answer to \"{text}\" is: {said}"));
        }
    }
    let action = if form.is_empty() {
        ElicitationAction::Decline
    } else {
        ElicitationAction::Accept(ElicitationAcceptAction::new().content(form))
    };
    DialogResult {
        response: json!(CreateElicitationResponse::new(action)),
        messages_for_model,
        ..DialogResult::default()
    }
}

/// Returns the options that an answer names, or `None` if it is free text.
fn chosen_options(question: &Value, said: &str) -> Option<ElicitationContentValue> {
    let is_label = |text: &str| {
        items_of(&question["options"])
            .iter()
            .any(|option| option["label"] == text)
    };
    if question["multi_select"] != true {
        return is_label(said).then(|| ElicitationContentValue::String(said.into()));
    }
    // A label may have a comma in it.
    let labels: Vec<_> = if is_label(said) {
        vec![said.to_owned()]
    } else {
        said.split(',')
            .map(|label| label.trim().to_owned())
            .collect()
    };
    if !labels.iter().all(|label| is_label(label)) {
        return None;
    }
    Some(ElicitationContentValue::StringArray(labels))
}
