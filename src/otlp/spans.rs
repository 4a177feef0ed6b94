//! Turning a log's records into spans: one for each turn, and under it one for each request to the model and each call.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use serde_json::json;
use sha2::{Digest, Sha256};

use super::messages::{KIND_CLIENT, KIND_INTERNAL, KeyValue, STATUS_ERROR, Span, Status};
use crate::call::ToolCall;
use crate::runlog::Record;
use crate::runlog::entry::{CheckRun, Entry, Verified};
use crate::runlog::transcript::{Item, Settlement, Transcript};
use crate::text::clip;
use crate::wire::raw_event::StepTokens;

const MAX_CONTENT_BYTES: usize = 64 << 10;
/// A call that never gets a result must not be kept for ever.
const MAX_OPEN_CALLS: usize = 1024;

pub(crate) struct SpanBuilder {
    session_id: String,
    has_content: bool,
    /// The type of the provider in Kimi's config, if the log has it.
    provider: Option<String>,
    transcript: Transcript,
    turn: Option<OpenTurn>,
    finished: Vec<Span>,
    /// The checks that follow a turn stand under it.
    latest_turn_id: Vec<u8>,
    /// The time of the latest record, in nanoseconds.
    now: u64,
    /// The ids come from this, so that a collector can tell a second export from new spans.
    id_source: String,
    span_count: u64,
}

struct OpenTurn {
    span: Span,
    calls: BTreeMap<String, Span>,
    /// The model's text since its last call.
    answer: String,
    /// Whether that text has reached the limit on tokens.
    is_cut: bool,
    tokens: StepTokens,
    /// When the model was last given something to answer.
    last_input: u64,
    /// The start and the end of the request whose tokens are still to come.
    request: Option<(u64, u64)>,
}

impl SpanBuilder {
    pub fn new(session_id: &str, has_content: bool) -> Self {
        Self {
            session_id: session_id.into(),
            has_content,
            provider: None,
            transcript: Transcript::default(),
            turn: None,
            finished: Vec::new(),
            latest_turn_id: Vec::new(),
            now: 0,
            id_source: String::new(),
            span_count: 0,
        }
    }

    /// Returns the spans that this record ends.
    pub fn read(&mut self, record: &Record) -> Vec<Span> {
        if record.kind == "run_started" || record.kind == "answer_cut" {
            match (Entry::decode(record), &mut self.turn) {
                (Some(Entry::RunStarted(started)), _) => self.provider = started.provider,
                (Some(Entry::AnswerCut), Some(turn)) => turn.is_cut = true,
                _ => {}
            }
        }
        for item in self.transcript.read_record(record) {
            if matches!(item, Item::Prompt(_)) {
                self.end_turn("unfinished");
                self.id_source = format!("{} {}", record.run_id, record.seq);
                self.span_count = 0;
            }
            let since_epoch = humantime::parse_rfc3339(&record.ts)
                .ok()
                .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            self.now = since_epoch
                .map_or(self.now, |time| time.as_nanos() as u64)
                .max(self.now);
            self.read_item(item, record.call_id.as_deref().unwrap_or_default());
        }
        std::mem::take(&mut self.finished)
    }

    pub fn finish(mut self) -> Vec<Span> {
        for item in self.transcript.finish() {
            self.read_item(item, "");
        }
        self.end_turn("unfinished");
        self.finished
    }

    fn read_item(&mut self, item: Item, call_id: &str) {
        if let (Some(turn), Item::Text(_) | Item::Think(_) | Item::Call(_)) =
            (&mut self.turn, &item)
        {
            turn.request = Some((
                turn.request.map_or(turn.last_input, |(start, _)| start),
                self.now,
            ));
        }
        match item {
            Item::Prompt(text) => self.begin_turn(&text),
            Item::Text(part) => {
                if let Some(turn) = &mut self.turn
                    && self.has_content
                    && turn.answer.len() < MAX_CONTENT_BYTES
                {
                    turn.answer += &part;
                }
            }
            Item::Call(call) => self.begin_call(&call),
            Item::Hook(hook) if hook.stops_something() => {
                self.add_verdict(call_id, Settlement::Blocked, "hook", &hook.reason)
            }
            Item::Approval(approval) if !approval.is_mid_command => {
                self.add_verdict(call_id, approval.outcome, &approval.by, &approval.reason)
            }
            Item::Result {
                call_id,
                is_error,
                text,
            } => self.end_call(&call_id, is_error.then_some("tool_error"), &text),
            Item::Usage(tokens) => self.add_request(tokens),
            Item::Check(check) => self.add_check(&check),
            Item::Verified(verified) => self.add_verification(&verified),
            Item::TurnEnded(status) => self.end_turn(&status),
            Item::Error(_) => self.end_turn("error"),
            _ => {}
        }
    }

    fn new_span(&mut self, operation: &str, subject: &str, kind: i32) -> Span {
        self.span_count += 1;
        let id = |number: u64, length: usize| {
            Sha256::digest(format!("{} {} {number}", self.session_id, self.id_source))[..length]
                .to_vec()
        };
        Span {
            trace_id: id(0, 16),
            span_id: id(self.span_count, 8),
            parent_span_id: self
                .turn
                .as_ref()
                .map(|turn| turn.span.span_id.clone())
                .unwrap_or_default(),
            name: format!("{operation} {subject}").trim_end().into(),
            kind,
            start_time_unix_nano: self.now,
            end_time_unix_nano: self.now,
            attributes: vec![
                KeyValue::text("gen_ai.operation.name", operation),
                KeyValue::text("gen_ai.conversation.id", &self.session_id),
            ],
            status: None,
        }
    }

    fn content(&self, key: &str, text: &str) -> Option<KeyValue> {
        (self.has_content && !text.is_empty())
            .then(|| KeyValue::text(key, &clip(text, MAX_CONTENT_BYTES)))
    }

    /// A message of the model's has the reason for which it ended.
    fn message(&self, key: &str, text: &str, finish_reason: Option<&str>) -> Option<KeyValue> {
        let parts = json!([{"type": "text", "content": clip(text, MAX_CONTENT_BYTES)}]);
        let message = match finish_reason {
            Some(reason) => json!({"role": "assistant", "parts": parts, "finish_reason": reason}),
            None => json!({"role": "user", "parts": parts}),
        };
        (self.has_content && !text.is_empty())
            .then(|| KeyValue::text(key, &json!([message]).to_string()))
    }

    fn provider(&self) -> Option<KeyValue> {
        Some(KeyValue::text(
            "gen_ai.provider.name",
            name_of_provider(self.provider.as_deref()?),
        ))
    }

    fn begin_turn(&mut self, prompt: &str) {
        let mut span = self.new_span("invoke_agent", "kimi", KIND_INTERNAL);
        span.attributes
            .push(KeyValue::text("gen_ai.agent.name", "kimi"));
        span.attributes.extend(self.provider());
        span.attributes
            .extend(self.message("gen_ai.input.messages", prompt, None));
        self.latest_turn_id.clone_from(&span.span_id);
        self.turn = Some(OpenTurn {
            span,
            calls: BTreeMap::new(),
            answer: String::new(),
            is_cut: false,
            tokens: StepTokens::default(),
            last_input: self.now,
            request: None,
        });
    }

    fn end_turn(&mut self, status: &str) {
        while let Some(call_id) = self
            .turn
            .as_ref()
            .and_then(|turn| turn.calls.keys().next().cloned())
        {
            self.end_call(&call_id, Some("unfinished"), "");
        }
        let Some(OpenTurn {
            mut span,
            answer,
            is_cut,
            tokens,
            ..
        }) = self.turn.take()
        else {
            return;
        };
        span.end_time_unix_nano = self.now;
        span.attributes
            .push(KeyValue::text("wireward.turn.status", status));
        span.attributes.extend(usage(tokens));
        let finish_reason = match status {
            "finished" if is_cut => "length",
            "finished" => "stop",
            "max_steps_reached" => "tool_call",
            _ => "error",
        };
        let message = self.message("gen_ai.output.messages", &answer, Some(finish_reason));
        span.attributes.extend(message);
        if status != "finished" {
            mark_failed(&mut span, status);
        }
        self.finished.push(span);
    }

    fn begin_call(&mut self, call: &ToolCall) {
        // The model chooses a call's id, and may use it twice.
        self.end_call(&call.id, Some("unfinished"), "");
        let mut span = self.new_span("execute_tool", &call.tool, KIND_INTERNAL);
        span.attributes.extend([
            KeyValue::text("gen_ai.tool.name", &call.tool),
            KeyValue::text("gen_ai.tool.call.id", &call.id),
            KeyValue::text("gen_ai.tool.type", "function"),
        ]);
        span.attributes
            .extend(self.content("gen_ai.tool.call.arguments", &call.input.to_string()));
        match &mut self.turn {
            Some(turn) if turn.calls.len() < MAX_OPEN_CALLS => {
                turn.answer.clear();
                turn.is_cut = false;
                turn.calls.insert(call.id.clone(), span);
            }
            _ => self.finished.push(span),
        }
    }

    /// A reason may quote the command, so it counts as content.
    fn add_verdict(&mut self, call_id: &str, outcome: Settlement, by: &str, reason: &str) {
        let reason = self.content("wireward.verdict.reason", reason);
        let Some(span) = self
            .turn
            .as_mut()
            .and_then(|turn| turn.calls.get_mut(call_id))
        else {
            return;
        };
        span.attributes
            .retain(|attribute| !attribute.key.starts_with("wireward.verdict"));
        span.attributes.extend([
            KeyValue::text("wireward.verdict.outcome", outcome.name()),
            KeyValue::text("wireward.verdict.by", by),
        ]);
        span.attributes.extend(reason);
        if outcome != Settlement::Approved {
            mark_failed(span, outcome.name());
        }
    }

    fn end_call(&mut self, call_id: &str, error_type: Option<&str>, result: &str) {
        let Some(turn) = &mut self.turn else { return };
        let Some(mut span) = turn.calls.remove(call_id) else {
            return;
        };
        turn.last_input = self.now;
        span.end_time_unix_nano = self.now;
        span.attributes
            .extend(self.content("gen_ai.tool.call.result", result));
        if let Some(error_type) = error_type {
            mark_failed(&mut span, error_type);
        }
        self.finished.push(span);
    }

    fn span_after_turn(&mut self, operation: &str, has_passed: bool) -> Span {
        let mut span = Span {
            parent_span_id: self.latest_turn_id.clone(),
            ..self.new_span(operation, "", KIND_INTERNAL)
        };
        if !has_passed {
            mark_failed(&mut span, "check_failed");
        }
        span
    }

    fn add_check(&mut self, check: &CheckRun) {
        let mut span = self.span_after_turn("check", check.has_passed());
        span.start_time_unix_nano = self
            .now
            .saturating_sub(check.duration_ms.saturating_mul(1_000_000));
        span.attributes
            .extend(self.content("wireward.check.command", &check.command));
        span.attributes.extend(
            check
                .exit_code
                .map(|code| KeyValue::number("process.exit.code", code.into())),
        );
        span.attributes
            .extend(self.content("wireward.check.output", &check.output));
        self.finished.push(span);
    }

    fn add_verification(&mut self, verified: &Verified) {
        let mut span = self.span_after_turn("verify", verified.passed);
        span.attributes.push(KeyValue::number(
            "wireward.verify.attempts",
            verified.attempts,
        ));
        span.attributes.extend(
            verified
                .tree
                .iter()
                .map(|tree| KeyValue::text("wireward.verify.tree", tree)),
        );
        let changed_tests = verified
            .changed_tests
            .iter()
            .map(|tests| tests.len() as u64);
        span.attributes.extend(
            changed_tests.map(|count| KeyValue::number("wireward.verify.changed_tests", count)),
        );
        self.finished.push(span);
    }

    fn add_request(&mut self, tokens: StepTokens) {
        let mut span = self.new_span("chat", "", KIND_CLIENT);
        span.attributes
            .extend(usage(tokens).into_iter().chain(self.provider()));
        if let Some(turn) = &mut self.turn {
            turn.tokens = turn.tokens.plus(tokens);
            (span.start_time_unix_nano, span.end_time_unix_nano) =
                turn.request.take().unwrap_or((turn.last_input, self.now));
        }
        self.finished.push(span);
    }
}

/// Returns the conventions' name for a type of provider in either Kimi's config.
fn name_of_provider(kind: &str) -> &str {
    match kind {
        "kimi" => "moonshot_ai",
        "openai_legacy" | "openai_responses" => "openai",
        "gemini" | "google_genai" | "google-genai" => "gcp.gemini",
        "vertexai" => "gcp.vertex_ai",
        other => other,
    }
}

fn usage(tokens: StepTokens) -> [KeyValue; 4] {
    [
        ("input_tokens", tokens.input()),
        ("output_tokens", tokens.output),
        ("cache_read.input_tokens", tokens.input_cache_read),
        ("cache_creation.input_tokens", tokens.input_cache_creation),
    ]
    .map(|(name, count)| KeyValue::number(&format!("gen_ai.usage.{name}"), count))
}

/// The first cause stands.
fn mark_failed(span: &mut Span, error_type: &str) {
    if span.status.is_none() {
        span.status = Some(Status { code: STATUS_ERROR });
        span.attributes
            .push(KeyValue::text("error.type", error_type));
    }
}
