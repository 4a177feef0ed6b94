//! `wireward check --event`: one event through the hooks and rules, with no model.

use std::io;

use serde::Serialize;
use serde_json::json;

use crate::call::{ToolCall, names};
use crate::cli::exit::{Exit, Usage, success_if};
use crate::cli::screen::{DIM, GREEN, RED, brief, print_json, say};
use crate::engine::{EngineTraits, HookEvent};
use crate::front::dry_run::DryRun;
use crate::hooks::HookReport;
use crate::policy::{Ruling, Strictness};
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
    effects: Vec<EffectResult>,
}

#[derive(Serialize)]
struct EffectResult {
    effect: String,
    verdict: &'static str,
    reason: String,
}

impl EffectResult {
    fn new((effect, ruling): (String, Ruling)) -> Self {
        let verdict = match ruling.strictness {
            Strictness::Harmless => "ok",
            Strictness::Allow => "approve",
            Strictness::NoRule => "no rule",
            Strictness::UnknownPath | Strictness::Suspect => "in doubt",
            Strictness::Ask | Strictness::AskPerson | Strictness::OnlyPerson => "ask",
            Strictness::Deny => "block",
        };
        Self {
            effect,
            verdict,
            reason: ruling.reason,
        }
    }
}

/// Makes the request that `--command` describes.
pub(super) fn command_request(line: &str, dry_run: &DryRun) -> HookRequest {
    ToolCall::new("check", names::SHELL, json!({"command": line}))
        .to_hook(PRE_TOOL_USE, &dry_run.gate.context)
}

/// `allow` alone could be taken to mean that nobody will be asked.
pub(super) fn in_words(verdict: CheckResult) -> &'static str {
    match verdict {
        CheckResult::Allow => "allow (not blocked, but may still ask)",
        other => other.name(),
    }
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
    Ok(dry_run.gate.context.trial_request(event, target, input))
}

pub(super) async fn fire(
    request: HookRequest,
    engine: EngineTraits,
    dry_run: &DryRun,
    as_json: bool,
) -> Exit {
    let event = HookEvent::from_outside(request, engine);
    let gate = &dry_run.gate;
    let explain = |call| gate.config().policy.explain(call, &gate.workspace(engine));
    let call = event.call.clone();
    let (decision, reports) = dry_run.examine(event).await;
    let effects = call.as_deref().map(explain).unwrap_or_default();
    let result = EventResult {
        verdict: decision.check_result(),
        action: decision.hook_action(),
        reason: decision.reason.clone(),
        hooks: reports.iter().map(HookReport::to_record).collect(),
        effects: effects.into_iter().map(EffectResult::new).collect(),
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
        say!("  {:8} {}", effect.verdict, brief(&effect.effect, 400))?;
        if !effect.reason.is_empty() {
            say!("           {DIM}{}{DIM:#}", brief(&effect.reason, 600))?;
        }
    }
    for hook in &result.hooks {
        let (outcome, name) = (hook.outcome.name(), brief(&hook.name, 200));
        say!("  {outcome:8} {name} ({} ms)", hook.duration_ms)?;
    }
    let style = if result.action == HookAction::Allow {
        GREEN
    } else {
        RED
    };
    // That no hook matches says nothing about a call, whose effects have their reasons above.
    let is_explained = result.verdict == CheckResult::Allow
        && result.hooks.is_empty()
        && !result.effects.is_empty();
    let reason = if is_explained { "" } else { &result.reason };
    let verdict = in_words(result.verdict);
    say!("{style}{verdict}{style:#} {}", brief(reason, 2000))
}
