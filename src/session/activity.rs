//! The one long request that may run at a time: a turn, a replay, or the checks of a run.

use tokio_util::sync::CancellationToken;

use super::checks::{CheckRequest, run_checks};
use super::jobs::{Job, JobResult};
use super::replay::{Chunk, Replay};
use super::services::Services;
use super::turn::{Steer, Turn};
use crate::engine::{Command, EngineRequest, Prompt, Ticket};
use crate::policy::Veto;
use crate::runlog::LogError;
use crate::wire::message::{RpcError, RpcResult};
use crate::wire::user_input::UserInput;

pub(super) enum Activity {
    Idle,
    Turn(Box<Turn>),
    Replay(Replay),
    /// The engine replays its own history.
    EngineReplay(Ticket),
    Checks,
}

impl Activity {
    pub fn is_idle(&self) -> bool {
        matches!(self, Self::Idle)
    }

    pub fn turn(&self) -> Option<&Turn> {
        match self {
            Self::Turn(turn) => Some(turn),
            _ => None,
        }
    }

    pub fn turn_mut(&mut self) -> Option<&mut Turn> {
        match self {
            Self::Turn(turn) => Some(turn),
            _ => None,
        }
    }

    pub fn begin_turn(&mut self, ticket: Ticket, mut prompt: Prompt, services: &mut Services) {
        services.take_up_new_config();
        if let Some(Veto(reason)) = services.gate.config().veto() {
            return services
                .outbox
                .reply(ticket, Err(RpcError::wrong_state(reason)));
        }
        services
            .gate
            .options
            .grants
            .iter()
            .for_each(|grants| grants.forget_refusals());
        self.collect_plugin_mail(services);
        services.outbox.recorder.begin_turn();
        prompt.input = services.plugins.add_kept_messages(prompt.input);
        *self = Self::Turn(Turn::new(ticket, prompt).into());
    }

    /// Moves a turn on as far as it can go now.
    pub fn advance(&mut self, services: &mut Services) {
        let Self::Turn(turn) = self else { return };
        turn.advance(services);
        if turn.is_ready_to_reply(&services.jobs) && !turn.owes_checkpoint {
            self.finish_turn(services);
        }
    }

    /// The activity must be a turn.
    pub fn finish_turn(&mut self, services: &mut Services) {
        let Self::Turn(mut turn) = std::mem::replace(self, Self::Idle) else {
            return;
        };
        turn.settle_leftovers(services);
        self.collect_plugin_mail(services);

        services.outbox.end_streamed_text();
        turn.reply(&mut services.outbox);
        services.outbox.recorder.end_turn();
        // If this fails, the reply has become an error. The failure is handled before another turn can begin.
        _ = services.outbox.commit();
        self.handle_storage_failure(services);
    }

    /// Fails the turn if the log or `session.json` could not be written. Returns whether that has happened.
    pub fn handle_storage_failure(&mut self, services: &mut Services) -> bool {
        let Some(error) = services.outbox.recorder.take_new_failure() else {
            return false;
        };
        if let Self::Turn(turn) = self {
            turn.fail(error, services);
        }
        // The client was never sent the requests that were staged, so no answer to them will come.
        services
            .jobs
            .withdraw(|job| job.belongs_to_turn() || job.answers_engine());
        true
    }

    pub fn steer(&mut self, steer: Steer, services: &mut Services) {
        let ticket = steer.ticket;
        let added = match self {
            Self::Turn(turn) => turn.add_steer(steer),
            _ => Err(RpcError::idle()),
        };
        if let Err(error) = added {
            services.reply_to_control_request(ticket, Err(error));
        }
    }

    /// A plugin's message for the model becomes a steer, or else waits for the next prompt.
    pub fn collect_plugin_mail(&mut self, services: &mut Services) {
        for message in services
            .plugins
            .collect_mail(&mut services.jobs, &mut services.outbox)
        {
            if self
                .turn()
                .is_some_and(|turn| turn.takes_steers() && !turn.has_seen_turn_end)
            {
                let ticket = services.outbox.new_ticket();
                services.plugins.steer_sent(ticket, message.clone());
                let input = UserInput::from_text(message);
                self.steer(Steer { ticket, input }, services);
            } else {
                services.plugins.keep_for_next_prompt(message);
            }
        }
    }

    pub fn begin_checks(&mut self, ticket: Ticket, request: CheckRequest, services: &mut Services) {
        if let Some(Veto(reason)) = services.gate.config().veto() {
            return services
                .outbox
                .reply(ticket, Err(RpcError::wrong_state(reason)));
        }
        let link = services.jobs.link(None, CancellationToken::new());
        let withdrawn = link.withdrawn.clone();
        let checks = run_checks(request, services.gate.clone(), link);
        services
            .jobs
            .spawn(Job::Checks { ticket }, withdrawn, async {
                JobResult::Checks(checks.await)
            });
        *self = Self::Checks;
    }

    pub fn begin_replay(&mut self, ticket: Ticket, services: &mut Services) {
        if services.engine_replays() {
            services
                .engine
                .send(Command::Request(ticket, EngineRequest::Replay));
            *self = Self::EngineReplay(ticket);
        } else {
            *self = Self::Replay(Replay::start(
                ticket,
                services.outbox.recorder.folder(),
                services.outbox.sends_hook_events,
            ));
        }
    }

    /// Waits for the next part of a replay, and for ever if none is running. It is safe to cancel this.
    pub async fn next_replay_chunk(&mut self) -> Option<Result<Chunk, LogError>> {
        match self {
            Self::Replay(replay) => replay.next_chunk().await,
            _ => std::future::pending().await,
        }
    }

    pub fn handle_replay_chunk(
        &mut self,
        chunk: Option<Result<Chunk, LogError>>,
        services: &mut Services,
    ) {
        let Self::Replay(replay) = self else { return };
        match chunk {
            Some(Ok(chunk)) => return replay.send(chunk, &mut services.outbox),
            Some(Err(error)) => replay.fail(&error, &mut services.outbox),
            None => replay.finish("finished", &mut services.outbox),
        }
        *self = Self::Idle;
    }

    pub fn cancel(&mut self, services: &mut Services) {
        match self {
            Self::Idle => services.engine.stop_background_work(),
            Self::Turn(turn) => turn.cancel(services),
            Self::Checks => services
                .jobs
                .withdraw(|job| matches!(job, Job::Checks { .. })),
            Self::EngineReplay(_) => services.engine.send(Command::Cancel),
            Self::Replay(replay) => {
                replay.finish("cancelled", &mut services.outbox);
                *self = Self::Idle;
            }
        }
        // This comes last, because a refusal that overtook the cancel would let the model carry on.
        services.jobs.withdraw(Job::is_limit);
    }

    /// Takes the engine's reply to any request but the handshake.
    pub fn handle_engine_reply(
        &mut self,
        ticket: Ticket,
        result: RpcResult,
        services: &mut Services,
    ) {
        match self {
            Self::Turn(turn) if turn.ticket == ticket => turn.end(result),
            Self::EngineReplay(replay) if *replay == ticket => {
                *self = Self::Idle;
                services.outbox.reply(ticket, result);
            }
            _ => {
                services.engine.control_request_answered(ticket);
                services.reply_to_control_request(ticket, result);
            }
        }
    }
}
