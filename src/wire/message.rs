//! The JSON-RPC envelope, and Kimi's error codes and messages.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::json::to_json;

/// A JSON-RPC error object.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message} (code {code})")]
#[non_exhaustive]
pub struct RpcError {
    /// One of the constants of this type, or a code that the server made up.
    pub code: i64,
    /// What went wrong.
    pub message: String,
    /// Further detail; usually null.
    #[serde(default)]
    pub data: Value,
}

impl RpcError {
    /// The line was not JSON.
    pub const PARSE: i64 = -32700;
    /// The JSON was not a request, or was past a limit.
    pub const INVALID_REQUEST: i64 = -32600;
    /// The server has no such method.
    pub const UNKNOWN_METHOD: i64 = -32601;
    /// The parameters do not fit the method.
    pub const INVALID_PARAMS: i64 = -32602;
    /// The server, its engine or its log failed.
    pub const INTERNAL: i64 = -32603;
    /// The request does not fit the session's state, or the project is not trusted.
    pub const WRONG_STATE: i64 = -32000;
    /// No model, or no Kimi, is set up.
    pub const NO_MODEL: i64 = -32001;
    /// The model cannot take this input.
    pub const UNSUPPORTED: i64 = -32002;
    /// The model's provider returned an error.
    pub const PROVIDER: i64 = -32003;
    /// The login has expired.
    pub const LOGIN_EXPIRED: i64 = -32004;

    /// An error with no `data`.
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            data: Value::Null,
        }
    }

    pub(crate) fn internal(cause: impl fmt::Display) -> Self {
        Self::new(Self::INTERNAL, cause.to_string())
    }

    pub(crate) fn wrong_state(message: impl Into<String>) -> Self {
        Self::new(Self::WRONG_STATE, message)
    }

    pub(crate) fn invalid_request() -> Self {
        Self::new(Self::INVALID_REQUEST, "Invalid request")
    }

    pub(crate) fn busy() -> Self {
        Self::wrong_state("An agent turn is already in progress")
    }

    pub(crate) fn idle() -> Self {
        Self::wrong_state("No agent turn is in progress")
    }

    pub(crate) fn unknown_method(method: &str) -> Self {
        Self::new(
            Self::UNKNOWN_METHOD,
            format!("Unexpected method received: {method}"),
        )
    }

    pub(crate) fn invalid_params(method: &str) -> Self {
        Self::new(
            Self::INVALID_PARAMS,
            format!("Invalid parameters for method `{method}`"),
        )
    }
}

/// How a request ended.
pub(crate) type RpcResult = Result<Value, RpcError>;

/// Makes the result of a prompt or a steer.
pub(crate) fn status(status: &str) -> RpcResult {
    Ok(json!({"status": status}))
}

/// Makes the result of a prompt whose turn used up its steps.
pub(crate) fn max_steps_reached(steps: u64) -> RpcResult {
    Ok(json!({"status": "max_steps_reached", "steps": steps}))
}

/// Makes a fresh id for a request, a session or a run.
pub(crate) fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// A message with only its outer level parsed.
#[derive(Deserialize)]
pub(crate) struct Envelope<'a> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    pub id: Option<Value>,
    #[serde(borrow)]
    method: Option<MethodName<'a>>,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

/// Serde borrows a `Cow` only when it is a field by itself.
#[derive(Deserialize)]
struct MethodName<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Envelope<'a> {
    pub fn parse(line: &'a str) -> Result<Self, RpcError> {
        // Serde would also fill a struct from a list, which in JSON-RPC is a batch.
        if line.trim_start().starts_with('{')
            && let Ok(message) = serde_json::from_str::<Self>(line)
            && message
                .jsonrpc
                .is_none_or(|version| version.get() == "\"2.0\"")
        {
            return Ok(message);
        }
        if serde_json::from_str::<IgnoredAny>(line).is_ok() {
            Err(RpcError::invalid_request())
        } else {
            Err(RpcError::new(RpcError::PARSE, "Invalid JSON format"))
        }
    }

    pub fn method(&self) -> Option<&str> {
        self.method.as_ref().map(|name| &*name.0)
    }

    pub fn params<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.params.map_or("null", RawValue::get))
    }

    /// Reads the message as a response.
    pub fn result(&self) -> RpcResult {
        let unreadable = |error| RpcError::internal(format!("unreadable response: {error}"));
        match self.error {
            Some(error) => Err(serde_json::from_str(error.get()).unwrap_or_else(unreadable)),
            None => {
                serde_json::from_str(self.result.map_or("null", RawValue::get)).map_err(unreadable)
            }
        }
    }
}

/// The outer fields of a message that has been parsed whole. A field of the wrong type reads as missing.
pub(crate) struct MessageView<'a> {
    pub id: Option<&'a str>,
    pub method: Option<&'a str>,
    pub params: &'a Value,
    /// The `type` in the `params` of an event, or of a server's request.
    pub kind: Option<&'a str>,
    pub result: Option<&'a Value>,
    pub error: &'a Value,
}

impl<'a> MessageView<'a> {
    pub fn of(message: &'a Value) -> Self {
        Self {
            id: message["id"].as_str(),
            method: message["method"].as_str(),
            params: &message["params"],
            kind: message["params"]["type"].as_str(),
            result: message.get("result"),
            error: &message["error"],
        }
    }
}

/// Returns a request as a line, without its end.
pub(crate) fn request(id: impl Serialize, method: &str, params: impl Serialize) -> String {
    let (method, id, params) = (to_json(&method), to_json(&id), to_json(&params));
    format!(r#"{{"jsonrpc":"2.0","method":{method},"id":{id},"params":{params}}}"#)
}

/// Returns a response as a line, without its end.
pub(crate) fn response(id: impl Serialize, result: &RpcResult) -> String {
    let (field, value) = match result {
        Ok(result) => ("result", to_json(result)),
        Err(error) => ("error", to_json(error)),
    };
    format!(
        r#"{{"jsonrpc":"2.0","id":{},"{field}":{value}}}"#,
        to_json(&id)
    )
}

/// Returns a response as ACP's agents write it, which is with no `data` unless there is some.
pub(crate) fn response_value(id: &Value, result: &RpcResult) -> Value {
    match result {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(RpcError {
            code,
            message,
            data: Value::Null,
        }) => json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}),
        Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
    }
}

/// The id and the method of a line that is cut or broken, as far as they can be read. With them the
/// line can still be answered.
#[derive(Default, Debug, PartialEq)]
pub(crate) struct PartialMessage {
    pub id: Option<Value>,
    pub method: Option<String>,
}

impl PartialMessage {
    pub fn read(line: &str) -> Self {
        static LAST_ID: LazyLock<Regex> = LazyLock::new(|| trailing_field("id"));
        static LAST_METHOD: LazyLock<Regex> = LazyLock::new(|| trailing_field("method"));
        let trailing = |field: &Regex| Some(field.captures(line)?[1].to_owned());
        let mut found = Self::default();
        // An error is expected here. The visitor keeps what it has read before the error.
        _ = serde_json::Deserializer::from_str(line).deserialize_map(&mut found);
        Self {
            id: found.id.or_else(|| trailing(&LAST_ID).map(Value::from)),
            method: found.method.or_else(|| trailing(&LAST_METHOD)),
        }
    }
}

/// Matches a string field that stands after the last nested object, for a line whose middle is missing.
fn trailing_field(name: &str) -> Regex {
    Regex::new(&format!(r#""{name}"\s*:\s*"([^"\\]*)"[^{{}}]*\}}$"#)).expect("a fixed pattern")
}

impl<'de> Visitor<'de> for &mut PartialMessage {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON-RPC message")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "id" => self.id = map.next_value()?,
                "method" => self.method = map.next_value()?,
                _ => {
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_outer_id_survives_a_cut_at_either_end() {
        for line in [
            r#"{"method":"hook","id":"7","params":{"id":"inner","x":"cut"#,
            r#"{"params":{"id":"inner","x":"a"cut"},"id":"7","method":"hook"}"#,
        ] {
            assert_eq!(
                PartialMessage::read(line),
                PartialMessage {
                    id: Some("7".into()),
                    method: Some("hook".into())
                }
            );
        }
    }
}
