//! What a session stores: its log and its `session.json`.
//!
//! The only wait here is for the disk, once at the end of a turn. If another process holds the log's lock,
//! the write is tried again a moment later.

use std::time::Duration;

use tokio::time::Instant;

use super::error::DaemonError;
use crate::runlog::entry::{Actor, EncodedEntry};
use crate::runlog::session_folder::{SessionFolder, SessionState};
use crate::runlog::{Flush, Labels, LogError, RunLog};
use crate::wire::message::RpcError;

/// A record that no message waits for is written after this long, unless another write takes it along.
const LAZY_WRITE_DELAY: Duration = Duration::from_millis(5);
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(1);
/// Once the daemon has been told to stop, it waits for the lock no longer than this in all.
const HURRIED_LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// Whether everything that has been recorded so far is stored.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub(super) enum WriteStatus {
    Written,
    /// The log is locked. The session's loop will wake up to try again.
    Locked,
    Failed(RpcError),
}

pub(super) struct Recorder {
    log: RunLog,
    folder: SessionFolder,
    state: SessionState,
    state_file: StateFile,
    /// The number of the running turn.
    turn: Option<u64>,
    /// Whether the next write must reach the disk, and not only the kernel.
    must_sync: bool,
    timers: Timers,
    /// The error of the latest write. It stands until a write succeeds.
    failure: Option<RpcError>,
    /// An error that the session has yet to act on. A later success does not clear it, as records were lost.
    unhandled_failure: Option<RpcError>,
}

#[derive(PartialEq)]
enum StateFile {
    Saved,
    Changed,
    /// Saving is tried again with each later record.
    SaveFailed,
}

#[derive(Default)]
struct Timers {
    lazy_write: Option<Instant>,
    /// This is set whenever someone is told [`WriteStatus::Locked`], and stays set until the session wakes up.
    retry: Option<Instant>,
    locked_since: Option<Instant>,
    hurried_since: Option<Instant>,
}

impl Recorder {
    pub fn new(log: RunLog, folder: SessionFolder, state: SessionState) -> Self {
        Self {
            log,
            folder,
            state,
            state_file: StateFile::Saved,
            turn: None,
            must_sync: false,
            timers: Timers::default(),
            failure: None,
            unhandled_failure: None,
        }
    }

    pub fn folder(&self) -> &SessionFolder {
        &self.folder
    }

    pub fn state(&self) -> &SessionState {
        &self.state
    }

    /// Changes what the session remembers across runs. The next [`Self::write`] saves it.
    pub fn change_state(&mut self, change: impl FnOnce(&mut SessionState)) {
        let before = self.state.clone();
        change(&mut self.state);
        if self.state != before {
            self.state_file = StateFile::Changed;
            self.write_soon();
        }
    }

    /// Saves `session.json` if it has changed.
    pub fn save_state(&mut self) -> Result<(), DaemonError> {
        if self.state_file == StateFile::Saved {
            return Ok(());
        }
        if let Err(cause) = self.folder.save_state(&self.state) {
            self.state_file = StateFile::SaveFailed;
            let what = format!("cannot save session.json in {}", self.folder.path.display());
            return Err(DaemonError::Io { what, cause });
        }
        self.state_file = StateFile::Saved;
        Ok(())
    }

    pub fn begin_turn(&mut self) {
        self.change_state(|state| state.turns = state.turns.saturating_add(1));
        self.turn = Some(self.state.turns);
    }

    pub fn end_turn(&mut self) {
        self.turn = None;
        self.must_sync = true;
    }

    /// Queues a record for the next write.
    pub fn record(&mut self, entry: &EncodedEntry, actor: Actor, call_id: Option<&str>) {
        self.log.queue(
            entry,
            Labels {
                actor,
                turn: self.turn,
                call_id,
            },
        );
        self.write_soon();
    }

    pub fn has_queued_records(&self) -> bool {
        self.log.has_queued()
    }

    fn write_soon(&mut self) {
        self.timers
            .lazy_write
            .get_or_insert_with(|| Instant::now() + LAZY_WRITE_DELAY);
    }

    /// Writes the queued records and the state. Records that cannot be written are dropped.
    pub fn write(&mut self) -> WriteStatus {
        self.timers.lazy_write = None;
        if self.log.has_queued() || self.state_file == StateFile::Changed {
            let logged = match self.write_log() {
                Ok(Flush::Locked) => {
                    self.timers.retry = Some(Instant::now() + LOCK_RETRY_DELAY);
                    return WriteStatus::Locked;
                }
                Ok(Flush::Written) => Ok(()),
                Err(error) => Err(RpcError::internal(error)),
            };
            self.timers.locked_since = None;
            let saved = self.save_state().map_err(RpcError::internal);
            self.note_result(logged.and(saved));
        }
        match &self.failure {
            Some(error) => WriteStatus::Failed(error.clone()),
            None => WriteStatus::Written,
        }
    }

    fn write_log(&mut self) -> Result<Flush, LogError> {
        if self.log.try_flush()? == Flush::Locked {
            let locked_since = *self.timers.locked_since.get_or_insert_with(Instant::now);
            let is_out_of_time = self
                .timers
                .hurried_since
                .is_some_and(|since| since.elapsed() >= HURRIED_LOCK_TIMEOUT);
            if locked_since.elapsed() < RunLog::LOCK_TIMEOUT && !is_out_of_time {
                return Ok(Flush::Locked);
            }
            self.log.flush_within(Duration::ZERO)?;
        }
        if self.must_sync {
            self.must_sync = false;
            self.log.sync()?;
        }
        Ok(Flush::Written)
    }

    fn note_result(&mut self, result: Result<(), RpcError>) {
        if let Err(error) = &result {
            self.unhandled_failure = Some(error.clone());
            // A full disk would otherwise be reported for every record.
            if self.failure.is_none() {
                tracing::warn!("{}", error.message);
            }
        }
        self.failure = result.err();
    }

    /// Returns the error of a write that has failed since the last call.
    pub fn take_new_failure(&mut self) -> Option<RpcError> {
        self.unhandled_failure.take()
    }

    /// Returns when [`Self::write`] must be called, even if nothing else happens.
    pub fn next_write(&self) -> Option<Instant> {
        self.timers.retry.or(self.timers.lazy_write)
    }

    /// Notes that the session has woken up, and so will ask again for whatever it was told to wait for.
    pub fn clear_retry(&mut self) {
        self.timers.retry = None;
    }

    pub fn hurry(&mut self) {
        self.timers.hurried_since.get_or_insert_with(Instant::now);
    }
}
