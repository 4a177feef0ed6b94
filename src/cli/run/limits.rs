//! The limits of one run.

use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use crate::wire::event_view::EventView;

#[derive(clap::Args)]
#[command(next_help_heading = "Limits, past which the turn is cancelled and the exit code is 5")]
pub(super) struct Limits {
    /// How long the run may take, such as 20m
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    timeout: Option<Duration>,
    /// How long nothing may happen, such as 2m; a command that is still running counts as nothing
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    idle_timeout: Option<Duration>,
    /// How many tokens the model may read and write, with those of subagents
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// How many tool calls the model may make, with those of subagents
    #[arg(long, value_name = "N")]
    pub max_calls: Option<u64>,
}

/// Each is written as its flag is.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Limit {
    Timeout,
    IdleTimeout,
    MaxTokens,
    MaxCalls,
}

impl Limit {
    pub fn flag(self) -> &'static str {
        match self {
            Self::Timeout => "--timeout",
            Self::IdleTimeout => "--idle-timeout",
            Self::MaxTokens => "--max-tokens",
            Self::MaxCalls => "--max-calls",
        }
    }
}

fn parse_time(text: &str) -> anyhow::Result<Duration> {
    const A_YEAR: Duration = Duration::from_secs(365 * 86400);
    match humantime::parse_duration(text) {
        Ok(time) if !time.is_zero() => Ok(time.min(A_YEAR)),
        _ => anyhow::bail!("give a time above zero with its unit, such as 90s or 20m"),
    }
}

/// What the run has used so far.
pub(super) struct Consumed<'a> {
    limits: &'a Limits,
    started: Instant,
    last_activity: Instant,
    tokens: u64,
    calls: u64,
}

impl<'a> Consumed<'a> {
    pub fn new(limits: &'a Limits) -> Self {
        Self {
            limits,
            started: Instant::now(),
            last_activity: Instant::now(),
            tokens: 0,
            calls: 0,
        }
    }

    pub fn note_activity(&mut self) {
        self.last_activity = Instant::now();
    }

    pub fn count(&mut self, event: &EventView) {
        match event {
            EventView::StatusUpdate(step) => {
                self.tokens = self
                    .tokens
                    .saturating_add(step.input())
                    .saturating_add(step.output)
            }
            EventView::ToolCall { .. } => self.calls += 1,
            _ => {}
        }
    }

    pub fn passed_limit(&self) -> Option<Limit> {
        let limits = self.limits;
        let has_passed = |limit: Option<Duration>, since: Instant| {
            limit.is_some_and(|limit| since.elapsed() > limit)
        };
        if has_passed(limits.timeout, self.started) {
            Some(Limit::Timeout)
        } else if has_passed(limits.idle_timeout, self.last_activity) {
            Some(Limit::IdleTimeout)
        } else if limits.max_tokens.is_some_and(|limit| self.tokens > limit) {
            Some(Limit::MaxTokens)
        } else if limits.max_calls.is_some_and(|limit| self.calls > limit) {
            Some(Limit::MaxCalls)
        } else {
            None
        }
    }
}
