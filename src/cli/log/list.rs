//! `wireward log list`.

use indicatif::HumanBytes;
use serde::Serialize;

use crate::cli::args::Common;
use crate::cli::screen::{print_json, print_table, say};
use crate::cli::session_logs::in_scope;
use crate::config::Home;
use crate::os::clock::rfc3339_seconds;
use crate::runlog::overview;
use crate::runlog::session_folder::SessionFolder;

/// List the sessions, newest first
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wireward log list\n  wireward log list --work-dir . --json")]
pub(in crate::cli) struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct SessionRow {
    id: String,
    updated: String,
    engine: Option<String>,
    work_dir: Option<String>,
    bytes: u64,
    path: String,
    prompt: Option<String>,
    outcome: Option<String>,
}

impl SessionRow {
    fn of(session: &SessionFolder) -> Self {
        Self {
            id: session.id.clone(),
            updated: rfc3339_seconds(session.modified()),
            engine: session.last_engine(),
            work_dir: session.work_dir(),
            prompt: overview::first_prompt(session),
            outcome: overview::outcome(session),
            bytes: session.log_bytes(),
            path: session.log_path().to_string_lossy().into_owned(),
        }
    }

    fn into_cells(self) -> [String; 7] {
        [
            self.id,
            self.updated,
            self.engine.unwrap_or("-".into()),
            HumanBytes(self.bytes).to_string(),
            self.outcome.unwrap_or("-".into()),
            self.work_dir.unwrap_or_default(),
            self.prompt
                .map(|prompt| start_of(&prompt))
                .unwrap_or_default(),
        ]
    }
}

fn start_of(prompt: &str) -> String {
    let start: String = prompt.chars().take(60).collect();
    if start.len() < prompt.len() {
        start + "…"
    } else {
        start
    }
}

pub(super) fn run(args: &Args, home: &Home, common: &Common) -> anyhow::Result<()> {
    let rows: Vec<_> = in_scope(home, common)?.iter().map(SessionRow::of).collect();
    if args.json {
        print_json(&rows)?;
    } else if rows.is_empty() {
        say!("There are no sessions yet.")?;
    } else {
        print_table(
            [
                "SESSION", "UPDATED", "ENGINE", "SIZE", "OUTCOME", "WORK DIR", "PROMPT",
            ],
            rows.into_iter().map(SessionRow::into_cells),
        )?;
    }
    Ok(())
}
