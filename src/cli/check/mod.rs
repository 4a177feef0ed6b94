//! `wireward check`: test the guards before they matter.

mod against;
mod diagnostics;
mod diagnostics_text;
mod event;

use std::sync::Arc;

use anyhow::bail;

use super::args::Common;
use super::exit::{Exit, success_if};
use super::runtime::block_on;
use super::screen::print_json;
use super::session_logs::find_preferring;
use crate::checkpoint::ExpectedCoverage;
use crate::config::{Config, Home, SandboxMode};
use crate::engine::EngineTraits;
use crate::front::dry_run::DryRun;
use crate::gate::{ConfigSnapshot, GateOptions};
use crate::policy::Veto;

/// Say what works here and what is missing; or try the policy on a command or a past session
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  wireward check
  wireward check --command 'git push --force'
  wireward check --event PreToolUse --target WriteFile --input '{"path": ".env"}'
  wireward check --against latest --trust-project    what would this edit of the config have changed?

Exits 1 on a fault, on an event that is not allowed, or on a verdict that would change."#)]
pub(super) struct Args {
    /// Judge this shell line, and show the verdict on each thing that it does; the line is not run
    #[arg(long, value_name = "LINE", conflicts_with_all = ["event", "against"], allow_hyphen_values = true)]
    command: Option<String>,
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
    let home = Home::from_env()?;
    let work_dir = common.work_dir()?;
    let config = Config::load(&home, &work_dir, common.trusts_project());
    let mut snapshot = ConfigSnapshot::without_flags(&config, &home)?;
    let expected = || Arc::new(ExpectedCoverage::new(&config.root, &home)) as _;
    let expected_gaps = snapshot.takes_checkpoints.then(expected);
    if args.event.is_some() || args.command.is_some() {
        let grants = snapshot.grants_without_session();
        let options = GateOptions {
            sandbox: snapshot.open_sandbox(grants.clone()),
            grants: Some(grants),
            expected_gaps,
            ..GateOptions::default()
        };
        let dry_run = DryRun::new(snapshot, &work_dir, options);
        let request = match &args.event {
            Some(name) => event::request(
                name,
                args.target.as_deref(),
                args.input.as_deref(),
                &dry_run,
            )?,
            None => event::command_request(args.command.as_deref().unwrap_or_default(), &dry_run),
        };
        // An event can be tried with no usable engine. Its paths are then read in every way.
        let engine = common
            .choose_engine(&home)
            .map_or(EngineTraits::UNKNOWN, |engine| engine.traits());
        let engine = EngineTraits {
            can_be_confined: true,
            ..engine
        };
        return block_on(event::fire(request, engine, &dry_run, args.json));
    }

    if let Some(id) = &args.against {
        let session = find_preferring(&home, common, Some(id), against::has_gates)?;
        // The session's relative paths start at its own work dir, which may be a subfolder of the project.
        let folder = session
            .work_dir()
            .map(std::path::PathBuf::from)
            .filter(|folder| folder.starts_with(&config.root) && folder.is_dir());
        let folder = folder.unwrap_or(work_dir);
        let options = GateOptions {
            expected_gaps,
            assumes_sandbox: config.sandbox.mode != SandboxMode::Off,
            ..GateOptions::default()
        };
        let dry_run = DryRun::new(snapshot, &folder, options);
        // Under a veto every verdict would change, and that would tell nothing.
        if let Some(Veto(reason)) = dry_run.gate.config().veto() {
            bail!("{reason} To try a config before you trust it, add --trust-project.");
        }
        return against::compare(&session, &dry_run, args.json);
    }

    let diagnostics = block_on(diagnostics::collect(&home, &work_dir, common, &config))?;
    if args.json {
        print_json(&diagnostics)?;
    } else {
        diagnostics_text::print(&diagnostics)?;
    }
    Ok(success_if(diagnostics.ok))
}
