//! The parts of a session that the request queue, the activity and the shutdown all use.

use std::sync::Arc;

use super::client_questions::ClientQuestions;
use super::engine_link::{EngineLink, HandshakeState};
use super::jobs::Jobs;
use super::outbox::Outbox;
use super::plugin_bridge::PluginBridge;
use super::turn_checkpoints::TurnCheckpoints;
use crate::engine::Ticket;
use crate::gate::{ConfigSnapshot, Gate};
use crate::policy::Veto;
use crate::runlog::entry::{Actor, ChaosMode, Entry, RunStarted};
use crate::text::one_line;
use crate::wire::approval::ApprovalResponse;
use crate::wire::initialize::{Initialize, InitializeParams};
use crate::wire::message::RpcResult;
use crate::wire::raw_event::RawEvent;

/// Each part owns its own state. The methods here are the small steps that need two of them.
pub(super) struct Services {
    pub gate: Arc<Gate>,
    pub outbox: Outbox,
    pub engine: EngineLink,
    pub jobs: Jobs,
    pub questions: ClientQuestions,
    pub plugins: PluginBridge,
    pub checkpoints: Option<TurnCheckpoints>,
    /// The config that the checkpoints were made for.
    config: Arc<ConfigSnapshot>,
    shows_progress: bool,
    /// What the SessionStart hooks have for the model. It goes with the first prompt.
    pub start_context: Vec<String>,
}

impl Services {
    pub fn new(
        gate: Arc<Gate>,
        outbox: Outbox,
        engine: EngineLink,
        questions: ClientQuestions,
        shows_progress: bool,
    ) -> Self {
        Self {
            checkpoints: TurnCheckpoints::of(&gate, outbox.recorder.folder(), shows_progress),
            config: gate.config(),
            shows_progress,
            outbox,
            engine,
            jobs: Jobs::new(gate.clone()),
            questions,
            plugins: PluginBridge::new(gate.clone()),
            start_context: Vec::new(),
            gate,
        }
    }

    pub fn log_start(&mut self) {
        let started = RunStarted {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            session_id: self.gate.context.session_id.clone(),
            work_dir: self.gate.context.cwd.clone(),
            engine: self.engine.traits.name.into(),
            provider: self.engine.provider.clone(),
            chaos: self.gate.options.chaos.is_on(),
            config: Some(self.gate.config().fingerprint.clone()),
        };
        self.outbox
            .record(Entry::RunStarted(started), Actor::Wireward);
        self.log_chaos_mode("start");
        if let Some(Veto(reason)) = self.gate.config().veto() {
            tracing::warn!("{}", one_line(&reason));
            self.outbox
                .record(Entry::diagnostic(reason), Actor::Wireward);
        }
    }

    /// Brings the checkpoints and the engine in line with a newly trusted config. No turn may be running.
    pub fn take_up_new_config(&mut self) {
        if let Some(changed) = self.gate.take_up_trusted_config() {
            self.outbox.record(changed, Actor::Wireward);
        }
        if !Arc::ptr_eq(&self.config, &self.gate.config()) {
            self.config = self.gate.config();
            self.checkpoints = TurnCheckpoints::of(
                &self.gate,
                self.outbox.recorder.folder(),
                self.shows_progress,
            );
            if let Some(initialize) = self.engine.handshake_lacking(&self.gate.engine_events()) {
                let ticket = self.outbox.new_ticket();
                self.send_handshake(ticket, initialize);
            }
        }
    }

    /// Logs and remembers chaos mode, if it has changed.
    pub fn log_chaos_mode(&mut self, by: &str) {
        let enabled = self.gate.options.chaos.is_on();
        if enabled != self.outbox.recorder.state().chaos {
            let by = by.into();
            let entry = Entry::ChaosMode(ChaosMode { enabled, by });
            self.outbox.record(entry, Actor::Wireward);
            self.outbox
                .recorder
                .change_state(|state| state.chaos = enabled);
        }
    }

    /// Sends an event that wireward has made to the client, the log and the plugins.
    pub fn send_event(&mut self, event: RawEvent) {
        self.plugins
            .send_event(event, Actor::Wireward, &mut self.outbox);
    }

    /// Sends the event only if the client was shown the request.
    pub fn send_approval_response(&mut self, response: &ApprovalResponse) {
        if self.questions.take_shown_approval(&response.request_id) {
            self.send_event(RawEvent::approval_response(response));
        }
    }

    /// Answers a steer or a change of mode, whether the client or a plugin has sent it.
    pub fn reply_to_control_request(&mut self, ticket: Ticket, result: RpcResult) {
        self.plugins.steer_answered(ticket, &result);
        self.outbox.reply(ticket, result);
    }

    pub fn send_handshake(&mut self, ticket: Ticket, initialize: Initialize) {
        self.engine
            .send_handshake(ticket, initialize, &self.gate, &mut self.outbox.recorder);
    }

    /// The engine needs a handshake even if the client sends none.
    pub fn ensure_handshake(&mut self) {
        if self.engine.handshake() == HandshakeState::NotSent {
            let ticket = self.outbox.new_ticket();
            self.send_handshake(ticket, InitializeParams::default().into());
        }
    }

    /// Whether a replay must come from the engine, because the session is older than its log.
    pub fn engine_replays(&self) -> bool {
        self.engine.traits.replays_own_history && self.outbox.recorder.state().has_unlogged_turns
    }
}
