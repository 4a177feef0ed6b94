//! `wireward log diff`.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use serde::Serialize;

use crate::cli::args::Common;
use crate::cli::screen::{BOLD, diff_style, print_json, say};
use crate::cli::session_logs::{checkpoints_of, find_with_checkpoints};
use crate::config::{Config, Home};
use crate::runlog::redact::Redactor;
use crate::runlog::session_folder::SessionFolder;
use crate::text::visible;

/// Show what a session has changed in the project's files, through any tool
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wireward log diff\n  wireward log diff 3f2a --json")]
pub(in crate::cli) struct Args {
    /// The session [default: this project's latest]
    session: Option<String>,
    /// Print each turn's changed files as JSON
    #[arg(long)]
    json: bool,
}

/// What one turn, or one undo, has changed.
#[derive(Serialize)]
pub(super) struct Patch {
    turn: u64,
    is_undo: bool,
    files: Vec<String>,
    #[serde(skip)]
    pub title: String,
    #[serde(skip)]
    command: Command,
    #[serde(skip)]
    redactor: Redactor,
}

impl Patch {
    /// Secrets are masked as they are in the log.
    pub fn for_each_line(
        mut self,
        mut visit: impl FnMut(&str) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let mut git = self.command.stdout(Stdio::piped()).spawn()?;
        let mut is_in_key = false;
        for line in BufReader::new(git.stdout.take().context("git has no output")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?)
                .trim_end_matches('\r')
                .to_owned();
            // A private key spans lines. It ends with its last line, or with the hunk.
            is_in_key &= line.starts_with(['+', '-', ' ']);
            if !is_in_key {
                visit(&self.redactor.text(&line))?;
            }
            is_in_key |= line.contains("-----BEGIN ") && line.contains("PRIVATE KEY");
            is_in_key &= !line.contains("-----END ");
        }
        ensure!(git.wait()?.success(), "git cannot read the checkpoints");
        Ok(())
    }
}

/// Turns that have changed nothing are left out, and so is whatever was edited between two turns.
pub(super) fn patches(
    home: &Home,
    session: &SessionFolder,
    common: &Common,
) -> anyhow::Result<Vec<Patch>> {
    let config = Config::load(home, session.work_dir().unwrap_or_default().as_ref(), true);
    let (store, changes) = checkpoints_of(home, session, common)?.changes()?;
    let mut patches = Vec::new();
    for (change, after) in changes
        .into_iter()
        .filter(|(change, after)| change.before != *after)
    {
        let kind = if change.is_undo {
            "The undo of turn"
        } else {
            "The changes of turn"
        };
        let remark = if change.after.is_none() {
            ", which did not end, with all that was changed after it"
        } else {
            ""
        };
        patches.push(Patch {
            turn: change.turn,
            is_undo: change.is_undo,
            files: store.changed_files(&change.before, &after)?,
            title: format!("{kind} {}{remark}", change.turn),
            command: store.patch_command(&change.before, &after),
            redactor: Redactor::of(&config),
        });
    }
    Ok(patches)
}

pub(super) fn run(args: &Args, home: &Home, common: &Common) -> anyhow::Result<()> {
    let patches = patches(
        home,
        &find_with_checkpoints(home, common, args.session.as_deref())?,
        common,
    )?;
    if args.json {
        return Ok(print_json(&patches)?);
    }
    if patches.is_empty() {
        say!("The session has changed no file.")?;
    }
    for patch in patches {
        say!("{BOLD}# {}{BOLD:#}", patch.title)?;
        patch.for_each_line(|line| {
            let style = diff_style(line);
            say!("{style}{}{style:#}", visible(line))
        })?;
    }
    Ok(())
}
