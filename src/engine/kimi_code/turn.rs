//! The logic of a Wire turn on Kimi Code, as a state machine.
//!
//! It does no I/O and reads no clock. The driver feeds it ACP's updates, the journal's entries and the
//! time, and carries out the [`TurnOutput`]s that it makes.
//!
//! One Wire turn may take several ACP prompts. Kimi Code has no steer, so it is cancelled between two
//! steps and prompted again.

use std::time::{Duration, Instant};

use agent_client_protocol_schema::v1::{
    ContentBlock, PromptResponse, SessionUpdate, StopReason, ToolCallUpdate,
};

use super::content::{blocks_of, is_slash_command, text_block, text_in_block};
use super::journal::{JournalEntry, TurnFailure, TurnOrigin};
use super::steps::Steps;
use super::tool_names::ToolNames;
use crate::call::ToolCall;
use crate::call::names::{ENTER_PLAN_MODE, EXIT_PLAN_MODE};
use crate::wire::message::{RpcError, RpcResult, max_steps_reached, status};
use crate::wire::raw_event::{RawEvent, StatusUpdate, StepTokens};
use crate::wire::tool_result::ToolReturn;
use crate::wire::user_input::UserInput;

/// The journal gets a turn's end within milliseconds of ACP's reply. After this long it is not going to.
pub(super) const JOURNAL_TIMEOUT: Duration = Duration::from_secs(2);
const FAST_POLL: Duration = Duration::from_millis(2);
const SLOW_POLL: Duration = Duration::from_millis(25);

#[derive(Debug)]
pub(super) enum TurnOutput {
    Event(RawEvent),
    SendPrompt(Vec<ContentBlock>),
    SendCancel,
    /// The result of the client's `prompt`.
    Finished(RpcResult),
}

/// The state of one Kimi process's turns.
pub(super) struct TurnMachine {
    names: ToolNames,
    max_steps: Option<u64>,
    plan_mode: bool,
    context_size: Option<u64>,
    /// The origin of the turn that the journal shows as running.
    running: Option<TurnOrigin>,
    /// Whether a prompt that the client has cancelled is still in Kimi's queue, or runs with no updates.
    has_abandoned_prompt: bool,
    turn: Option<Turn>,
    outputs: Vec<TurnOutput>,
}

/// One Wire turn.
struct Turn {
    phase: Phase,
    prompt: AcpPrompt,
    steps: Steps,
    /// What the next ACP prompt will say: the user's input, steers, and feedback that ACP cannot carry.
    unsent: Vec<ContentBlock>,
    /// The client's steers among `unsent`. Each gets a SteerInput event when it is sent.
    unsent_steers: Vec<UserInput>,
    /// Whether a call was rejected with no feedback.
    ends_after_step: bool,
    is_cancelled: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The next ACP prompt waits until Kimi is idle, because a turn of Kimi's own would swallow it.
    WaitingForIdle,
    Prompted,
    /// ACP has said `end_turn`, which it also says for a model error. The journal tells which it was.
    WaitingForJournal {
        until: Instant,
    },
}

/// What is known of the current ACP prompt.
#[derive(Default)]
struct AcpPrompt {
    is_slash_command: bool,
    has_sent_updates: bool,
    /// Whether `session/cancel` has been sent.
    is_interrupted: bool,
    /// Whether a turn of Kimi's own got in first. Ours is then queued, and only the journal will show it.
    is_queued: bool,
    has_begun_in_journal: bool,
    has_ended_in_journal: bool,
    failure: Option<TurnFailure>,
}

impl AcpPrompt {
    fn is_running_in_journal(&self) -> bool {
        self.has_begun_in_journal && !self.has_ended_in_journal
    }

    /// Whether Kimi has queued the prompt and not finished it. Such a prompt cannot be cancelled.
    fn is_queued_and_unfinished(&self) -> bool {
        self.is_queued && !self.has_ended_in_journal
    }

    /// Whether the journal has said all that it will say of this prompt.
    fn is_settled(&self) -> bool {
        // A prompt that is cancelled early, or that Kimi answers without the model, starts no turn.
        let starts_no_turn =
            self.is_interrupted || (self.is_slash_command && self.has_sent_updates);
        self.has_ended_in_journal || (starts_no_turn && !self.has_begun_in_journal)
    }

    fn journal_began_turn(&mut self, origin: TurnOrigin) {
        match origin {
            TurnOrigin::Prompt => {
                self.has_begun_in_journal = true;
                // An end that was seen before this belonged to a cancelled prompt, and was written late.
                self.has_ended_in_journal = false;
            }
            TurnOrigin::Kimi if !self.has_begun_in_journal && !self.has_sent_updates => {
                self.is_queued = true
            }
            TurnOrigin::Kimi => {}
        }
    }
}

impl Turn {
    /// Says how the turn ends now that its ACP prompt has, or `None` if there is more to tell the model.
    fn result(&self, max_steps: Option<u64>) -> Option<RpcResult> {
        if self.is_cancelled {
            return Some(status("cancelled"));
        }
        if let Some(failure) = &self.prompt.failure {
            if failure.name == "LoopError" {
                return Some(max_steps_reached(max_steps.unwrap_or(self.steps.count)));
            }
            return Some(Err(RpcError::new(
                RpcError::PROVIDER,
                format!("{}: {}", failure.name, failure.message),
            )));
        }
        if !self.unsent.is_empty() {
            return None;
        }
        if self.prompt.has_ended_in_journal || self.prompt.has_sent_updates {
            return Some(status("finished"));
        }
        Some(Err(RpcError::wrong_state(
            "Kimi Code ended the turn without running it. \
             A UserPromptSubmit hook in its own config may have blocked the prompt; try `wireward check`.",
        )))
    }
}

impl TurnMachine {
    pub fn new(names: ToolNames, max_steps: Option<u64>, plan_mode: bool) -> Self {
        Self {
            names,
            max_steps,
            plan_mode,
            context_size: None,
            running: None,
            has_abandoned_prompt: false,
            turn: None,
            outputs: Vec::new(),
        }
    }

    /// Takes what the other methods have asked for, in order.
    pub fn take_outputs(&mut self) -> Vec<TurnOutput> {
        self.collect_step_events();
        std::mem::take(&mut self.outputs)
    }

    pub fn plan_mode(&self) -> bool {
        self.plan_mode
    }

    /// Whether calls must be blocked, because they come from a prompt that the client has cancelled.
    pub fn has_abandoned_prompt(&self) -> bool {
        self.has_abandoned_prompt
    }

    /// Whether `session/cancel` has been sent for the current ACP prompt.
    pub fn is_interrupting(&self) -> bool {
        self.turn
            .as_ref()
            .is_some_and(|turn| turn.prompt.is_interrupted)
    }

    /// Whether the next update may begin a step. The journal then has the tokens of the step before it.
    pub fn is_between_steps(&self) -> bool {
        self.turn
            .as_ref()
            .is_some_and(|turn| turn.steps.is_between_steps())
    }

    /// Says how soon the journal should be read and [`Self::advance`] called, if the turn waits for that.
    pub fn poll_interval(&self) -> Option<Duration> {
        let turn = self.turn.as_ref()?;
        match turn.phase {
            Phase::Prompted => None,
            Phase::WaitingForJournal { .. } if !turn.prompt.is_queued => Some(FAST_POLL),
            Phase::WaitingForJournal { .. } | Phase::WaitingForIdle => Some(SLOW_POLL),
        }
    }

    pub fn begin(&mut self, input: &UserInput) -> Result<(), RpcError> {
        self.turn = Some(Turn {
            phase: Phase::WaitingForIdle,
            prompt: AcpPrompt::default(),
            steps: Steps::new(self.names.clone()),
            unsent: blocks_of(input)?,
            unsent_steers: Vec::new(),
            ends_after_step: false,
            is_cancelled: false,
        });
        self.emit(RawEvent::turn_begin(input));
        Ok(())
    }

    pub fn steer(&mut self, input: UserInput) -> RpcResult {
        let turn = self.turn.as_mut().ok_or_else(RpcError::idle)?;
        turn.unsent.extend(blocks_of(&input)?);
        turn.unsent_steers.push(input);
        status("steered")
    }

    /// Sends the model a message after the current step. ACP's own answers have no room for free text.
    pub fn tell_model(&mut self, text: &str) {
        if let Some(turn) = &mut self.turn {
            turn.unsent.push(text_block(text));
        }
    }

    pub fn end_after_step(&mut self) {
        if let Some(turn) = &mut self.turn {
            turn.ends_after_step = true;
        }
    }

    pub fn cancel(&mut self) {
        let Some(turn) = &mut self.turn else { return };
        turn.is_cancelled = true;
        if turn.phase == Phase::Prompted {
            self.interrupt();
        } else {
            self.has_abandoned_prompt = turn.prompt.is_queued_and_unfinished();
            self.finish(status("cancelled"));
        }
    }

    pub fn set_plan_mode(&mut self, enabled: bool) {
        self.plan_mode = enabled;
        self.emit(RawEvent::plan_mode(enabled));
    }

    /// Returns whether the call is one that the main agent has announced.
    pub fn call_reached_gate(&mut self, call: &ToolCall, kimi_name: &str) -> bool {
        match &mut self.turn {
            Some(turn) => turn.steps.call_reached_gate(call, kimi_name),
            None => false,
        }
    }

    /// Sets the result that the client is shown for a call, in place of the text that Kimi will report.
    pub fn set_known_result(&mut self, call_id: &str, result: ToolReturn) {
        if let Some(turn) = &mut self.turn {
            turn.steps.set_known_result(call_id, result);
        }
    }

    /// Notes what the StopFailure hook said, in case the journal says nothing.
    pub fn stop_failure(&mut self, failure: TurnFailure) {
        if let Some(turn) = &mut self.turn
            && !turn.prompt.has_ended_in_journal
        {
            turn.prompt.failure = Some(failure);
        }
    }

    pub fn update(&mut self, update: SessionUpdate) {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => {
                self.content_part(text_in_block(&chunk.content).map(RawEvent::text))
            }
            SessionUpdate::AgentThoughtChunk(chunk) => {
                self.content_part(text_in_block(&chunk.content).map(RawEvent::think))
            }
            SessionUpdate::ToolCall(call) => {
                if let Some(turn) = &mut self.turn {
                    turn.prompt.has_sent_updates = true;
                    turn.steps.call_announced(call);
                }
            }
            SessionUpdate::ToolCallUpdate(update) => self.call_updated(update),
            SessionUpdate::UsageUpdate(usage) => {
                self.context_size = Some(usage.size);
                if self.turn.is_some() {
                    self.report_usage(usage.used, None);
                }
            }
            _ => {}
        }
    }

    fn content_part(&mut self, part: Option<RawEvent>) {
        let Some(part) = part else { return };
        if let Some(turn) = &mut self.turn {
            turn.prompt.has_sent_updates = true;
            turn.steps.ensure_step();
        }
        self.emit(part);
    }

    fn call_updated(&mut self, update: ToolCallUpdate) {
        let Some(turn) = &mut self.turn else { return };
        let Some(finished) = turn.steps.call_updated(update) else {
            return;
        };
        let must_stop =
            turn.steps.is_between_steps() && (turn.ends_after_step || !turn.unsent.is_empty());
        // The model's own changes of mode come with no update.
        if finished.has_succeeded
            && [ENTER_PLAN_MODE, EXIT_PLAN_MODE].contains(&finished.tool.as_str())
        {
            self.set_plan_mode(finished.tool == ENTER_PLAN_MODE);
        }
        if must_stop {
            self.interrupt();
        }
    }

    pub fn journal_entry(&mut self, entry: JournalEntry) {
        // What the journal says before our prompt has been sent is not about our turn.
        let turn = self
            .turn
            .as_mut()
            .filter(|turn| turn.phase != Phase::WaitingForIdle);
        match entry {
            JournalEntry::TurnBegan(origin) => {
                self.running = Some(origin);
                if let Some(turn) = turn {
                    turn.prompt.journal_began_turn(origin);
                }
            }
            JournalEntry::TurnEnded(failure) => {
                if self.running == Some(TurnOrigin::Prompt) {
                    self.has_abandoned_prompt = false;
                }
                self.running = None;
                if let Some(turn) = turn
                    && turn.prompt.is_running_in_journal()
                {
                    turn.prompt.has_ended_in_journal = true;
                    turn.prompt.failure = failure;
                }
            }
            JournalEntry::LoopEvent(event) => {
                if let Some(Turn { prompt, steps, .. }) = turn
                    && prompt.is_queued
                    && prompt.is_running_in_journal()
                    && !prompt.has_sent_updates
                {
                    steps.loop_event(&event);
                }
            }
            JournalEntry::Usage(tokens) => {
                if turn.is_some() {
                    self.report_usage(tokens.input().saturating_add(tokens.output), Some(tokens));
                }
            }
        }
    }

    /// Takes Kimi's response to the latest [`TurnOutput::SendPrompt`].
    pub fn prompt_answered(&mut self, response: RpcResult, now: Instant) {
        let Some(turn) = &mut self.turn else { return };
        match check_prompt_response(response) {
            Ok(()) => {
                turn.phase = Phase::WaitingForJournal {
                    until: now + JOURNAL_TIMEOUT,
                }
            }
            Err(error) => self.finish(Err(error)),
        }
    }

    /// Moves a turn that waits on the journal along.
    pub fn advance(&mut self, now: Instant) {
        let Some(turn) = &mut self.turn else { return };
        match turn.phase {
            Phase::WaitingForIdle if self.running.is_none() => self.send_prompt(),
            Phase::WaitingForIdle | Phase::Prompted => {}
            Phase::WaitingForJournal { until } => {
                let is_kimi_at_work =
                    turn.prompt.is_queued_and_unfinished() && self.running.is_some();
                if is_kimi_at_work && !turn.is_cancelled {
                    turn.phase = Phase::WaitingForJournal {
                        until: now + JOURNAL_TIMEOUT,
                    };
                } else if turn.prompt.is_settled() || now >= until {
                    self.end_prompt();
                }
            }
        }
    }

    fn send_prompt(&mut self) {
        let Some(turn) = &mut self.turn else { return };
        let content = std::mem::take(&mut turn.unsent);
        for steer in turn.unsent_steers.drain(..) {
            self.outputs
                .push(TurnOutput::Event(RawEvent::steer_input(&steer)));
        }
        turn.prompt = AcpPrompt {
            is_slash_command: content.first().is_some_and(is_slash_command),
            ..AcpPrompt::default()
        };
        turn.ends_after_step = false;
        turn.phase = Phase::Prompted;
        turn.steps.restart();
        self.output(TurnOutput::SendPrompt(content));
    }

    fn end_prompt(&mut self) {
        let Some(turn) = &mut self.turn else { return };
        self.has_abandoned_prompt = turn.is_cancelled && turn.prompt.is_queued_and_unfinished();
        // If the journal has lost the end of our turn, the next prompt must not wait for it.
        if self.running == Some(TurnOrigin::Prompt) && !self.has_abandoned_prompt {
            self.running = None;
        }
        match turn.result(self.max_steps) {
            Some(result) => self.finish(result),
            None => turn.phase = Phase::WaitingForIdle,
        }
    }

    fn interrupt(&mut self) {
        if let Some(turn) = &mut self.turn
            && !turn.prompt.is_interrupted
        {
            turn.prompt.is_interrupted = true;
            self.output(TurnOutput::SendCancel);
        }
    }

    fn finish(&mut self, result: RpcResult) {
        self.emit(RawEvent::turn_end());
        self.output(TurnOutput::Finished(result));
        self.turn = None;
    }

    fn report_usage(&mut self, context_tokens: u64, token_usage: Option<StepTokens>) {
        self.emit(RawEvent::status(StatusUpdate {
            context_usage: self
                .context_size
                .map(|size| context_tokens as f64 / size.max(1) as f64),
            context_tokens: Some(context_tokens),
            max_context_tokens: self.context_size,
            token_usage,
            plan_mode: Some(self.plan_mode),
            ..StatusUpdate::default()
        }));
    }

    fn emit(&mut self, event: RawEvent) {
        self.output(TurnOutput::Event(event));
    }

    fn output(&mut self, output: TurnOutput) {
        // The events of the steps came first, so they must go out first.
        self.collect_step_events();
        self.outputs.push(output);
    }

    fn collect_step_events(&mut self) {
        if let Some(turn) = &mut self.turn {
            self.outputs
                .extend(turn.steps.take_events().into_iter().map(TurnOutput::Event));
        }
    }
}

/// Fails with Wire's error if the response by itself shows that the prompt has failed.
fn check_prompt_response(response: RpcResult) -> Result<(), RpcError> {
    let result = match response {
        Ok(result) => result,
        // ACP uses this code for "authentication required".
        Err(error) if error.code == RpcError::WRONG_STATE => {
            let advice = format!("{}. Run `kimi login`, or check the API key.", error.message);
            return Err(RpcError::new(RpcError::LOGIN_EXPIRED, advice));
        }
        Err(error) => {
            return Err(RpcError {
                code: RpcError::INTERNAL,
                ..error
            });
        }
    };
    let response: PromptResponse = serde_json::from_value(result).map_err(RpcError::internal)?;
    if response.stop_reason == StopReason::Refusal {
        return Err(RpcError::new(
            RpcError::PROVIDER,
            "The provider's content filter refused the request.",
        ));
    }
    Ok(())
}
