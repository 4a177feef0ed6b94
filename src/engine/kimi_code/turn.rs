//! One Wire turn, which may take several ACP prompts: Kimi Code has no steer, so it is cancelled
//! between two steps and prompted again.

use std::time::Duration;

use agent_client_protocol_schema::v1::{
    CancelNotification, ContentBlock, PromptRequest, PromptResponse, SessionUpdate, StopReason,
};
use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::journal::{Entry, Failure};
use super::relay::RelayedHook;
use super::steps::{Steps, bare_id};
use super::{Live, prompt};
use crate::engine::{Died, Output};
use crate::wire::event::RawEvent;
use crate::wire::message::{Outcome, RpcError, status};

/// The journal gets a turn's end within milliseconds of the reply; past this it is not going to.
const JOURNAL_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Turn {
    ticket: u64,
    pub steps: Steps,
    phase: Phase,
    /// What the model is to hear next: steers, and feedback that ACP cannot carry.
    queued: Vec<ContentBlock>,
    /// The client's steers among them.
    steers: Vec<Value>,
    /// A call was rejected with no feedback.
    pub end_after_step: bool,
    cancelled: bool,
    leg: Leg,
    pub withdrawn: DropGuard,
}

/// What is known of the current ACP prompt.
#[derive(Default)]
struct Leg {
    is_slash_command: bool,
    had_output: bool,
    /// `session/cancel` has been sent. Calls that reach the gate meanwhile wait here, and are blocked by the drop.
    interrupting: Option<Vec<RelayedHook>>,
    /// One of Kimi's own turns got in first, so ours is queued and will send no updates.
    overtaken: bool,
    began: bool,
    ended: bool,
    failure: Option<Failure>,
}

enum Phase {
    /// Kimi is busy with a turn of its own, and would swallow a prompt.
    Held,
    Prompted(u64),
    /// ACP has said `end_turn`, which it also says for a model error. The journal tells which.
    Settling(Instant),
}

impl Turn {
    pub fn say_next(&mut self, text: &str) {
        self.queued.push(prompt::text(text));
    }

    /// Keeps a gate request back if the turn is being cancelled, and otherwise returns it.
    pub fn unless_interrupting(&mut self, hook: RelayedHook) -> Option<RelayedHook> {
        let Some(held) = &mut self.leg.interrupting else {
            return Some(hook);
        };
        held.push(hook);
        None
    }

    /// What StopFailure said, for when the journal says nothing.
    pub fn failed(&mut self, failure: Failure) {
        if !self.leg.ended {
            self.leg.failure = Some(failure);
        }
    }

    /// How soon the journal should be read again, if the turn waits on it.
    pub fn poll_interval(&self) -> Option<Duration> {
        match self.phase {
            Phase::Prompted(_) => None,
            Phase::Settling(_) if !self.leg.overtaken => Some(Duration::from_millis(2)),
            Phase::Held | Phase::Settling(_) => Some(Duration::from_millis(25)),
        }
    }
}

impl Live<'_> {
    pub(super) fn begin_turn(&mut self, ticket: u64, input: &Value) -> Result<(), RpcError> {
        let queued = prompt::content_of(input)?;
        self.kimi.remember(self.launch).map_err(|error| {
            RpcError::internal(format!("cannot save Kimi Code's session id: {error}"))
        })?;
        self.read_journal();
        self.outlet.event(RawEvent::turn_begin(input));
        let (steps, leg, withdrawn) = (
            Steps::default(),
            Leg::default(),
            CancellationToken::new().drop_guard(),
        );
        self.turn = Some(Turn {
            ticket,
            steps,
            phase: Phase::Held,
            queued,
            steers: Vec::new(),
            end_after_step: false,
            cancelled: false,
            leg,
            withdrawn,
        });
        Ok(())
    }

    pub(super) fn steer(&mut self, input: Value) -> Outcome {
        let turn = self.turn.as_mut().ok_or_else(RpcError::idle)?;
        turn.queued.extend(prompt::content_of(&input)?);
        turn.steers.push(input);
        status("steered")
    }

    pub(super) fn cancel(&mut self) -> Result<(), Died> {
        let Some(turn) = &mut self.turn else {
            return Ok(());
        };
        turn.cancelled = true;
        if matches!(turn.phase, Phase::Prompted(_)) {
            return self.interrupt();
        }
        // Kimi cannot cancel a prompt that it has queued, but its calls can be stopped.
        self.abandoned = turn.leg.overtaken && !turn.leg.ended;
        self.end_turn(status("cancelled"));
        Ok(())
    }

    fn interrupt(&mut self) -> Result<(), Died> {
        match self.turn.as_mut().map(|turn| &mut turn.leg.interrupting) {
            Some(interrupting @ None) => {
                *interrupting = Some(Vec::new());
                self.kimi.acp.notify(
                    "session/cancel",
                    CancelNotification::new(self.kimi.session_id.clone()),
                )
            }
            _ => Ok(()),
        }
    }

    pub(super) fn update(&mut self, update: SessionUpdate) -> Result<(), Died> {
        if self
            .turn
            .as_ref()
            .is_some_and(|turn| turn.steps.is_between_steps())
        {
            self.read_journal();
        }
        let part = |content: ContentBlock, event: fn(&str) -> RawEvent| match content {
            ContentBlock::Text(block) => Some(event(&block.text)),
            _ => None,
        };
        let event = match (update, &mut self.turn) {
            (SessionUpdate::AgentMessageChunk(chunk), _) => part(chunk.content, RawEvent::text),
            (SessionUpdate::AgentThoughtChunk(chunk), _) => part(chunk.content, RawEvent::think),
            (SessionUpdate::ToolCall(call), Some(turn)) => {
                turn.leg.had_output = true;
                turn.steps.announced(call, &self.state.tools, self.outlet);
                None
            }
            (SessionUpdate::ToolCallUpdate(update), Some(turn)) => {
                let finished = turn.steps.updated(
                    bare_id(&update.tool_call_id.0),
                    update.fields,
                    &self.state.tools,
                    self.outlet,
                );
                let should_pause = turn.steps.is_between_steps()
                    && (turn.end_after_step || !turn.queued.is_empty());
                match finished
                    .as_ref()
                    .map(|(call, succeeded)| (call.tool.as_str(), *succeeded))
                {
                    // The model's own changes of mode come with no update.
                    Some(("EnterPlanMode", true)) => self.note_plan_mode(true),
                    Some(("ExitPlanMode", true)) => self.note_plan_mode(false),
                    _ => {}
                }
                return if finished.is_some() && should_pause {
                    self.interrupt()
                } else {
                    Ok(())
                };
            }
            (SessionUpdate::UsageUpdate(usage), turn) => {
                self.context_size = Some(usage.size);
                if turn.is_some() {
                    self.report_usage(usage.used, Value::Null);
                }
                None
            }
            (SessionUpdate::AvailableCommandsUpdate(update), _) => {
                let describe = |command: &agent_client_protocol_schema::v1::AvailableCommand| {
                    json!({
                        "name": command.name, "description": command.description, "aliases": [],
                    })
                };
                self.slash_commands =
                    Some(update.available_commands.iter().map(describe).collect());
                None
            }
            _ => None,
        };
        if let Some(event) = event {
            if let Some(turn) = &mut self.turn {
                turn.leg.had_output = true;
                turn.steps.begin_output(self.outlet);
            }
            self.outlet.event(event);
        }
        Ok(())
    }

    pub(super) fn note_plan_mode(&mut self, enabled: bool) {
        self.state.plan_mode = enabled;
        self.outlet
            .event(RawEvent::status(json!({"plan_mode": enabled})));
    }

    fn report_usage(&mut self, used: u64, token_usage: Value) {
        let share = self
            .context_size
            .map(|size| used as f64 / size.max(1) as f64);
        self.outlet.event(RawEvent::status(json!({
            "context_usage": share, "context_tokens": used, "max_context_tokens": self.context_size,
            "token_usage": token_usage, "plan_mode": self.state.plan_mode,
        })));
    }

    pub(super) fn prompt_answered(&mut self, id: u64, answer: Outcome) {
        let Some(turn) = self
            .turn
            .as_mut()
            .filter(|turn| matches!(turn.phase, Phase::Prompted(awaited) if awaited == id))
        else {
            return;
        };
        let error = match answer.and_then(|result| {
            serde_json::from_value::<PromptResponse>(result).map_err(RpcError::internal)
        }) {
            Ok(answer) if answer.stop_reason == StopReason::Refusal => RpcError::new(
                RpcError::PROVIDER,
                "The provider's content filter refused the request.",
            ),
            Ok(_) => return turn.phase = Phase::Settling(Instant::now() + JOURNAL_PATIENCE),
            Err(error) if error.code == RpcError::WRONG_STATE => RpcError::new(
                RpcError::LOGIN_EXPIRED,
                format!("{}. Run `kimi login`, or check the API key.", error.message),
            ),
            Err(error) => RpcError {
                code: RpcError::INTERNAL,
                ..error
            },
        };
        turn.phase = Phase::Settling(Instant::now() + JOURNAL_PATIENCE);
        self.read_journal();
        self.end_turn(Err(error));
    }

    pub(super) fn read_journal(&mut self) {
        for entry in self.kimi.journal.news() {
            let leg = self
                .turn
                .as_mut()
                .filter(|turn| !matches!(turn.phase, Phase::Held))
                .map(|turn| (&mut turn.leg, &mut turn.steps));
            match (entry, leg) {
                (Entry::Began { by_prompt }, leg) => {
                    self.running = Some(by_prompt);
                    if let Some((leg, _)) = leg {
                        leg.overtaken |= !by_prompt && !leg.began && !leg.had_output;
                        leg.began |= by_prompt;
                        // An end seen before this was a cancelled prompt's, written late.
                        leg.ended &= !by_prompt;
                    }
                }
                (Entry::Ended(failure), leg) => {
                    self.abandoned &= self.running.take() != Some(true);
                    if let Some((leg, _)) = leg.filter(|(leg, _)| leg.began && !leg.ended) {
                        (leg.ended, leg.failure) = (true, failure);
                    }
                }
                (Entry::Output(event), Some((leg, steps)))
                    if leg.overtaken && leg.began && !leg.ended && !leg.had_output =>
                {
                    steps.journaled(&event, &self.state.tools, self.outlet);
                }
                (Entry::Usage(usage), Some(_)) => {
                    let used = usage
                        .as_object()
                        .into_iter()
                        .flatten()
                        .filter_map(|(_, count)| count.as_u64())
                        .sum();
                    self.report_usage(used, usage);
                }
                _ => {}
            }
        }
    }

    /// Moves a turn that waits on the journal along.
    pub(super) fn advance(&mut self) -> Result<(), Died> {
        self.read_journal();
        let Some(turn) = &mut self.turn else {
            return Ok(());
        };
        let leg = &turn.leg;
        match turn.phase {
            Phase::Held if self.running.is_none() => {
                turn.steers
                    .drain(..)
                    .for_each(|input| self.outlet.event(RawEvent::steer_input(&input)));
                let is_slash_command = turn.queued.first().is_some_and(prompt::is_slash_command);
                (turn.leg, turn.end_after_step) = (
                    Leg {
                        is_slash_command,
                        ..Leg::default()
                    },
                    false,
                );
                turn.steps.interrupted();
                turn.steps.begin_output(self.outlet);
                let request = PromptRequest::new(
                    self.kimi.session_id.clone(),
                    std::mem::take(&mut turn.queued),
                );
                turn.phase = Phase::Prompted(self.kimi.acp.begin("session/prompt", request)?);
            }
            Phase::Settling(_)
                if leg.overtaken && !leg.ended && self.running.is_some() && !turn.cancelled =>
            {
                turn.phase = Phase::Settling(Instant::now() + JOURNAL_PATIENCE);
            }
            Phase::Settling(deadline)
                if leg.ended
                    || (!leg.began
                        && (leg.interrupting.is_some()
                            || (leg.is_slash_command && leg.had_output)))
                    || Instant::now() >= deadline =>
            {
                self.abandoned = turn.cancelled && leg.overtaken && !leg.ended;
                self.running
                    .take_if(|by_prompt| *by_prompt && !self.abandoned);
                match turn.conclusion(self.launch.flags.max_steps_per_turn) {
                    Some(outcome) => self.end_turn(outcome),
                    None => turn.phase = Phase::Held,
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn end_turn(&mut self, outcome: Outcome) {
        if let Some(turn) = self.turn.take() {
            self.outlet.event(RawEvent::turn_end());
            self.outlet.push(Output::Reply(turn.ticket, outcome));
        }
    }
}

impl Turn {
    /// How the turn ends now that its ACP prompt has, or `None` if there is more to tell the model.
    fn conclusion(&self, max_steps: Option<u64>) -> Option<Outcome> {
        Some(match &self.leg.failure {
            _ if self.cancelled => status("cancelled"),
            Some(failure) if failure.name == "LoopError" => Ok(
                json!({"status": "max_steps_reached", "steps": max_steps.unwrap_or(self.steps.count)}),
            ),
            Some(failure) => Err(RpcError::new(
                RpcError::PROVIDER,
                format!("{}: {}", failure.name, failure.message),
            )),
            None if !self.queued.is_empty() => return None,
            None if self.leg.ended || self.leg.had_output => status("finished"),
            None => Err(RpcError::new(
                RpcError::WRONG_STATE,
                "Kimi Code ended the turn without running it. \
                 A UserPromptSubmit hook in its own config may have blocked the prompt; try `wireward check`.",
            )),
        })
    }
}
