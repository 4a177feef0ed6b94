//! The session's end of the engine: the handshake, the requests that it owes, and its health.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::mpsc::error::TrySendError;
use tokio::time::Instant;

use super::recorder::Recorder;
use crate::engine::{
    Command, EditorRequest, Engine, EngineRequest, EngineTraits, Handshake, Launch, Output,
    RunningEngine, Ticket,
};
use crate::gate::Gate;
use crate::wire::initialize::Initialize;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum HandshakeState {
    NotSent,
    Sent(Ticket),
    Done,
}

pub(super) struct EngineLink {
    pub traits: EngineTraits,
    pub provider: Option<String>,
    /// Whether the engine has work that no prompt waits for, such as a background task.
    pub works_alone: bool,
    running: RunningEngine,
    /// Whether `--afk` was given.
    is_afk: bool,
    handshake: HandshakeState,
    /// The latest handshake as the client sent it, with the events that it subscribed to.
    latest_handshake: Option<(Initialize, BTreeSet<String>)>,
    /// Whether a handshake has ever succeeded. The session has then begun.
    has_session: bool,
    /// The steers and changes of mode that the engine has yet to answer.
    control_requests: Vec<Ticket>,
    /// When the engine last sent something, or was last given a reason to.
    last_heard: Instant,
    has_full_queue: bool,
    has_ended: bool,
}

impl EngineLink {
    pub fn start(engine: Engine, launch: Launch) -> Self {
        Self {
            traits: engine.traits(),
            provider: engine.provider(&launch.flags),
            works_alone: false,
            is_afk: launch.flags.afk,
            running: engine.start(launch),
            handshake: HandshakeState::NotSent,
            latest_handshake: None,
            has_session: false,
            control_requests: Vec::new(),
            last_heard: Instant::now(),
            has_full_queue: false,
            has_ended: false,
        }
    }

    pub fn send(&mut self, command: Command) {
        self.last_heard = Instant::now();
        // A queue that is closed needs no report, because an engine that has died says so in its output.
        if let Some(commands) = &self.running.commands
            && let Err(TrySendError::Full(_)) = commands.try_send(command)
        {
            self.has_full_queue = true;
        }
    }

    /// Gives the call back if the engine is far behind, so that an editor cannot crowd out the session's own commands.
    pub fn send_editor_call(&self, call: Box<EditorRequest>) -> Result<(), Box<EditorRequest>> {
        match &self.running.commands {
            Some(commands)
                if !commands.is_closed() && commands.capacity() > commands.max_capacity() / 2 =>
            {
                _ = commands.try_send(Command::Editor(call));
                Ok(())
            }
            _ => Err(call),
        }
    }

    /// Passes on a cancel that finds no turn to end, if the engine may have something else to stop.
    pub fn stop_background_work(&mut self) {
        if self.has_session && self.traits.cancels_background_work {
            self.send(Command::Cancel);
        }
    }

    /// Whether a command has been lost since the last call, because the engine has stopped taking them.
    pub fn take_lost_command(&mut self) -> bool {
        std::mem::take(&mut self.has_full_queue)
    }

    /// Sends a steer or a change of mode, which the engine must answer promptly.
    pub fn send_control_request(&mut self, ticket: Ticket, request: EngineRequest) {
        self.control_requests.push(ticket);
        self.send(Command::Request(ticket, request));
    }

    pub fn control_request_answered(&mut self, ticket: Ticket) {
        self.control_requests.retain(|open| *open != ticket);
    }

    /// Whether the engine has yet to answer the handshake or a control request.
    pub fn owes_control_reply(&self) -> bool {
        matches!(self.handshake, HandshakeState::Sent(_)) || !self.control_requests.is_empty()
    }

    pub fn handshake(&self) -> HandshakeState {
        self.handshake
    }

    /// Returns the handshake to send again, if the engine does not bring all of these events to the gate yet.
    pub fn handshake_lacking(&self, events: &BTreeSet<String>) -> Option<Initialize> {
        let (initialize, subscribed) = self.latest_handshake.as_ref()?;
        (!events.is_subset(subscribed)).then(|| initialize.clone())
    }

    pub fn has_session(&self) -> bool {
        self.has_session
    }

    pub fn send_handshake(
        &mut self,
        ticket: Ticket,
        initialize: Initialize,
        gate: &Gate,
        recorder: &mut Recorder,
    ) {
        gate.hooks.subscribe(&initialize.params.hooks);
        self.latest_handshake = Some((initialize.clone(), gate.engine_events()));
        let mut handshake = Handshake {
            initialize,
            events: gate.engine_events(),
            may_block_calls: gate.may_block_calls(),
            is_chaos_fixed: gate.options.chaos.is_on() && !gate.options.is_chaos_switchable,
        };
        if self.traits.remembers_auto_approval && handshake.allows_auto_approval() {
            recorder.change_state(|state| state.engine_auto_approves = true);
            // A later run must know that the engine has stopped asking, so it may stop only once that is saved.
            handshake.is_chaos_fixed = recorder.save_state().is_ok();
        } else if self.is_afk {
            // Nobody is there to answer a question or to review a plan.
            handshake.initialize.clear_capabilities();
        }
        self.handshake = HandshakeState::Sent(ticket);
        self.send(Command::Request(
            ticket,
            EngineRequest::Initialize(handshake.into()),
        ));
    }

    /// Notes the engine's answer. A later handshake that fails leaves the earlier one in force.
    pub fn handshake_answered(&mut self, has_succeeded: bool) {
        self.has_session |= has_succeeded;
        self.handshake = if self.has_session {
            HandshakeState::Done
        } else {
            HandshakeState::NotSent
        };
    }

    /// Returns the next output, or `None` once the engine has closed. It is safe to cancel this.
    pub async fn next_output(&mut self) -> Option<Output> {
        let output = self.running.outputs.recv().await;
        self.last_heard = Instant::now();
        self.has_ended = output.is_none();
        output
    }

    pub fn take_output(&mut self) -> Option<Output> {
        self.running.outputs.try_recv().ok()
    }

    /// Counts the engine's silence from now, because the session has not been listening.
    pub fn reset_stall_timer(&mut self) {
        self.last_heard = Instant::now();
    }

    pub fn stall_deadline(&self, limit: Duration) -> Instant {
        self.last_heard + limit
    }

    pub fn silence(&self) -> Duration {
        self.last_heard.elapsed()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Asks the engine to close.
    pub fn close(&mut self) {
        self.running.commands = None;
        if matches!(self.handshake, HandshakeState::Sent(_)) && !self.has_session {
            // It has nothing to save, and would take seconds to finish starting.
            self.kill();
        }
    }

    /// Kills the engine's processes. What it has sent already can still be read.
    pub fn kill(&self) {
        self.running.task.abort();
    }

    /// Kills the engine, and reads no more of its output.
    pub fn abandon(&mut self) {
        self.kill();
        self.has_ended = true;
    }

    pub async fn wait_for_exit(&mut self) {
        // The task ends with an error when it has been aborted.
        _ = (&mut self.running.task).await;
    }
}
