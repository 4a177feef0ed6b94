//! Finding, listing and pruning sessions.

use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use indicatif::HumanBytes;
use serde_json::json;

use crate::cli::args::Common;
use crate::cli::screen::{print_json, print_table, say};
use crate::config::Home;
use crate::runlog::session::Session;
use crate::text::one_line;

/// The session with this id or start of an id, or else the latest. The work dir's own come first.
pub(super) fn find(home: &Home, common: &Common, id: Option<&str>) -> anyhow::Result<Session> {
    find_preferring(home, common, id, |_| true)
}

/// Like [`find`], where the latest is the latest that `is_useful`, if any is.
pub(in crate::cli) fn find_preferring(
    home: &Home,
    common: &Common,
    id: Option<&str>,
    is_useful: impl Fn(&Session) -> bool,
) -> anyhow::Result<Session> {
    let (here, all) = (
        Session::list(home, Some(&common.work_dir()?)),
        Session::list(home, None),
    );
    let Some(id) = id.filter(|id| *id != "latest" || all.iter().any(|session| session.id == *id))
    else {
        let sessions = if here.is_empty() { &all } else { &here };
        let latest = sessions
            .iter()
            .find(|session| is_useful(session))
            .or(sessions.first());
        return latest
            .cloned()
            .context("there are no sessions yet; `wireward run` starts one");
    };
    if let Some(exact) = here.iter().chain(&all).find(|session| session.id == id) {
        return Ok(exact.clone());
    }
    match all
        .iter()
        .filter(|session| session.id.starts_with(id))
        .collect::<Vec<_>>()[..]
    {
        [only] => Ok(only.clone()),
        [] => bail!("there is no session {id:?}; `wireward log list` shows them"),
        _ => bail!("several sessions start with {id:?}; give more of the id"),
    }
}

/// Every session, or with `--work-dir` that folder's.
pub(super) fn in_scope(home: &Home, common: &Common) -> anyhow::Result<Vec<Session>> {
    Ok(Session::list(
        home,
        common
            .work_dir
            .is_some()
            .then(|| common.work_dir())
            .transpose()?
            .as_deref(),
    ))
}

pub(super) fn list(home: &Home, common: &Common, as_json: bool) -> anyhow::Result<()> {
    let sessions = in_scope(home, common)?;
    let updated = |session: &Session| {
        humantime::format_rfc3339_seconds(session.modified().max(SystemTime::UNIX_EPOCH))
            .to_string()
    };
    let engine = |session: &Session| session.state().ok().and_then(|state| state.engine);
    if as_json {
        let describe = |session: &Session| {
            json!({
                "id": session.id, "updated": updated(session), "engine": engine(session),
                "work_dir": session.work_dir(),
                "bytes": session.log_bytes(), "path": session.log_path().to_string_lossy(),
            })
        };
        return Ok(print_json(
            &sessions.iter().map(describe).collect::<Vec<_>>(),
        )?);
    } else if sessions.is_empty() {
        return Ok(say!("There are no sessions yet.")?);
    }
    let row = |session: &Session| {
        [
            session.id.clone(),
            updated(session),
            engine(session).unwrap_or("-".into()),
            HumanBytes(session.log_bytes()).to_string(),
            session.work_dir().unwrap_or_default(),
        ]
    };
    Ok(print_table(
        ["SESSION", "UPDATED", "ENGINE", "SIZE", "WORK DIR"],
        sessions.iter().map(row),
    )?)
}

/// Delete the sessions that have not been written to for some time
#[derive(clap::Args)]
#[command(after_help = "A session that a daemon has open is kept.

Example:
  wireward log prune --older-than 30d --dry-run")]
pub(in crate::cli) struct PruneArgs {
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

pub(super) fn prune(args: &PruneArgs, home: &Home, common: &Common) -> anyhow::Result<()> {
    let mut pruned = Vec::new();
    for session in in_scope(home, common)?.into_iter().filter(|session| {
        session
            .modified()
            .elapsed()
            .is_ok_and(|age| age > args.older_than)
    }) {
        let Ok(_claim) = session.claim(Duration::ZERO) else {
            continue;
        };
        if !args.dry_run {
            std::fs::remove_dir_all(&session.folder)
                .with_context(|| format!("cannot delete {}", session.folder.display()))?;
            // This succeeds only for a work dir's last session.
            _ = session.folder.parent().map(std::fs::remove_dir);
        }
        pruned.push(session.id);
    }
    if args.json {
        return Ok(print_json(
            &json!({"pruned": pruned, "dry_run": args.dry_run}),
        )?);
    }
    pruned.iter().try_for_each(|id| say!("{}", one_line(id)))?;
    Ok(say!(
        "{} {} session(s).",
        if args.dry_run {
            "Would delete"
        } else {
            "Deleted"
        },
        pruned.len()
    )?)
}
