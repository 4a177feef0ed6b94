//! Playing one scripted turn, in the order in which kimi-cli does things.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Shared, Step, tools};
use crate::engine::{Ask, HookCall, Launch, Output, Passage};
use crate::os::threads::lock;
use crate::text::clip;
use crate::wire::event::RawEvent;
use crate::wire::hook::{PRE_TOOL_USE, STOP};
use crate::wire::message::{Outcome, status};
use crate::wire::new_id;
use crate::wire::params::{external_result, question_request, return_value, str_of, tool_error};
use crate::wire::tool::{Call, wire_name};

pub(super) struct Turn<'a> {
    launch: &'a Launch,
    shared: &'a Mutex<Shared>,
    outputs: mpsc::Sender<Output>,
    withdrawn: DropGuard,
}

impl<'a> Turn<'a> {
    pub fn new(
        launch: &'a Launch,
        shared: &'a Mutex<Shared>,
        outputs: mpsc::Sender<Output>,
    ) -> Self {
        Self {
            launch,
            shared,
            outputs,
            withdrawn: CancellationToken::new().drop_guard(),
        }
    }

    pub async fn play(self, input: Value, mut steps: VecDeque<Step>) -> Outcome {
        self.emit(RawEvent::turn_begin(&input)).await;
        lock(self.shared).began = true;
        let (mut count, mut may_continue) = (0, true);
        loop {
            let steers = std::mem::take(&mut lock(self.shared).steers);
            for steer in &steers {
                self.emit(RawEvent::steer_input(steer)).await;
            }
            if steps.is_empty() {
                steps.extend(steers.iter().map(Step::echo));
            }
            let Some(step) = steps.pop_front() else {
                // A blocked Stop buys one more step, and no second Stop.
                if std::mem::take(&mut may_continue) {
                    steps.extend(
                        self.hook(STOP, json!({"stop_hook_active": false}))
                            .await
                            .refusal()
                            .map(Step::say),
                    );
                    continue;
                }
                return status("finished");
            };
            if self.launch.flags.max_steps_per_turn == Some(count) {
                return Ok(json!({"status": "max_steps_reached", "steps": count}));
            }
            count += 1;
            if !self.step(count, step).await {
                return status("finished");
            }
        }
    }

    /// Returns false if a call was rejected with no feedback, which ends the turn.
    async fn step(&self, number: u64, step: Step) -> bool {
        self.emit(RawEvent::step_begin(number)).await;
        let pause = || async {
            if step.delay_ms > 0 {
                tokio::time::sleep(Duration::from_millis(step.delay_ms)).await;
            }
        };
        if let Some(think) = &step.think {
            self.emit(RawEvent::think(think)).await;
        }
        match step.text.as_deref().map(RawEvent::text) {
            Some(part) => {
                for _ in 0..step.repeat.unwrap_or(1) {
                    pause().await;
                    self.emit(part.clone()).await;
                }
            }
            None => pause().await,
        }
        let mut calls = Vec::new();
        for scripted in step.calls {
            let id = scripted
                .id
                .unwrap_or_else(|| format!("call-{}", &new_id()[..8]));
            let call = Call {
                id,
                tool: wire_name(&scripted.name).to_owned(),
                input: scripted.args.into(),
            };
            self.emit(RawEvent::tool_call(
                &call.id,
                &call.tool,
                &call.input.to_string(),
            ))
            .await;
            calls.push(call);
        }
        let plan_mode = lock(self.shared).plan_mode;
        self.emit(RawEvent::status(json!({"plan_mode": plan_mode})))
            .await;
        !join_all(calls.iter().map(|call| self.call(call)))
            .await
            .contains(&Passage::Reject(String::new()))
    }

    async fn call(&self, call: &Call) -> Passage {
        let is_external = lock(self.shared).tools.has(&call.tool);
        if !is_external && let Err(complaint) = tools::check(call) {
            self.emit(RawEvent::tool_result(
                &call.id,
                tool_error(&complaint, "Invalid call"),
            ))
            .await;
            return Passage::Allow;
        }
        let mut passage = self.hook(PRE_TOOL_USE, call.hook_fields()).await;
        let is_barred = call.tool == "WriteFile" && lock(self.shared).plan_mode;
        if passage == Passage::Allow
            && !is_barred
            && matches!(call.tool.as_str(), "Shell" | "WriteFile")
        {
            passage =
                Passage::of_approval(&self.ask("ApprovalRequest", call.approval_request()).await);
        }
        let result = match passage.tool_error() {
            Some(refusal) => refusal,
            None if is_barred => tool_error(
                "Plan mode is active, so no file may be written.",
                "Plan mode restriction",
            ),
            None if is_external => external_result(
                self.ask(
                    "ToolCallRequest",
                    json!({"id": call.id, "name": call.tool, "arguments": call.input.to_string()}),
                )
                .await,
            ),
            None if call.tool == "AskUserQuestion" => self.question(call).await,
            None => tools::run(call, self.launch).await,
        };
        let mut fields = call.hook_fields();
        fields["tool_output"] = clip(str_of(&result, "output"), 2000).into();
        self.emit(RawEvent::tool_result(&call.id, result)).await;
        if passage == Passage::Allow && self.wants("PostToolUse") {
            // Nobody waits for it, and it outlives the turn.
            self.send(Output::Hook(
                HookCall::new(
                    self.launch.origin().request("PostToolUse", fields),
                    CancellationToken::new(),
                )
                .0,
            ))
            .await;
        }
        passage
    }

    async fn question(&self, call: &Call) -> Value {
        let can_answer = lock(self.shared)
            .handshake
            .as_ref()
            .is_some_and(|handshake| handshake.params.capabilities.supports_question);
        if !can_answer {
            return tool_error(
                "The client does not answer questions.",
                "Client unsupported",
            );
        }
        let answer = self
            .ask(
                "QuestionRequest",
                question_request(&call.id, &call.input["questions"]),
            )
            .await
            .unwrap_or_default();
        let answers = answer["answers"].as_object().cloned().unwrap_or_default();
        let message = if answers.is_empty() {
            "User dismissed the question without answering."
        } else {
            "User has answered."
        };
        return_value(
            false,
            &json!({"answers": answers}).to_string(),
            message,
            Vec::new(),
        )
    }

    fn wants(&self, event: &str) -> bool {
        lock(self.shared)
            .handshake
            .as_ref()
            .is_some_and(|handshake| handshake.events.contains(event))
    }

    async fn hook(&self, event: &str, fields: Value) -> Passage {
        if event != PRE_TOOL_USE && !self.wants(event) {
            return Passage::Allow;
        }
        let (call, passage) = HookCall::new(
            self.launch.origin().request(event, fields),
            self.withdrawn.token().child_token(),
        );
        self.send(Output::Hook(call)).await;
        passage.await
    }

    async fn ask(&self, kind: &str, payload: Value) -> Outcome {
        let (ask, answer) = Ask::new(kind, payload, self.withdrawn.token().child_token());
        self.send(Output::Ask(ask)).await;
        answer.await
    }

    async fn emit(&self, event: RawEvent) {
        self.send(Output::Event(event)).await;
    }

    async fn send(&self, output: Output) {
        // If the worker has gone, the command loop is about to drop this turn.
        _ = self.outputs.send(output).await;
    }
}
