//! Starting the jobs that answer an engine's questions.

use super::jobs::{Job, JobResult};
use super::plugin_bridge::ResultRewriter;
use super::services::Services;
use crate::engine::{PendingClientRequest, PendingHook};
use crate::gate::CallerLink;
use crate::wire::message::RpcError;
use crate::wire::server_request::{RequestKind, ServerRequest};

pub(super) fn judge_pending_hook(pending: PendingHook, services: &mut Services) {
    let job = Job::EngineHook {
        event: pending.event.request.event.clone(),
        reply: pending.reply,
    };
    services
        .jobs
        .judge_until(pending.withdrawn, job, pending.event);
}

/// An approval goes to the gate. Any other request goes straight to the client.
pub(super) fn answer_client_request(pending: PendingClientRequest, services: &mut Services) {
    let asked = pending.asked;
    let job = Job::ClientRequest {
        is_background: asked.request.is_from_background(),
        reply: pending.reply,
    };
    let gate = services.gate.clone();
    let engine = services.engine.traits;
    let rewriter = services.plugins.rewriter();
    let link = services
        .jobs
        .link(asked.request.call_id(), pending.withdrawn.clone());
    services.jobs.spawn(job, pending.withdrawn, async move {
        if asked.request.kind() == RequestKind::Approval {
            JobResult::Answer(gate.answer_approval_request(asked, engine, &link).await)
        } else {
            ask_client(asked.request, &rewriter, &link).await
        }
    });
}

async fn ask_client(
    request: ServerRequest,
    rewriter: &ResultRewriter,
    link: &CallerLink,
) -> JobResult {
    let id = request.id.clone();
    let external_tool = request.external_tool().map(str::to_owned);
    let Some(answer) = link.unless_withdrawn(link.ask_client(request, None)).await else {
        return JobResult::Nothing;
    };
    let mut answer = answer.unwrap_or_else(|| {
        Err(RpcError::internal(
            "The client's input has ended, so it cannot answer.",
        ))
    });
    if let Some(tool) = external_tool
        && let Ok(result) = &mut answer
    {
        rewriter.rewrite_external(&tool, &id, result).await;
    }
    JobResult::Answer(answer.into())
}
