//! `wireward undo`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::args::Common;
use super::exit::Exit;
use super::screen::{YELLOW, print_json, say};
use super::session_checkpoints::{checkpoints_of, session_to_undo};
use crate::checkpoint::{Deed, Kept, Reason, Request, Turns, Undone, undo};
use crate::config::Home;
use crate::os::progress::Progress;
use crate::text::one_line;

/// A folder in which more files than this have gone back gets one line.
const MAX_LINES_PER_FOLDER: usize = 50;

/// Take back what a session's last turn has changed in the project
#[derive(clap::Args)]
#[command(after_help = "A second undo brings the changes back.

Examples:
  wireward undo
  wireward undo --to 2 --commits
  wireward undo 3f2a --turn 2")]
pub(super) struct Args {
    /// The session [default: this project's latest]
    session: Option<String>,
    /// Take back this turn alone, by its number in `wireward log diff`
    #[arg(long, value_name = "N")]
    turn: Option<u64>,
    /// Take back this turn and all later ones
    #[arg(long, value_name = "N", conflicts_with = "turn")]
    to: Option<u64>,
    /// Also move branches, HEAD and the index back
    #[arg(long)]
    commits: bool,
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
    files: Vec<String>,
    kept: Vec<String>,
    /// Why each of `kept` was not taken back.
    reasons: BTreeMap<String, String>,
    notes: &'a [String],
}

pub(super) fn run(args: &Args, common: &Common) -> Exit {
    let home = Home::from_env()?;
    let session = session_to_undo(&home, common, args.session.as_deref())?;
    let request = Request {
        turns: args
            .turn
            .map(Turns::Only)
            .or(args.to.map(Turns::From))
            .unwrap_or(Turns::Latest),
        moves_commits: args.commits,
        is_forced: args.force,
    };
    let tell = |undone: &Undone| {
        if args.json {
            return print_json(&UndoResult::new(&session.id, undone));
        }
        print_paths(undone)?;
        if !undone.is_redo
            && undone
                .kept
                .iter()
                .any(|kept| kept.reason == Reason::InTheWay)
        {
            say!(
                "Once that is out of the way, `wireward undo --to {}` takes back the rest, and any later turn.",
                undone.turns.0
            )?;
        }
        say!(
            "{}",
            one_line(&conclusion(undone, &session.id, args.session.is_some()))
        )
    };
    let checkpoints = checkpoints_of(&home, &session, common)?;
    undo(&checkpoints, request, Progress::on_terminal(), tell)?;
    Ok(ExitCode::SUCCESS)
}

impl<'a> UndoResult<'a> {
    fn new(session: &'a str, undone: &'a Undone) -> Self {
        let with_reason = |kept: &Kept| (name_of(&kept.path), kept.reason.to_string());
        Self {
            session,
            turn: undone.turns.0,
            files: undone.paths.keys().map(|path| name_of(path)).collect(),
            kept: undone.kept.iter().map(|kept| name_of(&kept.path)).collect(),
            reasons: undone.kept.iter().map(with_reason).collect(),
            notes: &undone.notes,
        }
    }
}

/// The empty path is the project's own folder.
fn name_of(path: &Path) -> String {
    match path.to_string_lossy() {
        name if name.is_empty() => ".".into(),
        name => name.into(),
    }
}

/// What was not taken back comes last, where it cannot scroll away, and is always named file by file.
fn print_paths(undone: &Undone) -> io::Result<()> {
    let mut by_folder: BTreeMap<(PathBuf, Deed), Vec<&Path>> = BTreeMap::new();
    for (path, deed) in &undone.paths {
        by_folder
            .entry((path.iter().take(1).collect(), *deed))
            .or_default()
            .push(path);
    }
    for ((folder, deed), paths) in by_folder {
        let deed = match deed {
            Deed::Restored => "restored",
            Deed::Removed => "removed",
        };
        if paths.len() > MAX_LINES_PER_FOLDER {
            let folder = one_line(&name_of(&folder));
            say!("  {deed:8} {} files in {folder}", paths.len())?;
            continue;
        }
        for path in paths {
            say!("  {deed:8} {}", one_line(&name_of(path)))?;
        }
    }
    for Kept {
        path,
        reason,
        is_gone,
    } in &undone.kept
    {
        let state = if *is_gone { "missing" } else { "kept" };
        say!(
            "  {YELLOW}{state:8}{YELLOW:#} {}",
            one_line(&format!("{} ({reason})", name_of(path)))
        )?;
    }
    undone
        .notes
        .iter()
        .try_for_each(|note| say!("{}", one_line(note)))
}

fn conclusion(undone: &Undone, session: &str, is_session_named: bool) -> String {
    let turns = match undone.turns {
        (first, last) if first == last => format!("turn {first}"),
        (first, last) => format!("turns {first} to {last}"),
    };
    let what = if undone.is_redo {
        format!("the last undo of {turns}")
    } else {
        turns
    };
    let again = if is_session_named {
        format!(
            "`wireward undo {}` takes this back.",
            shell_words::quote(session)
        )
    } else {
        "Undo again to take this back.".into()
    };
    if undone.is_resumed {
        format!("Finished the interrupted undo of {what} of session {session}. {again}")
    } else if undone.has_acted {
        format!("Took back {what} of session {session}. {again}")
    } else if !undone.kept.is_empty() || !undone.notes.is_empty() {
        format!("Nothing was taken back of {what} of session {session}.")
    } else {
        format!(
            "In {what}, the session {session} has changed no file that is still to be taken back. \
             `wireward log diff` shows the earlier turns; give one with --turn."
        )
    }
}
