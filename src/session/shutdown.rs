//! The stages by which a run ends. There is no hurry when the input has ended. When the daemon is told
//! to stop, it must be gone within 2.5 seconds.

use std::time::Duration;

use tokio::time::Instant;

use super::activity::Activity;
use super::engine_link::EngineLink;
use super::error::DaemonError;
use super::jobs::Job;
use super::services::Services;
use crate::runlog::entry::{Actor, Entry, RunEnded};
use crate::wire::message::{RpcError, status};

/// With no hurry, the engine gets this long to close, which includes its own SessionEnd hooks.
const UNHURRIED_CLOSE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    CancellingTurn,
    ClosingEngine,
    FlushingOutput,
}

impl Stage {
    /// Returns how long after the order to stop this stage must have ended.
    fn hurried_limit(self) -> Duration {
        match self {
            Self::CancellingTurn => Duration::from_millis(900),
            Self::ClosingEngine => Duration::from_millis(1750),
            Self::FlushingOutput => Duration::from_millis(1900),
        }
    }
}

pub(super) struct Shutdown {
    stage: Stage,
    /// The `reason` of the log's `run_ended` record.
    reason: &'static str,
    failure: Option<DaemonError>,
    began: Instant,
    /// When the daemon was told to stop, if it was.
    hurried_since: Option<Instant>,
}

impl Shutdown {
    pub fn begin(reason: &'static str) -> Self {
        Self {
            stage: Stage::CancellingTurn,
            reason,
            failure: None,
            began: Instant::now(),
            hurried_since: None,
        }
    }

    /// Cancels whatever runs, and puts a limit on each stage.
    pub fn hurry(&mut self, activity: &mut Activity, services: &mut Services) {
        if self.is_hurried() {
            return;
        }
        self.hurried_since = Some(Instant::now());
        services.outbox.recorder.hurry();
        if self.stage == Stage::CancellingTurn {
            activity.cancel(services);
            services.jobs.withdraw(|_| true);
        }
    }

    pub fn is_hurried(&self) -> bool {
        self.hurried_since.is_some()
    }

    /// The first failure is the one that is reported.
    pub fn add_failure(&mut self, failure: DaemonError) {
        self.failure.get_or_insert(failure);
    }

    /// Returns when the current stage is given up, if it ever is.
    pub fn deadline(&self, engine: &EngineLink) -> Option<Instant> {
        if let Some(since) = self.hurried_since {
            return Some(since + self.stage.hurried_limit());
        }
        if self.stage == Stage::ClosingEngine && !engine.has_ended() {
            return Some(self.began + UNHURRIED_CLOSE_TIMEOUT);
        }
        None
    }

    /// Returns what a request is told that will not be served any more.
    pub fn refusal(&self) -> RpcError {
        match &self.failure {
            Some(failure) => RpcError::internal(failure),
            None => RpcError::internal("wireward is shutting down"),
        }
    }

    /// Moves on as far as it can go now.
    pub fn advance(&mut self, activity: &mut Activity, services: &mut Services) {
        if self.stage == Stage::CancellingTurn
            && (activity.turn().is_none() || self.is_late(services))
        {
            self.close_engine(activity, services);
            self.stage = Stage::ClosingEngine;
        }
        if self.stage == Stage::ClosingEngine {
            let is_late = self.is_late(services);
            if is_late {
                services.engine.abandon();
            }
            if (services.engine.has_ended() && services.jobs.is_empty())
                || (is_late && self.is_hurried())
            {
                *activity = Activity::Idle;
                self.log_end(services);
                self.stage = Stage::FlushingOutput;
            }
        }
        if self.stage == Stage::FlushingOutput {
            // The recorder retries a locked log.
            _ = services.outbox.commit();
        }
    }

    pub fn is_over(&self, services: &Services) -> bool {
        self.stage == Stage::FlushingOutput
            && (services.outbox.is_flushed() || self.is_late(services))
    }

    fn is_late(&self, services: &Services) -> bool {
        has_passed(self.deadline(&services.engine))
    }

    fn close_engine(&self, activity: &mut Activity, services: &mut Services) {
        if let Some(turn) = activity.turn_mut() {
            turn.stop_waiting(status("cancelled"));
            activity.finish_turn(services);
        }
        services.engine.close();
        if services.engine.has_session() {
            let request = services.gate.context.session_ended();
            services.jobs.judge(Job::Observer, request.into());
        }
        services.plugins.shut_down(self.reason, &mut services.jobs);
    }

    fn log_end(&mut self, services: &mut Services) {
        services.engine.abandon();
        services.outbox.fail_open_requests(&self.refusal());
        if let Err(failure) = services.outbox.recorder.save_state() {
            self.add_failure(failure);
        }
        let ended = RunEnded {
            reason: self.reason.into(),
            error: self.failure.as_ref().map(DaemonError::to_string),
        };
        services
            .outbox
            .record(Entry::RunEnded(ended), Actor::Wireward);
    }

    pub fn into_result(self) -> Result<(), DaemonError> {
        match self.failure {
            Some(failure) => Err(failure),
            None => Ok(()),
        }
    }
}

pub(super) fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}
