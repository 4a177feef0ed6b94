//! `wireward check`: test the guards before they matter.

mod against;
mod event;
mod survey;

use anyhow::bail;

use super::args::Common;
use super::{Exit, block_on};
use crate::config::{Config, Home};
use crate::worker::standalone::Rehearsal;

/// List the engine, hooks, plugins and rules, with every fault; or try them on an event or a past session
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  wireward check
  wireward check --event PreToolUse --target WriteFile --input '{"path": ".env"}'
  wireward check --against latest --trust-project    what would this edit of the config have changed?

Exits 1 on a fault, on an event that is not allowed, or on a verdict that would change."#)]
pub(super) struct Args {
    /// Fire this event, with no model
    #[arg(long)]
    event: Option<String>,
    /// The event's target: a tool's name, the prompt's text, and so on
    #[arg(long, requires = "event")]
    target: Option<String>,
    /// The tool's arguments, or fields of the hook's payload
    #[arg(long, requires = "event", value_name = "JSON")]
    input: Option<String>,
    /// Run a past session's gate requests through today's hooks and rules; no tool runs
    #[arg(long, value_name = "SESSION", conflicts_with = "event", num_args = 0..=1, default_missing_value = "latest")]
    against: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args, common: &Common) -> Exit {
    let (home, work_dir) = (Home::from_env()?, common.work_dir()?);
    let rehearsal = || {
        Rehearsal::new(
            Config::load(&home, &work_dir, common.trusts_project()),
            &home,
            &work_dir,
        )
    };
    match (&args.event, &args.against) {
        (Some(name), _) => block_on(event::fire(name, args, &rehearsal())),
        (_, Some(session)) => {
            let rehearsal = rehearsal();
            // Every verdict would change, and tell nothing.
            if let Some(obstacle) = rehearsal.gate().obstacle() {
                bail!("{obstacle} To try a config before you trust it, add --trust-project.");
            }
            let session =
                super::log::find_preferring(&home, common, Some(session), against::has_gates)?;
            against::compare(&session, &rehearsal, args.json)
        }
        _ => block_on(survey::print(&home, &work_dir, common, args.json)),
    }
}
