//! Tests of the turn machine. They feed it what Kimi Code 2.1.0 sent and journaled in a turn in which the
//! model thinks, runs `echo out`, and then answers.

use std::time::Instant;

use serde_json::{Value, json};

use super::content::text_in_block;
use super::journal_entry::{JournalEntry, JournalParser, TurnFailure, TurnOrigin};
use super::{JOURNAL_TIMEOUT, TurnMachine, TurnOutput, UnsentMessages};
use crate::call::ToolCall;
use crate::engine::kimi_code::tools::names::ToolNames;
use crate::wire::message::RpcError;
use crate::wire::tool_result::ToolReturn;
use crate::wire::user_input::UserInput;

const UPDATES: &str = include_str!("../../../../tests/data/kimi-code-2.1.0/updates.jsonl");
const JOURNAL: &str = include_str!("../../../../tests/data/kimi-code-2.1.0/journal.jsonl");
/// This many of the updates make up the first step. The last of them finishes the call.
const FIRST_STEP: usize = 6;

struct Harness {
    machine: TurnMachine,
    now: Instant,
}

impl Harness {
    fn idle() -> Self {
        Self::with_limit(None)
    }

    fn steer(&mut self, text: &str) {
        self.machine
            .steer(UserInput::from_text(text.into()))
            .unwrap();
    }

    fn with_limit(max_steps: Option<u64>) -> Self {
        Self {
            machine: TurnMachine::new(
                ToolNames::default(),
                max_steps,
                false,
                UnsentMessages::default(),
            ),
            now: Instant::now(),
        }
    }

    /// Returns a machine that has sent its first ACP prompt.
    fn prompted(prompt: &str) -> Self {
        let mut harness = Self::idle();
        harness.begin(prompt);
        assert_eq!(
            harness.advance(),
            format!("TurnBegin StepBegin prompt({prompt})")
        );
        harness
    }

    fn begin(&mut self, prompt: &str) {
        self.machine
            .begin(&UserInput::from_text(prompt.into()))
            .unwrap();
    }

    fn updates(
        &mut self,
        range: impl std::slice::SliceIndex<[&'static str], Output = [&'static str]>,
    ) {
        for line in &UPDATES.lines().collect::<Vec<_>>()[range] {
            self.machine.update(serde_json::from_str(line).unwrap());
        }
    }

    fn journal(&mut self, entries: impl IntoIterator<Item = JournalEntry>) {
        for entry in entries {
            self.machine.journal_entry(entry);
        }
    }

    fn answer(&mut self, stop_reason: &str) {
        self.machine
            .prompt_answered(Ok(json!({"stopReason": stop_reason})), self.now);
    }

    /// Returns the outputs so far as words: an event's type, or what the driver must do.
    fn advance(&mut self) -> String {
        self.machine.advance(self.now);
        let describe = |output| match output {
            TurnOutput::Event(event) => event.kind().to_owned(),
            TurnOutput::Warning(_) => "warning".into(),
            TurnOutput::OutOfSteps => "out-of-steps".into(),
            TurnOutput::SendPrompt(blocks) => format!(
                "prompt({})",
                blocks.iter().filter_map(text_in_block).collect::<String>()
            ),
            TurnOutput::SendCancel => "cancel".into(),
            TurnOutput::Finished(Ok(result)) => result["status"].as_str().unwrap().into(),
            TurnOutput::Finished(Err(error)) => error.code.to_string(),
        };
        self.machine
            .take_outputs()
            .into_iter()
            .filter(|output| !matches!(output, TurnOutput::Event(event) if event.is_log_only))
            .map(describe)
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Returns the payloads of the events of one type among the outputs so far.
    fn payloads(&mut self, kind: &str) -> Vec<Value> {
        let payload = |output| match output {
            TurnOutput::Event(event) if event.kind() == kind => Some(event.payload()),
            _ => None,
        };
        self.machine
            .take_outputs()
            .into_iter()
            .filter_map(payload)
            .collect()
    }
}

fn recorded_journal() -> impl Iterator<Item = JournalEntry> {
    let mut parser = JournalParser::new(ToolNames::default());
    JOURNAL
        .lines()
        .filter_map(move |line| parser.read(&serde_json::from_str(line).unwrap()))
}

fn began(origin: TurnOrigin) -> JournalEntry {
    JournalEntry::TurnBegan {
        origin,
        input: "input".into(),
    }
}

fn whole_turn(failure: Option<&str>) -> [JournalEntry; 2] {
    let failure = failure.map(|name| TurnFailure {
        name: name.into(),
        message: "cause".into(),
    });
    [began(TurnOrigin::Prompt), JournalEntry::TurnEnded(failure)]
}

#[test]
fn the_recorded_turn_becomes_wire_events_and_ends_only_when_the_journal_says_so() {
    let mut harness = Harness::prompted("go");
    harness.updates(..);
    harness.answer("end_turn");
    assert_eq!(
        harness.advance(),
        "ContentPart ToolCall ToolResult StepBegin ContentPart ContentPart"
    );
    harness.journal(recorded_journal());
    assert_eq!(
        harness.advance(),
        "StatusUpdate StatusUpdate TurnEnd finished"
    );
    assert_eq!(harness.machine.poll_interval(), None);
}

#[test]
fn the_recorded_call_and_tokens_have_wires_form() {
    let mut harness = Harness::prompted("go");
    harness.updates(..);
    let call = &harness.payloads("ToolCall")[0];
    assert_eq!(call["id"], "call_1_0");
    assert_eq!(
        call["function"],
        json!({"name": "Shell", "arguments": r#"{"command":"echo out"}"#})
    );
    harness.journal(recorded_journal());
    let status = &harness.payloads("StatusUpdate")[0];
    assert_eq!(status["context_tokens"], 107);
    assert_eq!(status["token_usage"]["output"], 7);
}

#[test]
fn a_call_that_reaches_the_gate_is_reported_once_and_keeps_its_known_result() {
    let mut harness = Harness::prompted("go");
    let call = ToolCall::new("call_1_0", "Bash", json!({"command": "echo out"}));
    assert!(
        !harness
            .machine
            .call_reached_gate(&ToolCall::new("subagents", "Bash", json!({})), "Bash")
    );
    harness.updates(..4);
    assert!(harness.machine.call_reached_gate(&call, "Bash"));
    assert_eq!(harness.advance(), "ContentPart ToolCall");

    let known = ToolReturn::new(false, "known", "", Vec::new());
    harness.machine.set_known_result(&call.id, known.clone());
    harness.updates(4..5);
    assert_eq!(harness.advance(), "");
    harness.updates(5..FIRST_STEP);
    assert_eq!(
        harness.payloads("ToolResult")[0]["return_value"],
        json!(known)
    );
}

#[test]
fn a_steer_interrupts_after_the_step_and_goes_out_as_a_new_prompt() {
    let mut harness = Harness::prompted("go");
    harness.updates(..FIRST_STEP - 1);
    harness.steer("also lint");
    assert_eq!(harness.advance(), "ContentPart ToolCall");
    harness.updates(FIRST_STEP - 1..FIRST_STEP);
    assert_eq!(harness.advance(), "ToolResult cancel");
    assert!(harness.machine.is_interrupting());

    harness.answer("cancelled");
    harness.journal(whole_turn(None));
    assert_eq!(harness.advance(), "");
    assert_eq!(harness.advance(), "SteerInput StepBegin prompt(also lint)");
    assert!(!harness.machine.is_interrupting());
}

#[test]
fn a_rejection_with_no_feedback_ends_the_turn_after_the_step() {
    let mut harness = Harness::prompted("go");
    harness.machine.end_after_step();
    harness.updates(..FIRST_STEP);
    harness.answer("cancelled");
    harness.journal(whole_turn(None));
    assert_eq!(
        harness.advance(),
        "ContentPart ToolCall ToolResult cancel TurnEnd finished"
    );
}

#[test]
fn a_cancel_is_sent_once_and_waits_for_kimis_answer() {
    let mut harness = Harness::prompted("go");
    harness.machine.cancel();
    harness.machine.cancel();
    assert_eq!(harness.advance(), "cancel");
    harness.answer("cancelled");
    assert_eq!(harness.advance(), "TurnEnd cancelled");
}

#[test]
fn the_journal_tells_a_failure_from_an_end() {
    for (failure, expected) in [
        ("LoopError", "TurnEnd max_steps_reached"),
        ("APIStatusError", "TurnEnd -32003"),
    ] {
        let mut harness = Harness::prompted("go");
        harness.answer("end_turn");
        harness.journal(whole_turn(Some(failure)));
        assert_eq!(harness.advance(), expected);
    }
}

#[test]
fn a_refusal_or_an_error_ends_the_turn_at_once() {
    let mut refused = Harness::prompted("go");
    refused.answer("refusal");
    assert_eq!(refused.advance(), "TurnEnd -32003");

    let mut logged_out = Harness::prompted("go");
    logged_out.machine.prompt_answered(
        Err(RpcError::wrong_state("Authentication required")),
        logged_out.now,
    );
    assert_eq!(logged_out.advance(), "TurnEnd -32004");
}

#[test]
fn a_prompt_that_leaves_no_trace_is_an_error_once_the_journal_is_overdue() {
    let mut harness = Harness::prompted("go");
    harness.answer("end_turn");
    assert_eq!(harness.advance(), "");
    harness.now += JOURNAL_TIMEOUT;
    assert_eq!(harness.advance(), "TurnEnd -32000");
}

#[test]
fn a_slash_command_that_kimi_answers_itself_does_not_wait_for_the_journal() {
    let mut harness = Harness::prompted("/status");
    harness.updates(FIRST_STEP..);
    harness.answer("end_turn");
    assert_eq!(
        harness.advance(),
        "ContentPart ContentPart TurnEnd finished"
    );
}

#[test]
fn a_prompt_waits_until_kimis_own_turn_has_ended() {
    let mut harness = Harness::idle();
    harness.journal([began(TurnOrigin::Kimi)]);
    harness.begin("go");
    assert_eq!(harness.advance(), "TurnBegin");
    harness.journal([JournalEntry::TurnEnded(None)]);
    assert_eq!(harness.advance(), "StepBegin prompt(go)");
}

#[test]
fn a_prompt_that_kimi_has_queued_is_followed_in_the_journal_however_long_it_takes() {
    let mut harness = Harness::prompted("go");
    harness.journal([began(TurnOrigin::Kimi)]);
    harness.answer("end_turn");
    harness.now += 10 * JOURNAL_TIMEOUT;
    assert_eq!(harness.advance(), "");
    harness.journal([JournalEntry::TurnEnded(None)]);
    harness.journal(recorded_journal());
    assert_eq!(
        harness.advance(),
        "StepBegin StatusUpdate ContentPart ToolCall ToolResult StepBegin StatusUpdate ContentPart TurnEnd finished"
    );
}

#[test]
fn a_queued_prompt_that_is_cancelled_shows_as_work_that_is_left() {
    let mut harness = Harness::prompted("go");
    harness.journal([began(TurnOrigin::Kimi)]);
    harness.answer("end_turn");
    harness.machine.cancel();
    assert_eq!(harness.advance(), "TurnEnd cancelled");
    assert!(harness.machine.is_in_own_turn());
}

#[test]
fn a_steer_that_starts_with_a_slash_is_not_sent_as_a_command_or_behind_one() {
    let mut harness = Harness::idle();
    harness.begin("/status");
    harness.steer("/srv is the folder");
    assert_eq!(harness.advance(), "TurnBegin StepBegin prompt(/status)");
    harness.updates(FIRST_STEP..);
    harness.answer("end_turn");
    harness.advance();
    assert_eq!(
        harness.advance(),
        "SteerInput StepBegin prompt(The user adds:/srv is the folder)"
    );
}

#[test]
fn a_steer_outlives_a_failure_of_the_model_and_a_lost_login() {
    let mut harness = Harness::prompted("go");
    harness.steer("one");
    harness.answer("end_turn");
    harness.journal(whole_turn(Some("APIStatusError")));
    assert_eq!(harness.advance(), "warning");
    assert_eq!(harness.advance(), "SteerInput StepBegin prompt(one)");
    harness.steer(" two");
    harness
        .machine
        .prompt_answered(Err(RpcError::wrong_state("Log in")), harness.now);
    assert_eq!(harness.advance(), "TurnEnd -32004");
    harness.begin("again");
    assert_eq!(
        harness.advance(),
        "TurnBegin SteerInput StepBegin prompt(again two)"
    );
}

#[test]
fn the_step_limit_spans_steers_and_kimis_own_turns() {
    let mut harness = Harness::with_limit(Some(2));
    harness.begin("go");
    harness.advance();
    harness.steer("more");
    for ending in [
        "ContentPart ToolCall ToolResult cancel",
        "ContentPart ToolCall ToolResult cancel TurnEnd max_steps_reached",
    ] {
        harness.updates(..FIRST_STEP);
        harness.answer("cancelled");
        harness.journal(whole_turn(None));
        assert_eq!(harness.advance(), ending);
        harness.advance();
    }
    harness.journal([began(TurnOrigin::Goal), JournalEntry::StepBegan(1)]);
    assert_eq!(harness.advance(), "out-of-steps");
}

#[test]
fn kimis_own_turn_is_logged_and_not_sent() {
    let mut harness = Harness::idle();
    harness.journal([began(TurnOrigin::Goal)]);
    harness.journal(recorded_journal().skip(1));
    let logged = harness
        .machine
        .take_outputs()
        .into_iter()
        .map(|output| match output {
            TurnOutput::Event(event) if event.is_log_only => event.kind().to_owned(),
            other => panic!("{other:?}"),
        });
    assert_eq!(
        logged.collect::<Vec<_>>().join(" "),
        "TurnBegin StepBegin StatusUpdate ContentPart ToolCall ToolResult StepBegin StatusUpdate ContentPart TurnEnd"
    );
}
