//! What the user says in a prompt or a steer.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::json::{parts_of, str_of, text_of};

/// Text, or a list of content parts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub(crate) struct UserInput {
    content: Value,
    /// What hooks have added. The model gets this, and the client is not shown it.
    context: Vec<String>,
    /// What the model is told of an undo since its last turn. The client is not shown this either.
    pub undo_note: Option<String>,
}

/// The parameters of `prompt` and `steer`, and the payload of the events that echo them.
#[derive(Serialize, Deserialize)]
pub(crate) struct InputParams<T = UserInput> {
    pub user_input: T,
}

impl UserInput {
    pub fn from_text(text: String) -> Self {
        Self::of(text.into())
    }

    pub fn text(&self) -> String {
        text_of(&self.content)
    }

    pub fn parts(&self) -> Vec<Value> {
        parts_of(&self.content)
    }

    fn of(content: Value) -> Self {
        Self {
            content,
            context: Vec::new(),
            undo_note: None,
        }
    }

    /// Whether this is a command for Kimi itself, such as `/compact`, and not a path that the user speaks of.
    pub fn is_slash_command(&self) -> bool {
        let text = self.text();
        text.split_whitespace()
            .next()
            .and_then(|word| word.strip_prefix('/'))
            .is_some_and(|name| !name.contains('/'))
    }

    pub fn add_context(&mut self, context: Vec<String>) {
        self.context.extend(context);
    }

    /// Returns what has been added for the model, if anything has.
    pub fn additions(&self) -> Option<String> {
        let of_hooks = (!self.context.is_empty())
            .then(|| format!("The project's hooks add:\n{}", self.context.join("\n\n")));
        let additions: Vec<_> = self.undo_note.clone().into_iter().chain(of_hooks).collect();
        (!additions.is_empty()).then(|| additions.join("\n\n"))
    }

    /// Returns the input with a further text part for its [`Self::additions`].
    pub fn for_model(&self) -> Self {
        let Some(additions) = self.additions() else {
            return self.clone();
        };
        let note = format!("<system-reminder>\n{additions}\n</system-reminder>");
        Self::of([self.parts(), parts_of(&note.into())].concat().into())
    }

    /// Returns this input with a text part ahead of it for each of `texts`.
    pub fn preceded_by(&self, texts: Vec<String>) -> Self {
        let ahead = texts.into_iter().flat_map(|text| parts_of(&text.into()));
        Self::of(ahead.chain(self.parts()).collect())
    }
}

impl From<UserInput> for Value {
    fn from(input: UserInput) -> Self {
        input.content
    }
}

impl TryFrom<Value> for UserInput {
    type Error = &'static str;

    /// kimi-cli exits on a type of part that it does not know, so such input is refused here.
    fn try_from(input: Value) -> Result<Self, Self::Error> {
        match &input {
            Value::String(_) => Ok(Self::of(input)),
            Value::Array(parts) if parts.iter().all(is_known_part) => Ok(Self::of(input)),
            _ => Err("expected text or a list of content parts"),
        }
    }
}

fn is_known_part(part: &Value) -> bool {
    match str_of(part, "type") {
        kind @ ("text" | "think") => part[kind].is_string(),
        kind @ ("image_url" | "audio_url" | "video_url") => part[kind]["url"].is_string(),
        _ => false,
    }
}
