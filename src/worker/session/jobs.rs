//! Slow work, each piece on a task of its own. Every job ends in exactly one result, also when its task panics.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{Id, JoinSet};
use tokio_util::sync::CancellationToken;

use super::outbox::Ticket;
use crate::engine::Passage;
use crate::hooks::HookRequest;
use crate::wire::event::RawEvent;
use crate::wire::message::Outcome;
use crate::worker::gate::{Arrival, Gate, Link, Note};

/// What is to be done with a job's result.
pub(super) enum Job {
    HookRequest {
        ticket: Ticket,
        request_id: String,
        is_gate: bool,
    },
    EngineHook(oneshot::Sender<Passage>),
    EngineAsk {
        reply: oneshot::Sender<Outcome>,
        is_background: bool,
    },
    /// The prompt gate, for the turn with this ticket.
    Prompt(Ticket),
    Steer {
        turn: Ticket,
        ticket: Ticket,
        input: Value,
    },
    SessionStart,
    /// Plugins are rewriting this ToolResult, and later events wait behind it.
    Rewrite(RawEvent),
    /// Nothing waits for it but the exit.
    Observer,
}

impl Job {
    pub fn belongs_to_turn(&self) -> bool {
        matches!(
            self,
            Self::EngineHook(_)
                | Self::EngineAsk {
                    is_background: false,
                    ..
                }
                | Self::Prompt(_)
                | Self::Steer { .. }
        )
    }
}

pub(super) enum Done {
    /// With what the hooks said.
    Passage(Passage, String),
    Answer(Outcome),
    Event(RawEvent),
    /// The task was withdrawn or has panicked, or had nothing to return. Where it matters, this blocks.
    Nothing,
}

pub(super) struct Jobs {
    gate: Arc<Gate>,
    notes: mpsc::Sender<Note>,
    tasks: JoinSet<Done>,
    open: HashMap<Id, (Job, CancellationToken)>,
    pub open_hook_requests: usize,
}

impl Jobs {
    pub fn new(gate: Arc<Gate>, notes: mpsc::Sender<Note>) -> Self {
        Self {
            gate,
            notes,
            tasks: JoinSet::new(),
            open: HashMap::new(),
            open_hook_requests: 0,
        }
    }

    pub fn spawn<F: Future<Output = Done> + Send + 'static>(
        &mut self,
        job: Job,
        withdrawn: Option<CancellationToken>,
        work: impl FnOnce(Arc<Gate>, Link) -> F,
    ) {
        let has_client = !matches!(job, Job::HookRequest { .. });
        self.open_hook_requests += usize::from(!has_client);
        let link = Link {
            notes: self.notes.clone(),
            has_client,
            withdrawn: withdrawn.unwrap_or_default(),
        };
        let withdrawn = link.withdrawn.clone();
        self.open.insert(
            self.tasks.spawn(work(self.gate.clone(), link)).id(),
            (job, withdrawn),
        );
    }

    /// Takes an event through the gate.
    pub fn pass(
        &mut self,
        job: Job,
        request: HookRequest,
        arrival: Arrival,
        withdrawn: Option<CancellationToken>,
    ) {
        self.spawn(job, withdrawn, |gate, link| async move {
            let (passage, said) = gate.pass(&request, arrival, &link).await;
            Done::Passage(passage, said)
        });
    }

    /// The next job to end, or `None` at once if there are none. Safe to cancel.
    pub async fn next(&mut self) -> Option<(Job, Done)> {
        let (id, done) = self
            .tasks
            .join_next_with_id()
            .await?
            .unwrap_or_else(|panicked| (panicked.id(), Done::Nothing));
        let (job, withdrawn) = self.open.remove(&id)?;
        self.open_hook_requests -= usize::from(matches!(job, Job::HookRequest { .. }));
        // A yes that crossed with a cancel must not reach the engine.
        let is_void =
            withdrawn.is_cancelled() && matches!(job, Job::EngineHook(_) | Job::EngineAsk { .. });
        Some((job, if is_void { Done::Nothing } else { done }))
    }

    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn any(&self, test: impl Fn(&Job) -> bool) -> bool {
        self.open.values().any(|(job, _)| test(job))
    }

    pub fn withdraw(&self, which: impl Fn(&Job) -> bool) {
        self.open
            .values()
            .filter(|(job, _)| which(job))
            .for_each(|(_, withdrawn)| withdrawn.cancel());
    }

    /// Drops the tasks, which kills their hooks.
    pub async fn abort(&mut self) {
        self.tasks.shutdown().await;
    }
}
