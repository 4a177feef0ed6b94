//! `wireward log report`.

use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::diff::patches;
use crate::checkpoint::History;
use crate::cli::args::Common;
use crate::cli::screen::say;
use crate::cli::session_logs::{find, read};
use crate::config::Home;
use crate::os::paths::canonical_or_same;
use crate::runlog::report::HtmlReport;

const MAX_PATCH_BYTES: usize = 1 << 20;

/// Write a session as one self-contained HTML page
#[derive(clap::Args)]
#[command(after_help = "Example:\n  wireward log report -o report.html")]
pub(in crate::cli) struct Args {
    /// The session [default: the latest]
    session: Option<String>,
    /// The file to write
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
}

pub(super) fn run(args: &Args, home: &Home, common: &Common) -> anyhow::Result<()> {
    let session = find(home, common, args.session.as_deref())?;
    let output = args.output.display();
    ensure!(
        canonical_or_same(&args.output) != canonical_or_same(&session.log_path()),
        "{output} is the log itself"
    );
    let file = File::create(&args.output).with_context(|| format!("cannot write {output}"))?;
    let mut report = HtmlReport::begin(BufWriter::new(file), &session.id)?;
    let damaged_lines = read(&session, true, |record| Ok(report.add(record)?))?;
    if History::read(&session)?.is_some() {
        for patch in patches(home, &session, common)? {
            let mut text = String::new();
            let title = patch.title.clone();
            patch.for_each_line(|line| {
                if text.len() < MAX_PATCH_BYTES {
                    text += &format!("{line}\n");
                }
                Ok(())
            })?;
            if text.len() >= MAX_PATCH_BYTES {
                text += "… `wireward log diff` shows the rest.";
            }
            report.add_patch(&title, &text)?;
        }
    }
    report.end(damaged_lines)?;
    Ok(say!("Wrote {output}")?)
}
