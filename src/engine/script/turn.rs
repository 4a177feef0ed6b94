//! Playing one scripted turn, in the order in which kimi-cli does things.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::format::Step;
use super::tools;
use crate::call::names::{ASK_USER_QUESTION, SHELL, WRITE_FILE};
use crate::call::{PathContext, ToolCall, approval_request};
use crate::engine::for_gate::{ClientRequest, HookEvent, JudgedCall};
use crate::engine::interface::Output;
use crate::engine::launch::Launch;
use crate::engine::traits::EngineTraits;
use crate::engine::wire_results::ExternalTools;
use crate::os::threads::lock;
use crate::policy::{Decision, Occasion};
use crate::runlog::entry::Entry;
use crate::text::clip;
use crate::wire::approval::ApprovalResponse;
use crate::wire::hook::{POST_TOOL_USE, STOP};
use crate::wire::message::{RpcResult, max_steps_reached, new_id, status};
use crate::wire::raw_event::RawEvent;
use crate::wire::server_request::ServerRequest;
use crate::wire::tool_result::ToolReturn;
use crate::wire::user_input::UserInput;

/// kimi-cli gives a PostToolUse hook this much of a tool's output.
const HOOK_OUTPUT_BYTES: usize = 2000;

/// What the engine's loop shares with the running turn.
#[derive(Default)]
pub(super) struct SharedState {
    /// The hook events that the gate wants.
    pub events: BTreeSet<String>,
    pub tools: ExternalTools,
    pub supports_questions: bool,
    pub plan_mode: bool,
    pub steers: Vec<UserInput>,
    /// Whether TurnBegin has been sent, and TurnEnd has not.
    pub owes_turn_end: bool,
}

/// What happens to the turn after a call or a step.
#[derive(PartialEq)]
enum Next {
    Continue,
    /// A call was rejected with no feedback.
    EndTurn,
}

pub(super) struct Turn<'a> {
    launch: &'a Launch,
    paths: PathContext,
    state: &'a Mutex<SharedState>,
    outputs: mpsc::Sender<Output>,
    /// This withdraws the turn's open requests when the turn is dropped.
    requests: DropGuard,
}

impl<'a> Turn<'a> {
    pub fn new(
        launch: &'a Launch,
        state: &'a Mutex<SharedState>,
        outputs: mpsc::Sender<Output>,
    ) -> Self {
        let paths = PathContext {
            style: EngineTraits::SCRIPT.path_style,
            work_dir: launch.work_dir.clone(),
        };
        Self {
            launch,
            paths,
            state,
            outputs,
            requests: CancellationToken::new().drop_guard(),
        }
    }

    pub async fn play(self, input: UserInput, mut steps: VecDeque<Step>) -> RpcResult {
        self.emit(RawEvent::turn_begin(&input)).await;
        lock(self.state).owes_turn_end = true;
        let mut step_count = 0;
        let mut has_fired_stop = false;
        loop {
            let steers = std::mem::take(&mut lock(self.state).steers);
            for steer in &steers {
                self.emit(RawEvent::steer_input(steer)).await;
            }
            if steps.is_empty() {
                steps.extend(steers.iter().map(Step::echo));
            }
            let Some(step) = steps.pop_front() else {
                if has_fired_stop {
                    return status("finished");
                }
                has_fired_stop = true;
                steps.extend(self.fire_stop().await);
                continue;
            };
            if self.launch.flags.max_steps_per_turn == Some(step_count) {
                return max_steps_reached(step_count);
            }
            step_count += 1;
            if self.play_step(step_count, step).await == Next::EndTurn {
                return status("finished");
            }
        }
    }

    /// Returns the one further step that a blocked Stop asks for.
    async fn fire_stop(&self) -> Option<Step> {
        if !self.gate_wants(STOP) {
            return None;
        }
        let request = self
            .launch
            .hook_context()
            .request(STOP, json!({"stop_hook_active": false}));
        let decision = self.ask_gate(request.into()).await;
        if decision.allows() {
            return None;
        }
        Some(Step::say(decision.message()))
    }

    async fn play_step(&self, number: u64, step: Step) -> Next {
        self.emit(RawEvent::step_begin(number)).await;
        if let Some(think) = &step.think {
            self.emit(RawEvent::think(think)).await;
        }
        if let Some(text) = &step.text {
            let part = RawEvent::text(text);
            for _ in 0..step.repeat.unwrap_or(1) {
                pause(step.delay_ms).await;
                self.emit(part.clone()).await;
            }
        } else {
            pause(step.delay_ms).await;
        }

        if step.finish.as_deref() == Some("length") {
            self.send(Output::Record(Entry::AnswerCut.into())).await;
        }
        let mut calls = Vec::new();
        for scripted in step.calls {
            let id = scripted
                .id
                .unwrap_or_else(|| format!("call-{}", &new_id()[..8]));
            let call = ToolCall::new(&id, &scripted.name, scripted.args.into());
            let event = RawEvent::tool_call(&id, &call.tool, &call.input.to_string());
            self.emit(event).await;
            calls.push(Arc::new(call));
        }
        let plan_mode = lock(self.state).plan_mode;
        self.emit(RawEvent::plan_mode(plan_mode)).await;
        let after_calls = join_all(calls.iter().map(|call| self.play_call(call))).await;
        if after_calls.contains(&Next::EndTurn) {
            Next::EndTurn
        } else {
            Next::Continue
        }
    }

    async fn play_call(&self, call: &Arc<ToolCall>) -> Next {
        let is_external = lock(self.state).tools.has(&call.tool);
        if !is_external && let Some(refusal) = tools::refusal_of(call) {
            self.emit_result(call, &refusal).await;
            return Next::Continue;
        }

        let context = self.launch.hook_context();
        let occasion = Occasion::BeforeEngineAsks;
        let event = HookEvent::before(call.clone(), &context, EngineTraits::SCRIPT, occasion);
        let mut decision = self.ask_gate(event).await;
        let is_barred_by_plan_mode = call.tool == WRITE_FILE && lock(self.state).plan_mode;
        let needs_approval =
            matches!(call.tool.as_str(), SHELL | WRITE_FILE) && !is_barred_by_plan_mode;
        if decision.allows() && needs_approval {
            let judged = Some(JudgedCall::new(call.clone(), &decision));
            let answer = self
                .ask_client(approval_request(call, &self.paths), judged)
                .await;
            let response = ApprovalResponse::from_answer(&answer);
            if !response.approves() {
                decision = Decision::rejected_by_client(&response.feedback);
            }
        }
        let Some(permit) = decision.permit.take() else {
            self.emit_result(call, &decision.to_tool_error()).await;
            return if decision.ends_turn() {
                Next::EndTurn
            } else {
                Next::Continue
            };
        };
        let returned = if is_barred_by_plan_mode {
            ToolReturn::error(
                "Plan mode is active, so no file may be written.",
                "Plan mode restriction",
            )
        } else if is_external {
            let request = ServerRequest::tool_call(&call.id, &call.tool, &call.input);
            ToolReturn::from_client(self.ask_client(request, None).await)
        } else if call.tool == ASK_USER_QUESTION {
            self.ask_question(call).await
        } else {
            tools::run(call, permit, &self.paths, &self.launch.executor).await
        };
        self.emit_result(call, &returned).await;
        self.fire_post_tool_use(call, &returned).await;
        Next::Continue
    }

    async fn fire_post_tool_use(&self, call: &ToolCall, returned: &ToolReturn) {
        if !self.gate_wants(POST_TOOL_USE) {
            return;
        }
        let mut request = call.to_hook(POST_TOOL_USE, &self.launch.hook_context());
        request.input_data.insert(
            "tool_output".into(),
            clip(&returned.output(), HOOK_OUTPUT_BYTES).into(),
        );
        // Nobody waits for the decision, and the hooks may outlive the turn.
        let event = HookEvent {
            engine: EngineTraits::SCRIPT,
            ..request.into()
        };
        let (output, _decision) = Output::for_gate(event, CancellationToken::new());
        self.send(output).await;
    }

    async fn ask_question(&self, call: &ToolCall) -> ToolReturn {
        if !lock(self.state).supports_questions {
            return ToolReturn::error(
                "The client does not answer questions.",
                "Client unsupported",
            );
        }
        let request = ServerRequest::question(&call.id, &call.input["questions"]);
        let result = self.ask_client(request, None).await.unwrap_or_default();
        let answers = result["answers"].as_object().cloned().unwrap_or_default();
        let message = if answers.is_empty() {
            "User dismissed the question without answering."
        } else {
            "User has answered."
        };
        let output = json!({"answers": answers}).to_string();
        ToolReturn::new(false, &output, message, Vec::new())
    }

    fn gate_wants(&self, event: &str) -> bool {
        lock(self.state).events.contains(event)
    }

    async fn ask_gate(&self, event: HookEvent) -> Decision {
        let (output, decision) = Output::for_gate(event, self.requests.token().child_token());
        self.send(output).await;
        decision.await
    }

    async fn ask_client(&self, request: ServerRequest, judged: Option<JudgedCall>) -> RpcResult {
        let request = ClientRequest::new(request, judged);
        let (output, answer) = Output::for_client(request, self.requests.token().child_token());
        self.send(output).await;
        answer.await.result
    }

    async fn emit_result(&self, call: &ToolCall, returned: &ToolReturn) {
        self.emit(RawEvent::tool_result(&call.id, returned)).await;
    }

    async fn emit(&self, event: RawEvent) {
        self.send(Output::Event(event)).await;
    }

    async fn send(&self, output: Output) {
        // If the session has gone, the engine's loop is about to drop this turn.
        _ = self.outputs.send(output).await;
    }
}

/// Even a sleep of no length would wait for the timer's next tick.
async fn pause(milliseconds: u64) {
    if milliseconds > 0 {
        tokio::time::sleep(Duration::from_millis(milliseconds)).await;
    }
}
