//! Passing what a job says, and its result, to whichever part of the session waits for it.

use super::activity::Activity;
use super::hook_requests;
use super::jobs::{Job, JobResult, JobUpdate};
use super::outbox::IfUnlogged;
use super::services::Services;
use super::turn::Steer;
use crate::gate::GateMessage;
use crate::runlog::entry::Actor;
use crate::wire::hook::{SESSION_START, USER_PROMPT_SUBMIT};
use crate::wire::message::RpcError;

pub(super) fn handle(update: JobUpdate, activity: &mut Activity, services: &mut Services) {
    match update {
        JobUpdate::Message(message) => handle_message(message, activity, services),
        JobUpdate::AnswerHeld => catch_up(activity, services),
        JobUpdate::Finished(job, result) => {
            catch_up(activity, services);
            handle_result(job, result, activity, services);
        }
    }
}

/// What a finished job has said must be logged and sent before its result is.
fn catch_up(activity: &mut Activity, services: &mut Services) {
    while let Some(message) = services.jobs.take_message() {
        handle_message(message, activity, services);
    }
    activity.collect_plugin_mail(services);
    services.questions.forget_withdrawn();
}

fn handle_message(message: GateMessage, activity: &mut Activity, services: &mut Services) {
    match message {
        GateMessage::Record { entry, call_id } => {
            services
                .outbox
                .recorder
                .record(&entry, Actor::Wireward, call_id.as_deref())
        }
        GateMessage::SendEvent(event) => services.send_event(event),
        GateMessage::AskClient(question) => services.questions.ask(question, &mut services.outbox),
        GateMessage::ApprovalSettled {
            response,
            is_withdrawn,
        } => match activity {
            Activity::Turn(turn) if is_withdrawn => turn.send_after_end(response),
            _ => services.send_approval_response(&response),
        },
    }
}

fn handle_result(job: Job, result: JobResult, activity: &mut Activity, services: &mut Services) {
    match job {
        Job::HookRequest {
            ticket,
            request_id,
            event,
        } => {
            let decision = result.into_decision(&event);
            hook_requests::reply(ticket, request_id, &event, &decision, &mut services.outbox);
        }
        Job::Prompt { turn: turn_ticket } => {
            if let Activity::Turn(turn) = activity
                && turn.ticket == turn_ticket
            {
                turn.prompt_judged(&result.into_decision(USER_PROMPT_SUBMIT), services);
            }
        }
        Job::Steer {
            turn: turn_ticket,
            ticket,
            input,
        } => {
            let decision = result.into_decision(USER_PROMPT_SUBMIT);
            let judged = match activity {
                Activity::Turn(turn) if turn.ticket == turn_ticket => {
                    turn.steer_judged(Steer { ticket, input }, &decision)
                }
                _ => Err(RpcError::idle()),
            };
            if let Err(error) = judged {
                services.reply_to_control_request(ticket, Err(error));
            }
        }
        Job::Rewrite { original } => {
            services
                .plugins
                .finish_rewrite(original, result, &mut services.outbox)
        }
        Job::EngineHook { .. } | Job::ClientRequest { .. } | Job::Limit { .. } | Job::Observer => {}
        Job::Checkpoint => {
            if let (Activity::Turn(turn), JobResult::Checkpoint { note_for_model }) =
                (activity, result)
            {
                turn.checkpoint_taken(note_for_model);
            }
        }
        Job::Checks { ticket } => {
            let result = match result {
                JobResult::Checks(results) => Ok(serde_json::json!(results)),
                _ => Err(RpcError::internal("The checks have crashed.")),
            };
            services
                .outbox
                .reply_with_fallback(ticket, result, IfUnlogged::BecomesError);
            *activity = Activity::Idle;
        }
        Job::SessionStart => services.start_context = result.into_decision(SESSION_START).context,
    }
}
