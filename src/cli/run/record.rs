//! The result record of a run, and the exit code that it comes to.

use std::path::PathBuf;

use serde::Serialize;

use super::limits::Limit;
use super::verification::Verification;
use crate::runlog::Reader;
use crate::runlog::session_folder::SessionFolder;
use crate::runlog::stats::Stats;
use crate::runlog::transcript::{ApprovalItem, Item, LimitItem};
use crate::wire::hook::USER_PROMPT_SUBMIT;
use crate::worktree::Worktree;

const MAX_LIMITS: usize = 100;
const BLOCKED_CALL_EXIT_CODE: u8 = 6;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[serde(into = "&str")]
pub(super) enum RunStatus {
    Finished,
    #[default]
    Error,
    Blocked,
    MaxStepsReached,
    Limit,
    ChecksFailed,
    Cancelled,
}

impl From<RunStatus> for &'static str {
    fn from(status: RunStatus) -> Self {
        match status {
            RunStatus::Finished => "finished",
            RunStatus::Error => "error",
            RunStatus::Blocked => "blocked",
            RunStatus::MaxStepsReached => "max_steps_reached",
            RunStatus::Limit => "limit",
            RunStatus::ChecksFailed => "checks_failed",
            RunStatus::Cancelled => "cancelled",
        }
    }
}

#[derive(Default, Serialize)]
pub(super) struct ResultRecord {
    pub status: RunStatus,
    pub error: Option<ErrorSummary>,
    pub limit: Option<Limit>,
    pub truncated: bool,
    pub answer: String,
    session_id: Option<String>,
    log: Option<String>,
    tokens: Tokens,
    calls: Calls,
    pub changed_files: Option<Vec<String>>,
    /// What the sandbox has refused, each once.
    pub limits: Vec<LimitItem>,
    pub verification: Option<Verification>,
    pub worktree: Option<Worktree>,
}

#[derive(Serialize)]
pub(super) struct ErrorSummary {
    pub code: Option<i64>,
    pub message: String,
}

#[derive(Default, Serialize)]
struct Tokens {
    input: u64,
    output: u64,
}

#[derive(Default, Serialize)]
struct Calls {
    ran: u64,
    blocked: u64,
    rejected: u64,
}

/// The place in a session's log at which this run's records begin.
pub(super) struct LogStart {
    session_id: String,
    path: PathBuf,
    offset: u64,
}

impl LogStart {
    pub fn of(session: &SessionFolder) -> Self {
        Self {
            session_id: session.id.clone(),
            path: session.log_path(),
            offset: session.log_bytes(),
        }
    }
}

impl ResultRecord {
    /// The counts are those of `wireward log stats`, for this run alone.
    pub fn add_from_log(&mut self, start: &LogStart, max_calls: Option<u64>) {
        let Ok(mut reader) = Reader::open_at(&start.path, start.offset) else {
            return;
        };
        self.session_id = Some(start.session_id.clone());
        self.log = Some(start.path.to_string_lossy().into_owned());
        let mut stats = Stats::default();
        let mut blocked_prompts = 0;
        while let Ok(Some(record)) = reader.next_record() {
            for item in stats.add(&record) {
                match item {
                    Item::Limit(met)
                    | Item::Approval(ApprovalItem {
                        limit: Some(met), ..
                    }) if !self.limits.contains(&met) && self.limits.len() < MAX_LIMITS => {
                        self.limits.push(met)
                    }
                    Item::AnswerCut => self.truncated = true,
                    Item::Result { .. } => self.truncated = false,
                    Item::FilesChanged(files) => {
                        let all = self.changed_files.get_or_insert_default();
                        all.extend(files);
                        all.sort();
                        all.dedup();
                    }
                    Item::Hook(hook) if hook.is_blocked && hook.event == USER_PROMPT_SUBMIT => {
                        blocked_prompts += 1
                    }
                    _ => {}
                }
            }
        }
        stats.finish();
        self.tokens = Tokens {
            input: stats.tokens.input,
            output: stats.tokens.output,
        };
        let blocked = stats.blocked - blocked_prompts;
        // The cancel may overtake the call that passes the limit, which then gets no verdict.
        let ran = stats
            .tool_calls
            .saturating_sub(blocked + stats.rejected)
            .min(max_calls.unwrap_or(u64::MAX));
        self.calls = Calls {
            ran,
            blocked,
            rejected: stats.rejected,
        };
    }

    pub fn stopped_calls(&self) -> u64 {
        self.calls.blocked + self.calls.rejected
    }

    pub fn exit_code(&self, fails_on_block: bool) -> u8 {
        match self.status {
            RunStatus::Finished if fails_on_block && self.stopped_calls() > 0 => {
                BLOCKED_CALL_EXIT_CODE
            }
            RunStatus::Finished => 0,
            RunStatus::Error => 1,
            RunStatus::Blocked => 3,
            RunStatus::MaxStepsReached => 4,
            RunStatus::Limit => 5,
            RunStatus::ChecksFailed => 7,
            RunStatus::Cancelled => 130,
        }
    }
}
