//! Starting the checkpoints around a turn, and logging what comes of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio_util::sync::CancellationToken;

use super::jobs::{Job, JobResult, Jobs};
use crate::checkpoint::{CheckpointError, Checkpoints};
use crate::gate::{CallerLink, Gate};
use crate::os::progress::Progress;
use crate::runlog::entry::{Entry, FilesChanged};
use crate::runlog::session_folder::SessionFolder;
use crate::text::{one_line, visible_json};
use crate::wire::json::to_json;

/// The model is told this many names, and how many more there are.
const MAX_NAMED_FILES: usize = 100;

#[derive(Clone)]
pub(super) struct TurnCheckpoints {
    checkpoints: Arc<Checkpoints>,
    shows_progress: bool,
    has_warned_of_failure: Arc<AtomicBool>,
    has_warned_of_gaps: Arc<AtomicBool>,
}

impl TurnCheckpoints {
    /// Returns `None` if the config has switched checkpoints off.
    pub fn of(gate: &Gate, session: &SessionFolder, shows_progress: bool) -> Option<Self> {
        let config = Some(gate.config()).filter(|config| config.takes_checkpoints)?;
        let mut checkpoints = config.checkpoints_of(session);
        checkpoints.coverage = gate.options.coverage.clone()?;
        Some(Self {
            checkpoints: checkpoints.into(),
            shows_progress,
            has_warned_of_failure: Arc::default(),
            has_warned_of_gaps: Arc::default(),
        })
    }

    /// The job's result is [`JobResult::Checkpoint`] if the checkpoint has been taken.
    pub fn before_turn(&self, turn: u64, jobs: &mut Jobs) {
        let this = self.clone();
        let link = jobs.link(None, CancellationToken::new());
        jobs.spawn(Job::Checkpoint, link.withdrawn.clone(), async move {
            let begin = move |checkpoints: &Checkpoints, progress: &_, cancelled: &_| checkpoints.begin_turn(turn, progress, cancelled);
            let Some(start) = this.take(&link, begin).await else {
                return JobResult::Nothing;
            };
            if let Some(path) = start.unprotected {
                let warning = format!(
                    "Checkpoints cannot hold all of this project, so undo cannot bring back files such as {}.",
                    path.display()
                );
                warn_once(&this.has_warned_of_gaps, warning, &link).await;
            }
            JobResult::Checkpoint {
                note_for_model: note_of_undo(&start.undone_files),
            }
        });
    }

    /// A turn that has been aborted does not wait for another session to let go of the store.
    pub fn after_turn(&self, turn: u64, is_model_told: bool, is_aborted: bool, jobs: &mut Jobs) {
        let this = self.clone();
        let link = jobs.link(None, CancellationToken::new());
        if is_aborted {
            link.withdrawn.cancel();
        }
        jobs.spawn(Job::Checkpoint, link.withdrawn.clone(), async move {
            let end = move |checkpoints: &Checkpoints, progress: &_, cancelled: &_| {
                checkpoints.end_turn(turn, is_model_told, progress, cancelled)
            };
            if let Some(files) = this.take(&link, end).await {
                link.record(Entry::FilesChanged(FilesChanged { files }))
                    .await;
            }
            JobResult::Nothing
        });
    }

    /// A checkpoint that fails does not stop the turn, and only the first failure is reported.
    async fn take<T: Send + 'static>(
        &self,
        link: &CallerLink,
        work: impl FnOnce(&Checkpoints, &Progress, &CancellationToken) -> Result<T, CheckpointError>
        + Send
        + 'static,
    ) -> Option<T> {
        let (checkpoints, cancelled) = (self.checkpoints.clone(), link.withdrawn.clone());
        let new_progress = if self.shows_progress {
            Progress::on_terminal
        } else {
            Progress::hidden
        };
        let cause = match tokio::task::spawn_blocking(move || {
            work(&checkpoints, &new_progress(), &cancelled)
        })
        .await
        {
            Ok(Ok(taken)) => return Some(taken),
            Ok(Err(CheckpointError::Cancelled)) => return None,
            Ok(Err(error)) => error.to_string(),
            Err(crash) => crash.to_string(),
        };
        let warning =
            format!("There is no checkpoint of this turn, so it cannot be undone: {cause}.");
        warn_once(&self.has_warned_of_failure, warning, link).await;
        None
    }
}

async fn warn_once(has_warned: &AtomicBool, warning: String, link: &CallerLink) {
    if !has_warned.swap(true, Ordering::Relaxed) {
        tracing::warn!("{}", one_line(&warning));
        link.record(Entry::diagnostic(warning)).await;
    }
}

/// The names are written as JSON, with no angle bracket, so that none can pass for our words or end the note.
fn note_of_undo(files: &[String]) -> Option<String> {
    let named = files.get(..MAX_NAMED_FILES).unwrap_or(files);
    let names = visible_json(&to_json(&named)).replace('<', "\\u003c");
    let rest = match files.len() - named.len() {
        0 => String::new(),
        more => format!(", and {more} more"),
    };
    (!files.is_empty()).then(|| {
        format!(
            "Since your last turn, the user has run `wireward undo`. It has put these files back as they were earlier, \
             or has removed them: {names}{rest}. Read them again before you rely on them."
        )
    })
}
