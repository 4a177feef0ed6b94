//! The gate takes one event to one decision, for the daemon, `wireward hook` and `wireward check` alike.
//!
//! It gathers the facts, lets [`decide`] weigh them, asks a person if that says so, and logs each step.
//! The order in which the facts count is not here. It is in `policy`.

mod approval_flow;
mod approver;
mod call_matcher;
mod chaos;
mod client_hook;
mod event;
mod held_files;
mod hook_runner;
mod ledger;
mod link;
mod sandbox_facts;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use approval_flow::{Approval, ApprovalFlow};
use approver::Approver;
use call_matcher::CallMatcher;
pub use chaos::ChaosSwitch;
pub(crate) use event::GateEvent;
use hook_runner::HookRunner;
use ledger::{CallState, Ledger, LedgerEntry};
pub(crate) use link::{CallerLink, ClientQuestion, GateMessage};
use sandbox_facts::SandboxFacts;
use tokio::time::Instant;

use crate::approval::Channel;
use crate::call::{
    Operation, PathContext, ToolCall, approval_request, call_shown_in, overlong_path,
    starts_background_agent,
};
use crate::checkpoint::Coverage;
use crate::config::{Config, Home, SandboxMode};
use crate::engine::EngineTraits;
use crate::hooks::plugins::Plugins;
use crate::hooks::{HookKind, HookReport, context_of, verdict_of};
use crate::os::paths::follow_links;
use crate::os::threads::lock;
use crate::policy::{
    Action, ChannelAnswer, Decider, Decision, Facts, Mode, Policy, Ruling, UndoGaps, Verdict, Veto,
    decide,
};
use crate::runlog::entry::{Entry, GateChecked, SandboxRecord};
use crate::sandbox::Sandbox;
use crate::wire::approval::{ApprovalChoice, ApprovalResponse};
use crate::wire::hook::{
    HookContext, HookRequest, PERMISSION_REQUEST, PRE_TOOL_USE, SESSION_END, SESSION_START,
    USER_PROMPT_SUBMIT, is_gate_event,
};
use crate::wire::initialize::HookSubscription;
use crate::wire::message::RpcResult;
use crate::wire::server_request::ServerRequest;

/// A call that waits for a person is rejected this long before the engine would stop waiting.
const DEADLINE_MARGIN: Duration = Duration::from_secs(5);
/// wireward fires these events itself, so the engine need not send them.
const OWN_EVENTS: [&str; 4] = [
    USER_PROMPT_SUBMIT,
    SESSION_START,
    SESSION_END,
    PERMISSION_REQUEST,
];
const BACKGROUND_AGENT_VETO: &str = "A background subagent would run without this session's guards. \
    Run it in the foreground: call Agent again without run_in_background.";

/// What a session adds to the config. The default suits a gate that no daemon runs.
#[derive(Default)]
pub(crate) struct GateOptions {
    /// With `None`, approvals go to the client.
    pub channel: Option<Arc<dyn Channel>>,
    pub chaos: ChaosSwitch,
    /// Whether chaos mode may be switched off in mid-run, so that the engine must go on asking.
    pub is_chaos_switchable: bool,
    /// Whether the engine may have stopped asking for approvals.
    pub engine_might_auto_approve: bool,
    pub session_approvals: BTreeSet<String>,
    /// The real paths of the folders given with `--add-dir`.
    pub added_folders: Vec<PathBuf>,
    pub sandbox: Option<Arc<Sandbox>>,
    /// What the running turn's checkpoint lacks, if checkpoints are taken.
    pub coverage: Option<Arc<Coverage>>,
    /// What stands in for `coverage` where no turn runs.
    pub expected_gaps: Option<Arc<dyn UndoGaps>>,
    pub max_calls: Option<u64>,
    /// Whether there is no person behind the client.
    pub is_unattended: bool,
}

pub(crate) struct Gate {
    pub context: HookContext,
    pub chaos: ChaosSwitch,
    pub is_chaos_switchable: bool,
    is_auto_mode: std::sync::atomic::AtomicBool,
    /// Whether every call that is not a read is approved or rejected at PreToolUse, without waiting for
    /// the engine to ask.
    approves_at_hook: bool,
    /// Whether something other than a person may reject a call. The approval is then got at PreToolUse too,
    /// because an engine that has asked for it would tell the model that the user has rejected the call.
    may_reject_without_person: bool,
    max_calls: Option<u64>,
    call_count: AtomicU64,
    pub config_fingerprint: String,
    hooks: HookRunner,
    matcher: CallMatcher,
    sandbox: Option<SandboxFacts>,
    coverage: Option<Arc<Coverage>>,
    approver: Approver,
    ledger: Mutex<Ledger>,
}

/// What the hooks and the rules make of an event, before anyone is asked.
pub(crate) struct Examination {
    pub facts: Facts,
    pub reports: Vec<HookReport>,
}

impl Gate {
    /// `work_dir` must be canonical.
    pub fn new(
        config: Config,
        home: &Home,
        work_dir: &Path,
        session_id: &str,
        options: GateOptions,
    ) -> Self {
        let gaps = options
            .coverage
            .clone()
            .map(|coverage| coverage as Arc<dyn UndoGaps>);
        let policy = Policy::of(&config, home).with_undo_gaps(gaps.or(options.expected_gaps));
        let mut added_folders = options.added_folders;
        // The policy need not ask about a folder that the user has made writable for commands.
        if config.sandbox.mode != SandboxMode::Off {
            added_folders.extend(
                config
                    .sandbox
                    .folders_outside(&config.root)
                    .iter()
                    .filter_map(|folder| follow_links(folder)),
            );
        }
        Self {
            context: HookContext {
                session_id: session_id.into(),
                cwd: work_dir.to_string_lossy().into_owned(),
            },
            may_reject_without_person: (options.is_unattended
                || config.approvals.timeout.is_some()
                || config
                    .hooks
                    .iter()
                    .any(|hook| hook.event == PERMISSION_REQUEST))
                && !options.chaos.is_on(),
            max_calls: options.max_calls,
            call_count: AtomicU64::new(0),
            config_fingerprint: config.fingerprint.clone(),
            chaos: options.chaos,
            is_auto_mode: false.into(),
            is_chaos_switchable: options.is_chaos_switchable,
            approves_at_hook: options.engine_might_auto_approve || options.channel.is_some(),
            matcher: CallMatcher::new(policy, &config.root, work_dir, added_folders),
            sandbox: options.sandbox.map(SandboxFacts::new),
            coverage: options.coverage,
            approver: Approver::new(
                &config.approvals,
                options.channel,
                options.session_approvals,
                options.is_unattended,
            ),
            hooks: HookRunner::new(config, home, session_id, work_dir),
            ledger: Mutex::default(),
        }
    }

    pub fn set_mode(&self, mode: Mode) {
        self.chaos.set(mode == Mode::Chaos);
        self.is_auto_mode
            .store(mode == Mode::Auto, Ordering::Relaxed);
    }

    pub fn plugins(&self) -> &Plugins {
        &self.hooks.plugins
    }

    pub fn paths(&self, engine: EngineTraits) -> PathContext {
        self.matcher.paths(engine)
    }

    pub fn explain(&self, call: &ToolCall, engine: EngineTraits) -> Vec<(String, Ruling)> {
        self.matcher.explain(call, engine)
    }

    /// Says why every gate blocks just now, if the config is broken, untrusted or changed.
    pub fn config_veto(&self) -> Option<Veto> {
        self.hooks.config_veto()
    }

    pub fn subscribe(&self, subscriptions: &[HookSubscription]) {
        self.hooks.subscribe(subscriptions);
    }

    pub fn set_engine_session_id(&self, id: String) {
        *lock(&self.hooks.engine_session_id) = Some(id);
    }

    pub fn hook_counts(&self) -> BTreeMap<String, u64> {
        self.hooks.counts()
    }

    pub fn approve_for_session(&self, key: String) {
        self.approver.approve_for_session(key);
    }

    /// Whether anything may stop a tool call that the engine would let through.
    pub fn may_block_calls(&self) -> bool {
        self.approves_at_hook
            || self.is_chaos_switchable
            || self.sandbox.is_some()
            || self.max_calls.is_some()
            || !self.plugins().is_empty()
            || self.matcher.has_restricting_rules()
            || self.hook_counts().contains_key(PRE_TOOL_USE)
    }

    /// Whether the gate must see every call before it runs.
    fn wants_calls(&self) -> bool {
        self.may_block_calls()
            || self.may_reject_without_person
            || self.matcher.has_rules()
            || self.coverage.is_some()
            || self.hooks.has_pinned_files()
            || self.hook_counts().contains_key(PERMISSION_REQUEST)
    }

    /// Lists the events that the engine must bring to the gate.
    pub fn engine_events(&self) -> BTreeSet<String> {
        let mut events: BTreeSet<_> = self.hook_counts().into_keys().collect();
        events.retain(|event| !OWN_EVENTS.contains(&event.as_str()));
        if self.wants_calls() {
            events.insert(PRE_TOOL_USE.into());
        }
        events
    }

    pub fn has_open_calls(&self) -> bool {
        !lock(&self.ledger).is_empty()
    }

    pub fn call_finished(&self, call_id: &str) {
        lock(&self.ledger).forget(call_id);
    }

    pub fn turn_finished(&self) {
        lock(&self.ledger).forget_blocked();
    }

    /// Takes an event through the whole gate. The decision is an allow or a block.
    pub async fn judge(&self, mut event: GateEvent, link: &CallerLink) -> Decision {
        if event.request.event == PRE_TOOL_USE
            && link.can_ask_client
            && let Some(limit) = self.max_calls
            && self.call_count.fetch_add(1, Ordering::Relaxed) >= limit
        {
            event.veto = Some(Veto(format!(
                "This run has used up its tool calls: --max-calls is {limit}."
            )));
        }
        let deadline = event
            .engine
            .decision_timeout
            .map(|limit| Instant::now() + limit.saturating_sub(DEADLINE_MARGIN));
        let Examination { mut facts, reports } = self.examine(&mut event, link).await;
        if event.request.event != PRE_TOOL_USE {
            // Whoever starts a turn must learn at once that it has no sandbox.
            if let Some(sandbox) = &self.sandbox
                && event.request.event == USER_PROMPT_SUBMIT
            {
                sandbox.is_working(link).await;
            }
            facts.channel = Some(ChannelAnswer::NotACall);
            return Decision {
                context: context_of(&reports),
                ..decide(&facts)
            };
        }

        if let Some(record) = self
            .add_sandbox(
                &mut facts,
                || ToolCall::from_hook(&event.request),
                event.engine,
                link,
            )
            .await
        {
            link.record(Entry::Sandbox(record)).await;
        }
        let preliminary = decide(&facts);
        // With no client, no engine will ask about this call later, so there is nothing to remember.
        if preliminary.allows() && !link.can_ask_client {
            return preliminary;
        }
        let call = ToolCall::from_hook(&event.request);
        let would_be_asked_about = self.may_reject_without_person
            && event.engine.asks_after_hook
            && matches!(
                call.operation(),
                Operation::Command { .. } | Operation::Write { .. } | Operation::Edit { .. }
            );
        facts.needs_approval = (event.needs_approval && !self.is_auto_mode.load(Ordering::Relaxed))
            || would_be_asked_about
            || (self.approves_at_hook && !call.only_reads());
        let uses_approval_flow = match preliminary.action {
            Action::Allow => facts.needs_approval,
            Action::Ask => true,
            // A hook's block is in the log already. A rule's is logged as a rejected approval.
            Action::Block => preliminary.by == Decider::Rule,
        };
        let decision = if uses_approval_flow {
            let request = approval_request(&call, &self.paths(event.engine));
            let approval = Approval {
                call: &call,
                facts,
                request,
                engine_sends_response: false,
                deadline,
            };
            // The future is boxed, because every decision would otherwise carry the size of this rare one.
            Box::pin(self.approval_flow(event.engine, link).run(approval))
                .await
                .decision
        } else {
            preliminary
        };

        if let Some(coverage) = self.coverage.as_ref().filter(|_| decision.allows()) {
            link.unless_withdrawn(held_files::make_way_for(
                &call,
                self.paths(event.engine),
                coverage,
            ))
            .await;
        }
        if link.can_ask_client {
            let state = if !decision.allows() {
                CallState::Blocked {
                    reason: decision.message(),
                }
            } else if uses_approval_flow {
                CallState::Approved
            } else {
                CallState::PassedHooks
            };
            lock(&self.ledger).add(call, state);
        }
        decision
    }

    /// Answers an engine's ApprovalRequest. One call asks once, and a call that was blocked stays blocked.
    pub async fn answer_approval_request(
        &self,
        request: ServerRequest,
        engine: EngineTraits,
        engine_sends_response: bool,
        link: &CallerLink,
    ) -> RpcResult {
        let shown = call_shown_in(&request.approval_subject());
        let entry = lock(&self.ledger).find(&shown);
        let mut facts = Facts::of_hooks(None, Verdict::Allow(String::new()));
        let call = match entry {
            Some(LedgerEntry {
                state: CallState::Approved,
                ..
            }) => {
                return ApprovalResponse::new(&request.id, ApprovalChoice::Approve, "").to_answer();
            }
            Some(LedgerEntry {
                call,
                state: CallState::Blocked { reason },
            }) => {
                facts.hooks = Verdict::Block(reason);
                call
            }
            Some(LedgerEntry {
                call,
                state: CallState::PassedHooks,
            }) => {
                self.add_ruling(&mut facts, || call.clone(), engine, link)
                    .await;
                call
            }
            None => {
                // If the call has slipped past PreToolUse, it is examined now, on what the request shows of it.
                if self.wants_calls() {
                    let mut event =
                        GateEvent::new(shown.to_hook(PRE_TOOL_USE, &self.context), engine);
                    facts = self.examine(&mut event, link).await.facts;
                }
                shown
            }
        };
        self.add_sandbox(&mut facts, || call.clone(), engine, link)
            .await;
        facts.needs_approval = true;
        let approval = Approval {
            call: &call,
            facts,
            request,
            engine_sends_response,
            deadline: None,
        };
        self.approval_flow(engine, link)
            .run(approval)
            .await
            .for_engine
    }

    /// Runs the hooks and matches the rules. Nobody is asked for an approval.
    pub async fn examine(&self, event: &mut GateEvent, link: &CallerLink) -> Examination {
        let is_call = event.request.event == PRE_TOOL_USE;
        if is_call && event.veto.is_none() {
            event.veto = self.call_veto(event);
        }
        let request = &event.request;
        let results = self.hooks.run(event, link).await;
        let mut facts = Facts::of_hooks(results.veto, results.verdict);
        if is_call && facts.veto.is_none() {
            self.add_ruling(
                &mut facts,
                || ToolCall::from_hook(request),
                event.engine,
                link,
            )
            .await;
        }
        let examination = Examination {
            facts,
            reports: results.reports,
        };
        if is_gate_event(&request.event) && !link.is_withdrawn() {
            link.record(checked_entry(request, &examination, results.is_logged))
                .await;
        }
        examination
    }

    /// Says why a call must be refused before any hook or rule sees it, if it must.
    fn call_veto(&self, event: &GateEvent) -> Option<Veto> {
        let would_escape_hooks =
            !event.engine.hooks_reach_background_agents && starts_background_agent(&event.request);
        if would_escape_hooks && self.may_block_calls() {
            return Some(Veto(BACKGROUND_AGENT_VETO.into()));
        }
        overlong_path(&event.request).map(Veto)
    }

    /// `call` is a function, because most sessions have no rules and need not copy the call's arguments.
    async fn add_ruling(
        &self,
        facts: &mut Facts,
        call: impl FnOnce() -> ToolCall,
        engine: EngineTraits,
        link: &CallerLink,
    ) {
        if self.matcher.has_rules() {
            match self.matcher.judge(call(), engine, link).await {
                Ok(ruling) => facts.rules = ruling,
                Err(veto) => facts.veto = Some(veto),
            }
        }
    }

    /// This is not part of [`Self::examine`], so that a logged verdict does not depend on the machine.
    pub async fn add_sandbox(
        &self,
        facts: &mut Facts,
        call: impl FnOnce() -> ToolCall,
        engine: EngineTraits,
        link: &CallerLink,
    ) -> Option<SandboxRecord> {
        let sandbox = self.sandbox.as_ref().filter(|_| engine.can_be_confined)?;
        sandbox
            .add_to(facts, call(), self.paths(engine), link)
            .await
    }

    fn approval_flow<'a>(&'a self, engine: EngineTraits, link: &'a CallerLink) -> ApprovalFlow<'a> {
        ApprovalFlow {
            context: &self.context,
            hooks: &self.hooks,
            matcher: &self.matcher,
            approver: &self.approver,
            is_chaos_on: self.chaos.is_on(),
            may_block_calls: self.may_block_calls(),
            engine,
            link,
        }
    }
}

/// Makes the record that `check --against` compares with. That command cannot ask a client's hooks
/// again, so their part is left out.
fn checked_entry<'a>(
    request: &'a HookRequest,
    examination: &Examination,
    is_request_logged: bool,
) -> Entry<'a> {
    let is_clients = |report: &HookReport| report.kind == HookKind::Client;
    let mut facts = Cow::Borrowed(&examination.facts);
    if examination.reports.iter().any(is_clients) {
        let mut reports = examination.reports.clone();
        reports.retain(|report| !is_clients(report));
        facts.to_mut().hooks = verdict_of(&request.event, &reports);
    }
    let decision = decide(&facts);
    let mut checked = GateChecked {
        request_id: request.id.clone(),
        event: request.event.clone(),
        verdict: decision.check_result(),
        by: Some(decision.checked_by()),
        reason: decision.reason,
        target: None,
        input_data: None,
    };
    if !is_request_logged {
        checked.target = Some(request.target.clone());
        checked.input_data = Some(Cow::Borrowed(&request.input_data));
    }
    Entry::GateChecked(checked)
}
