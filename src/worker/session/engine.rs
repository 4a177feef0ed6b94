//! The worker's side of the engine: commands to it, and what comes back.

use serde_json::json;
use tokio::time::Instant;

use super::jobs::{Done, Job};
use super::outbox::Ticket;
use super::{Activity, Greeting, Worker};
use crate::engine::{Action, Ask, Command, HookCall, Output, Passage};
use crate::runlog::kind;
use crate::wire::event::RawEvent;
use crate::wire::hook::is_gate;
use crate::wire::message::RpcError;
use crate::wire::params::str_of;
use crate::worker::DaemonError;
use crate::worker::gate::{Arrival, Circumstances};

/// Far more than a model's parallel calls. Past it the engine's output waits.
const MAX_JOBS: usize = 1024;
const BATCH: usize = 512;

impl Worker {
    pub(super) fn command(&mut self, ticket: Ticket, action: Action) {
        self.send_to_engine(Command::Request(ticket, action));
    }

    pub(super) fn send_to_engine(&mut self, command: Command) {
        self.last_heard = Instant::now();
        // An engine that has died says so in its output.
        if self.engine.commands.as_ref().is_some_and(|commands| {
            matches!(
                commands.try_send(command),
                Err(tokio::sync::mpsc::error::TrySendError::Full(_))
            )
        }) {
            self.engine_failed("The engine has stopped taking requests.".into());
        }
    }

    pub(super) fn has_room_for_output(&self) -> bool {
        // In a hurry the engine's last words matter more than a slow client.
        (!self.outbox.is_congested() || self.is_in_a_hurry())
            && !self.rewrites.is_holding
            && self.jobs.len() < MAX_JOBS
    }

    /// Takes `first` and whatever has come with it, so that a burst is logged and sent in one write.
    pub(super) fn engine_outputs(&mut self, first: Output) {
        self.last_heard = Instant::now();
        self.engine_output(first);
        for _ in 1..BATCH {
            let Some(output) = self
                .has_room_for_output()
                .then(|| self.engine.outputs.try_recv().ok())
                .flatten()
            else {
                break;
            };
            self.engine_output(output);
        }
    }

    fn engine_output(&mut self, output: Output) {
        match output {
            Output::Event(event) => self.engine_event(event),
            Output::Reply(ticket, outcome) if self.greeting == Greeting::Sent(ticket) => {
                self.greeted(ticket, outcome)
            }
            Output::Reply(ticket, outcome) => {
                if let Some(outcome) = self.engine_ended_turn(ticket, outcome) {
                    self.forwarded.retain(|other| *other != ticket);
                    if matches!(self.activity, Activity::EngineReplay(replay) if replay == ticket) {
                        self.activity = Activity::Idle;
                    }
                    self.short_request_answered(ticket, outcome);
                }
            }
            Output::Hook(call) => self.engine_hook(*call),
            Output::Ask(ask) => self.engine_ask(*ask),
            Output::Replayed(line) => self.outbox.replayed(format!("{line}\n").as_bytes()),
            Output::Warning(message) => {
                tracing::warn!("{message}");
                self.outbox
                    .record(kind::DIAGNOSTIC, "engine", &json!({"message": message}));
            }
            Output::Died(cause) => self.engine_failed(cause),
        }
    }

    pub(super) fn engine_failed(&mut self, cause: String) {
        self.engine.task.abort();
        // First, or the stop would end the turn as cancelled.
        self.give_up_turn(Err(RpcError::internal(&cause)));
        self.stop("engine_failed", Some(DaemonError::Engine(cause)));
    }

    fn engine_event(&mut self, event: RawEvent) {
        match (event.kind(), &mut self.activity) {
            ("ContentPart", _) => return self.send_event("engine", &event),
            ("ApprovalResponse", _) if !self.asks.takes_echo(event.payload()) => return,
            (kind @ ("TurnBegin" | "TurnEnd"), Activity::Turn(turn)) => {
                turn.is_over = kind == "TurnEnd"
            }
            _ => {}
        }
        if self.gate.has_open_calls()
            && let Some(result) = event.payload_of_any_agent("ToolResult")
        {
            self.gate.call_finished(str_of(&result, "tool_call_id"));
        }
        if let Some(event) = self.unless_rewritten(event) {
            self.send_event("engine", &event);
        }
    }

    /// What was in flight when the turn was cancelled or the daemon began to stop is never allowed.
    fn refuses_new_work(&self) -> bool {
        self.shutdown.is_some()
            || matches!(&self.activity, Activity::Turn(turn) if turn.is_cancelled())
    }

    fn engine_hook(
        &mut self,
        HookCall {
            request,
            engine_hooks,
            veto,
            needs_approval,
            deadline,
            withdrawn,
            reply,
        }: HookCall,
    ) {
        if self.refuses_new_work() && (is_gate(&request.event) || self.is_in_a_hurry()) {
            withdrawn.cancel();
        }
        let arrival = Arrival {
            circumstances: Circumstances {
                engine_hooks,
                veto,
                always_log: false,
            },
            needs_approval,
            patience: deadline,
        };
        self.jobs
            .pass(Job::EngineHook(reply), request, arrival, Some(withdrawn));
    }

    fn engine_ask(&mut self, ask: Ask) {
        let is_background = ask.is_background();
        let Ask {
            id,
            params,
            echoed,
            withdrawn,
            reply,
        } = ask;
        if self.shutdown.is_some() || (self.refuses_new_work() && !is_background) {
            withdrawn.cancel();
        }
        let rewritten = self.rewrites.done.clone();
        self.jobs.spawn(
            Job::EngineAsk {
                reply,
                is_background,
            },
            Some(withdrawn),
            |gate, link| async move {
                if params["type"] == "ApprovalRequest" {
                    return Done::Answer(gate.answer_engine(params, echoed, &link).await);
                }
                let external_tool = (params["type"] == "ToolCallRequest")
                    .then(|| str_of(&params["payload"], "name").to_owned());
                match (
                    link.unless_withdrawn(link.ask(&id, params, None)).await,
                    external_tool,
                ) {
                    (Some(Some(Ok(result))), Some(tool)) => Done::Answer(Ok(
                        super::plugins::rewrite_external(&gate, &tool, &id, result, &rewritten)
                            .await,
                    )),
                    (Some(Some(outcome)), _) => Done::Answer(outcome),
                    (Some(None), _) => Done::Answer(Err(RpcError::internal(
                        "The client's input has ended, so it cannot answer.",
                    ))),
                    (None, _) => Done::Nothing,
                }
            },
        );
    }

    pub(super) fn job_done(&mut self, job: Job, done: Done) {
        // A job's notes come before its result.
        while let Ok(note) = self.notes.try_recv() {
            self.note(note);
        }
        self.take_plugin_mail();
        self.asks.forget_withdrawn();
        let (refusal, said) = match &done {
            Done::Passage(passage, said) => (passage.refusal(), said.as_str()),
            _ => (Some("wireward reached no verdict.".to_owned()), ""),
        };
        // Written before sent: if the log fails, the reply is dropped, which blocks.
        match (job, &done) {
            (
                Job::HookRequest {
                    ticket,
                    request_id,
                    is_gate,
                },
                _,
            ) => self.answer_hook_request(ticket, request_id, is_gate, refusal, said),
            (Job::Prompt(ticket), _) => self.prompt_gated(ticket, refusal),
            (
                Job::Steer {
                    turn,
                    ticket,
                    input,
                },
                _,
            ) => {
                let unlogged = self.commit(false).err().map(|error| error.message);
                self.steer_gated(turn, ticket, input, refusal.or(unlogged));
            }
            (Job::EngineHook(reply), Done::Passage(passage, _)) => {
                _ = reply.send(
                    self.commit(false)
                        .map_or_else(|error| Passage::Block(error.message), |()| passage.clone()),
                );
            }
            (Job::EngineAsk { reply, .. }, Done::Answer(outcome)) => {
                _ = reply.send(self.commit(false).and(outcome.clone()))
            }
            (Job::Rewrite(original), _) => {
                self.rewrites.is_holding = false;
                self.send_event(
                    "engine",
                    if let Done::Event(rewritten) = &done {
                        rewritten
                    } else {
                        &original
                    },
                );
            }
            (Job::EngineHook(_) | Job::EngineAsk { .. } | Job::SessionStart | Job::Observer, _) => {
            }
        }
    }
}
