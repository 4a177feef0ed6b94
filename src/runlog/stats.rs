//! The figures of a log: each hook's runs and times, the approvals, and the tokens.

use std::collections::BTreeMap;

use serde::Serialize;

use super::entry::{Entry, HookResolved, HookRunOutcome, PluginRecord};
use super::reader::Record;
use super::transcript::{ApprovalItem, Item, Settlement, Transcript};

#[derive(Default, Serialize)]
pub(crate) struct Stats {
    pub records: u64,
    pub damaged_lines: u64,
    pub turns: u64,
    pub tool_calls: u64,
    /// The calls and prompts that a hook, a rule or the sandbox stopped.
    pub blocked: u64,
    pub approved: u64,
    pub rejected: u64,
    /// The questions that a person has answered, with a yes or a no. Every other approval was automatic.
    pub answered_by_person: u64,
    pub approved_automatically: u64,
    /// What the sandbox has refused commands and file tools.
    pub refused_by_sandbox: u64,
    pub plugin_events_dropped: u64,
    pub tokens: Tokens,
    pub hooks: HookStats,
    #[serde(skip)]
    transcript: Transcript,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Tokens {
    pub input: u64,
    pub input_cached: u64,
    pub output: u64,
}

impl Stats {
    /// The counts are those of the transcript's items, so that they agree with what `log show` prints.
    /// Returns those items, without the model's text.
    pub fn add(&mut self, record: &Record) -> Vec<Item> {
        self.records += 1;
        let items = self.transcript.read_without_text(record);
        for item in &items {
            self.count(item);
        }
        if Entry::decode_message(record).is_none() {
            match Entry::decode(record) {
                Some(Entry::HookResolved(resolved)) => self.add_hook_runs(resolved),
                Some(Entry::Plugin(record)) => self.add_plugin_record(record),
                _ => {}
            }
        }
        items
    }

    /// This must follow the last record of each log.
    pub fn finish(&mut self) {
        for item in self.transcript.finish() {
            self.count(&item);
        }
    }

    fn count(&mut self, item: &Item) {
        match item {
            Item::Prompt(_) => self.turns += 1,
            Item::Call(_) => self.tool_calls += 1,
            Item::Hook(hook) if hook.stops_something() => self.blocked += 1,
            Item::Approval(approval) => self.count_approval(approval),
            Item::Limit(_) => self.refused_by_sandbox += 1,
            Item::Usage(step) => {
                let tokens = &mut self.tokens;
                tokens.input = tokens.input.saturating_add(step.input());
                tokens.input_cached = tokens.input_cached.saturating_add(step.input_cache_read);
                tokens.output = tokens.output.saturating_add(step.output);
            }
            _ => {}
        }
    }

    fn count_approval(&mut self, approval: &ApprovalItem) {
        self.answered_by_person += u64::from(approval.is_by_person);
        self.approved_automatically +=
            u64::from(!approval.is_by_person && approval.outcome == Settlement::Approved);
        self.refused_by_sandbox += u64::from(approval.limit.is_some());
        match approval.outcome {
            _ if approval.is_mid_command => {}
            Settlement::Approved => self.approved += 1,
            Settlement::Blocked => self.blocked += 1,
            Settlement::Rejected => self.rejected += 1,
        }
    }

    fn add_hook_runs(&mut self, resolved: HookResolved) {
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
