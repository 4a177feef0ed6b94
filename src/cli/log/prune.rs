//! `wireward log prune`.

use std::time::Duration;

use anyhow::Context;
use serde::Serialize;

use crate::checkpoint;
use crate::cli::args::Common;
use crate::cli::screen::{print_json, say};
use crate::cli::session_logs::in_scope;
use crate::config::Home;
use crate::os::progress::Progress;
use crate::runlog::session_folder::SessionFolder;
use crate::runlog::work_dirs;
use crate::sandbox::caches;
use crate::text::one_line;
use crate::worktree::Worktree;

/// Delete the sessions that have not been written to for some time
#[derive(clap::Args)]
#[command(
    after_help = "A session that a daemon has open is kept. A worktree goes with its last session, unless that would lose a file.

Example:
  wireward log prune --older-than 30d --dry-run"
)]
pub(in crate::cli) struct Args {
    /// Such as 30d or 12h
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Duration,
    /// Only say what would be deleted
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct PruneResult {
    pruned: Vec<String>,
    removed_worktrees: Vec<Worktree>,
    kept_worktrees: Vec<Worktree>,
    dry_run: bool,
}

pub(super) fn run(args: &Args, home: &Home, common: &Common) -> anyhow::Result<()> {
    let mut pruned = Vec::new();
    for session in in_scope(home, common)? {
        let is_old = session
            .modified()
            .elapsed()
            .is_ok_and(|age| age > args.older_than);
        if is_old && let Ok(_lock) = session.lock(Duration::ZERO) {
            if !args.dry_run {
                delete(&session)?;
                work_dirs::forget(home, &session.id);
            }
            pruned.push(session);
        }
    }
    let mut unused = Worktree::unused(home, args.older_than, &pruned);
    if common.work_dir.is_some() {
        let work_dir = common.work_dir()?;
        unused.retain(|worktree| work_dir.starts_with(&worktree.path));
    }
    let remove = |worktree: &Worktree| {
        args.dry_run
            || worktree
                .remove(home)
                .inspect_err(|error| tracing::warn!("{}", one_line(&error.to_string())))
                .is_ok()
    };
    let (removed_worktrees, kept_worktrees) = unused
        .into_iter()
        .partition(|worktree| worktree.holds_nothing_of_its_own() && remove(worktree));
    // The stores are swept once, however many sessions have gone.
    let errors = if args.dry_run {
        Vec::new()
    } else {
        checkpoint::prune(home, &Progress::on_terminal())
    };
    if !args.dry_run {
        caches::prune(home, args.older_than).context("cannot delete the sandbox's old caches")?;
    }
    let pruned = pruned.into_iter().map(|session| session.id).collect();
    print(
        args,
        &PruneResult {
            pruned,
            removed_worktrees,
            kept_worktrees,
            dry_run: args.dry_run,
        },
    )?;
    match errors.into_iter().next() {
        Some(error) => {
            Err(error).context("cannot delete all the checkpoints that are no longer needed")
        }
        None => Ok(()),
    }
}

fn print(args: &Args, result: &PruneResult) -> std::io::Result<()> {
    if args.json {
        return print_json(result);
    }
    for id in &result.pruned {
        say!("{}", one_line(id))?;
    }
    let done = if args.dry_run {
        "Would delete"
    } else {
        "Deleted"
    };
    let name = |worktree: &Worktree| one_line(&worktree.path.to_string_lossy());
    for worktree in &result.removed_worktrees {
        say!("{done} the worktree {}.", name(worktree))?;
    }
    for worktree in &result.kept_worktrees {
        say!(
            "The worktree {} stays, because it has work or files that no branch has.",
            name(worktree)
        )?;
    }
    say!("{done} {} session(s).", result.pruned.len())
}

fn delete(session: &SessionFolder) -> anyhow::Result<()> {
    std::fs::remove_dir_all(&session.path)
        .with_context(|| format!("cannot delete {}", session.path.display()))?;
    if let Some(work_dirs_folder) = session.path.parent() {
        // This succeeds only if that was the work dir's last session.
        _ = std::fs::remove_dir(work_dirs_folder);
    }
    Ok(())
}
