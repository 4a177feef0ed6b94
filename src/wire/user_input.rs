//! What the user says in a prompt or a steer.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::json::{parts_of, str_of, text_of};

/// Text, or a list of content parts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct UserInput(Value);

/// The parameters of `prompt` and `steer`, and the payload of the events that echo them.
#[derive(Serialize, Deserialize)]
pub(crate) struct InputParams<T = UserInput> {
    pub user_input: T,
}

impl UserInput {
    pub fn from_text(text: String) -> Self {
        Self(text.into())
    }

    pub fn text(&self) -> String {
        text_of(&self.0)
    }

    pub fn parts(&self) -> Vec<Value> {
        parts_of(&self.0)
    }

    /// Returns this input with a text part ahead of it for each of `texts`.
    pub fn preceded_by(&self, texts: Vec<String>) -> Self {
        let ahead = texts.into_iter().flat_map(|text| parts_of(&text.into()));
        Self(ahead.chain(self.parts()).collect())
    }
}

impl TryFrom<Value> for UserInput {
    type Error = &'static str;

    /// kimi-cli exits on a type of part that it does not know, so such input is refused here.
    fn try_from(input: Value) -> Result<Self, Self::Error> {
        match &input {
            Value::String(_) => Ok(Self(input)),
            Value::Array(parts) if parts.iter().all(is_content_part) => Ok(Self(input)),
            _ => Err("expected text or a list of content parts"),
        }
    }
}

fn is_content_part(part: &Value) -> bool {
    match str_of(part, "type") {
        kind @ ("text" | "think") => part[kind].is_string(),
        kind @ ("image_url" | "audio_url" | "video_url") => part[kind]["url"].is_string(),
        _ => false,
    }
}
