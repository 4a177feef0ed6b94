//! Running every kind of hook on one event at once: commands, plugins and the client's own.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::future::{join_all, join3};

use super::client_hook::{ClientHook, SelectedClientHook};
use super::link::{CallerLink, GateMessage, WITHDRAWN};
use super::snapshot::ConfigSnapshot;
use crate::call::PathContext;
use crate::engine::HookEvent;
use crate::hooks::plugins::{Export, Plugins};
use crate::hooks::{HookEnvironment, HookKind, HookReport, Selected, verdict_of};
use crate::os::threads::lock;
use crate::policy::{Verdict, Veto};
use crate::runlog::entry::{Entry, HookResolved, HookTriggered};
use crate::text::{clip, one_line};
use crate::wire::hook::{
    EVENTS, HookAction, HookRequest, POST_TOOL_USE, POST_TOOL_USE_FAILURE, PRE_TOOL_USE,
    is_gate_event,
};
use crate::wire::initialize::HookSubscription;
use crate::wire::raw_event::RawEvent;

pub(crate) struct HookRunner {
    /// A newly trusted config replaces both.
    configured: Mutex<(Arc<ConfigSnapshot>, Arc<Plugins>)>,
    client_hooks: Mutex<Vec<ClientHook>>,
    session_id: String,
    work_dir: PathBuf,
    /// The engine's own id for the session, if that is not the client's.
    pub engine_session_id: Mutex<Option<String>>,
}

/// What came of running an event's hooks.
pub(super) struct HookResults {
    pub veto: Option<Veto>,
    pub verdict: Verdict,
    pub reports: Vec<HookReport>,
    /// Whether the event has a `hook_triggered` record.
    pub is_logged: bool,
}

/// The hooks that one event selects.
#[derive(Default)]
struct Selection<'a> {
    commands: Vec<Selected<'a>>,
    client_hooks: Vec<SelectedClientHook>,
    plugin_count: usize,
}

impl HookRunner {
    pub fn new(config: Arc<ConfigSnapshot>, session_id: &str, work_dir: &Path) -> Self {
        Self {
            configured: with_plugins(config).into(),
            client_hooks: Mutex::default(),
            session_id: session_id.to_owned(),
            work_dir: work_dir.to_owned(),
            engine_session_id: Mutex::default(),
        }
    }

    pub fn config(&self) -> Arc<ConfigSnapshot> {
        lock(&self.configured).0.clone()
    }

    pub fn plugins(&self) -> Arc<Plugins> {
        lock(&self.configured).1.clone()
    }

    pub(super) fn set_config(&self, config: Arc<ConfigSnapshot>) {
        let new = with_plugins(config);
        *lock(&self.configured) = new;
    }

    /// Adds the client's subscriptions. One that has the id and the event of an earlier one replaces it.
    pub fn subscribe(&self, subscriptions: &[HookSubscription]) {
        let is_replaced = |old: &HookSubscription| {
            subscriptions
                .iter()
                .any(|new| new.id == old.id && new.event == old.event)
        };
        let mut hooks = lock(&self.client_hooks);
        hooks.retain(|hook| !is_replaced(&hook.subscription));
        for subscription in subscriptions {
            if EVENTS.contains(&subscription.event.as_str()) {
                hooks.push(ClientHook::new(subscription.clone()));
            }
        }
    }

    /// Counts, for each event, the config's hooks and the client's.
    pub fn counts(&self) -> BTreeMap<String, u64> {
        let client_hooks = lock(&self.client_hooks);
        let config = self.config();
        let subscriptions = config.hooks.subscriptions();
        let of_config = subscriptions.iter().map(|hook| &hook.event);
        let of_client = client_hooks.iter().map(|hook| &hook.subscription.event);
        let mut counts = BTreeMap::new();
        for event in of_config.chain(of_client) {
            *counts.entry(event.clone()).or_default() += 1;
        }
        counts
    }

    /// Runs the event's hooks, logs them, and tells the client of them. No hook runs under a veto.
    pub(super) async fn run(&self, event: &HookEvent, link: &CallerLink) -> HookResults {
        let start = Instant::now();
        let request = &event.request;
        let is_gate_event = is_gate_event(&request.event);
        let config = self.config();
        let config_veto = config.veto();
        let is_project_usable = config_veto.is_none();
        let mut veto = event.veto.clone();
        if is_gate_event && !is_project_usable {
            veto = config_veto;
        }

        let mut selection = Selection::default();
        if veto.is_none() {
            let selecting = self.select(&config, request, is_project_usable, link.can_ask_client);
            selection = link.unless_withdrawn(selecting).await.unwrap_or_default();
        }
        let runs_commands = !selection.commands.is_empty();
        let hook_count = selection.commands.len()
            + selection.client_hooks.len()
            + selection.plugin_count
            + event.engine_hooks;
        let is_blocked_anyway = veto.is_some() || (is_gate_event && link.is_withdrawn());
        if hook_count == 0 && !is_blocked_anyway && !event.is_always_logged {
            return HookResults {
                veto,
                verdict: verdict_of(&request.event, &[]),
                reports: Vec::new(),
                is_logged: false,
            };
        }

        let reports = self
            .run_selected(&config, event, selection, hook_count, link)
            .await;
        warn_of_ignored_failures(&request.event, &reports);
        // Trust is checked again, because a call beside this one may have rewritten a script just before it ran.
        if is_gate_event && runs_commands {
            veto = config.veto();
        }
        let verdict = if !link.is_withdrawn() {
            verdict_of(&request.event, &reports)
        } else if is_gate_event {
            Verdict::Block(WITHDRAWN.into())
        } else {
            Verdict::Allow(WITHDRAWN.into())
        };
        let results = HookResults {
            veto,
            verdict,
            reports,
            is_logged: true,
        };
        report_end(event, &results, hook_count, start, link).await;
        results
    }

    async fn select<'a>(
        &self,
        config: &'a ConfigSnapshot,
        request: &HookRequest,
        is_project_usable: bool,
        can_ask_client: bool,
    ) -> Selection<'a> {
        let mut selection = Selection {
            commands: config.hooks.select(request).await,
            ..Selection::default()
        };
        if !is_project_usable {
            selection.commands.retain(Selected::needs_no_trust);
        }
        if can_ask_client {
            for hook in self.client_hooks_for(&request.event) {
                selection.client_hooks.extend(hook.select(request).await);
            }
        }
        if request.event == PRE_TOOL_USE && self.plugins().must_see_calls() {
            selection.plugin_count = self.plugins().len();
        }
        selection
    }

    fn client_hooks_for(&self, event: &str) -> Vec<ClientHook> {
        let hooks = lock(&self.client_hooks);
        let is_for_event = |hook: &&ClientHook| hook.subscription.event == event;
        hooks.iter().filter(is_for_event).cloned().collect()
    }

    /// Returns the reports in the order of commands, plugins and the client's hooks.
    async fn run_selected(
        &self,
        config: &ConfigSnapshot,
        event: &HookEvent,
        selection: Selection<'_>,
        hook_count: usize,
        link: &CallerLink,
    ) -> Vec<HookReport> {
        let request = &event.request;
        let engine_session_id = lock(&self.engine_session_id).clone();
        let is_of_this_session = request.session_id() == Some(&self.session_id);
        let environment = HookEnvironment {
            paths: PathContext {
                style: event.engine.path_style,
                work_dir: self.work_dir.clone(),
            },
            engine_session_id: engine_session_id.as_deref().filter(|_| is_of_this_session),
        };
        let hooks = &config.hooks;
        let commands = hooks.run_selected(request, selection.commands, &environment);
        let commands = link.unless_withdrawn(commands);
        let plugins = link.unless_withdrawn(async {
            match &event.call {
                Some(call) if selection.plugin_count > 0 => self.plugins().judge(call).await,
                _ => Vec::new(),
            }
        });
        // The start is logged while the commands already run, and before the client's own hooks are asked.
        let client_hooks = async {
            self.report_start(request, hook_count, link).await;
            let asked = selection
                .client_hooks
                .into_iter()
                .map(|hook| hook.run(request, link));
            link.unless_withdrawn(join_all(asked)).await
        };
        let (commands, plugins, client_hooks) = join3(commands, plugins, client_hooks).await;
        let mut reports = commands.unwrap_or_default();
        reports.extend(plugins.unwrap_or_default());
        reports.extend(client_hooks.unwrap_or_default());
        reports
    }

    async fn report_start(&self, request: &HookRequest, hook_count: usize, link: &CallerLink) {
        // The log must keep no tool output that a plugin would have rewritten.
        let has_tool_output = matches!(
            request.event.as_str(),
            POST_TOOL_USE | POST_TOOL_USE_FAILURE
        );
        let input_data = if has_tool_output && self.plugins().may_export(Export::ToolResult) {
            Cow::Owned(request.input_without_tool_output())
        } else {
            Cow::Borrowed(&request.input_data)
        };
        let triggered = HookTriggered {
            event: request.event.clone(),
            target: request.target.clone(),
            hook_count,
            request_id: request.id.clone(),
            subscription_id: request.subscription_id.clone(),
            input_data,
        };
        link.record(Entry::HookTriggered(triggered)).await;
        if link.can_ask_client && hook_count > 0 {
            let event = RawEvent::hook_triggered(&request.event, &request.target, hook_count);
            link.send(GateMessage::SendEvent(event)).await;
        }
    }
}

fn with_plugins(config: Arc<ConfigSnapshot>) -> (Arc<ConfigSnapshot>, Arc<Plugins>) {
    let plugins = Plugins::start(
        &config.plugins,
        &config.home.cache(),
        &config.approvals.secret_env(),
    );
    (config, plugins.into())
}

async fn report_end(
    event: &HookEvent,
    results: &HookResults,
    hook_count: usize,
    start: Instant,
    link: &CallerLink,
) {
    let request = &event.request;
    let duration_ms = start.elapsed().as_millis() as u64;
    let (action, reason) = match (&results.veto, &results.verdict) {
        (Some(Veto(reason)), _) | (None, Verdict::Block(reason)) => (HookAction::Block, reason),
        (None, Verdict::Allow(reason) | Verdict::Ask(reason)) => (HookAction::Allow, reason),
    };
    let resolved = HookResolved {
        event: request.event.clone(),
        target: request.target.clone(),
        action,
        reason: reason.clone(),
        duration_ms,
        request_id: request.id.clone(),
        hooks: results.reports.iter().map(HookReport::to_record).collect(),
    };
    link.record(Entry::HookResolved(resolved)).await;

    let is_blocked = action == HookAction::Block;
    let is_left_to_engine = !is_blocked && event.engine_hooks > 0;
    if link.can_ask_client && hook_count > 0 && !is_left_to_engine {
        let shown_reason = if is_blocked { reason } else { "" };
        let (name, target) = (&request.event, &request.target);
        let resolved = RawEvent::hook_resolved(name, target, action, shown_reason, duration_ms);
        link.send(GateMessage::SendEvent(resolved)).await;
    }
}

/// A failure that blocks is seen by everyone. One that does not would otherwise go unnoticed.
fn warn_of_ignored_failures(event: &str, reports: &[HookReport]) {
    for report in reports {
        if report.has_failed() && !report.blocks(event) && report.kind != HookKind::Client {
            tracing::warn!("{event}: {}", one_line(&clip(&report.reason(), 500)));
        }
    }
}
