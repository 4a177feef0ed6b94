//! Slow work, each piece on a task of its own. Every job ends in exactly one result, also when its task panics.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{Id, JoinSet};
use tokio_util::sync::CancellationToken;

use super::checks::CheckResults;
use super::recorder::WriteStatus;
use crate::engine::{ClientAnswer, HookEvent, Ticket};
use crate::gate::{CallerLink, Gate, GateMessage};
use crate::policy::Decision;
use crate::wire::raw_event::RawEvent;
use crate::wire::user_input::UserInput;

const MESSAGE_QUEUE_LENGTH: usize = 256;

/// A job's purpose, which says where its result goes.
pub(super) enum Job {
    /// Judges a client's `hook` request.
    HookRequest {
        ticket: Ticket,
        request_id: String,
        event: String,
    },
    /// Judges an event of the engine's.
    EngineHook {
        event: String,
        reply: oneshot::Sender<Decision>,
    },
    /// Gets the answer to a request that the engine has for the client.
    ClientRequest {
        is_background: bool,
        reply: oneshot::Sender<ClientAnswer>,
    },
    /// Judges the prompt of the turn with this ticket.
    Prompt {
        turn: Ticket,
    },
    Steer {
        turn: Ticket,
        ticket: Ticket,
        input: UserInput,
    },
    /// Asks about a limit. That outlives the turn, so that a late answer is not lost. Its command waits until this is dropped.
    Limit {
        _answer: watch::Sender<bool>,
    },
    SessionStart,
    Checkpoint,
    Checks {
        ticket: Ticket,
    },
    /// Lets the plugins rewrite a ToolResult. The engine's later events wait behind it.
    Rewrite {
        original: RawEvent,
    },
    /// Runs hooks or plugins that only observe. Nothing waits for it but the exit.
    Observer,
}

impl Job {
    pub fn belongs_to_turn(&self) -> bool {
        match self {
            Self::EngineHook { .. } | Self::Prompt { .. } | Self::Steer { .. } => true,
            Self::ClientRequest { is_background, .. } => !is_background,
            Self::HookRequest { .. }
            | Self::Limit { .. }
            | Self::SessionStart
            | Self::Checkpoint
            | Self::Checks { .. }
            | Self::Rewrite { .. }
            | Self::Observer => false,
        }
    }

    pub fn is_limit(&self) -> bool {
        matches!(self, Self::Limit { .. })
    }

    pub fn answers_engine(&self) -> bool {
        matches!(
            self,
            Self::EngineHook { .. } | Self::ClientRequest { .. } | Self::Limit { .. }
        )
    }
}

pub(super) enum JobResult {
    Decision(Decision),
    Answer(ClientAnswer),
    Event(RawEvent),
    Checks(CheckResults),
    /// The checkpoint before a turn has been taken.
    Checkpoint {
        /// What the model must be told of undos since its last turn.
        note_for_model: Option<String>,
    },
    /// The task was withdrawn, has panicked, or had nothing to return.
    Nothing,
}

impl JobResult {
    pub fn into_decision(self, event: &str) -> Decision {
        match self {
            Self::Decision(decision) => decision,
            _ => Decision::on_failure(event, "wireward reached no verdict."),
        }
    }
}

struct OpenJob {
    job: Job,
    withdrawn: CancellationToken,
}

/// What [`Jobs::next`] has for the session.
pub(super) enum JobUpdate {
    Message(GateMessage),
    Finished(Job, JobResult),
    /// A job has the engine's answer. [`Jobs::release_answers`] sends it once its records are written.
    AnswerHeld,
}

pub(super) struct Jobs {
    gate: Arc<Gate>,
    tasks: JoinSet<JobResult>,
    running: HashMap<Id, OpenJob>,
    /// The finished jobs whose results the engine may have only once the log has them.
    held_answers: Vec<(OpenJob, JobResult)>,
    open_hook_requests: usize,
    message_sender: mpsc::Sender<GateMessage>,
    messages: mpsc::Receiver<GateMessage>,
}

impl Jobs {
    pub fn new(gate: Arc<Gate>) -> Self {
        let (message_sender, messages) = mpsc::channel(MESSAGE_QUEUE_LENGTH);
        Self {
            gate,
            tasks: JoinSet::new(),
            running: HashMap::new(),
            held_answers: Vec::new(),
            open_hook_requests: 0,
            message_sender,
            messages,
        }
    }

    /// Makes the link for a new job that works for the client's session.
    pub fn link(&self, call_id: Option<&str>, withdrawn: CancellationToken) -> CallerLink {
        CallerLink {
            messages: self.message_sender.clone(),
            can_ask_client: true,
            call_id: call_id.map(str::to_owned),
            withdrawn,
        }
    }

    /// [`Self::withdraw`] cancels the job through `withdrawn`.
    pub fn spawn(
        &mut self,
        job: Job,
        withdrawn: CancellationToken,
        work: impl Future<Output = JobResult> + Send + 'static,
    ) {
        if matches!(job, Job::HookRequest { .. }) {
            self.open_hook_requests += 1;
        }
        let task = self.tasks.spawn(work);
        self.running.insert(task.id(), OpenJob { job, withdrawn });
    }

    /// Takes an event through the gate.
    pub fn judge(&mut self, job: Job, event: HookEvent) {
        self.judge_until(CancellationToken::new(), job, event);
    }

    /// Works like [`Self::judge`], for an event that its source can withdraw.
    pub fn judge_until(&mut self, withdrawn: CancellationToken, job: Job, event: HookEvent) {
        let gate = self.gate.clone();
        let mut link = self.link(event.request.call_id(), withdrawn.clone());
        // A client that sends a `hook` request runs its own agent, so it gets no events or questions.
        link.can_ask_client = !matches!(job, Job::HookRequest { .. });
        self.spawn(job, withdrawn, async move {
            JobResult::Decision(gate.judge(event, &link).await)
        });
    }

    /// Waits until a job sends a message or finishes. It is safe to cancel this.
    pub async fn next(&mut self) -> JobUpdate {
        loop {
            let joined = tokio::select! {
                biased;
                Some(joined) = self.tasks.join_next_with_id() => joined,
                Some(message) = self.messages.recv() => return JobUpdate::Message(message),
            };
            let (id, result) =
                joined.unwrap_or_else(|panicked| (panicked.id(), JobResult::Nothing));
            let Some(finished) = self.running.remove(&id) else {
                continue;
            };
            if matches!(finished.job, Job::HookRequest { .. }) {
                self.open_hook_requests -= 1;
            }
            if finished.job.answers_engine() {
                self.held_answers.push((finished, result));
                return JobUpdate::AnswerHeld;
            }
            return JobUpdate::Finished(finished.job, result);
        }
    }

    /// Takes a message that is waiting. A finished job's messages must be handled before its result.
    pub fn take_message(&mut self) -> Option<GateMessage> {
        self.messages.try_recv().ok()
    }

    pub fn has_held_answers(&self) -> bool {
        !self.held_answers.is_empty()
    }

    /// Sends the engine the answers that were waiting for the log. An answer that was not logged never allows.
    pub fn release_answers(&mut self, stored: WriteStatus) {
        let failure = match stored {
            WriteStatus::Locked => return,
            WriteStatus::Written => None,
            WriteStatus::Failed(error) => Some(error),
        };
        for (finished, result) in self.held_answers.drain(..) {
            // A yes that has crossed with a cancel must not reach the engine. Dropping the reply refuses.
            if finished.withdrawn.is_cancelled() {
                continue;
            }
            // A reply that cannot be sent is one for which the engine has stopped waiting.
            match (finished.job, result, &failure) {
                (Job::EngineHook { event, reply }, _, Some(error)) => {
                    _ = reply.send(Decision::on_failure(&event, &error.message))
                }
                (Job::EngineHook { event, reply }, result, None) => {
                    _ = reply.send(result.into_decision(&event))
                }
                (Job::ClientRequest { reply, .. }, _, Some(error)) => {
                    _ = reply.send(Err(error.clone()).into())
                }
                (Job::ClientRequest { reply, .. }, JobResult::Answer(answer), None) => {
                    _ = reply.send(answer)
                }
                _ => {}
            }
        }
    }

    fn open_jobs(&self) -> impl Iterator<Item = &OpenJob> {
        self.running
            .values()
            .chain(self.held_answers.iter().map(|(finished, _)| finished))
    }

    pub fn len(&self) -> usize {
        self.running.len() + self.held_answers.len()
    }

    pub fn has_checkpoint(&self) -> bool {
        self.any(|job| matches!(job, Job::Checkpoint))
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn open_hook_requests(&self) -> usize {
        self.open_hook_requests
    }

    pub fn any(&self, test: impl Fn(&Job) -> bool) -> bool {
        self.open_jobs().any(|open| test(&open.job))
    }

    pub fn withdraw(&self, test: impl Fn(&Job) -> bool) {
        for open in self.open_jobs().filter(|open| test(&open.job)) {
            open.withdrawn.cancel();
        }
    }

    /// Drops the tasks, which kills their hooks.
    pub async fn abort(&mut self) {
        self.tasks.shutdown().await;
    }
}
