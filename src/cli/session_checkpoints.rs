//! Finding the session whose checkpoints a person means.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{anyhow, bail, ensure};

use super::args::Common;
use super::session_logs::find;
use crate::checkpoint::{CheckpointError, Checkpoints, Header, start_of_interrupted_undo};
use crate::config::{Config, Home};
use crate::gate::ConfigSnapshot;
use crate::runlog::session_folder::SessionFolder;
use crate::worktree::Worktree;

/// Opens a session's checkpoints, under the policy that its project has today.
pub(super) fn checkpoints_of(
    home: &Home,
    session: &SessionFolder,
    common: &Common,
) -> anyhow::Result<Checkpoints> {
    let root =
        Header::read(session)?.map_or_else(|| common.work_dir(), |header| Ok(header.root))?;
    // Nothing of the project's is run here, and its rules can only leave files out. So it needs no trust.
    let config = Config::load(home, &root, true);
    Ok(ConfigSnapshot::without_flags(&config, home)?.checkpoints_of(session))
}

/// Finds the session that is named, or else this project's latest.
pub(super) fn session_to_show(
    home: &Home,
    common: &Common,
    id: Option<&str>,
) -> anyhow::Result<SessionFolder> {
    match id {
        None | Some("latest") => latest(home, common, &sessions_here(home, common)?),
        Some(_) => find(home, common, id),
    }
}

/// Works like [`session_to_show`], but an undo that was interrupted comes first, unless there has been work since.
pub(super) fn session_to_undo(
    home: &Home,
    common: &Common,
    id: Option<&str>,
) -> anyhow::Result<SessionFolder> {
    let (None | Some("latest")) = id else {
        return find(home, common, id);
    };
    let sessions = sessions_here(home, common)?;
    let last_work = sessions.first().map(SessionFolder::modified);
    match sessions
        .iter()
        .find(|session| start_of_interrupted_undo(session) > last_work)
    {
        Some(session) => Ok(session.clone()),
        None => latest(home, common, &sessions),
    }
}

/// Lists the project's sessions, newest first, with or without checkpoints. If it has none, its worktrees' latest stands in.
fn sessions_here(home: &Home, common: &Common) -> anyhow::Result<Vec<SessionFolder>> {
    let work_dir = common.work_dir()?;
    let root = Config::load(home, &work_dir, true).root;
    let mut sessions = SessionFolder::list(home, None);
    let roots = Worktree::folders_matching(&root);
    let is_in_worktree = |session: &&SessionFolder| {
        session.work_dir().is_some_and(|folder| {
            roots
                .iter()
                .any(|root| Path::new(&folder).starts_with(root))
        })
    };
    let in_worktree = sessions
        .iter()
        .find(|session| !roots.is_empty() && is_in_worktree(session))
        .cloned();
    sessions.retain(|session| match Header::read(session) {
        Ok(Some(header)) => work_dir.starts_with(&header.root) || header.root.starts_with(&root),
        _ => session
            .work_dir()
            .is_some_and(|folder| Path::new(&folder).starts_with(&root)),
    });
    match (sessions.first(), in_worktree) {
        (None, Some(other)) => Ok(vec![other]),
        (Some(own), Some(other)) if other.modified() > own.modified() => {
            bail!(
                "this project's latest session, {}, is in a worktree, and the latest here is {}; name the one that you mean",
                other.id,
                own.id
            )
        }
        _ => Ok(sessions),
    }
}

/// An older session is never taken for the latest, because its turn is not the one that the person has in mind.
fn latest(
    home: &Home,
    common: &Common,
    sessions: &[SessionFolder],
) -> anyhow::Result<SessionFolder> {
    let Some(latest) = sessions.first() else {
        return Err(why_there_is_none(home, &common.work_dir()?));
    };
    if let Some(header) = Header::read(latest)? {
        let work_dir = common.work_dir()?;
        let is_below = header
            .root
            .starts_with(Config::load(home, &work_dir, true).root)
            && !work_dir.starts_with(&header.root);
        ensure!(
            !is_below,
            "the latest session, {}, has worked in {}; go there, or name the one that you mean",
            latest.id,
            header.root.display()
        );
        return Ok(latest.clone());
    }
    let error = CheckpointError::NotRecorded(latest.id.clone());
    match sessions
        .iter()
        .find(|session| matches!(Header::read(session), Ok(Some(_))))
    {
        Some(older) => bail!(
            "{error}. It is this project's latest; if you mean the earlier one, name it: {}",
            older.id
        ),
        None => Err(error.into()),
    }
}

fn why_there_is_none(home: &Home, work_dir: &Path) -> anyhow::Error {
    let headers = SessionFolder::list(home, None)
        .into_iter()
        .filter_map(|session| Header::read(&session).ok()?);
    let inode_of = |folder: &Path| folder.metadata().ok().map(|folder| folder.ino());
    let mut missing = None;
    for header in headers
        .filter(|header| header.root_inode.is_none() || inode_of(&header.root) != header.root_inode)
    {
        let is_it =
            |folder: &&Path| header.root_inode.is_some() && inode_of(folder) == header.root_inode;
        if let Some(renamed) = work_dir.ancestors().find(is_it) {
            return anyhow!(
                "the project's folder was renamed from {} to {}, and its checkpoints belong to the old name; rename it back to use them",
                header.root.display(),
                renamed.display()
            );
        }
        missing = missing.or((!header.root.exists()).then_some(header.root));
    }
    match missing {
        Some(root) => anyhow!(
            "this project has no sessions. There are some of {}, which is gone; if it was renamed or moved here, move it back to use them",
            root.display()
        ),
        None => anyhow!("this project has no sessions yet; `wireward run` starts one"),
    }
}
