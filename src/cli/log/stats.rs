//! `wireward log stats`.

use std::io;

use crate::cli::args::Common;
use crate::cli::screen::{brief, print_json, print_table, say};
use crate::cli::session_logs::{find, in_scope, read};
use crate::config::Home;
use crate::runlog::stats::{HookRow, Stats};

/// Sum up each hook's runs, refusals, failures and times, and the tokens
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wireward log stats\n  wireward log stats --all --json")]
pub(in crate::cli) struct Args {
    /// The session [default: the latest]
    session: Option<String>,
    /// Every session, or with --work-dir every one of that folder
    #[arg(long, conflicts_with = "session")]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args, home: &Home, common: &Common) -> anyhow::Result<()> {
    let sessions = if args.all {
        in_scope(home, common)?
    } else {
        vec![find(home, common, args.session.as_deref())?]
    };
    let mut stats = Stats::default();
    for session in &sessions {
        let damaged_lines = read(session, true, |record| {
            stats.add(record);
            Ok(())
        })?;
        stats.finish();
        stats.damaged_lines += damaged_lines;
    }
    if args.json {
        print_json(&stats)?;
    } else {
        print_text(&stats)?;
    }
    Ok(())
}

fn print_text(stats: &Stats) -> io::Result<()> {
    let Stats {
        turns,
        tool_calls,
        blocked,
        approved,
        rejected,
        tokens,
        ..
    } = stats;
    say!(
        "{turns} turn(s), {tool_calls} tool call(s): {blocked} blocked, {approved} approved, {rejected} rejected"
    )?;
    let (answered, automatic, refused) = (
        stats.answered_by_person,
        stats.approved_automatically,
        stats.refused_by_sandbox,
    );
    say!(
        "{answered} answered by a person, {automatic} approved automatically, {refused} refused by the sandbox"
    )?;
    let (input, cached, output) = (tokens.input, tokens.input_cached, tokens.output);
    say!("tokens: {input} in ({cached} cached), {output} out")?;
    if stats.plugin_events_dropped > 0 {
        say!("plugins missed {} event(s)", stats.plugin_events_dropped)?;
    }
    if stats.hooks.is_empty() {
        return Ok(());
    }
    let heading = [
        "HOOK", "KIND", "EVENT", "RUNS", "REFUSALS", "FAILURES", "P50 MS", "P95 MS",
    ];
    print_table(heading, stats.hooks.rows().map(cells))
}

fn cells(hook: HookRow) -> [String; 8] {
    [
        brief(hook.name, 60),
        hook.kind.into(),
        hook.event.into(),
        hook.runs.to_string(),
        hook.refusals.to_string(),
        hook.failures.to_string(),
        format!("{:.2}", hook.p50_ms),
        format!("{:.2}", hook.p95_ms),
    ]
}
