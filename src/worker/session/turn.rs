//! A turn, from the prompt gate to the reply.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::jobs::Job;
use super::outbox::{Binding, Ticket};
use super::{Activity, Greeting, Worker};
use crate::engine::{Action, Command};
use crate::wire::event::RawEvent;
use crate::wire::hook::USER_PROMPT_SUBMIT;
use crate::wire::message::{Outcome, RpcError, status};
use crate::wire::params::{parts_of, text_of};
use crate::worker::gate::Arrival;

/// How long the reply waits for the turn's observers. Clients drop events that come after it.
const LINGER: Duration = Duration::from_millis(250);
const MAX_WAITING_STEERS: usize = 256;

pub(super) struct Turn {
    ticket: Ticket,
    phase: Phase,
    /// Steers pass the gate one at a time, so that they keep their order.
    steers: VecDeque<(Ticket, Value)>,
    /// Those that passed before the engine had the prompt.
    cleared_steers: Vec<(Ticket, Value)>,
    /// What the prompt is answered with, whatever the engine says.
    overruled: Option<Outcome>,
    /// The engine has sent TurnEnd, so a cancel comes too late.
    pub is_over: bool,
    pub withdrawn_approvals: Vec<Value>,
}

enum Phase {
    /// For the engine's handshake and the SessionStart hooks.
    Waiting(Value),
    Gating(Value),
    Cleared(Value),
    Running,
    Ending(Outcome, Instant),
}

impl Turn {
    pub fn lingers_until(&self) -> Option<Instant> {
        match self.phase {
            Phase::Ending(_, until) => Some(until),
            _ => None,
        }
    }

    /// The engine has been told to stop, and has not yet.
    pub fn is_being_cancelled(&self) -> bool {
        self.overruled.is_some() && matches!(self.phase, Phase::Running)
    }

    pub fn is_cancelled(&self) -> bool {
        self.overruled.is_some()
    }

    fn end(&mut self, outcome: Outcome) {
        self.phase = Phase::Ending(outcome, Instant::now() + LINGER);
    }
}

impl Worker {
    pub(super) fn begin_turn(&mut self, ticket: Ticket, mut input: Value) {
        if let Some(obstacle) = self.gate.obstacle() {
            return self
                .outbox
                .reply(ticket, Err(RpcError::new(RpcError::WRONG_STATE, obstacle)));
        }
        if let Err(error) = self.commit(false) {
            return self.outbox.reply(ticket, Err(error));
        }
        self.greet_unasked();
        self.take_plugin_mail();
        if !self.plugin_messages.is_empty() && !text_of(&input).starts_with('/') {
            input = self
                .plugin_messages
                .drain(..)
                .flat_map(|text| parts_of(&text.into()))
                .chain(parts_of(&input))
                .collect();
        }
        let (steers, cleared_steers, withdrawn_approvals) =
            (VecDeque::new(), Vec::new(), Vec::new());
        self.activity = Activity::Turn(Box::new(Turn {
            ticket,
            phase: Phase::Waiting(input),
            steers,
            cleared_steers,
            overruled: None,
            is_over: false,
            withdrawn_approvals,
        }));
    }

    /// Whether a steer would still reach the model in this turn.
    pub(super) fn takes_steers(&self) -> bool {
        matches!(&self.activity, Activity::Turn(turn) if !turn.is_cancelled() && turn.lingers_until().is_none())
    }

    pub(super) fn steer(&mut self, ticket: Ticket, input: Value) {
        match (self.takes_steers(), &mut self.activity) {
            (true, Activity::Turn(turn))
                if turn.steers.len() + turn.cleared_steers.len() < MAX_WAITING_STEERS =>
            {
                turn.steers.push_back((ticket, input))
            }
            (true, _) => self.short_request_answered(
                ticket,
                Err(RpcError::new(
                    RpcError::WRONG_STATE,
                    format!("More than {MAX_WAITING_STEERS} steers are waiting"),
                )),
            ),
            (false, _) => self.outbox.reply(ticket, Err(RpcError::idle())),
        }
    }

    pub(super) fn cancel(&mut self, ticket: Ticket) {
        self.outbox.reply(
            ticket,
            if matches!(self.activity, Activity::Idle) {
                Err(RpcError::idle())
            } else {
                Ok(json!({}))
            },
        );
        self.cancel_activity();
    }

    pub(super) fn cancel_activity(&mut self) {
        match &self.activity {
            Activity::Turn(turn) if turn.is_over || turn.lingers_until().is_some() => {}
            Activity::Turn(_) => self.overrule(status("cancelled")),
            Activity::Replay(_) => self.end_replay(Ok("cancelled")),
            Activity::EngineReplay(_) => self.send_to_engine(Command::Cancel),
            Activity::Idle => {}
        }
    }

    /// Ends the turn, if there is one, with an error.
    pub(super) fn abort_turn(&mut self, error: RpcError) {
        self.overrule(Err(error));
    }

    fn overrule(&mut self, outcome: Outcome) {
        let Activity::Turn(turn) = &mut self.activity else {
            return;
        };
        let is_first = turn.overruled.is_none();
        if is_first || outcome.is_err() {
            turn.overruled = Some(outcome.clone());
        }
        match turn.phase {
            // Before the jobs' blocks, or the model would carry on from them.
            Phase::Running if is_first => self.send_to_engine(Command::Cancel),
            Phase::Running | Phase::Ending(..) => {}
            _ => turn.end(outcome),
        }
        self.jobs.withdraw(Job::belongs_to_turn);
    }

    pub(super) fn prompt_gated(&mut self, ticket: Ticket, refusal: Option<String>) {
        let Activity::Turn(turn) = &mut self.activity else {
            return;
        };
        let (Phase::Gating(input), true) = (&mut turn.phase, turn.ticket == ticket) else {
            return;
        };
        let input = input.take();
        let Some(reason) = refusal else {
            return turn.phase = Phase::Cleared(input);
        };
        if let Some(obstacle) = self.gate.obstacle() {
            return turn.end(Err(RpcError::new(RpcError::WRONG_STATE, obstacle)));
        }
        // As Kimi does: the reason is the whole turn.
        turn.end(status("finished"));
        for event in [
            RawEvent::turn_begin(&input),
            RawEvent::text(&reason),
            RawEvent::turn_end(),
        ] {
            self.send_event("worker", &event);
        }
    }

    pub(super) fn steer_gated(
        &mut self,
        for_turn: Ticket,
        ticket: Ticket,
        input: Value,
        refusal: Option<String>,
    ) {
        match (self.takes_steers(), &mut self.activity, refusal) {
            (true, Activity::Turn(turn), None) if turn.ticket == for_turn => {
                turn.cleared_steers.push((ticket, input))
            }
            (true, _, Some(reason)) => self
                .short_request_answered(ticket, Err(RpcError::new(RpcError::WRONG_STATE, reason))),
            _ => self.short_request_answered(ticket, Err(RpcError::idle())),
        }
    }

    /// Replies to the client. A plugin's steer that came too late goes ahead of the next prompt.
    pub(super) fn short_request_answered(&mut self, ticket: Ticket, outcome: Outcome) {
        let plugins = self
            .plugin_steers
            .extract_if(.., |(other, _)| *other == ticket)
            .map(|(_, message)| message);
        self.plugin_messages
            .extend(plugins.filter(|_| outcome == Err(RpcError::idle())));
        self.outbox.reply(ticket, outcome);
    }

    /// Returns the outcome if it is not this turn's.
    pub(super) fn engine_ended_turn(
        &mut self,
        ticket: Ticket,
        outcome: Outcome,
    ) -> Option<Outcome> {
        match &mut self.activity {
            Activity::Turn(turn) if turn.ticket == ticket => turn.end(outcome),
            _ => return Some(outcome),
        }
        None
    }

    /// Ends the turn without waiting for the engine any longer.
    pub(super) fn give_up_turn(&mut self, outcome: Outcome) {
        if let Activity::Turn(turn) = &mut self.activity
            && turn.lingers_until().is_none()
        {
            turn.overruled.take_if(|_| outcome.is_err());
            turn.end(outcome);
        }
    }

    /// Moves the turn on as far as it can go now.
    pub(super) fn advance_turn(&mut self) {
        let Activity::Turn(turn) = &mut self.activity else {
            return;
        };
        let request = |input: &Value| {
            self.gate
                .origin
                .request(USER_PROMPT_SUBMIT, json!({"prompt": text_of(input)}))
        };
        let is_gating_a_steer = || self.jobs.any(|job| matches!(job, Job::Steer { .. }));
        match &mut turn.phase {
            Phase::Waiting(input)
                if self.greeting == Greeting::Done
                    && !self.jobs.any(|job| matches!(job, Job::SessionStart)) =>
            {
                self.jobs.pass(
                    Job::Prompt(turn.ticket),
                    request(input),
                    Arrival::default(),
                    None,
                );
                turn.phase = Phase::Gating(input.take());
            }
            Phase::Cleared(input) if turn.steers.is_empty() && !is_gating_a_steer() => {
                let (ticket, input, engine) = (turn.ticket, input.take(), self.engine_name);
                if self.commit(false).is_ok()
                    && let Activity::Turn(turn) = &mut self.activity
                {
                    turn.phase = Phase::Running;
                    self.remember(|state| state.engine = Some(engine.into()));
                    self.command(ticket, Action::Prompt(input));
                }
                self.advance_turn();
            }
            Phase::Running if !turn.cleared_steers.is_empty() => {
                std::mem::take(&mut turn.cleared_steers)
                    .into_iter()
                    .for_each(|(ticket, input)| self.forward(ticket, Action::Steer(input)));
                self.advance_turn();
            }
            Phase::Cleared(_) | Phase::Running
                if !turn.steers.is_empty() && !is_gating_a_steer() =>
            {
                if let Some((ticket, input)) = turn.steers.pop_front() {
                    let request = request(&input);
                    self.jobs.pass(
                        Job::Steer {
                            turn: turn.ticket,
                            ticket,
                            input,
                        },
                        request,
                        Arrival::default(),
                        None,
                    );
                }
            }
            Phase::Ending(_, until)
                if !self.jobs.any(Job::belongs_to_turn) || Instant::now() >= *until =>
            {
                self.finish_turn()
            }
            _ => {}
        }
    }

    pub(super) fn finish_turn(&mut self) {
        let Activity::Turn(turn) = std::mem::replace(&mut self.activity, Activity::Idle) else {
            return;
        };
        turn.withdrawn_approvals
            .into_iter()
            .for_each(|payload| self.announce_approval(payload));
        for (ticket, _) in turn.steers.into_iter().chain(turn.cleared_steers) {
            self.short_request_answered(ticket, Err(RpcError::idle()));
        }
        self.take_plugin_mail();
        self.gate.turn_finished();
        let ended = if let Phase::Ending(outcome, _) = turn.phase {
            outcome
        } else {
            status("cancelled")
        };
        self.outbox.reply_binding(
            turn.ticket,
            turn.overruled.unwrap_or(ended),
            Binding::TurnResult,
        );
        // A failure has already turned the reply into an error.
        _ = self.commit(true);
    }
}
