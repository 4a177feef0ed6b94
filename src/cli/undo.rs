//! `wireward undo`.

use std::process::ExitCode;

use serde::Serialize;

use super::args::Common;
use super::exit::Exit;
use super::screen::{print_json, say};
use super::session_logs::{checkpoints_of, find_with_checkpoints};
use crate::checkpoint::undo;
use crate::config::Home;
use crate::text::one_line;

/// Take back what a session's last turn has changed in the project's files
#[derive(clap::Args)]
#[command(
    after_help = "A second undo brings the changes back.\nExamples:\n  wireward undo\n  wireward undo 3f2a --turn 2"
)]
pub(super) struct Args {
    /// The session [default: this project's latest]
    session: Option<String>,
    /// Take back this turn, by its number in `wireward log diff`
    #[arg(long, value_name = "N")]
    turn: Option<u64>,
    /// Also overwrite files that have been edited since
    #[arg(long)]
    force: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct UndoResult<'a> {
    session: &'a str,
    turn: u64,
    files: &'a [String],
    kept: &'a [String],
}

pub(super) fn run(args: &Args, common: &Common) -> Exit {
    let home = Home::from_env()?;
    let session = find_with_checkpoints(&home, common, args.session.as_deref())?;
    let undone = undo(
        &checkpoints_of(&home, &session, common)?,
        args.turn,
        args.force,
    )?;
    let turn = undone.change.turn;
    if args.json {
        print_json(&UndoResult {
            session: &session.id,
            turn,
            files: &undone.files,
            kept: &undone.kept,
        })?;
        return Ok(ExitCode::SUCCESS);
    }
    for file in &undone.kept {
        say!(
            "  kept     {} (no checkpoint has it as it was before the turn)",
            one_line(file)
        )?;
    }
    if undone.files.is_empty() {
        say!(
            "Turn {turn} of session {} has changed no file that can be taken back. For an earlier turn, give --turn, or a session from `wireward log list`.",
            one_line(&session.id)
        )?;
    } else {
        for file in &undone.files {
            let deed = if undone.removed.contains(file) {
                "removed"
            } else {
                "restored"
            };
            say!("  {deed:8} {}", one_line(file))?;
        }
        let what = if undone.change.is_undo {
            "the last undo of turn"
        } else {
            "turn"
        };
        say!(
            "Took back {what} {turn} of session {}. Undo again to take this back.",
            one_line(&session.id)
        )?;
    }
    Ok(ExitCode::SUCCESS)
}
