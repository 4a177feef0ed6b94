//! Finding the session that a person names, and reading its log.

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressStyle};

use super::args::Common;
use crate::config::Home;
use crate::engine::SessionMapping;
use crate::runlog::session_folder::SessionFolder;
use crate::runlog::{Reader, Record};

/// A shorter log is read before anyone would look for a progress bar.
const LONG_LOG_BYTES: u64 = 32 << 20;
const PROGRESS_STEP_BYTES: u64 = 1 << 20;

/// Finds the session with this id or start of an id, or else the latest. The work dir's own come first.
pub(super) fn find(
    home: &Home,
    common: &Common,
    id: Option<&str>,
) -> anyhow::Result<SessionFolder> {
    find_preferring(home, common, id, |_| true)
}

/// Works like [`find`], but the latest means the latest that `is_useful`, if any is.
pub(super) fn find_preferring(
    home: &Home,
    common: &Common,
    id: Option<&str>,
    is_useful: impl Fn(&SessionFolder) -> bool,
) -> anyhow::Result<SessionFolder> {
    let here = SessionFolder::list(home, Some(&common.work_dir()?));
    let all = SessionFolder::list(home, None);
    if let Some(exact) = here
        .iter()
        .chain(&all)
        .find(|session| Some(session.id.as_str()) == id)
    {
        return Ok(exact.clone());
    }
    if let Some(start) = id
        && start != "latest"
    {
        // An editor knows a session by Kimi's id for it.
        if let Some((session, _)) = SessionMapping::find(home, start) {
            return Ok(session);
        }
        return only_one_starting_with(start, all);
    }
    let sessions = if here.is_empty() { &all } else { &here };
    let latest = sessions
        .iter()
        .find(|session| is_useful(session))
        .or(sessions.first());
    latest
        .cloned()
        .context("there are no sessions yet; `wireward run` starts one")
}

fn only_one_starting_with(
    start: &str,
    mut sessions: Vec<SessionFolder>,
) -> anyhow::Result<SessionFolder> {
    sessions.retain(|session| !start.is_empty() && session.id.starts_with(start));
    match sessions.pop() {
        None => bail!("there is no session {start:?}; `wireward log list` shows them"),
        Some(only) if sessions.is_empty() => Ok(only),
        Some(_) => bail!("several sessions start with {start:?}; give more of the id"),
    }
}

/// Lists every session, or with `--work-dir` those of that folder.
pub(super) fn in_scope(home: &Home, common: &Common) -> anyhow::Result<Vec<SessionFolder>> {
    if common.work_dir.is_none() {
        return Ok(SessionFolder::list(home, None));
    }
    Ok(SessionFolder::list(home, Some(&common.work_dir()?)))
}

/// Visits a session's records, and warns of any damage. Returns the number of damaged lines.
pub(super) fn read(
    session: &SessionFolder,
    with_progress: bool,
    mut visit: impl FnMut(&Record) -> anyhow::Result<()>,
) -> anyhow::Result<u64> {
    let mut reader = Reader::open(session.log_path())?;
    let length = session.log_bytes();
    let progress = if with_progress && length > LONG_LOG_BYTES {
        ProgressBar::new(length)
    } else {
        ProgressBar::hidden()
    };
    progress.set_style(ProgressStyle::with_template(
        "reading {bar:30} {percent}% of {total_bytes}",
    )?);
    let visited = reader.for_each(|record, position| {
        if position >= progress.position() + PROGRESS_STEP_BYTES {
            progress.set_position(position);
        }
        visit(record)
    });
    progress.finish_and_clear();
    if let Some(report) = reader.damage_report() {
        tracing::warn!("{report}");
    }
    visited?;
    Ok(reader.damaged_lines())
}
