//! What one line from the client is. Nothing is acted on here.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::hooks::HookRequest;
use crate::wire::event::Tagged;
use crate::wire::line::{Line, MAX_DEPTH, MAX_LINE_BYTES, too_deep};
use crate::wire::message::{Envelope, Outcome, Remains, RpcError, invalid_request};
use crate::wire::params::{InitializeParams, is_user_input};

#[derive(Debug)]
pub(super) enum Request {
    /// The parameters, parsed and as written.
    Initialize(Box<InitializeParams>, Value),
    Prompt(Value),
    Steer(Value),
    SetPlanMode(bool),
    Replay,
    Cancel,
}

#[derive(Debug)]
pub(super) enum Incoming {
    /// With the id and the method.
    Request(String, String, Request),
    Hook(String, HookRequest),
    /// A hook request past a limit, with the reason to block it.
    HookPastLimit(String, String),
    Response(String, Outcome),
    /// With the id to reply to, which may be null.
    Invalid(Value, RpcError),
    /// A notification, or something else that Kimi does not answer.
    Nothing,
}

pub(super) fn classify(line: &Line) -> Incoming {
    let text = match line {
        Line::TooLong(ends) => {
            return past_limit(
                ends,
                &format!(
                    "The line is too long: the limit is {} MiB.",
                    MAX_LINE_BYTES >> 20
                ),
            );
        }
        Line::Text(text) if too_deep(text) => {
            return past_limit(
                text,
                &format!("The message is nested too deeply: the limit is {MAX_DEPTH} levels."),
            );
        }
        Line::Text(text) => text,
    };
    let message = match Envelope::parse(text) {
        Ok(message) => message,
        Err(error) => return Incoming::Invalid(Value::Null, error),
    };
    match (&message.id, message.method()) {
        (None, _) => Incoming::Nothing,
        (Some(Value::String(id)), None) => Incoming::Response(id.clone(), message.outcome()),
        (Some(Value::String(id)), Some(method)) => request(id, method, &message)
            .unwrap_or_else(|error| Incoming::Invalid(id.as_str().into(), error)),
        (Some(_), _) => Incoming::Invalid(Value::Null, invalid_request()),
    }
}

fn request(id: &str, method: &str, message: &Envelope) -> Result<Incoming, RpcError> {
    let invalid = || RpcError::invalid_params(method);
    let params = || {
        message
            .params::<Value>()
            .ok()
            .filter(Value::is_object)
            .ok_or_else(invalid)
    };
    let user_input = || {
        Some(params()?["user_input"].take())
            .filter(is_user_input)
            .ok_or_else(invalid)
    };
    let hook = |payload: Option<&RawValue>| {
        let object = payload
            .map(RawValue::get)
            .filter(|payload| payload.starts_with('{'));
        let mut request: HookRequest = object
            .and_then(|object| serde_json::from_str(object).ok())
            .ok_or_else(invalid)?;
        if request.id.is_empty() {
            request.id = id.to_owned();
        }
        Ok(Incoming::Hook(id.to_owned(), request.with_derived_target()))
    };
    let request = match method {
        "hook" => return hook(message.params),
        "request" => {
            let tagged = message
                .params
                .and_then(|params| serde_json::from_str::<Tagged>(params.get()).ok());
            return hook(
                tagged
                    .filter(|tagged| tagged.kind == "HookRequest")
                    .and_then(|tagged| tagged.payload),
            );
        }
        "initialize" => {
            let raw = params()?;
            Request::Initialize(
                InitializeParams::deserialize(&raw)
                    .map_err(|_| invalid())?
                    .into(),
                raw,
            )
        }
        "prompt" => Request::Prompt(user_input()?),
        "steer" => Request::Steer(user_input()?),
        "set_plan_mode" => {
            Request::SetPlanMode(params()?["enabled"].as_bool().ok_or_else(invalid)?)
        }
        "replay" => Request::Replay,
        "cancel" => Request::Cancel,
        _ => return Err(RpcError::unknown_method(method)),
    };
    Ok(Incoming::Request(id.to_owned(), method.to_owned(), request))
}

fn past_limit(line: &str, cause: &str) -> Incoming {
    let error = RpcError::new(RpcError::INVALID_REQUEST, cause);
    let Remains { id, method } = Remains::of(line);
    match (id, method.as_deref()) {
        (Some(Value::String(id)), Some("hook" | "request")) => {
            Incoming::HookPastLimit(id, cause.into())
        }
        (Some(id @ Value::String(_)), Some(_)) => Incoming::Invalid(id, error),
        (Some(Value::String(id)), None) if line.contains("\"result\"") => {
            Incoming::Response(id, Err(error))
        }
        _ => Incoming::Invalid(Value::Null, error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mutated_lines_never_panic_and_a_past_limit_hook_is_never_run() {
        let seeds = [
            r#"{"id":"1","method":"hook","params":{"event":"PreToolUse","input_data":{"x":"\ud83d\ude00é"}}}"#,
            r#"{"id":"2","method":"request","params":{"type":"HookRequest","payload":{"event":"Stop"}}}"#,
            r#"{"id":"3","method":"prompt","params":{"user_input":[{"type":"text","text":"a\\\"b"}]}}"#,
            r#"{"id":"4","method":"initialize","params":{"protocol_version":"1","hooks":[{"id":"h","event":"Stop"}]}}"#,
            r#"{"id":"5","error":{"code":1,"message":"m"}}"#,
        ];
        for text in crate::fuzz::mutants(&seeds, 10_000) {
            classify(&Line::Text(text.clone()));
            assert!(!matches!(
                classify(&Line::TooLong(text)),
                Incoming::Hook(..) | Incoming::Request(..)
            ));
        }
    }
}
