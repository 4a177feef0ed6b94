//! `wireward log`: reading, summing up and pruning run logs.

mod sessions;
mod show;
mod stats;

use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use sessions::find;
pub(super) use sessions::find_preferring;

use super::Exit;
use super::args::Common;
use super::screen::say;
use crate::config::Home;
use crate::runlog::report::Report;
use crate::runlog::session::Session;
use crate::runlog::{Reader, Record};

/// A shorter log is read before anyone would look for a progress bar.
const LONG_LOG_BYTES: u64 = 32 << 20;

/// Read the run logs
#[derive(clap::Subcommand)]
#[command(
    after_help = "SESSION is an id or the start of one. It defaults to the latest, of this folder if it has any."
)]
pub(super) enum Command {
    /// List the sessions, newest first
    #[command(
        after_help = "Examples:\n  wireward log list\n  wireward log list --work-dir . --json"
    )]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    Show(show::Args),
    Stats(stats::Args),
    /// Write a session as one self-contained HTML page
    #[command(after_help = "Example:\n  wireward log report -o report.html")]
    Report {
        /// The session [default: the latest]
        session: Option<String>,
        /// The file to write
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
    },
    Prune(sessions::PruneArgs),
}

pub(super) fn run(command: Command, common: &Common) -> Exit {
    let home = Home::from_env()?;
    match command {
        Command::List { json } => sessions::list(&home, common, json)?,
        Command::Show(args) => show::run(&args, &home, common)?,
        Command::Stats(args) => stats::run(&args, &home, common)?,
        Command::Prune(args) => sessions::prune(&args, &home, common)?,
        Command::Report { session, output } => {
            let session = find(&home, common, session.as_deref())?;
            anyhow::ensure!(
                output.canonicalize().ok() != session.log_path().canonicalize().ok(),
                "{} is the log itself",
                output.display()
            );
            let file = File::create(&output)
                .with_context(|| format!("cannot write {}", output.display()))?;
            let mut report = Report::begin(BufWriter::new(file), &session.id)?;
            let damaged = read(&session, true, |record| Ok(report.add(record)?))?;
            report.end(damaged)?;
            say!("Wrote {}", output.display())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Visits a session's records, reports any damage, and returns how many lines it hit.
pub(super) fn read(
    session: &Session,
    with_progress: bool,
    mut visit: impl FnMut(&Record) -> anyhow::Result<()>,
) -> anyhow::Result<u64> {
    let (mut reader, length) = (Reader::open(session.log_path())?, session.log_bytes());
    let progress = if with_progress && length > LONG_LOG_BYTES {
        ProgressBar::new(length)
    } else {
        ProgressBar::hidden()
    };
    progress.set_style(ProgressStyle::with_template(
        "reading {bar:30} {percent}% of {total_bytes}",
    )?);
    let read = reader.for_each(|record, position| {
        if position >= progress.position() + (1 << 20) {
            progress.set_position(position);
        }
        visit(record)
    });
    progress.finish_and_clear();
    reader
        .damage_report()
        .inspect(|report| tracing::warn!("{report}"));
    read.map(|()| reader.damaged_lines())
}
