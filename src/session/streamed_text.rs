//! The texts that the agents stream. The log must not get a secret just because it came in several events.

use std::borrow::Cow;

use crate::secrets::{MaskedStream, Redactor};
use crate::wire::part::{Part, PartKind, continuation};
use crate::wire::raw_event::RawEvent;

const MAX_ANSWER_BYTES: usize = 256 << 10;

pub(super) struct StreamedText {
    redactor: Redactor,
    /// Each agent that is in the middle of a text has one of these.
    open: Vec<OpenText>,
    /// What the main agent has said in its latest step.
    pub answer: String,
}

struct OpenText {
    agent: String,
    kind: PartKind,
    stream: MaskedStream,
    /// The latest event whose end had to wait.
    shortened: Option<RawEvent>,
}

impl OpenText {
    /// Returns one more event for the log, if some of the text has waited.
    fn finish(mut self) -> Option<String> {
        let rest = Some(self.stream.finish()).filter(|rest| !rest.is_empty())?;
        continuation(&self.shortened?, &rest)
    }
}

impl StreamedText {
    pub fn new(redactor: Redactor) -> Self {
        Self {
            redactor,
            open: Vec::new(),
            answer: String::new(),
        }
    }

    /// Returns what the log gets for this event, after the rest of an earlier text that the event ends.
    pub fn for_log<'a>(&mut self, event: &'a RawEvent) -> (Option<String>, Cow<'a, str>) {
        let (agent, part) = Part::of(event);
        let kind = part.as_ref().map(|part| part.kind);
        let is_ended =
            |open: &mut OpenText| open.agent == agent && !goes_on(open.kind, kind, event);
        let rest = self
            .open
            .extract_if(.., is_ended)
            .next()
            .and_then(OpenText::finish);
        let Some(part) = part else {
            if matches!(event.kind(), "TurnBegin" | "StepBegin") {
                self.answer.clear();
            }
            return (rest, event.params().into());
        };
        if agent.is_empty() && part.kind == PartKind::Text && self.answer.len() < MAX_ANSWER_BYTES {
            self.answer += &part.text;
        }
        let position = self.open.iter().position(|open| open.agent == agent);
        let position = position.unwrap_or_else(|| {
            let stream = MaskedStream::new(self.redactor.clone());
            self.open.push(OpenText {
                agent: agent.into(),
                kind: part.kind,
                stream,
                shortened: None,
            });
            self.open.len() - 1
        });
        let open = &mut self.open[position];
        match open.stream.push(&part.text) {
            Cow::Borrowed(_) => (rest, event.params().into()),
            Cow::Owned(text) => {
                open.shortened = Some(event.clone());
                (rest, part.params_with(&text).into())
            }
        }
    }

    /// Ends every text, and returns the events that the log still lacks.
    pub fn finish(&mut self) -> Vec<String> {
        self.open.drain(..).filter_map(OpenText::finish).collect()
    }
}

/// An earlier call's hooks and result can come between two parts of the next call's arguments.
fn goes_on(open: PartKind, next: Option<PartKind>, event: &RawEvent) -> bool {
    match next {
        Some(PartKind::Arguments) => matches!(open, PartKind::Call | PartKind::Arguments),
        Some(next) => next == open && next != PartKind::Call,
        None => !event.ends_model_output(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use serde_json::value::RawValue;

    use super::*;
    use crate::wire::raw_event::{EventLayout, Subagent};

    #[test]
    fn texts_of_two_agents_and_a_calls_arguments_are_masked_apart_and_lose_nothing() {
        let redactor = Redactor::default();
        redactor.learn(vec!["quince-4711".into()]);
        let subagent = Subagent {
            parent_tool_call_id: "p".into(),
            agent_id: "s".into(),
            subagent_type: "coder".into(),
        };
        let event = |params: &str| {
            let line = format!(r#"{{"jsonrpc":"2.0","method":"event","params":{params}}}"#);
            let message: HashMap<&str, &RawValue> = serde_json::from_str(&line).unwrap();
            let layout = EventLayout::find(&line, message["params"]).unwrap();
            RawEvent::from_line(line, layout)
        };
        let events = [
            RawEvent::text("a quin"),
            RawEvent::think("b quin").of_subagent(&subagent),
            RawEvent::text("ce-4711 quin"),
            RawEvent::think("ce-4711.").of_subagent(&subagent),
            RawEvent::tool_call("c", "Shell", "[quinc"),
            event(r#"{"type":"ToolCallPart","payload":{"arguments_part":"e-4711] quinc"}}"#),
        ];
        let mut streamed = StreamedText::new(redactor);
        let mut logged = Vec::new();
        for event in &events {
            let (rest, params) = streamed.for_log(event);
            logged.extend(rest.into_iter().chain([params.into_owned()]));
        }
        logged.extend(streamed.finish());
        let text_of = |params: &String| Part::of(&event(params)).1.unwrap().text.into_owned();
        let expected = [
            "a ",
            "b ",
            "[REDACTED] ",
            "[REDACTED].",
            "quin",
            "[",
            "[REDACTED]] ",
            "quinc",
        ];
        assert_eq!(Vec::from_iter(logged.iter().map(text_of)), expected);
    }
}
