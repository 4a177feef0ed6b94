//! Reading one line from a Wire client. Nothing is acted on here.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::session::{FromClient, Request};
use crate::wire::hook::HookRequest;
use crate::wire::initialize::Initialize;
use crate::wire::line::{Line, MAX_DEPTH, MAX_LINE_BYTES, is_too_deep};
use crate::wire::message::{Envelope, PartialMessage, RpcError};
use crate::wire::raw_event::Tagged;
use crate::wire::user_input::InputParams;

#[derive(Deserialize)]
struct PlanModeParams {
    enabled: bool,
}

pub(super) fn read(line: &Line) -> FromClient {
    match line {
        Line::TooLong(ends) => {
            let limit = MAX_LINE_BYTES >> 20;
            past_limit(
                ends,
                format!("The line is too long: the limit is {limit} MiB."),
            )
        }
        Line::Text(text) if is_too_deep(text) => past_limit(
            text,
            format!("The message is nested too deeply: the limit is {MAX_DEPTH} levels."),
        ),
        Line::Text(text) => read_message(text).unwrap_or_else(without_id),
    }
}

fn without_id(error: RpcError) -> FromClient {
    let id = Value::Null;
    FromClient::Unreadable { id, error }
}

fn read_message(text: &str) -> Result<FromClient, RpcError> {
    let message = Envelope::parse(text)?;
    let id = match &message.id {
        // Kimi does not answer a notification either.
        None => return Ok(FromClient::Progress),
        Some(Value::String(id)) => id.clone(),
        Some(_) => return Err(RpcError::invalid_request()),
    };
    let Some(method) = message.method() else {
        let result = message.result();
        return Ok(FromClient::Answer { id, result });
    };
    let request = read_request(&id, method, message.params);
    let id = id.into();
    Ok(request.unwrap_or_else(|error| FromClient::Unreadable { id, error }))
}

fn read_request(id: &str, method: &str, params: Option<&RawValue>) -> Result<FromClient, RpcError> {
    let invalid = || RpcError::invalid_params(method);
    let user_input = || {
        parse_object::<InputParams>(params)
            .map(|params| params.user_input)
            .ok_or_else(invalid)
    };
    let request = match method {
        "hook" => return read_hook(id, params).ok_or_else(invalid),
        "request" => return read_hook(id, hook_payload_in(params)).ok_or_else(invalid),
        "initialize" => {
            let raw = parse_object(params).ok_or_else(invalid)?;
            Request::Initialize(Initialize::parse(raw).map_err(|_| invalid())?.into())
        }
        "prompt" => Request::Prompt(user_input()?.into()),
        "steer" => Request::Steer(user_input()?),
        "set_plan_mode" => Request::SetPlanMode(
            parse_object::<PlanModeParams>(params)
                .ok_or_else(invalid)?
                .enabled,
        ),
        "replay" => Request::Replay,
        "verify" => Request::Verify(parse_object(params).ok_or_else(invalid)?),
        "cancel" => Request::Cancel,
        _ => return Err(RpcError::unknown_method(method)),
    };
    Ok(FromClient::Request {
        id: id.to_owned(),
        request,
    })
}

/// Serde would also fill a struct from a list, which Kimi refuses.
fn parse_object<T: DeserializeOwned>(json: Option<&RawValue>) -> Option<T> {
    let text = json?.get();
    if !text.starts_with('{') {
        return None;
    }
    serde_json::from_str(text).ok()
}

/// A client may pass on a HookRequest in the form in which Kimi sent it.
fn hook_payload_in(params: Option<&RawValue>) -> Option<&RawValue> {
    let tagged = Tagged::parse(params?.get())?;
    if tagged.kind != "HookRequest" {
        return None;
    }
    tagged.payload
}

fn read_hook(id: &str, payload: Option<&RawValue>) -> Option<FromClient> {
    let mut request: HookRequest = parse_object(payload)?;
    if request.id.is_empty() {
        request.id = id.to_owned();
    }
    Some(FromClient::Hook {
        id: id.to_owned(),
        request: request.with_derived_target(),
    })
}

fn past_limit(line: &str, reason: String) -> FromClient {
    let error = RpcError::new(RpcError::INVALID_REQUEST, &reason);
    let partial = PartialMessage::read(line);
    match (partial.id, partial.method.as_deref()) {
        (Some(Value::String(id)), Some("hook" | "request")) => {
            FromClient::HookPastLimit { id, reason }
        }
        (Some(id @ Value::String(_)), Some(_)) => FromClient::Unreadable { id, error },
        (Some(Value::String(id)), None) if line.contains("\"result\"") => FromClient::Answer {
            id,
            result: Err(error),
        },
        _ => without_id(error),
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
            read(&Line::Text(text.clone()));
            assert!(!matches!(
                read(&Line::TooLong(text)),
                FromClient::Hook { .. } | FromClient::Request { .. }
            ));
        }
    }
}
