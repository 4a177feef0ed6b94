//! What the sandbox says while commands run: records for the log, and questions at a limit.

use tokio_util::sync::CancellationToken;

use super::jobs::{Job, JobResult};
use super::services::Services;
use crate::runlog::entry::{Actor, Entry, SandboxRecord};
use crate::sandbox::{LimitQuestion, SandboxMessage};

/// With `is_stopping`, a question is withdrawn before anyone sees it.
pub(super) fn handle(message: SandboxMessage, is_stopping: bool, services: &mut Services) {
    match message {
        SandboxMessage::Record { record, call_id } => {
            if let SandboxRecord::ServerPublished { port, address } = record {
                tracing::info!("The agent's server on port {port} is at {address}.");
            }
            services.outbox.recorder.record(
                &Entry::Sandbox(record).encode(),
                Actor::Wireward,
                call_id.as_deref(),
            );
        }
        SandboxMessage::Question(LimitQuestion {
            grant,
            origin,
            is_approved,
        }) => {
            let (gate, engine) = (services.gate.clone(), services.engine.traits);
            let link = services
                .jobs
                .link(Some(&origin.call_id), CancellationToken::new());
            if is_stopping {
                link.withdrawn.cancel();
            }
            services.jobs.spawn(
                Job::Limit {
                    _answer: is_approved.clone(),
                },
                link.withdrawn.clone(),
                async move {
                    is_approved.send_replace(
                        gate.answer_sandbox(grant, origin, engine, &link)
                            .await
                            .allows(),
                    );
                    JobResult::Nothing
                },
            );
        }
    }
}
