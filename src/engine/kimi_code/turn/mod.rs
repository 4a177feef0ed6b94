//! The logic of a Wire turn on Kimi Code, as a state machine.
//!
//! It does no I/O and reads no clock. The driver feeds it ACP's updates, the journal's entries and the
//! time, and carries out the [`TurnOutput`]s that it makes.
//!
//! One Wire turn may take several ACP prompts. Kimi Code has no steer, so it is cancelled between two
//! steps and prompted again.

pub(crate) mod content;
pub(crate) mod held_events;
pub(crate) mod journal;
pub(crate) mod journal_entry;
pub(crate) mod steps;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use agent_client_protocol_schema::v1::{
    ContentBlock, PromptResponse, SessionUpdate, StopReason, ToolCallUpdate,
};
use content::{blocks_of, is_slash_command, text_block, text_in_block};
use journal_entry::{JournalEntry, TurnFailure, TurnOrigin};
use steps::Steps;

use crate::call::ToolCall;
use crate::call::names::{ENTER_PLAN_MODE, EXIT_PLAN_MODE};
use crate::engine::kimi_code::tools::names::ToolNames;
use crate::wire::message::{RpcError, RpcResult, max_steps_reached, status};
use crate::wire::raw_event::{RawEvent, StatusUpdate, StepTokens};
use crate::wire::tool_result::ToolReturn;
use crate::wire::user_input::UserInput;

/// The journal gets a turn's end within milliseconds of ACP's reply. After this long it is not going to.
pub(crate) const JOURNAL_TIMEOUT: Duration = Duration::from_secs(2);
pub(crate) const FAST_POLL: Duration = Duration::from_millis(2);
const SLOW_POLL: Duration = Duration::from_millis(25);

/// Kimi takes a prompt that starts with a slash for a command of its own, so such a steer gets this ahead of it.
const STEER_PREFACE: &str = "The user adds:";

#[derive(Debug)]
pub(crate) enum TurnOutput {
    Event(RawEvent),
    SendPrompt(Vec<ContentBlock>),
    SendCancel,
    /// The result of the client's `prompt`.
    Finished(RpcResult),
    Warning(String),
    /// Kimi's own turns have used up the step limit. Only closing the session stops them.
    OutOfSteps,
}

/// What the model has yet to be told: steers, and feedback that ACP cannot carry. If a turn ends in an
/// error or at the step limit first, these go with the next prompt.
#[derive(Default)]
pub(crate) struct UnsentMessages {
    blocks: Vec<ContentBlock>,
    /// The client's steers among them. Each gets a SteerInput event when it is sent.
    steers: Vec<UserInput>,
}

/// The state of one Kimi process's turns.
pub(crate) struct TurnMachine {
    names: ToolNames,
    max_steps: Option<u64>,
    plan_mode: bool,
    context_size: Option<u64>,
    /// The origin of the turn that the journal shows as running.
    running: Option<TurnOrigin>,
    /// The steps of the client's latest turn, once it has ended, and of Kimi's own turns since.
    steps_since_prompt: u64,
    unsent: UnsentMessages,
    turn: Option<Turn>,
    outputs: Vec<TurnOutput>,
}

/// One Wire turn.
struct Turn {
    phase: Phase,
    prompt: AcpPrompt,
    steps: Steps,
    /// The user's prompt, until it has been sent.
    input: Option<Vec<ContentBlock>>,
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
    /// Whether the turn had an ACP prompt before this one. Kimi counts the steps of each from zero.
    is_follow_up: bool,
    has_hit_step_limit: bool,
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
        self.is_queued && !self.has_sent_updates && !self.has_ended_in_journal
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
            _ if !self.has_begun_in_journal && !self.has_sent_updates => self.is_queued = true,
            _ => {}
        }
    }
}

impl Turn {
    fn is_at_step_limit(&self, max_steps: Option<u64>) -> bool {
        max_steps.is_some_and(|max| self.steps.count >= max)
    }

    /// Says how the turn ends now that its ACP prompt has, or `None` if there is more to tell the model.
    fn result(&self, max_steps: Option<u64>, has_unsent: bool) -> Option<RpcResult> {
        if self.is_cancelled {
            return Some(status("cancelled"));
        }
        let failure = self.prompt.failure.as_ref();
        let is_out_of_steps = self.prompt.has_hit_step_limit
            || failure.is_some_and(|failure| failure.name == "LoopError")
            || (has_unsent && self.is_at_step_limit(max_steps));
        if is_out_of_steps {
            return Some(max_steps_reached(max_steps.unwrap_or(self.steps.count)));
        }
        if has_unsent {
            return None;
        }
        if let Some(failure) = failure {
            return Some(Err(RpcError::new(
                RpcError::PROVIDER,
                format!("{}: {}", failure.name, failure.message),
            )));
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
    pub fn new(
        names: ToolNames,
        max_steps: Option<u64>,
        plan_mode: bool,
        unsent: UnsentMessages,
    ) -> Self {
        Self {
            names,
            max_steps,
            plan_mode,
            context_size: None,
            running: None,
            steps_since_prompt: 0,
            unsent,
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

    /// Whether the journal shows a turn as running that no prompt waits for.
    pub fn is_in_own_turn(&self) -> bool {
        self.running
            .is_some_and(|origin| origin != TurnOrigin::Prompt || self.turn.is_none())
    }

    pub fn take_unsent(&mut self) -> UnsentMessages {
        std::mem::take(&mut self.unsent)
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

    /// Says how soon the journal should be read and [`Self::advance`] called, if a turn is open.
    pub fn poll_interval(&self) -> Option<Duration> {
        let turn = self.turn.as_ref()?;
        match turn.phase {
            Phase::WaitingForJournal { .. } if !turn.prompt.is_queued => Some(FAST_POLL),
            _ => Some(SLOW_POLL),
        }
    }

    pub fn begin(&mut self, input: &UserInput) -> Result<(), RpcError> {
        self.turn = Some(Turn {
            phase: Phase::WaitingForIdle,
            prompt: AcpPrompt::default(),
            steps: Steps::new(self.names.clone()),
            input: Some(blocks_of(input)?),
            ends_after_step: false,
            is_cancelled: false,
        });
        self.emit(RawEvent::turn_begin(input));
        Ok(())
    }

    pub fn steer(&mut self, input: UserInput) -> RpcResult {
        if self.turn.is_none() {
            return Err(RpcError::idle());
        }
        self.unsent.blocks.extend(blocks_of(&input)?);
        self.unsent.steers.push(input);
        status("steered")
    }

    /// Sends the model a message after the current step. ACP's own answers have no room for free text.
    pub fn tell_model(&mut self, text: &str) {
        if self.turn.as_ref().is_some_and(|turn| !turn.is_cancelled) {
            self.unsent.blocks.push(text_block(text));
        }
    }

    pub fn end_after_step(&mut self) {
        if let Some(turn) = &mut self.turn {
            turn.ends_after_step = true;
        }
    }

    pub fn cancel(&mut self) {
        self.unsent = UnsentMessages::default();
        let Some(turn) = &mut self.turn else { return };
        turn.is_cancelled = true;
        if turn.phase == Phase::Prompted {
            self.interrupt();
        } else {
            self.finish(status("cancelled"));
        }
    }

    /// Ends the turn at once, because Kimi is about to be closed.
    pub fn abort(&mut self, error: RpcError) {
        if self.turn.is_some() {
            self.finish(Err(error));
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
        let has_step_ended = turn.steps.is_between_steps();
        if has_step_ended && turn.prompt.is_follow_up && !turn.ends_after_step {
            turn.prompt.has_hit_step_limit = turn.is_at_step_limit(self.max_steps);
        }
        let must_stop = has_step_ended
            && (turn.ends_after_step
                || turn.prompt.has_hit_step_limit
                || !self.unsent.blocks.is_empty());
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

    /// Takes an entry of the main agent's journal.
    pub fn journal_entry(&mut self, entry: JournalEntry) {
        if let JournalEntry::TurnBegan { origin, .. } = entry {
            self.running = Some(origin);
        }
        let is_own_turn = self
            .running
            .is_some_and(|origin| origin != TurnOrigin::Prompt);
        if is_own_turn || (self.turn.is_none() && matches!(entry, JournalEntry::Usage(_))) {
            self.log_own_entry(&entry);
        }

        // What the journal says before our prompt has been sent is not about our turn.
        let turn = self
            .turn
            .as_mut()
            .filter(|turn| turn.phase != Phase::WaitingForIdle);
        match entry {
            JournalEntry::TurnBegan { origin, .. } => {
                if let Some(turn) = turn {
                    turn.prompt.journal_began_turn(origin);
                }
            }
            JournalEntry::TurnEnded(failure) => {
                self.running = None;
                if let Some(turn) = turn
                    && turn.prompt.is_running_in_journal()
                {
                    turn.prompt.has_ended_in_journal = true;
                    turn.prompt.failure = failure;
                }
            }
            JournalEntry::Usage(tokens) => {
                if self.turn.is_some() && !is_own_turn {
                    self.report_usage(tokens.input().saturating_add(tokens.output), Some(tokens));
                }
            }
            piece => {
                if let Some(Turn { prompt, steps, .. }) = turn
                    && prompt.is_queued
                    && prompt.is_running_in_journal()
                    && !prompt.has_sent_updates
                {
                    if let JournalEntry::StepBegan(_) = piece {
                        steps.begin_step();
                    } else if let Some(event) = piece.to_event() {
                        steps.add_event(event);
                    }
                }
            }
        }
    }

    /// Logs a piece of a turn that Kimi has started by itself. Its steps count with those of the client's last turn.
    fn log_own_entry(&mut self, entry: &JournalEntry) {
        if let Some(event) = entry.to_event() {
            self.emit(event.log_only());
        }
        if matches!(entry, JournalEntry::StepBegan(_)) && self.turn.is_none() {
            self.steps_since_prompt += 1;
            if self
                .max_steps
                .is_some_and(|max| self.steps_since_prompt > max)
            {
                self.output(TurnOutput::OutOfSteps);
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
            // A goal leaves no gap between its turns, so the prompt takes its place in Kimi's queue.
            Phase::WaitingForIdle if matches!(self.running, None | Some(TurnOrigin::Goal)) => {
                self.send_prompt()
            }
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
        let is_follow_up = turn.input.is_none();
        let mut content = turn.input.take().unwrap_or_default();
        turn.prompt = AcpPrompt {
            is_slash_command: content.first().is_some_and(is_slash_command),
            is_follow_up,
            is_queued: self.running.is_some(),
            ..AcpPrompt::default()
        };
        // Kimi drops whatever follows a slash command, so the messages then wait for a prompt of their own.
        if !turn.prompt.is_slash_command {
            let unsent = std::mem::take(&mut self.unsent);
            if content.is_empty() && unsent.blocks.first().is_some_and(is_slash_command) {
                content.push(text_block(STEER_PREFACE));
            }
            content.extend(unsent.blocks);
            let events = unsent.steers.iter().map(RawEvent::steer_input);
            self.outputs.extend(events.map(TurnOutput::Event));
        }
        turn.ends_after_step = false;
        turn.phase = Phase::Prompted;
        turn.steps.restart();
        self.output(TurnOutput::SendPrompt(content));
    }

    fn end_prompt(&mut self) {
        let Some(turn) = &mut self.turn else { return };
        // If the journal has lost the end of our turn, the next prompt must not wait for it.
        if self.running == Some(TurnOrigin::Prompt) && !turn.prompt.is_queued_and_unfinished() {
            self.running = None;
        }
        if let Some(result) = turn.result(self.max_steps, !self.unsent.blocks.is_empty()) {
            return self.finish(result);
        }
        turn.phase = Phase::WaitingForIdle;
        if let Some(TurnFailure { name, message }) = turn.prompt.failure.take() {
            self.output(TurnOutput::Warning(format!(
                "the model failed, and is prompted again with the steer: {name}: {message}"
            )));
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
        self.steps_since_prompt = self.turn.take().map_or(0, |turn| turn.steps.count);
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
            let advice = format!(
                "{}. Run `wireward login`, or check the API key.",
                error.message
            );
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
