//! Deciding which refs, stash entries and index go back in a repository that is still there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::other_sessions::Claim;
use super::plan::{RefStep, StashEntry, StashStep, Target};
use super::refs::{HEAD, Refs, STASH, Unpacked, checked_out_branches, common_dir_of};
use crate::checkpoint::error::Result;
use crate::checkpoint::tree::Snapshot;
use crate::config::repository::Checkout;
use crate::os::files::read_text;

/// Git keeps these for an operation that is under way, or as a cache.
const PASSING_REFS: [&str; 3] = ["refs/bisect/", "refs/prefetch/", "refs/rewritten/"];
const REMOTE_REFS: &str = "refs/remotes/";

/// Whether the `HEAD` and the index in a git folder are those of files in the project.
pub(super) fn is_checkout_ours(root: &Path, git_dir: &Path) -> bool {
    let git_dir = root.join(git_dir);
    if Checkout::around(root).is_some_and(|checkout| checkout.git_dir == git_dir) {
        return true;
    }
    if common_dir_of(&git_dir) == git_dir {
        return git_dir.starts_with(root);
    }
    let pointer = git_dir.join("gitdir");
    pointer.is_file()
        && read_text(&pointer).is_ok_and(|dot_git| Path::new(dot_git.trim()).starts_with(root))
}

/// What one change has done to one git folder.
pub(super) struct RefMoves<'a> {
    pub git_dir: &'a Path,
    pub before: &'a Snapshot,
    pub after: &'a Snapshot,
    pub present: &'a Snapshot,
    pub claim: Claim,
    /// The path of each object that the change has deleted, and that of its copy.
    pub lost_objects: Vec<(PathBuf, PathBuf)>,
    pub has_index_changed: bool,
}

/// The repository before the change, after it, and now.
struct States {
    before: Unpacked,
    after: Unpacked,
    present: Unpacked,
}

impl RefMoves<'_> {
    pub fn plan(&self, draft: &mut Draft) -> Result<()> {
        let unpack = |snapshot| Unpacked::new(draft.trees, snapshot, draft.root, self.git_dir);
        let states = States {
            before: unpack(self.before)?,
            after: unpack(self.after)?,
            present: unpack(self.present)?,
        };
        for (path, copy) in &self.lost_objects {
            if let Some(inner) = path
                .strip_prefix(self.git_dir)
                .ok()
                .filter(|inner| inner.starts_with("objects"))
            {
                states.before.lend_object(inner, copy)?;
            }
        }
        let is_ours = is_checkout_ours(draft.root, self.git_dir);
        self.plan_refs(draft, &states, is_ours)?;
        if is_ours && self.has_index_changed {
            self.plan_index(draft, &states)?;
        }
        if self.has_own_refs() {
            self.plan_stash(draft, &states)?;
        }
        Ok(())
    }

    /// A linked worktree has only a `HEAD` of its own.
    fn has_own_refs(&self) -> bool {
        common_dir_of(self.git_dir) == self.git_dir
    }

    fn plan_refs(&self, draft: &mut Draft, states: &States, is_ours: bool) -> Result<()> {
        let (before, after) = (states.before.refs()?, states.after.refs()?);
        let real = states.present.refs()?;
        let is_relevant = |name: &&String| match name.as_str() {
            HEAD => is_ours,
            STASH => false,
            _ => self.has_own_refs() && !PASSING_REFS.iter().any(|start| name.starts_with(start)),
        };
        let names = before.keys().chain(after.keys()).filter(is_relevant);
        let changed: BTreeSet<_> = names
            .filter(|name| before.get(*name) != after.get(*name))
            .collect();
        let worktrees = Worktrees::of(draft, self.git_dir);
        // A new `a/b` must go before a deleted `a` can come back.
        let (deleted, moved): (Vec<_>, Vec<_>) = changed
            .into_iter()
            .partition(|name| !after.contains_key(*name));
        for name in moved.into_iter().chain(deleted) {
            let (old, new) = (before.get(name), after.get(name));
            let present = self.planned(draft, &real, name);
            if present.as_ref() == old {
                continue;
            }
            if new.is_none() {
                if present.is_some() || self.clashes(draft, &real, name) {
                    let sentence = format!(
                        "{} does not come back, as its name is in use. It was {}.",
                        title(name),
                        place(old)
                    );
                    draft.note(self.git_dir, &sentence);
                    continue;
                }
            } else if name.starts_with(REMOTE_REFS) {
                draft.note(
                    self.git_dir,
                    "Remote-tracking branches stay, and so does whatever was pushed.",
                );
                continue;
            } else if !worktrees.may_move(name) {
                draft.note(
                    self.git_dir,
                    &format!("{} stays, as it may be another worktree's.", title(name)),
                );
                continue;
            } else if !self.may_move_back(draft, &self.git_dir.join(name), present.as_ref() == new)
            {
                let sentence = match old {
                    Some(_) => format!(
                        "New commits stay: {} is {}, and was {}.",
                        name_in_words(name),
                        place(new),
                        place(old)
                    ),
                    None => format!("{} is new, and stays.", title(name)),
                };
                draft.note(
                    self.git_dir,
                    &format!("{sentence} `wireward undo --commits` takes that back."),
                );
                continue;
            }
            let step = RefStep {
                git_dir: self.git_dir.to_owned(),
                name: name.clone(),
                from: real.get(name).cloned(),
                to: old.cloned(),
            };
            draft
                .refs
                .insert((self.git_dir.to_owned(), name.clone()), step);
        }
        Ok(())
    }

    /// Says where a ref would point after the steps so far.
    fn planned(&self, draft: &Draft, real: &Refs, name: &str) -> Option<Target> {
        match draft.refs.get(&(self.git_dir.to_owned(), name.to_owned())) {
            Some(step) => step.to.clone(),
            None => real.get(name).cloned(),
        }
    }

    /// Git cannot have both `a` and `a/b`.
    fn clashes(&self, draft: &Draft, real: &Refs, name: &str) -> bool {
        let is_nested = |other: &&String| {
            Path::new(other).starts_with(name) || Path::new(name).starts_with(other)
        };
        real.keys()
            .filter(is_nested)
            .any(|other| self.planned(draft, real, other).is_some())
    }

    /// Whether a ref or the index is to move back. If it is, but is not ours alone, the undo is refused.
    fn may_move_back(&self, draft: &mut Draft, path: &Path, is_untouched_since: bool) -> bool {
        if !draft.request.moves_commits {
            return false;
        }
        if let Claim::Shared(session) | Claim::Theirs(session) = &self.claim {
            draft.object_to_sharing(path, session);
        }
        if !is_untouched_since {
            draft.object_to_overwriting(path);
        }
        true
    }

    fn plan_index(&self, draft: &mut Draft, states: &States) -> Result<()> {
        let path = self.git_dir.join("index");
        let original = draft.trees.node_at(self.before, &path)?;
        let before = states.before.staged()?;
        // An index that git cannot read is of use to nobody.
        let Ok(after) = states.after.staged() else {
            return draft.set(&path, original, self.before);
        };
        // After a later turn has been planned, the index is as that turn found it.
        let present = match draft.staged.get(self.git_dir) {
            Some(planned) => planned.clone(),
            None => states.present.staged()?,
        };
        if before == after || before == present {
            return Ok(());
        }
        if !self.may_move_back(draft, &path, present == after) {
            draft.note(self.git_dir, "What the turn has staged or unstaged stays so. `wireward undo --commits` takes that back.");
            return Ok(());
        }
        draft.staged.insert(self.git_dir.to_owned(), before);
        match original
            .as_ref()
            .and_then(|index| draft.why_not_restorable(index))
        {
            Some(reason) => draft.keep(&path, reason),
            None => draft.set(&path, original, self.before)?,
        }
        Ok(())
    }

    fn plan_stash(&self, draft: &mut Draft, states: &States) -> Result<()> {
        let (before, after) = (states.before.stash()?, states.after.stash()?);
        let present = match draft.stashes.get(self.git_dir) {
            Some(planned) => planned.entries.clone(),
            None => states.present.stash()?,
        };
        let has =
            |stash: &[StashEntry], commit: &str| stash.iter().any(|entry| entry.commit == commit);
        if after
            .iter()
            .any(|entry| !has(&before, &entry.commit) && has(&present, &entry.commit))
        {
            draft.note(
                self.git_dir,
                "What the turn has put into the stash stays there.",
            );
        }
        let comes_back = |commit: &str| !has(&after, commit) && !has(&present, commit);
        if !before.iter().any(|entry| comes_back(&entry.commit)) {
            return Ok(());
        }
        let old = before
            .iter()
            .filter(|entry| comes_back(&entry.commit) || has(&present, &entry.commit));
        let newer = present.iter().filter(|entry| !has(&before, &entry.commit));
        let step = StashStep {
            git_dir: self.git_dir.to_owned(),
            entries: old.chain(newer).cloned().collect(),
        };
        draft.stashes.insert(self.git_dir.to_owned(), step);
        Ok(())
    }
}

/// Where a repository's branches are checked out.
struct Worktrees {
    /// For each checked-out branch, whether that is in the project.
    is_ours: BTreeMap<String, bool>,
}

impl Worktrees {
    fn of(draft: &Draft, git_dir: &Path) -> Self {
        let top = Checkout::around(draft.root).map(|checkout| checkout.top);
        let is_ours =
            |folder: &PathBuf| folder.starts_with(draft.root) || Some(folder) == top.as_ref();
        // A repository that is yet to come back has no worktrees.
        let branches = checked_out_branches(draft.root, git_dir).unwrap_or_default();
        Self {
            is_ours: branches
                .into_iter()
                .map(|(name, folder)| (name, is_ours(&folder)))
                .collect(),
        }
    }

    /// Where somebody works in another worktree, any ref but our own branch may have been moved by them.
    fn may_move(&self, name: &str) -> bool {
        let is_alone = self.is_ours.values().all(|is_ours| *is_ours);
        name == HEAD || self.is_ours.get(name).copied().unwrap_or(is_alone)
    }
}

pub(super) fn name_in_words(name: &str) -> String {
    match (
        name.strip_prefix("refs/heads/"),
        name.strip_prefix("refs/tags/"),
    ) {
        (Some(branch), _) => format!("the branch {branch}"),
        (_, Some(tag)) => format!("the tag {tag}"),
        _ => name.to_owned(),
    }
}

/// Works like [`name_in_words`] at the start of a sentence.
pub(super) fn title(name: &str) -> String {
    name_in_words(name).replacen("the ", "The ", 1)
}

pub(super) fn place(target: Option<&Target>) -> String {
    match target {
        Some(Target::Object(id)) => format!("at {}", id.get(..12).unwrap_or(id)),
        Some(Target::Ref(name)) => {
            format!("on {}", name.strip_prefix("refs/heads/").unwrap_or(name))
        }
        None => "gone".into(),
    }
}
