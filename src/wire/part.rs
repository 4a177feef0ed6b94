//! The events that bring a text bit by bit: the model's words, its thoughts, and a call's arguments.

use std::borrow::Cow;
use std::ops::Range;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::json::to_json;
use super::raw_event::RawEvent;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum PartKind {
    Text,
    Think,
    /// The ToolCall event, which has the first part of the arguments.
    Call,
    Arguments,
}

/// What an event of any agent adds to a text.
pub(crate) struct Part<'a> {
    pub kind: PartKind,
    pub text: Cow<'a, str>,
    params: &'a str,
    /// Where the text stands in `params`, as a JSON string.
    literal: Range<usize>,
}

/// Only these fields are read, and none is copied, because nearly every event comes through here.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    payload: Payload<'a>,
}

#[derive(Deserialize)]
struct Payload<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    think: Option<&'a RawValue>,
    arguments_part: Option<&'a RawValue>,
    function: Option<Function<'a>>,
    agent_id: Option<Cow<'a, str>>,
    event: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Function<'a> {
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

impl<'a> Part<'a> {
    /// Returns the id of the event's agent, which is empty for the main one, and the event's part if it has one.
    pub fn of(event: &'a RawEvent) -> (Cow<'a, str>, Option<Self>) {
        let params = event.params();
        let read = |json: &'a str| Some(serde_json::from_str::<Event>(json).ok()?.payload);
        let mut agent = Cow::Borrowed("");
        let mut payload = match event.kind() {
            "ContentPart" | "ToolCall" | "ToolCallPart" | "SubagentEvent" => read(params),
            _ => None,
        };
        while let Some(outer) = payload.take_if(|payload| {
            payload
                .event
                .is_some_and(|inner| inner.get().starts_with('{'))
        }) {
            agent = outer.agent_id.unwrap_or("subagent".into());
            payload = outer.event.and_then(|inner| read(inner.get()));
        }
        (
            agent,
            payload.and_then(|payload| Self::within(params, payload)),
        )
    }

    fn within(params: &'a str, payload: Payload<'a>) -> Option<Self> {
        let fields = [
            (PartKind::Text, payload.text),
            (PartKind::Think, payload.think),
            (
                PartKind::Call,
                payload.function.and_then(|own| own.arguments),
            ),
            (PartKind::Arguments, payload.arguments_part),
        ];
        let (kind, json) = fields
            .into_iter()
            .find_map(|(kind, json)| Some((kind, json?.get())))?;
        let text = if json.contains('\\') {
            Cow::Owned(serde_json::from_str(json).ok()?)
        } else {
            json.strip_prefix('"')?.strip_suffix('"')?.into()
        };
        let start = json.as_ptr().addr() - params.as_ptr().addr();
        Some(Self {
            kind,
            text,
            params,
            literal: start..start + json.len(),
        })
    }

    /// Returns the event's `{type, payload}` with another text.
    pub fn params_with(&self, text: &str) -> String {
        let Range { start, end } = self.literal;
        [&self.params[..start], &to_json(&text), &self.params[end..]].concat()
    }
}

/// Makes the `{type, payload}` of an event that goes on with the text of `earlier`.
pub(crate) fn continuation(earlier: &RawEvent, text: &str) -> Option<String> {
    let part = Part::of(earlier).1?;
    if part.kind != PartKind::Call {
        return Some(part.params_with(text));
    }
    let mut params = serde_json::from_str(earlier.params()).ok()?;
    *super::raw_event::innermost(&mut params) =
        serde_json::json!({"type": "ToolCallPart", "payload": {"arguments_part": text}});
    Some(params.to_string())
}
