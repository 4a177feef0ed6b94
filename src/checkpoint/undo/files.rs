//! Deciding, for each changed path outside git's folders, whether it goes back or stays.

use std::collections::BTreeMap;

use super::changed::{Changed, ChangedFiles, Remedy};
use super::databases::{Database, database_of, main_file_of};
use super::draft::{Draft, why_untouchable};
use super::moves;
use super::other_sessions::Claim;
use super::plan::Reason;
use crate::checkpoint::error::Result;
use crate::checkpoint::tree::{Node, is_same};
use crate::checkpoint::trees::{Difference, Lookup};

pub(super) fn plan(draft: &mut Draft, changed: &ChangedFiles) -> Result<()> {
    let mut remedies = BTreeMap::new();
    for (path, change) in &changed.paths {
        remedies.insert(path.as_path(), judge(draft, changed, change)?);
    }
    moves::revise(draft, changed, &mut remedies)?;

    for (path, remedy) in remedies {
        let change = &changed.paths[path];
        let to = match remedy {
            Remedy::AsItWas => continue,
            Remedy::Keep(reason @ (Reason::Locked | Reason::DatabaseChanged)) => {
                draft.keep(main_file_of(path), reason);
                continue;
            }
            Remedy::Keep(reason) => {
                draft.keep(path, reason);
                continue;
            }
            Remedy::SetMode(node, Some(reason)) => {
                draft.set(path, Some(node), changed.before)?;
                draft.keep(path, reason);
                continue;
            }
            Remedy::SetJournal(to) => {
                draft.set(path, to, changed.before)?;
                continue;
            }
            Remedy::SetMode(node, None) => Some(node),
            Remedy::Set(to) => to,
        };
        if change.has_changed_since(draft.lookup(path)?.found().as_ref()) {
            draft.object_to_overwriting(path);
        }
        if let Claim::Shared(session) = &change.claim
            && change.difference.nodes().any(|node| !node.is_folder())
        {
            draft.object_to_sharing(path, session);
        }
        draft.set(path, to, changed.before)?;
    }
    Ok(())
}

fn judge(draft: &Draft, changed: &ChangedFiles, change: &Changed) -> Result<Remedy> {
    let Difference {
        path,
        before,
        after,
        ..
    } = &change.difference;
    let present = match draft.lookup(path)? {
        Lookup::Below(folder) => {
            return Ok(Remedy::Keep(
                why_untouchable(&folder).unwrap_or(Reason::InTheWay),
            ));
        }
        found => found.found(),
    };
    if is_same(before.as_ref(), after.as_ref()) {
        return Ok(Remedy::AsItWas);
    }
    let database = database_of(draft, changed, path)?;
    if let Database::Stays(reason) = database {
        return Ok(Remedy::Keep(reason));
    }
    if is_same(present.as_ref(), before.as_ref()) {
        return Ok(Remedy::AsItWas);
    }
    if let Claim::Theirs(session) = &change.claim {
        return Ok(Remedy::Keep(Reason::OtherSession(session.clone())));
    }
    if let (Some(before), Some(present)) = (before, &present)
        && (before.has_content_of(present) || (before.is_folder() && present.is_folder()))
    {
        return Ok(judge_mode(before, after.as_ref(), present));
    }
    let obstacle = present.as_ref().and_then(why_untouchable);
    if let Some(reason) = before
        .as_ref()
        .and_then(|node| draft.why_not_restorable(node))
        .or(obstacle)
    {
        return Ok(Remedy::Keep(reason));
    }

    if database == Database::JournalGoesBack {
        return Ok(Remedy::SetJournal(before.clone()));
    }
    if draft.blocked.contains(path) {
        return Ok(Remedy::Keep(Reason::InTheWay));
    }
    // Ignored files are written by servers and builds all the time, so they never stop an undo.
    if change.difference.is_ignored() || change.difference.repository.is_some() {
        if before.is_none() && change.difference.is_ignored() && change.started.is_some() {
            return Ok(Remedy::Keep(Reason::NewAndIgnored));
        }
        if change.has_changed_since(present.as_ref())
            && !(draft.request.is_forced && present.is_none())
        {
            return Ok(Remedy::Keep(Reason::ChangedSince));
        }
        if let Claim::Shared(session) = &change.claim
            && !draft.request.is_forced
        {
            return Ok(Remedy::Keep(Reason::OtherSession(session.clone())));
        }
    }
    Ok(Remedy::Set(before.clone()))
}

/// Judges a path that has the right content, or that is a folder and was one.
fn judge_mode(before: &Node, after: Option<&Node>, present: &Node) -> Remedy {
    let is_unrecorded =
        !before.has_content_of(present) && after.is_none_or(|after| !before.has_content_of(after));
    let reason = why_untouchable(before)
        .or_else(|| why_untouchable(present))
        .filter(|_| is_unrecorded);
    if before.access() != present.access()
        && after.is_some_and(|after| after.access() == present.access())
    {
        let (mode, owner) = before.access();
        return Remedy::SetMode(
            Node {
                mode,
                owner,
                ..present.clone()
            },
            reason,
        );
    }
    match reason {
        Some(reason) => Remedy::Keep(reason),
        None if before.access() == present.access() => Remedy::AsItWas,
        None => Remedy::Keep(Reason::ChangedSince),
    }
}
