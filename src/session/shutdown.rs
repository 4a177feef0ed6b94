//! The stages by which a run ends. There is no hurry when the input has ended. When the daemon is told
//! to stop, it must be gone within 2.5 seconds.

use std::time::Duration;

use tokio::time::Instant;

use super::error::DaemonError;
use crate::runlog::entry::{Entry, RunEnded};
use crate::wire::message::RpcError;

/// With no hurry, the engine gets this long to close, which includes its own SessionEnd hooks.
const UNHURRIED_CLOSE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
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
    pub stage: Stage,
    /// The `reason` of the log's `run_ended` record.
    pub reason: &'static str,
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

    pub fn hurry(&mut self) {
        self.hurried_since.get_or_insert_with(Instant::now);
    }

    pub fn is_hurried(&self) -> bool {
        self.hurried_since.is_some()
    }

    /// The first failure is the one that is reported.
    pub fn add_failure(&mut self, failure: DaemonError) {
        self.failure.get_or_insert(failure);
    }

    /// Returns when the current stage is given up, if it ever is.
    pub fn deadline(&self, has_engine_ended: bool) -> Option<Instant> {
        if let Some(since) = self.hurried_since {
            return Some(since + self.stage.hurried_limit());
        }
        if self.stage == Stage::ClosingEngine && !has_engine_ended {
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

    pub fn to_entry(&self) -> Entry<'static> {
        Entry::RunEnded(RunEnded {
            reason: self.reason.into(),
            error: self.failure.as_ref().map(DaemonError::to_string),
        })
    }

    pub fn into_result(self) -> Result<(), DaemonError> {
        match self.failure {
            Some(failure) => Err(failure),
            None => Ok(()),
        }
    }
}
