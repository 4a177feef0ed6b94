//! Ending a run: at leisure when the input has ended, and within 2.5 s when told to stop.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::jobs::{Done, Job};
use super::{Activity, Greeting, Worker};
use crate::runlog::kind;
use crate::wire::hook::SESSION_END;
use crate::wire::message::{RpcError, status};
use crate::worker::DaemonError;
use crate::worker::gate::Arrival;

/// Counted from the order to stop: until the turn has ended, until the engine has, until the output is out.
const HURRY: [Duration; 3] = [
    Duration::from_millis(900),
    Duration::from_millis(1750),
    Duration::from_millis(1900),
];
/// An engine's own SessionEnd hooks get this long when there is no hurry.
const LEISURELY_CLOSE: Duration = Duration::from_secs(15);
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Cancelling,
    Closing,
    Flushing,
}

pub(super) struct Shutdown {
    stage: Stage,
    reason: &'static str,
    pub failure: Option<DaemonError>,
    began: Instant,
    /// When we were told to stop, if we were.
    hurried: Option<Instant>,
}

impl Worker {
    pub(super) fn is_in_a_hurry(&self) -> bool {
        self.shutdown
            .as_ref()
            .is_some_and(|shutdown| shutdown.hurried.is_some())
    }

    /// What a request is told that will not be served any more.
    pub(super) fn closing_error(&self) -> RpcError {
        match self
            .shutdown
            .as_ref()
            .and_then(|shutdown| shutdown.failure.as_ref())
        {
            Some(failure) => RpcError::internal(failure),
            None => RpcError::internal("wireward is shutting down"),
        }
    }

    pub(super) fn stop(&mut self, reason: &'static str, failure: Option<DaemonError>) {
        let now = Instant::now();
        let shutdown = self.shutdown.get_or_insert(Shutdown {
            stage: Stage::Cancelling,
            reason,
            failure: None,
            began: now,
            hurried: None,
        });
        shutdown.failure = shutdown.failure.take().or(failure);
        if shutdown.hurried.is_some() {
            return;
        }
        shutdown.hurried = Some(now);
        if shutdown.stage == Stage::Cancelling {
            self.cancel_activity();
            self.jobs.withdraw(|_| true);
            for (ticket, _) in std::mem::take(&mut self.waiting) {
                self.outbox.reply(ticket, Err(self.closing_error()));
            }
        }
    }

    /// The next moment at which something is due even if nothing arrives.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let linger = if let Activity::Turn(turn) = &self.activity {
            turn.lingers_until()
        } else {
            None
        };
        [
            linger,
            self.outbox.write_due(),
            self.stage_deadline(),
            self.engine_stalls_at(),
            self.outbox.stalls_at(self.stall_patience),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn stage_deadline(&self) -> Option<Instant> {
        let shutdown = self.shutdown.as_ref()?;
        match shutdown.hurried {
            Some(hurried) => Some(hurried + HURRY[shutdown.stage as usize]),
            None => (shutdown.stage == Stage::Closing && !self.engine_has_ended)
                .then(|| shutdown.began + LEISURELY_CLOSE),
        }
    }

    /// A silent engine may be running a long tool, so only a short request that it owes counts against it.
    fn engine_stalls_at(&self) -> Option<Instant> {
        let patience = match &self.activity {
            _ if self.shutdown.is_some() || !self.has_room_for_output() => return None,
            Activity::Turn(turn) if turn.is_being_cancelled() => {
                self.stall_patience.min(CANCEL_PATIENCE)
            }
            Activity::EngineReplay(_) => self.stall_patience,
            _ if matches!(self.greeting, Greeting::Sent(_)) || !self.forwarded.is_empty() => {
                self.stall_patience
            }
            _ => return None,
        };
        Some(self.last_heard + patience)
    }

    pub(super) fn check_for_stalls(&mut self) {
        let now = Instant::now();
        if self
            .outbox
            .stalls_at(self.stall_patience)
            .is_some_and(|deadline| now >= deadline)
        {
            self.outbox.close();
            self.stop("client_stalled", Some(DaemonError::ClientStalled));
        } else if self
            .engine_stalls_at()
            .is_some_and(|deadline| now >= deadline)
        {
            self.engine_failed(format!(
                "The engine has not answered for {} s, so it was stopped.",
                (now - self.last_heard).as_secs()
            ));
        }
    }

    /// Moves the shutdown on as far as it can go now. Returns true when the run is over.
    pub(super) fn advance_shutdown(&mut self) -> bool {
        if self.shutdown.is_none()
            && self.input_has_ended
            && !self.outbox.owes_replies()
            && self.jobs.len() == 0
        {
            self.shutdown = Some(Shutdown {
                stage: Stage::Cancelling,
                reason: "end_of_input",
                failure: None,
                began: Instant::now(),
                hurried: None,
            });
        }
        loop {
            let Some(stage) = self.shutdown.as_ref().map(|shutdown| shutdown.stage) else {
                return false;
            };
            let is_late = self
                .stage_deadline()
                .is_some_and(|deadline| Instant::now() >= deadline);
            let next = match stage {
                Stage::Cancelling if !matches!(self.activity, Activity::Turn(_)) || is_late => {
                    self.close_engine();
                    Stage::Closing
                }
                Stage::Closing
                    if (self.engine_has_ended && self.jobs.len() == 0)
                        || (is_late && self.is_in_a_hurry()) =>
                {
                    self.end_run();
                    Stage::Flushing
                }
                Stage::Closing if is_late => {
                    self.engine.task.abort();
                    self.engine_has_ended = true;
                    continue;
                }
                Stage::Flushing => return self.outbox.unsent().is_empty() || is_late,
                _ => return false,
            };
            self.shutdown
                .iter_mut()
                .for_each(|shutdown| shutdown.stage = next);
        }
    }

    fn close_engine(&mut self) {
        if matches!(self.activity, Activity::Turn(_)) {
            self.give_up_turn(status("cancelled"));
            self.finish_turn();
        }
        self.engine.commands = None;
        if matches!(self.greeting, Greeting::Sent(_)) && !self.session_began {
            // It has nothing to save, and would take seconds to finish starting.
            self.engine.task.abort();
        }
        if self.session_began {
            self.jobs.pass(
                Job::Observer,
                self.gate
                    .origin
                    .request(SESSION_END, json!({"reason": "exit"})),
                Arrival::default(),
                None,
            );
        }
        if self.gate.plugins.count() > 0 {
            let reason = self
                .shutdown
                .as_ref()
                .map_or("", |shutdown| shutdown.reason);
            self.jobs.spawn(Job::Observer, None, |gate, _| async move {
                gate.plugins.on_session_shutdown(reason).await;
                Done::Nothing
            });
        }
    }

    fn end_run(&mut self) {
        self.engine.task.abort();
        self.engine_has_ended = true;
        self.activity = Activity::Idle;
        for ticket in self.outbox.open_tickets() {
            self.outbox.reply(ticket, Err(self.closing_error()));
        }
        if let Some(Shutdown {
            reason, failure, ..
        }) = &self.shutdown
        {
            self.outbox.record(
                kind::RUN_ENDED,
                "worker",
                &json!({"reason": reason, "error": failure.as_ref().map(ToString::to_string)}),
            );
        }
        // A failure is reported by `commit`, and there is nothing left to block.
        _ = self.commit(false);
    }
}
