//! The figures of a log: each hook's runs and times, the approvals, and the tokens.

use std::collections::BTreeMap;

use serde::Serialize;

use super::entry::{
    ApprovalDecided, ApprovalOutcome, Entry, HookResolved, HookRunOutcome, PluginRecord,
};
use super::reader::Record;
use super::runs::RunTracker;
use crate::wire::event_view::{AgentEvent, EventView, is_content_part};
use crate::wire::hook::{HookAction, PRE_TOOL_USE, USER_PROMPT_SUBMIT, is_gate_event};

#[derive(Debug, Default, Serialize)]
pub(crate) struct Stats {
    pub records: u64,
    pub damaged_lines: u64,
    pub turns: u64,
    pub tool_calls: u64,
    /// The calls and prompts that a hook or a `deny` rule stopped.
    pub blocked: u64,
    pub approved: u64,
    pub rejected: u64,
    pub plugin_events_dropped: u64,
    pub tokens: Tokens,
    pub hooks: HookStats,
    #[serde(skip)]
    runs: RunTracker,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Tokens {
    pub input: u64,
    pub input_cached: u64,
    pub output: u64,
}

impl Stats {
    pub fn add(&mut self, record: &Record) {
        self.records += 1;
        let Some(entry) = Entry::decode(record) else {
            return;
        };
        let is_from_daemon = self.runs.is_from_daemon(record, &entry);
        match entry {
            Entry::WireEvent(params) if !is_content_part(params) => {
                self.add_event(AgentEvent::parse(params))
            }
            Entry::HookTriggered(triggered) if !is_from_daemon => match triggered.event.as_str() {
                USER_PROMPT_SUBMIT => self.turns += 1,
                PRE_TOOL_USE => self.tool_calls += 1,
                _ => {}
            },
            Entry::HookResolved(resolved) => self.add_hook_runs(resolved),
            Entry::ApprovalDecided(decided) => match decided.outcome {
                ApprovalOutcome::Approve => self.approved += 1,
                ApprovalOutcome::Reject if decided.by == ApprovalDecided::BY_RULE => {
                    self.blocked += 1
                }
                ApprovalOutcome::Reject => self.rejected += 1,
            },
            Entry::Plugin(record) => self.add_plugin_record(record),
            _ => {}
        }
    }

    fn add_event(&mut self, AgentEvent { subagent, event }: AgentEvent) {
        match event {
            EventView::TurnBegin(_) if subagent.is_none() => self.turns += 1,
            EventView::ToolCall { .. } => self.tool_calls += 1,
            EventView::StatusUpdate(step) => {
                let tokens = &mut self.tokens;
                tokens.input = tokens.input.saturating_add(step.input());
                tokens.input_cached = tokens.input_cached.saturating_add(step.input_cache_read);
                tokens.output = tokens.output.saturating_add(step.output);
            }
            _ => {}
        }
    }

    fn add_hook_runs(&mut self, resolved: HookResolved) {
        if resolved.action == HookAction::Block && is_gate_event(&resolved.event) {
            self.blocked += 1;
        }
        for run in resolved.hooks {
            let hook = HookKey {
                event: resolved.event.clone(),
                kind: run.kind,
                name: run.name,
            };
            self.hooks.add(hook, run.outcome, run.duration_ms);
        }
    }

    fn add_plugin_record(&mut self, record: PluginRecord) {
        match record {
            PluginRecord::Call {
                extension,
                export,
                duration_ms,
                error,
            } => {
                let outcome = if error.is_some() {
                    HookRunOutcome::Failed
                } else {
                    HookRunOutcome::Allowed
                };
                self.hooks.add(
                    HookKey {
                        event: export,
                        kind: "plugin".into(),
                        name: extension,
                    },
                    outcome,
                    duration_ms,
                );
            }
            PluginRecord::EventsDropped { dropped, .. } => {
                self.plugin_events_dropped = self.plugin_events_dropped.saturating_add(dropped);
            }
            _ => {}
        }
    }
}

/// The runs of each hook.
#[derive(Debug, Default)]
pub(crate) struct HookStats(BTreeMap<HookKey, HookRuns>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct HookKey {
    event: String,
    kind: String,
    name: String,
}

#[derive(Debug, Default)]
struct HookRuns {
    count: u64,
    refusals: u64,
    failures: u64,
    /// How often each time was seen, in microseconds. Times are cut to three digits, so that memory does
    /// not grow with the number of runs.
    histogram: BTreeMap<u64, u64>,
}

#[derive(Debug, Serialize)]
pub(crate) struct HookRow<'a> {
    pub event: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
    pub runs: u64,
    pub refusals: u64,
    pub failures: u64,
    pub p50_ms: f64,
    pub p95_ms: f64,
}

impl HookStats {
    fn add(&mut self, hook: HookKey, outcome: HookRunOutcome, duration_ms: f64) {
        let runs = self.0.entry(hook).or_default();
        runs.count += 1;
        match outcome {
            HookRunOutcome::Refused => runs.refusals += 1,
            HookRunOutcome::Failed => runs.failures += 1,
            HookRunOutcome::Allowed | HookRunOutcome::Ask => {}
        }
        let micros = (duration_ms * 1000.0).round() as u64;
        let bucket_width = 10u64.pow(micros.max(1).ilog10().saturating_sub(2));
        *runs
            .histogram
            .entry(micros - micros % bucket_width)
            .or_default() += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn rows(&self) -> impl Iterator<Item = HookRow<'_>> {
        self.0.iter().map(|(hook, runs)| HookRow {
            event: &hook.event,
            kind: &hook.kind,
            name: &hook.name,
            runs: runs.count,
            refusals: runs.refusals,
            failures: runs.failures,
            p50_ms: runs.percentile_ms(50),
            p95_ms: runs.percentile_ms(95),
        })
    }
}

impl Serialize for HookStats {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.rows())
    }
}

impl HookRuns {
    fn percentile_ms(&self, percent: u64) -> f64 {
        let rank = (self.count * percent).div_ceil(100);
        let mut seen = 0;
        for (micros, count) in &self.histogram {
            seen += count;
            if seen >= rank {
                return *micros as f64 / 1000.0;
            }
        }
        0.0
    }
}
