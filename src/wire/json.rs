//! Small helpers for JSON whose shape another program controls.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// Returns the JSON text of one of our own values. They have only string keys, so this cannot fail.
pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// Returns a string field, or the empty string. Only `wire`, `call` and `engine` may use this.
pub(crate) fn str_of<'a>(value: &'a Value, field: &str) -> &'a str {
    value[field].as_str().unwrap_or_default()
}

/// Returns the items of a list, or none if the value is not a list.
pub(crate) fn items_of(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns the text of a string, or of the text parts in a list of content parts.
pub(crate) fn text_of(content: &Value) -> String {
    if let Value::String(text) = content {
        return text.clone();
    }
    let texts: Vec<_> = items_of(content)
        .iter()
        .filter_map(|part| part["text"].as_str())
        .collect();
    texts.join("\n")
}

/// Returns text, or a list of content parts, as a list of content parts.
pub(crate) fn parts_of(content: &Value) -> Vec<Value> {
    match content {
        Value::Array(parts) => parts.clone(),
        text => vec![serde_json::json!({"type": "text", "text": text})],
    }
}

/// Deserializes `null` as the type's default, because clients send it for fields that they leave out.
pub(crate) fn null_as_default<'de, D, T>(source: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(source)?.unwrap_or_default())
}
