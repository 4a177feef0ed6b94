//! Figures of a log: each hook's runs and times, approvals, and tokens.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::hook_runs::HookRuns;
use super::{Record, kind};
use crate::wire::event::innermost;
use crate::wire::hook::{PRE_TOOL_USE, USER_PROMPT_SUBMIT, is_gate};
use crate::wire::params::str_of;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Stats {
    pub records: u64,
    pub damaged_lines: u64,
    pub turns: u64,
    pub tool_calls: u64,
    /// By a hook, or by a `deny` rule.
    pub blocked: u64,
    pub approved: u64,
    pub rejected: u64,
    pub plugin_events_dropped: u64,
    pub tokens: Tokens,
    #[serde(rename = "hooks", serialize_with = "as_rows")]
    by_hook: BTreeMap<[String; 3], Runs>,
    #[serde(skip)]
    hook_runs: HookRuns,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Tokens {
    pub input: u64,
    pub input_cached: u64,
    pub output: u64,
}

#[derive(Debug, Default)]
struct Runs {
    refusals: u64,
    failures: u64,
    /// How often each time was seen, in microseconds to three digits, so that memory does not follow the runs.
    times: BTreeMap<u64, u64>,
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

impl Stats {
    pub fn add(&mut self, record: &Record) {
        self.records += 1;
        let has_no_events = self.hook_runs.wrote(record);
        if record.kind == kind::WIRE_EVENT
            && record.payload.get().starts_with(r#"{"type":"ContentPart""#)
        {
            return;
        }
        let mut payload = record.value();
        match &*record.kind {
            kind::WIRE_EVENT => self.event(&mut payload),
            kind::HOOK_TRIGGERED if has_no_events => {
                self.turns += u64::from(payload["event"] == USER_PROMPT_SUBMIT);
                self.tool_calls += u64::from(payload["event"] == PRE_TOOL_USE);
            }
            kind::HOOK_RESOLVED => {
                self.blocked +=
                    u64::from(payload["action"] == "block" && is_gate(str_of(&payload, "event")));
                for hook in payload["hooks"].as_array().into_iter().flatten() {
                    self.run(
                        [
                            str_of(&payload, "event"),
                            str_of(hook, "kind"),
                            str_of(hook, "name"),
                        ],
                        str_of(hook, "outcome"),
                        &hook["duration_ms"],
                    );
                }
            }
            kind::APPROVAL_DECIDED if payload["outcome"] == "approve" => self.approved += 1,
            kind::APPROVAL_DECIDED if payload["by"] == "rule" => self.blocked += 1,
            kind::APPROVAL_DECIDED => self.rejected += 1,
            kind::PLUGIN if payload["type"] == "call" => {
                let outcome = if payload["error"].is_null() {
                    "allowed"
                } else {
                    "failed"
                };
                self.run(
                    [
                        str_of(&payload, "export"),
                        "plugin",
                        str_of(&payload, "extension"),
                    ],
                    outcome,
                    &payload["duration_ms"],
                );
            }
            kind::PLUGIN => add(&mut self.plugin_events_dropped, &payload["dropped"]),
            _ => {}
        }
    }

    fn event(&mut self, params: &mut Value) {
        self.turns += u64::from(params["type"] == "TurnBegin");
        let event = &*innermost(params);
        self.tool_calls += u64::from(event["type"] == "ToolCall");
        let usage = &event["payload"]["token_usage"];
        ["input_other", "input_cache_read", "input_cache_creation"]
            .iter()
            .for_each(|name| add(&mut self.tokens.input, &usage[name]));
        add(&mut self.tokens.input_cached, &usage["input_cache_read"]);
        add(&mut self.tokens.output, &usage["output"]);
    }

    fn run(&mut self, hook: [&str; 3], outcome: &str, duration_ms: &Value) {
        let runs = self.by_hook.entry(hook.map(str::to_owned)).or_default();
        runs.refusals += u64::from(outcome == "refused");
        runs.failures += u64::from(outcome == "failed");
        let micros = (duration_ms.as_f64().unwrap_or(0.0) * 1000.0).round() as u64;
        let grain = 10u64.pow(micros.max(1).ilog10().saturating_sub(2));
        *runs.times.entry(micros / grain * grain).or_default() += 1;
    }

    pub fn hooks(&self) -> impl Iterator<Item = HookRow<'_>> {
        rows(&self.by_hook)
    }
}

fn add(total: &mut u64, count: &Value) {
    *total = total.saturating_add(count.as_u64().unwrap_or(0));
}

fn rows(by_hook: &BTreeMap<[String; 3], Runs>) -> impl Iterator<Item = HookRow<'_>> {
    by_hook.iter().map(|([event, kind, name], hook)| {
        let runs: u64 = hook.times.values().sum();
        let percentile = |percent: u64| {
            let mut seen = 0;
            let reaches_rank = |(_, count): &(&u64, &u64)| {
                seen += **count;
                seen >= (runs * percent).div_ceil(100)
            };
            hook.times
                .iter()
                .find(reaches_rank)
                .map_or(0.0, |(micros, _)| *micros as f64 / 1000.0)
        };
        HookRow {
            event,
            kind,
            name,
            runs,
            refusals: hook.refusals,
            failures: hook.failures,
            p50_ms: percentile(50),
            p95_ms: percentile(95),
        }
    })
}

fn as_rows<S: serde::Serializer>(
    by_hook: &BTreeMap<[String; 3], Runs>,
    out: S,
) -> Result<S::Ok, S::Error> {
    out.collect_seq(rows(by_hook))
}
