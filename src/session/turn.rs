//! A turn, from the judging of its prompt to its reply.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::engine_link::HandshakeState;
use super::jobs::{Job, Jobs};
use super::outbox::{IfUnlogged, Outbox};
use super::port::ToClient;
use super::recorder::WriteStatus;
use super::services::Services;
use crate::engine::{Command, EngineRequest, HookEvent, Prompt, Ticket};
use crate::gate::Gate;
use crate::policy::{Decision, Veto};
use crate::wire::approval::ApprovalResponse;
use crate::wire::message::{RpcError, RpcResult, status};
use crate::wire::raw_event::RawEvent;
use crate::wire::user_input::UserInput;

/// The reply waits this long for the turn's observing hooks, because clients drop events that come after it.
const WAIT_FOR_OBSERVERS: Duration = Duration::from_millis(250);
const MAX_WAITING_STEERS: usize = 256;

pub(super) struct Turn {
    pub ticket: Ticket,
    phase: Phase,
    prompt: Prompt,
    /// These steers wait for the gate. It judges one at a time, so that they keep their order.
    unjudged_steers: VecDeque<Steer>,
    /// These steers have passed the gate, and wait until the engine has the prompt.
    allowed_steers: Vec<Steer>,
    /// This replaces the engine's result, once the turn has been cancelled or has failed.
    forced_result: Option<RpcResult>,
    /// Whether the engine has sent TurnEnd, so that a cancel comes too late.
    pub has_seen_turn_end: bool,
    withdrawn_approvals: Vec<ApprovalResponse>,
    /// Whether the checkpoint before the turn has been taken, and the one after it has not been started.
    pub owes_checkpoint: bool,
    /// Whether the model has been sent a prompt that tells of an undo.
    has_told_of_undo: bool,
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

impl Turn {
    pub fn new(ticket: Ticket, prompt: Prompt) -> Self {
        Self {
            ticket,
            phase: Phase::Starting,
            prompt,
            unjudged_steers: VecDeque::new(),
            allowed_steers: Vec::new(),
            forced_result: None,
            has_seen_turn_end: false,
            withdrawn_approvals: Vec::new(),
            owes_checkpoint: false,
            has_told_of_undo: false,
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

    /// Whether the turn has been cancelled or has failed.
    pub fn is_aborted(&self) -> bool {
        self.forced_result.is_some()
    }

    /// Whether the engine has been told to stop, and has not yet.
    pub fn waits_for_cancel(&self) -> bool {
        self.is_aborted() && matches!(self.phase, Phase::Running)
    }

    /// Whether a steer would still reach the model in this turn.
    pub fn takes_steers(&self) -> bool {
        !self.is_aborted() && !self.is_ending()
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

    pub fn steer_judged(&mut self, mut steer: Steer, decision: &Decision) -> Result<(), RpcError> {
        if !self.takes_steers() {
            return Err(RpcError::idle());
        }
        if !decision.allows() {
            return Err(RpcError::wrong_state(decision.message()));
        }
        steer.input.add_context(decision.context.clone());
        self.allowed_steers.push(steer);
        Ok(())
    }

    pub fn prompt_judged(&mut self, decision: &Decision, services: &mut Services) {
        if !matches!(self.phase, Phase::Judging) {
            return;
        }
        if decision.allows() {
            // Kimi would take added text for the arguments of a slash command.
            if !self.prompt.input.is_slash_command() {
                self.prompt
                    .input
                    .add_context(std::mem::take(&mut services.start_context));
                self.prompt.input.add_context(decision.context.clone());
            }
            self.phase = Phase::Allowed;
        } else if let Some(Veto(reason)) = services.gate.config().veto() {
            self.end(Err(RpcError::wrong_state(reason)));
        } else {
            // As on Kimi, the client gets a turn that holds only the reason for the block.
            services.send_event(RawEvent::turn_begin(&self.prompt.input));
            services.send_event(RawEvent::text(&decision.message()));
            services.send_event(RawEvent::turn_end());
            services
                .outbox
                .send_unlogged(ToClient::PromptBlocked(decision.message()));
            self.end(status("finished"));
        }
    }

    pub fn checkpoint_taken(&mut self, note_for_model: Option<String>) {
        self.owes_checkpoint = true;
        // Kimi would take added text for the arguments of a slash command, so the note waits for the next prompt.
        self.prompt.input.undo_note =
            note_for_model.filter(|_| !self.prompt.input.is_slash_command());
    }

    /// Keeps the ApprovalResponse of a withdrawn request. Kimi sends those after TurnEnd, and so do we.
    pub fn send_after_end(&mut self, response: ApprovalResponse) {
        self.withdrawn_approvals.push(response);
    }

    pub fn end(&mut self, result: RpcResult) {
        self.phase = Phase::Ending {
            result,
            reply_by: Instant::now() + WAIT_FOR_OBSERVERS,
        };
    }

    pub fn cancel(&mut self, services: &mut Services) {
        services.jobs.withdraw(|job| matches!(job, Job::Checkpoint));
        if self.has_seen_turn_end || !matches!(self.phase, Phase::Running) {
            services.engine.stop_background_work();
        }
        if !self.has_seen_turn_end && !self.is_ending() {
            self.force_result(status("cancelled"), services);
        }
    }

    pub fn fail(&mut self, error: RpcError, services: &mut Services) {
        self.force_result(Err(error), services);
    }

    fn force_result(&mut self, result: RpcResult, services: &mut Services) {
        let was_aborted = self.is_aborted();
        // An error says more than an earlier cancel does.
        if !was_aborted || result.is_err() {
            self.forced_result = Some(result.clone());
        }
        match self.phase {
            // Withdrawing a job blocks its call, and the model would carry on from that. So the cancel goes first.
            Phase::Running if !was_aborted => services.engine.send(Command::Cancel),
            Phase::Running | Phase::Ending { .. } => {}
            Phase::Starting | Phase::Judging | Phase::Allowed => self.end(result),
        }
        services.jobs.withdraw(Job::belongs_to_turn);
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
    pub fn advance(&mut self, services: &mut Services) {
        if matches!(self.phase, Phase::Starting) {
            self.start_judging_prompt(services);
        }
        if matches!(self.phase, Phase::Allowed)
            && self.unjudged_steers.is_empty()
            && !is_judging_steer(&services.jobs)
            && !services.jobs.has_checkpoint()
        {
            self.send_prompt(services);
        }
        // A hook such as a formatter may still be writing, so the checkpoint waits for it as the reply does.
        if self.owes_checkpoint
            && self.is_ready_to_reply(&services.jobs)
            && let Some(checkpoints) = &services.checkpoints
        {
            self.owes_checkpoint = false;
            let number = services.outbox.recorder.state().turns;
            let (is_told, is_aborted) = (self.has_told_of_undo, self.is_aborted());
            checkpoints.after_turn(number, is_told, is_aborted, &mut services.jobs);
        }
        if self.is_aborted() {
            return;
        }
        if matches!(self.phase, Phase::Running)
            && !self.allowed_steers.is_empty()
            && self.is_logged(services)
        {
            for steer in self.allowed_steers.drain(..) {
                services
                    .engine
                    .send_control_request(steer.ticket, EngineRequest::Steer(steer.input));
            }
        }
        if matches!(self.phase, Phase::Allowed | Phase::Running) {
            self.start_judging_steer(services);
        }
    }

    /// Whether everything so far is in the log. If that has failed, so does the turn.
    fn is_logged(&mut self, services: &mut Services) -> bool {
        match services.outbox.commit() {
            WriteStatus::Written => true,
            WriteStatus::Locked => false,
            WriteStatus::Failed(error) => {
                self.fail(error, services);
                false
            }
        }
    }

    fn start_judging_prompt(&mut self, services: &mut Services) {
        if !self.is_logged(services) {
            return;
        }
        services.ensure_handshake();
        if services.engine.handshake() == HandshakeState::Done
            && !services.jobs.any(|job| matches!(job, Job::SessionStart))
        {
            services.jobs.judge(
                Job::Prompt { turn: self.ticket },
                prompt_event(&self.prompt.input, &services.gate),
            );
            if let Some(checkpoints) = &services.checkpoints {
                checkpoints.before_turn(services.outbox.recorder.state().turns, &mut services.jobs);
            }
            self.phase = Phase::Judging;
        }
    }

    fn send_prompt(&mut self, services: &mut Services) {
        let engine_name = services.engine.traits.name;
        services
            .outbox
            .recorder
            .change_state(|state| state.engine = Some(engine_name.into()));
        if self.is_logged(services) {
            self.phase = Phase::Running;
            let prompt = std::mem::take(&mut self.prompt);
            self.has_told_of_undo = prompt.input.undo_note.is_some();
            services
                .engine
                .send(Command::Request(self.ticket, EngineRequest::Prompt(prompt)));
        }
    }

    fn start_judging_steer(&mut self, services: &mut Services) {
        if self.unjudged_steers.is_empty() || is_judging_steer(&services.jobs) {
            return;
        }
        if let Some(Steer { ticket, input }) = self.unjudged_steers.pop_front() {
            let event = prompt_event(&input, &services.gate);
            services.jobs.judge(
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
        !jobs.has_checkpoint()
            && self.reply_by().is_some_and(|reply_by| {
                !jobs.any(Job::belongs_to_turn) || Instant::now() >= reply_by
            })
    }

    /// Reports the withdrawn approvals, and refuses the steers that have not reached the engine.
    pub fn settle_leftovers(&mut self, services: &mut Services) {
        for response in self.withdrawn_approvals.drain(..) {
            services.send_approval_response(&response);
        }
        for steer in self
            .unjudged_steers
            .drain(..)
            .chain(self.allowed_steers.drain(..))
        {
            services.reply_to_control_request(steer.ticket, Err(RpcError::idle()));
        }
    }

    pub fn reply(self, outbox: &mut Outbox) {
        let result = match (self.forced_result, self.phase) {
            (Some(forced), _) => forced,
            (None, Phase::Ending { result, .. }) => result,
            (None, _) => status("cancelled"),
        };
        outbox.reply_with_fallback(self.ticket, result, IfUnlogged::BecomesError);
    }
}

fn is_judging_steer(jobs: &Jobs) -> bool {
    jobs.any(|job| matches!(job, Job::Steer { .. }))
}

fn prompt_event(input: &UserInput, gate: &Gate) -> HookEvent {
    gate.context.prompt_submitted(&input.text()).into()
}
