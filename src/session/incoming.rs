//! What one line from the client is. Nothing is acted on here.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::wire::hook::HookRequest;
use crate::wire::initialize::Initialize;
use crate::wire::line::{Line, MAX_DEPTH, MAX_LINE_BYTES, is_too_deep};
use crate::wire::message::{self, Envelope, PartialMessage, RpcError, RpcResult};
use crate::wire::raw_event::Tagged;
use crate::wire::user_input::{InputParams, UserInput};

/// A request that takes its turn in the queue.
#[derive(Debug)]
pub(super) enum Request {
    Initialize(Box<Initialize>),
    Prompt(UserInput),
    Steer(UserInput),
    SetPlanMode(bool),
    Replay,
    Cancel,
}

#[derive(Serialize, Deserialize)]
struct PlanModeParams {
    enabled: bool,
}

impl Request {
    /// Returns the request as the log has it.
    pub fn to_line(&self, id: &str) -> String {
        match self {
            Self::Initialize(initialize) => message::request(id, "initialize", &initialize.raw),
            Self::Prompt(user_input) => message::request(id, "prompt", InputParams { user_input }),
            Self::Steer(user_input) => message::request(id, "steer", InputParams { user_input }),
            Self::SetPlanMode(enabled) => {
                message::request(id, "set_plan_mode", PlanModeParams { enabled: *enabled })
            }
            Self::Replay => message::request(id, "replay", ()),
            Self::Cancel => message::request(id, "cancel", ()),
        }
    }
}

#[derive(Debug)]
pub(super) enum Incoming {
    Request {
        id: String,
        request: Request,
    },
    Hook {
        id: String,
        request: HookRequest,
    },
    /// A hook request that is too long or too deep to be read, and so must be blocked.
    HookPastLimit {
        id: String,
        reason: String,
    },
    /// The client's answer to a request of ours.
    Response {
        id: String,
        result: RpcResult,
    },
    /// The id is null if it could not be read.
    Invalid {
        id: Value,
        error: RpcError,
    },
    /// A notification, or something else that Kimi does not answer.
    Ignored,
}

pub(super) fn classify(line: &Line) -> Incoming {
    let text = match line {
        Line::TooLong(ends) => {
            return past_limit(
                ends,
                format!(
                    "The line is too long: the limit is {} MiB.",
                    MAX_LINE_BYTES >> 20
                ),
            );
        }
        Line::Text(text) if is_too_deep(text) => {
            return past_limit(
                text,
                format!("The message is nested too deeply: the limit is {MAX_DEPTH} levels."),
            );
        }
        Line::Text(text) => text,
    };
    let message = match Envelope::parse(text) {
        Ok(message) => message,
        Err(error) => {
            return Incoming::Invalid {
                id: Value::Null,
                error,
            };
        }
    };
    match (&message.id, message.method()) {
        (None, _) => Incoming::Ignored,
        (Some(Value::String(id)), None) => Incoming::Response {
            id: id.clone(),
            result: message.result(),
        },
        (Some(Value::String(id)), Some(method)) => match read_request(id, method, message.params) {
            Ok(incoming) => incoming,
            Err(error) => Incoming::Invalid {
                id: id.as_str().into(),
                error,
            },
        },
        (Some(_), _) => Incoming::Invalid {
            id: Value::Null,
            error: RpcError::invalid_request(),
        },
    }
}

fn read_request(id: &str, method: &str, params: Option<&RawValue>) -> Result<Incoming, RpcError> {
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
        "prompt" => Request::Prompt(user_input()?),
        "steer" => Request::Steer(user_input()?),
        "set_plan_mode" => Request::SetPlanMode(
            parse_object::<PlanModeParams>(params)
                .ok_or_else(invalid)?
                .enabled,
        ),
        "replay" => Request::Replay,
        "cancel" => Request::Cancel,
        _ => return Err(RpcError::unknown_method(method)),
    };
    Ok(Incoming::Request {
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

fn read_hook(id: &str, payload: Option<&RawValue>) -> Option<Incoming> {
    let mut request: HookRequest = parse_object(payload)?;
    if request.id.is_empty() {
        request.id = id.to_owned();
    }
    Some(Incoming::Hook {
        id: id.to_owned(),
        request: request.with_derived_target(),
    })
}

fn past_limit(line: &str, reason: String) -> Incoming {
    let error = RpcError::new(RpcError::INVALID_REQUEST, &reason);
    let partial = PartialMessage::read(line);
    match (partial.id, partial.method.as_deref()) {
        (Some(Value::String(id)), Some("hook" | "request")) => {
            Incoming::HookPastLimit { id, reason }
        }
        (Some(id @ Value::String(_)), Some(_)) => Incoming::Invalid { id, error },
        (Some(Value::String(id)), None) if line.contains("\"result\"") => Incoming::Response {
            id,
            result: Err(error),
        },
        _ => Incoming::Invalid {
            id: Value::Null,
            error,
        },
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
                Incoming::Hook { .. } | Incoming::Request { .. }
            ));
        }
    }
}
