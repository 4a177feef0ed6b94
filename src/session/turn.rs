//! A turn, from the judging of its prompt to its reply.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::engine_link::{EngineLink, HandshakeState};
use super::jobs::{Job, Jobs};
use super::outbox::{IfUnlogged, Outbox};
use super::recorder::Stored;
use crate::engine::{Command, EngineRequest, Ticket};
use crate::gate::{Gate, GateEvent};
use crate::policy::{Decision, Veto};
use crate::wire::approval::ApprovalResponse;
use crate::wire::initialize::Initialize;
use crate::wire::message::{RpcError, RpcResult, status};
use crate::wire::raw_event::RawEvent;
use crate::wire::user_input::UserInput;

/// The reply waits this long for the turn's observing hooks, because clients drop events that come after it.
const WAIT_FOR_OBSERVERS: Duration = Duration::from_millis(250);
const MAX_WAITING_STEERS: usize = 256;

pub(super) struct Turn {
    pub ticket: Ticket,
    phase: Phase,
    prompt: UserInput,
    /// These steers wait for the gate. It judges one at a time, so that they keep their order.
    unjudged_steers: VecDeque<Steer>,
    /// These steers have passed the gate, and wait until the engine has the prompt.
    allowed_steers: Vec<Steer>,
    /// This replaces the engine's result, once the turn has been cancelled or has failed.
    forced_result: Option<RpcResult>,
    /// Whether the engine has sent TurnEnd, so that a cancel comes too late.
    pub has_engine_ended: bool,
    /// The ApprovalResponse events of withdrawn requests. Kimi sends these after TurnEnd, and so do we.
    pub withdrawn_approvals: Vec<ApprovalResponse>,
}

pub(super) struct Steer {
    pub ticket: Ticket,
    pub input: UserInput,
}

enum Phase {
    /// The turn waits for the log, the engine's handshake and the SessionStart hooks.
    Starting,
    /// The gate is judging the prompt.
    Judging,
    /// The prompt has passed. It goes to the engine when the steers so far are judged and all is logged.
    Allowed,
    Running,
    Ending {
        result: RpcResult,
        reply_by: Instant,
    },
}

/// The parts of the session that a turn uses.
pub(super) struct TurnContext<'a> {
    pub gate: &'a Gate,
    pub engine: &'a mut EngineLink,
    pub jobs: &'a mut Jobs,
    pub outbox: &'a mut Outbox,
}

impl Turn {
    pub fn new(ticket: Ticket, prompt: UserInput) -> Self {
        Self {
            ticket,
            phase: Phase::Starting,
            prompt,
            unjudged_steers: VecDeque::new(),
            allowed_steers: Vec::new(),
            forced_result: None,
            has_engine_ended: false,
            withdrawn_approvals: Vec::new(),
        }
    }

    /// Returns when the reply goes out at the latest, if the turn has ended.
    pub fn reply_by(&self) -> Option<Instant> {
        match self.phase {
            Phase::Ending { reply_by, .. } => Some(reply_by),
            _ => None,
        }
    }

    pub fn is_ending(&self) -> bool {
        self.reply_by().is_some()
    }

    pub fn is_cancelled(&self) -> bool {
        self.forced_result.is_some()
    }

    /// Whether the engine has been told to stop, and has not yet.
    pub fn waits_for_cancel(&self) -> bool {
        self.is_cancelled() && matches!(self.phase, Phase::Running)
    }

    /// Whether a steer would still reach the model in this turn.
    pub fn takes_steers(&self) -> bool {
        !self.is_cancelled() && !self.is_ending()
    }

    pub fn add_steer(&mut self, steer: Steer) -> Result<(), RpcError> {
        if !self.takes_steers() {
            return Err(RpcError::idle());
        }
        if self.unjudged_steers.len() + self.allowed_steers.len() >= MAX_WAITING_STEERS {
            return Err(RpcError::wrong_state(format!(
                "More than {MAX_WAITING_STEERS} steers are waiting"
            )));
        }
        self.unjudged_steers.push_back(steer);
        Ok(())
    }

    pub fn steer_judged(&mut self, steer: Steer, decision: &Decision) -> Result<(), RpcError> {
        if !self.takes_steers() {
            return Err(RpcError::idle());
        }
        if !decision.allows() {
            return Err(RpcError::wrong_state(decision.message()));
        }
        self.allowed_steers.push(steer);
        Ok(())
    }

    /// Returns the events that the client must be sent. As on Kimi, a blocked prompt's reason is the whole turn.
    pub fn prompt_judged(&mut self, decision: &Decision, gate: &Gate) -> Vec<RawEvent> {
        if !matches!(self.phase, Phase::Judging) {
            return Vec::new();
        }
        if decision.allows() {
            self.phase = Phase::Allowed;
            return Vec::new();
        }
        if let Some(Veto(reason)) = gate.config_veto() {
            self.end(Err(RpcError::wrong_state(reason)));
            return Vec::new();
        }
        self.end(status("finished"));
        vec![
            RawEvent::turn_begin(&self.prompt),
            RawEvent::text(&decision.message()),
            RawEvent::turn_end(),
        ]
    }

    pub fn end(&mut self, result: RpcResult) {
        self.phase = Phase::Ending {
            result,
            reply_by: Instant::now() + WAIT_FOR_OBSERVERS,
        };
    }

    pub fn cancel(&mut self, engine: &mut EngineLink, jobs: &Jobs) {
        if !self.has_engine_ended && !self.is_ending() {
            self.force_result(status("cancelled"), engine, jobs);
        }
    }

    pub fn fail(&mut self, error: RpcError, engine: &mut EngineLink, jobs: &Jobs) {
        self.force_result(Err(error), engine, jobs);
    }

    fn force_result(&mut self, result: RpcResult, engine: &mut EngineLink, jobs: &Jobs) {
        let was_cancelled = self.is_cancelled();
        // An error says more than an earlier cancel does.
        if !was_cancelled || result.is_err() {
            self.forced_result = Some(result.clone());
        }
        match self.phase {
            // The engine must get the cancel before the jobs' blocks, or the model would carry on from them.
            Phase::Running if !was_cancelled => engine.send(Command::Cancel),
            Phase::Running | Phase::Ending { .. } => {}
            Phase::Starting | Phase::Judging | Phase::Allowed => self.end(result),
        }
        jobs.withdraw(Job::belongs_to_turn);
    }

    /// Ends the turn without waiting for the engine any longer.
    pub fn stop_waiting(&mut self, result: RpcResult) {
        if self.is_ending() {
            return;
        }
        if result.is_err() {
            self.forced_result = None;
        }
        self.end(result);
    }

    /// Moves the turn on as far as it can go now.
    pub fn advance(&mut self, context: &mut TurnContext) {
        if matches!(self.phase, Phase::Starting) {
            self.start_judging_prompt(context);
        }
        if matches!(self.phase, Phase::Allowed)
            && self.unjudged_steers.is_empty()
            && !is_judging_steer(context.jobs)
        {
            self.send_prompt(context);
        }
        if self.is_cancelled() {
            return;
        }
        if matches!(self.phase, Phase::Running)
            && !self.allowed_steers.is_empty()
            && self.is_logged(context)
        {
            for steer in self.allowed_steers.drain(..) {
                context
                    .engine
                    .send_short_request(steer.ticket, EngineRequest::Steer(steer.input));
            }
        }
        if matches!(self.phase, Phase::Allowed | Phase::Running) {
            self.start_judging_steer(context);
        }
    }

    /// Whether everything so far is in the log. If that has failed, so does the turn.
    fn is_logged(&mut self, context: &mut TurnContext) -> bool {
        match context.outbox.commit() {
            Stored::Yes => true,
            Stored::NotYet => false,
            Stored::Failed(error) => {
                self.fail(error, context.engine, context.jobs);
                false
            }
        }
    }

    fn start_judging_prompt(&mut self, context: &mut TurnContext) {
        if !self.is_logged(context) {
            return;
        }
        // The engine needs a handshake even if the client sends none.
        if context.engine.handshake() == HandshakeState::NotSent {
            let ticket = context.outbox.new_ticket();
            context.engine.send_handshake(
                ticket,
                Initialize::default(),
                context.gate,
                &mut context.outbox.recorder,
            );
        }
        if context.engine.handshake() == HandshakeState::Done
            && !context.jobs.any(|job| matches!(job, Job::SessionStart))
        {
            context.jobs.judge(
                Job::Prompt { turn: self.ticket },
                prompt_event(&self.prompt, context.gate),
            );
            self.phase = Phase::Judging;
        }
    }

    fn send_prompt(&mut self, context: &mut TurnContext) {
        let engine_name = context.engine.traits.name;
        context
            .outbox
            .recorder
            .change_state(|state| state.engine = Some(engine_name.into()));
        if self.is_logged(context) {
            self.phase = Phase::Running;
            let prompt = std::mem::take(&mut self.prompt);
            context
                .engine
                .send(Command::Request(self.ticket, EngineRequest::Prompt(prompt)));
        }
    }

    fn start_judging_steer(&mut self, context: &mut TurnContext) {
        if self.unjudged_steers.is_empty() || is_judging_steer(context.jobs) {
            return;
        }
        if let Some(Steer { ticket, input }) = self.unjudged_steers.pop_front() {
            let event = prompt_event(&input, context.gate);
            context.jobs.judge(
                Job::Steer {
                    turn: self.ticket,
                    ticket,
                    input,
                },
                event,
            );
        }
    }

    pub fn is_ready_to_reply(&self, jobs: &Jobs) -> bool {
        self.reply_by()
            .is_some_and(|reply_by| !jobs.any(Job::belongs_to_turn) || Instant::now() >= reply_by)
    }

    /// Takes the tickets of the steers that have not reached the engine.
    pub fn take_unsent_steers(&mut self) -> Vec<Ticket> {
        let steers = self
            .unjudged_steers
            .drain(..)
            .chain(self.allowed_steers.drain(..));
        steers.map(|steer| steer.ticket).collect()
    }

    pub fn reply(self, outbox: &mut Outbox) {
        let result = match (self.forced_result, self.phase) {
            (Some(forced), _) => forced,
            (None, Phase::Ending { result, .. }) => result,
            (None, _) => status("cancelled"),
        };
        outbox.reply_if_logged(self.ticket, result, IfUnlogged::BecomesError);
    }
}

fn is_judging_steer(jobs: &Jobs) -> bool {
    jobs.any(|job| matches!(job, Job::Steer { .. }))
}

fn prompt_event(input: &UserInput, gate: &Gate) -> GateEvent {
    GateEvent::without_engine(gate.context.prompt_submitted(&input.text()))
}
