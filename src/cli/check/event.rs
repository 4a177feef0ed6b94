//! `wireward check --event`: one event through the hooks and rules, with no model.

use std::io;

use serde::Serialize;

use crate::call::{Effect, ToolCall};
use crate::cli::exit::{Exit, Usage, success_if};
use crate::cli::screen::{DIM, GREEN, RED, brief, print_json, say};
use crate::engine::EngineTraits;
use crate::front::dry_run::DryRun;
use crate::hooks::HookReport;
use crate::runlog::entry::{CheckResult, HookRun};
use crate::text::suggest;
use crate::wire::hook::{EVENTS, HookAction, HookRequest, PRE_TOOL_USE};

#[derive(Serialize)]
struct EventResult {
    verdict: CheckResult,
    action: HookAction,
    reason: String,
    hooks: Vec<HookRun>,
    /// What the call would do, in words. This is empty for an event that is not a call.
    effects: Vec<String>,
}

/// Makes the request that `--event`, `--target` and `--input` describe.
pub(super) fn request(
    event: &str,
    target: Option<&str>,
    input: Option<&str>,
    dry_run: &DryRun,
) -> Result<HookRequest, Usage> {
    if !EVENTS.contains(&event) {
        return Err(Usage(format!(
            "unknown event `{event}`; {}",
            suggest(event, &EVENTS)
        )));
    }
    let input = serde_json::from_str(input.unwrap_or("{}"))
        .map_err(|error| Usage(format!("--input is not a JSON object: {error}")))?;
    Ok(dry_run.context().trial_request(event, target, input))
}

pub(super) async fn fire(
    request: HookRequest,
    engine: EngineTraits,
    dry_run: &DryRun,
    as_json: bool,
) -> Exit {
    let mut effects = Vec::new();
    if request.event == PRE_TOOL_USE {
        effects = dry_run.effects(&ToolCall::from_hook(&request), engine);
    }
    let examined = dry_run.examine(request, engine).await;
    let decision = examined.decision;
    let result = EventResult {
        verdict: decision.check_result(),
        action: decision.hook_action(),
        reason: decision.reason.clone(),
        hooks: examined.reports.iter().map(HookReport::to_record).collect(),
        effects: effects.iter().map(Effect::to_string).collect(),
    };
    if as_json {
        print_json(&result)?;
    } else {
        print_text(&result)?;
    }
    Ok(success_if(decision.allows()))
}

fn print_text(result: &EventResult) -> io::Result<()> {
    for effect in &result.effects {
        say!("  {DIM}{}{DIM:#}", brief(effect, 400))?;
    }
    for hook in &result.hooks {
        say!(
            "  {:7} {} ({} ms)",
            hook.outcome.name(),
            brief(&hook.name, 200),
            hook.duration_ms
        )?;
    }
    let style = if result.action == HookAction::Allow {
        GREEN
    } else {
        RED
    };
    say!(
        "{style}{}{style:#} {}",
        result.verdict.name(),
        brief(&result.reason, 2000)
    )
}
