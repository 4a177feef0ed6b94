//! `wireward check --event`.

use serde_json::{Map, Value, json};

use super::Args;
use crate::cli::screen::{GREEN, RED, brief, print_json, say};
use crate::cli::{Exit, Usage, success_if};
use crate::text::suggest;
use crate::wire::hook::{EVENTS, is_about_a_tool, target_field};
use crate::wire::params::str_of;
use crate::worker::standalone::Rehearsal;

pub(super) async fn fire(event: &str, args: &Args, rehearsal: &Rehearsal) -> Exit {
    if !EVENTS.contains(&event) {
        return Err(Usage(format!(
            "unknown event `{event}`; {}",
            suggest(event, &EVENTS)
        ))
        .into());
    }
    let input = serde_json::from_str::<Map<_, _>>(args.input.as_deref().unwrap_or("{}"));
    let input = input.map_err(|error| Usage(format!("--input is not a JSON object: {error}")))?;
    let mut fields = if is_about_a_tool(event) && !input.contains_key("tool_input") {
        json!({"tool_input": input, "tool_call_id": "check"})
    } else {
        input.into()
    };
    if let Some(target) = args
        .target
        .as_deref()
        .filter(|_| !target_field(event).is_empty())
    {
        fields[target_field(event)] = target.into();
    }
    let (finding, hooks) = rehearsal
        .examine(&rehearsal.gate().origin.request(event, fields))
        .await;
    let (verdict, reason) = finding.parts();
    let passes = matches!(verdict, "allow" | "approve");
    if args.json {
        print_json(&json!({
            "verdict": verdict, "action": crate::wire::hook::action(!passes), "reason": reason, "hooks": hooks,
        }))?;
    } else {
        for hook in hooks.as_array().map_or(&[][..], Vec::<Value>::as_slice) {
            say!(
                "  {:7} {} ({} ms)",
                str_of(hook, "outcome"),
                brief(str_of(hook, "name"), 200),
                hook["duration_ms"]
            )?;
        }
        let style = if passes { GREEN } else { RED };
        say!("{style}{verdict}{style:#} {}", brief(reason, 2000))?;
    }
    Ok(success_if(passes))
}
