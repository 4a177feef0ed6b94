//! Starting the checkpoints around a turn, and logging what comes of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio_util::sync::CancellationToken;

use super::jobs::{Job, JobResult, Jobs};
use crate::checkpoint::Checkpoints;
use crate::runlog::entry::{Entry, FilesChanged};
use crate::text::one_line;

pub(super) struct TurnCheckpoints {
    checkpoints: Arc<Checkpoints>,
    has_warned: Arc<AtomicBool>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Moment {
    BeforeTurn,
    AfterTurn,
}

impl TurnCheckpoints {
    pub fn new(checkpoints: Checkpoints) -> Self {
        Self {
            checkpoints: checkpoints.into(),
            has_warned: Arc::default(),
        }
    }

    /// A checkpoint that fails does not stop the turn, and only the first failure is reported.
    pub fn start(&self, moment: Moment, turn: u64, jobs: &mut Jobs) {
        let checkpoints = self.checkpoints.clone();
        let record = move || match moment {
            Moment::BeforeTurn => checkpoints.begin_turn(turn).map(|()| None),
            Moment::AfterTurn => checkpoints.end_turn(turn).map(Some),
        };
        let has_warned = self.has_warned.clone();
        let link = jobs.link(None, CancellationToken::new());
        jobs.spawn(Job::Checkpoint, CancellationToken::new(), async move {
            match tokio::task::spawn_blocking(record).await {
                Ok(Ok(Some(files))) => {
                    link.record(Entry::FilesChanged(FilesChanged { files }))
                        .await
                }
                Ok(Err(error)) if !has_warned.swap(true, Ordering::Relaxed) => {
                    let warning = format!(
                        "There is no checkpoint of this turn, so it cannot be undone: {error}."
                    );
                    tracing::warn!("{}", one_line(&warning));
                    link.record(Entry::diagnostic(warning)).await;
                }
                _ => {}
            }
            JobResult::Nothing
        });
    }
}
