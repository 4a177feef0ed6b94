//! `wireward log report`.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::diff::{Diff, title_of};
use crate::checkpoint::{Header, Patch};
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
    if Header::read(&session)?.is_some() {
        let diff = Diff::of(home, &session, common)?;
        for patch in diff.patches() {
            let patch = patch?;
            report.add_patch(&title_of(&patch), &start_of(&diff, &patch)?)?;
        }
    }
    report.end(damaged_lines)?;
    Ok(say!("Wrote {output}")?)
}

fn start_of(diff: &Diff, patch: &Patch) -> io::Result<String> {
    let mut text = String::new();
    let written = diff.for_each_line(patch, |line| {
        if text.len() >= MAX_PATCH_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        text.extend([line, "\n"]);
        Ok(())
    });
    match written {
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
            Ok(text + "… `wireward log diff` shows the rest.")
        }
        written => written.map(|()| text),
    }
}
