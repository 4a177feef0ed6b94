//! One of Kimi's sessions: its journal, and what Kimi has sent for it.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::time::sleep;

use super::inbox::{TypedPrompt, Work};
use super::interface::{Happening, Interface, Journal};
use super::permits::Permits;
use crate::engine::hook_relay::RelayAnswer;
use crate::engine::traits::EngineTraits;
use crate::wire::hook::is_gate_event;

/// Between turns, the journal is read this often.
pub(super) const IDLE_POLL: Duration = Duration::from_millis(100);

/// What a conversation shares with the others of its Kimi.
#[derive(Clone)]
pub(super) struct Shared {
    pub interface: Arc<dyn Interface>,
    pub permits: Arc<Mutex<Permits>>,
    /// Whether Kimi has been told to ask nothing itself.
    pub has_stopped_asking: bool,
}

pub(crate) struct Conversation {
    pub(super) shared: Shared,
    pub(super) journal: Box<dyn Journal>,
    /// This ends when Kimi has left the session.
    pub(super) inbox: mpsc::Receiver<Work>,
    /// Dropping this ends the session.
    pub(super) prompts: Option<mpsc::Sender<TypedPrompt>>,
    /// What the journal has shown, and the session has not been told yet.
    pub(super) unread: VecDeque<Happening>,
    /// Each has the time at which it came.
    pub(super) waiting: VecDeque<(Work, Instant)>,
}

impl Conversation {
    pub(super) fn new(
        shared: Shared,
        session_id: &str,
        inbox: mpsc::Receiver<Work>,
        prompts: mpsc::Sender<TypedPrompt>,
    ) -> Self {
        let journal = shared.interface.follow(session_id);
        Self {
            shared,
            journal,
            inbox,
            prompts: Some(prompts),
            unread: VecDeque::new(),
            waiting: VecDeque::new(),
        }
    }

    pub(in crate::engine) fn traits(&self) -> EngineTraits {
        self.shared.interface.traits()
    }

    /// Returns false if Kimi leaves the session with nothing done. Such a session gets no log, or it would pass for the latest.
    pub(super) async fn wait_until_used(&mut self) -> bool {
        let mut has_kimi_left = false;
        loop {
            self.unread.extend(self.journal.read_new());
            if self
                .unread
                .iter()
                .any(|happening| matches!(happening, Happening::TurnBegan(_)))
                || !self.waiting.is_empty()
            {
                return true;
            }
            if has_kimi_left {
                return false;
            }
            tokio::select! {
                work = self.inbox.recv() => match work {
                    Some(Work::Hook(hook)) if !is_gate_event(&hook.request.event) => _ = hook.reply.send(RelayAnswer::Allow),
                    Some(work) => self.waiting.push_back((work, Instant::now())),
                    None => has_kimi_left = true,
                },
                () = sleep(IDLE_POLL) => {}
            }
        }
    }
}

impl fmt::Debug for Conversation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Conversation({})", self.traits().name)
    }
}
