//! A conversation as the engine of a session. It runs no process: it follows Kimi's journal, and answers Kimi's hooks.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::conversation::{Conversation, IDLE_POLL};
use super::inbox::{TypedPrompt, Work};
use super::interface::Happening;
use super::permits::{Allowed, Target};
use super::turns::{Phase, Turns};
use super::verdicts::Verdicts;
use crate::call::{Operation, PathContext, ToolCall};
use crate::engine::error::EngineFailure;
use crate::engine::for_gate::HookEvent;
use crate::engine::hook_relay::{RelayAnswer, RelayedHook};
use crate::engine::interface::{Command, Commands, EngineRequest, Output};
use crate::engine::launch::Launch;
use crate::engine::output_sender::OutputSender;
use crate::engine::wire_results::{ExternalTools, initialize_result};
use crate::os::threads::lock;
use crate::policy::{Decision, Occasion, Veto};
use crate::runlog::entry::Entry;
use crate::wire::hook::{EVENTS, PRE_TOOL_USE, STOP, USER_PROMPT_SUBMIT, is_gate_event};
use crate::wire::message::{RpcError, status};
use crate::wire::raw_event::RawEvent;
use crate::wire::user_input::UserInput;

const BUSY_POLL: Duration = Duration::from_millis(20);
/// The journal is this far behind Kimi at most, unless the machine is overloaded.
const JOURNAL_LAG: Duration = Duration::from_millis(60);
/// A command or a write with no permit waits this long for the journal to explain it.
const WAIT_FOR_EXPLANATION: Duration = Duration::from_millis(500);
/// This stands for the prompt of a turn that has none.
const BACKGROUND_WORK: &str = "(Kimi goes on with work in the background.)";
const NO_TURN: &str = "wireward has ended this turn.";

/// A reply that cannot be sent here is one for which Kimi has stopped waiting.
struct Driver<'a> {
    kimi: Conversation,
    launch: &'a Launch,
    out: &'a mut OutputSender,
    /// The events that the gate wants, once the session has said.
    events: Option<BTreeSet<String>>,
    turns: Turns,
    verdicts: Verdicts,
    /// The lines that the user has typed for the shell, and that have not reached the shim yet.
    users_commands: Vec<String>,
    /// The hook that holds Kimi back while the session starts a turn.
    prompt_hook: Option<oneshot::Sender<RelayAnswer>>,
    /// This completes if the session does not let that turn begin.
    refusal: Option<oneshot::Receiver<String>>,
    /// Each ends with the call that it has allowed, if it has.
    judging: FuturesUnordered<BoxFuture<'static, Option<Arc<ToolCall>>>>,
}

pub(in crate::engine) async fn run(
    kimi: Conversation,
    launch: &Launch,
    mut commands: Commands,
    out: &mut OutputSender,
) -> Result<(), EngineFailure> {
    let mut driver = Driver {
        kimi,
        launch,
        out,
        events: None,
        turns: Turns::default(),
        verdicts: Verdicts::default(),
        users_commands: Vec::new(),
        prompt_hook: None,
        refusal: None,
        judging: FuturesUnordered::new(),
    };
    let mut has_kimi_left = false;
    loop {
        if driver.events.is_some() {
            driver.advance(has_kimi_left)?;
        }
        let has_backlog = driver.out.has_backlog();
        let is_idle = driver.turns.current.is_none() && driver.kimi.waiting.is_empty();
        tokio::select! {
            biased;
            command = commands.recv() => match command {
                Some(command) => driver.obey(command),
                None => return Ok(()),
            },
            Some(reason) = async { Some(driver.refusal.as_mut()?.await) } => driver.refuse_turn(reason.unwrap_or(NO_TURN.into())),
            Some(allowed) = driver.judging.next() => {
                allowed.into_iter().for_each(|call| driver.verdicts.allow(call));
                driver.turns.note_activity(Instant::now());
            }
            () = driver.out.drain(), if has_backlog => {}
            work = driver.kimi.inbox.recv(), if !has_kimi_left => match work {
                Some(work) => driver.kimi.waiting.push_back((work, Instant::now())),
                None => has_kimi_left = true,
            },
            () = sleep(if is_idle { IDLE_POLL } else { BUSY_POLL }) => {}
        }
    }
}

impl Driver<'_> {
    fn obey(&mut self, command: Command) {
        match command {
            Command::Request(ticket, EngineRequest::Initialize(handshake)) => {
                self.events = Some(handshake.events);
                self.out.reply(
                    ticket,
                    Ok(initialize_result(&ExternalTools::default(), &EVENTS)),
                );
            }
            Command::Request(ticket, EngineRequest::Prompt(prompt)) => {
                self.refusal = None;
                self.turns.set_phase(Phase::Running(ticket), Instant::now());
                if let Some(hook) = self.prompt_hook.take() {
                    _ = hook.send(
                        prompt
                            .input
                            .additions()
                            .map_or(RelayAnswer::Allow, |message| RelayAnswer::AllowAndTell {
                                message,
                            }),
                    );
                }
            }
            Command::Request(ticket, _) => {
                self.out.reply(
                    ticket,
                    Err(RpcError::new(
                        RpcError::UNSUPPORTED,
                        "Only the user can do that in Kimi's own interface.",
                    )),
                );
            }
            // Nothing can interrupt Kimi from here, so the rest of its turn is blocked.
            Command::Cancel => {
                if let Some(&Phase::Running(ticket)) = self.turns.phase() {
                    self.out.reply(ticket, status("cancelled"));
                    self.refuse_turn(NO_TURN.into());
                }
            }
            Command::Editor(_) => {}
        }
    }

    /// Does all that need not wait. The journal comes first, as it tells which turn a hook belongs to.
    fn advance(&mut self, has_kimi_left: bool) -> Result<(), EngineFailure> {
        if !self.out.has_backlog() || has_kimi_left {
            self.kimi.unread.extend(self.kimi.journal.read_new());
        }
        while !self.is_starting()
            && let Some(happening) = self.kimi.unread.pop_front()
        {
            self.follow(happening)?;
        }
        for (work, since) in std::mem::take(&mut self.kimi.waiting) {
            let unfinished = if self.is_starting() {
                Some(work)
            } else {
                self.serve(work, since.elapsed())?
            };
            self.kimi
                .waiting
                .extend(unfinished.map(|work| (work, since)));
        }
        let is_quiet = self.judging.is_empty()
            && self.kimi.waiting.is_empty()
            && !self.kimi.journal.has_running_subagents();
        if has_kimi_left && !self.is_starting() {
            self.end_turn();
            self.kimi.prompts = None;
        } else if is_quiet && self.turns.is_over(Instant::now()) {
            self.end_turn();
            let mut permits = lock(&self.kimi.shared.permits);
            self.verdicts
                .end_turn()
                .for_each(|call| permits.withdraw(call, true));
        }
        Ok(())
    }

    fn is_starting(&self) -> bool {
        self.turns.phase() == Some(&Phase::Starting)
    }

    fn follow(&mut self, happening: Happening) -> Result<(), EngineFailure> {
        match happening {
            Happening::TurnBegan(prompt) if !self.turns.expects_beginning() => {
                self.start_turn(prompt.clone(), None);
                self.kimi.unread.push_front(Happening::TurnBegan(prompt));
            }
            Happening::TurnBegan(prompt) => {
                self.turns.journal_began();
                self.log(RawEvent::turn_begin(&UserInput::from_text(prompt)));
            }
            Happening::TurnEnded(result) => {
                self.turns.journal_ended(result);
                self.log(RawEvent::turn_end());
            }
            Happening::Called(call) => self.verdicts.called(call),
            Happening::Finished {
                call,
                has_succeeded,
            } => {
                if has_succeeded && !self.verdicts.has_allowed(&call) {
                    return Err(unjudged(&call));
                }
                self.verdicts.finished(&call);
                lock(&self.kimi.shared.permits).withdraw(&call, has_succeeded);
            }
            Happening::UsersCommand(line) => self.users_commands.push(line),
            Happening::AnswerCut => self.out.push(Output::Record(Entry::AnswerCut.into())),
            Happening::Event(event) => self.log(event),
        }
        Ok(())
    }

    fn log(&mut self, event: RawEvent) {
        if !self.turns.is_echo_of_refusal() {
            self.out.event(event);
        }
    }

    /// Gives the work back if it must wait.
    fn serve(&mut self, work: Work, waited: Duration) -> Result<Option<Work>, EngineFailure> {
        match work {
            Work::Hook(hook) => Ok(self.serve_hook(hook, waited).map(Work::Hook)),
            Work::Unannounced { call, reply } => {
                let typed = self
                    .users_commands
                    .iter()
                    .position(|line| call.command_line() == Some(line));
                let could_be_it = |own: &ToolCall| match own.operation() {
                    Operation::Command { line, .. } => call.command_line() == Some(line),
                    Operation::Write { .. } | Operation::Edit { .. } => {
                        call.command_line().is_none()
                    }
                    _ => false,
                };
                if let Some(position) = typed {
                    self.users_commands.remove(position);
                    self.judge_unannounced(call, Occasion::TypedByUser, reply);
                } else if waited < WAIT_FOR_EXPLANATION {
                    return Ok(Some(Work::Unannounced { call, reply }));
                } else if let Some(call) = self.verdicts.unjudged(could_be_it) {
                    return Err(unjudged(call));
                } else {
                    self.judge_unannounced(call, Occasion::LastChance, reply);
                }
                Ok(None)
            }
        }
    }

    fn serve_hook(&mut self, hook: RelayedHook, waited: Duration) -> Option<RelayedHook> {
        let event = hook.request.event.as_str();
        let is_wanted = is_gate_event(event)
            || self
                .events
                .as_ref()
                .is_some_and(|events| events.contains(event));
        match event {
            _ if !is_wanted => _ = hook.reply.send(RelayAnswer::Allow),
            USER_PROMPT_SUBMIT if !self.turns.is_kimi_working => {
                self.start_turn(hook.request.prompt(), Some(hook.reply))
            }
            // A queued prompt may overtake the end of the turn before it, and a Stop the model's last words.
            USER_PROMPT_SUBMIT | STOP if waited < JOURNAL_LAG => return Some(hook),
            PRE_TOOL_USE if self.turns.current.is_none() => {
                self.start_turn(BACKGROUND_WORK.into(), None);
                return Some(hook);
            }
            _ => self.judge_hook(hook),
        }
        None
    }

    fn start_turn(&mut self, prompt: String, hook: Option<oneshot::Sender<RelayAnswer>>) {
        self.end_turn();
        self.turns
            .start(prompt.clone(), hook.is_some(), Instant::now());
        self.prompt_hook = hook;
        let (refusal, refused) = oneshot::channel();
        self.refusal = Some(refused);
        if let Some(prompts) = &self.kimi.prompts {
            // If the front has gone, the refusal is dropped, which refuses.
            _ = prompts.try_send(TypedPrompt {
                input: UserInput::from_text(prompt),
                refusal,
            });
        }
    }

    fn refuse_turn(&mut self, reason: String) {
        self.refusal = None;
        if let Some(hook) = self.prompt_hook.take() {
            let advice = self.kimi.shared.interface.advice_on_blocked_prompt();
            _ = hook.send(RelayAnswer::Block(
                Vec::from_iter([reason.as_str()].into_iter().chain(advice)).join("\n"),
            ));
        }
        self.turns.set_phase(Phase::Refused(reason), Instant::now());
    }

    fn end_turn(&mut self) {
        if let Some((turn, result)) = self.turns.end()
            && let Phase::Running(ticket) = turn.phase
        {
            if let Some(prompt) = turn.unlogged_prompt {
                self.out
                    .event(RawEvent::turn_begin(&UserInput::from_text(prompt)));
                self.out.event(RawEvent::turn_end());
            }
            self.out.reply(ticket, result);
        }
    }

    fn judge_hook(
        &mut self,
        RelayedHook {
            mut request,
            killed,
            reply,
        }: RelayedHook,
    ) {
        request
            .input_data
            .insert("session_id".into(), self.launch.session.id.as_str().into());
        // Kimi kills the hooks of a turn that has ended, but a hook that only observes may as well finish.
        let withdrawn = if is_gate_event(&request.event) {
            killed
        } else {
            CancellationToken::new()
        };
        let occasion = if self.kimi.shared.has_stopped_asking {
            Occasion::LastChance
        } else {
            Occasion::BeforeEngineAsks
        };
        let mut event = HookEvent::read(request, self.kimi.traits(), occasion);
        let paths = PathContext {
            style: event.engine.path_style,
            work_dir: self.launch.work_dir.clone(),
        };
        let target = event
            .call
            .as_ref()
            .and_then(|call| Target::of(call, &paths));
        if let (Some(_), Some(Phase::Refused(reason))) = (&event.call, self.turns.phase()) {
            event.veto = Some(Veto(reason.clone()));
        }
        let (permits, executor) = (
            self.kimi.shared.permits.clone(),
            self.launch.executor.clone(),
        );
        let decision = self.ask_gate(event, withdrawn);
        let judging = decision.map(move |mut decision| {
            let allowed = decision.permit.as_ref().map(|permit| permit.call().clone());
            if let Some((target, permit)) = target.zip(decision.permit.take()) {
                lock(&permits).add(target, Allowed { permit, executor });
            }
            _ = reply.send(RelayAnswer::from(&decision));
            allowed
        });
        self.judging.push(judging.boxed());
    }

    fn judge_unannounced(
        &mut self,
        call: Arc<ToolCall>,
        occasion: Occasion,
        mut reply: oneshot::Sender<Result<Allowed, String>>,
    ) {
        self.out.event(RawEvent::tool_call(
            &call.id,
            &call.tool,
            &call.input.to_string(),
        ));
        let event = HookEvent::before(
            call,
            &self.launch.hook_context(),
            self.kimi.traits(),
            occasion,
        );
        let withdraw_on_drop = CancellationToken::new().drop_guard();
        let decision = self.ask_gate(event, withdraw_on_drop.token().clone());
        let executor = self.launch.executor.clone();
        let judging = async move {
            let _until_judged = withdraw_on_drop;
            tokio::select! {
                mut decision = decision => {
                    _ = reply.send(decision.permit.take().map(|permit| Allowed { permit, executor }).ok_or_else(|| decision.message()));
                }
                () = reply.closed() => {}
            }
            None
        };
        self.judging.push(judging.boxed());
    }

    fn ask_gate(
        &mut self,
        event: HookEvent,
        withdrawn: CancellationToken,
    ) -> impl Future<Output = Decision> + use<> {
        let (output, decision) = Output::for_gate(event, withdrawn);
        self.out.push(output);
        decision
    }
}

fn unjudged(call: &ToolCall) -> EngineFailure {
    EngineFailure::Unjudged(format!("call {}", call.tool))
}
