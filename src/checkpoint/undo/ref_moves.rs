//! Deciding which refs, stash entries and index go back in a repository that is still there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::other_sessions::Claim;
use super::plan::{Plan, RefStep, StashEntry, StashStep, Target};
use super::ref_words::{place, title};
use super::refs::{
    HEAD, Refs, STASH, Unpacked, checked_out_branches, common_dir_of, dot_git_of_worktree,
};
use super::reverted::Repository;
use crate::checkpoint::error::Result;
use crate::checkpoint::tree::Node;
use crate::config::repository::Checkout;

/// Git keeps these for an operation that is under way, or as a cache.
const PASSING_REFS: [&str; 3] = ["refs/bisect/", "refs/prefetch/", "refs/rewritten/"];
const REMOTE_REFS: &str = "refs/remotes/";
const REF_STORES: [&str; 4] = ["HEAD", "packed-refs", "refs", "reftable"];
const HOW_TO_MOVE_BACK: &str = "`wireward undo --commits` takes that back.";

/// Whether the `HEAD` and the index in a git folder are those of files in the project.
pub(super) fn is_checkout_ours(root: &Path, git_dir: &Path) -> bool {
    let git_dir = root.join(git_dir);
    if Checkout::around(root).is_some_and(|checkout| checkout.git_dir == git_dir) {
        return true;
    }
    if common_dir_of(&git_dir) == git_dir {
        return git_dir.starts_with(root);
    }
    dot_git_of_worktree(&git_dir).is_some_and(|dot_git| dot_git.starts_with(root))
}

/// What one change has done to one git folder.
pub(super) struct RefMoves<'a> {
    repository: &'a Repository<'a>,
    git_dir: &'a Path,
    before: Unpacked,
    present: Unpacked,
    /// Whether what was added or moved goes back too, and not only what was deleted.
    moves_all: bool,
    claim: Claim,
}

impl<'a> RefMoves<'a> {
    pub fn new(draft: &Draft, repository: &'a Repository<'a>) -> Result<Self> {
        let Repository {
            git_dir, change, ..
        } = *repository;
        let claims = REF_STORES.map(|name| change.others.claim(&git_dir.join(name)));
        Ok(Self {
            repository,
            git_dir,
            before: Unpacked::new(draft.trees, &change.before, draft.root, git_dir)?,
            present: Unpacked::new(draft.trees, repository.present, draft.root, git_dir)?,
            moves_all: draft.request.moves_commits || change.plan.is_some(),
            claim: claims.into_iter().max().unwrap_or(Claim::Ours),
        })
    }

    /// `lost_objects` has the path of each object that the turn has deleted, and that of its copy.
    pub fn plan_undo(&self, draft: &mut Draft, lost_objects: &[(PathBuf, PathBuf)]) -> Result<()> {
        for (path, copy) in lost_objects {
            if let Some(inner) = path
                .strip_prefix(self.git_dir)
                .ok()
                .filter(|inner| inner.starts_with("objects"))
            {
                self.before.lend_object(inner, copy)?;
            }
        }
        let snapshot = &self.repository.change.after;
        let after = Unpacked::new(draft.trees, snapshot, draft.root, self.git_dir)?;
        let is_ours = is_checkout_ours(draft.root, self.git_dir);
        // A linked worktree has only a `HEAD` of its own.
        let has_own_refs = common_dir_of(self.git_dir) == self.git_dir;
        let relevant = |mut refs: Refs| {
            refs.retain(|name, _| match name.as_str() {
                HEAD => is_ours,
                STASH => false,
                _ => has_own_refs && !PASSING_REFS.iter().any(|start| name.starts_with(start)),
            });
            refs
        };
        let old_refs = relevant(self.before.refs()?);
        self.plan_refs(draft, &old_refs, &relevant(after.refs()?))?;
        let path = self.git_dir.join("index");
        let mut differences = self.repository.differences.iter();
        let index = differences.find(|difference| difference.path == path);
        if let Some(index) = index.filter(|index| is_ours && index.after.is_some()) {
            let staged = after.staged(draft.trees, index.after.as_ref()).ok();
            self.plan_index(draft, index.before.as_ref(), staged)?;
        }
        if has_own_refs {
            self.plan_stash(draft, &self.before.stash()?, &after.stash()?)?;
        }
        Ok(())
    }

    /// An undo is taken back by its plan, which says exactly what it has moved.
    pub fn plan_redo(&self, draft: &mut Draft, plan: &Plan) -> Result<()> {
        let steps = || plan.refs.iter().filter(|step| step.git_dir == self.git_dir);
        let before = steps().filter_map(|step| Some((step.name.clone(), step.from.clone()?)));
        let after = steps().filter_map(|step| Some((step.name.clone(), step.to.clone()?)));
        self.plan_refs(draft, &before.collect(), &after.collect())?;
        if let Some(index) = plan.step_at(&self.git_dir.join("index")) {
            let staged = self.present.staged(draft.trees, index.to.as_ref())?;
            self.plan_index(draft, index.from.as_ref(), Some(staged))?;
        }
        match plan
            .stashes
            .iter()
            .find(|step| step.git_dir == self.git_dir)
        {
            Some(step) => self.plan_stash(draft, &step.from, &step.to),
            None => Ok(()),
        }
    }

    fn plan_refs(&self, draft: &mut Draft, before: &Refs, after: &Refs) -> Result<()> {
        let real = self.present.refs()?;
        let names = before.keys().chain(after.keys());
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
            let reason_to_stay = match (&self.claim, new) {
                (Claim::Theirs(session), _) => Some(format!(
                    "{} stays as the session {session} has left it.",
                    title(name)
                )),
                (_, None) if present.is_some() || self.clashes(draft, &real, name) => {
                    Some(format!(
                        "{} does not come back, as its name is in use. It was {}.",
                        title(name),
                        place(old)
                    ))
                }
                (_, None) => None,
                (_, Some(_)) => self.why_move_stays(name, old, present.as_ref(), &worktrees),
            };
            if let Some(sentence) = reason_to_stay {
                draft.note_on_ref(self.git_dir, name, &sentence);
                continue;
            }
            let path = self.git_dir.join(name);
            self.object_unless_ours_alone(draft, &path, present.as_ref() == new);
            // Git passes over a ref whose file holds junk, and will not write it either.
            if !real.contains_key(name)
                && draft
                    .lookup(&path)?
                    .found()
                    .is_some_and(|junk| junk.is_file())
                && name != HEAD
            {
                draft.set(&path, None, &self.repository.change.before)?;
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

    /// Says why a ref that was added or moved does not go back, if it does not.
    fn why_move_stays(
        &self,
        name: &str,
        old: Option<&Target>,
        present: Option<&Target>,
        worktrees: &Worktrees,
    ) -> Option<String> {
        let is_redo = self.repository.change.plan.is_some();
        if name.starts_with(REMOTE_REFS) && !is_redo {
            return Some("Remote-tracking branches stay, and so does whatever was pushed.".into());
        }
        if !worktrees.may_move(name, is_redo) {
            return Some(format!(
                "{} stays, as it may be another worktree's.",
                title(name)
            ));
        }
        let with_commits = if name.starts_with("refs/heads/") {
            ", with any new commits"
        } else {
            ""
        };
        match old {
            _ if self.moves_all => None,
            Some(_) => Some(format!(
                "{} stays {}{with_commits}. It was {}. {HOW_TO_MOVE_BACK}",
                title(name),
                place(present),
                place(old)
            )),
            None => Some(format!(
                "{} is new, and stays{with_commits}. {HOW_TO_MOVE_BACK}",
                title(name)
            )),
        }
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

    fn object_unless_ours_alone(&self, draft: &mut Draft, path: &Path, is_untouched_since: bool) {
        if let Claim::Shared(session) | Claim::Theirs(session) = &self.claim {
            draft.object_to_sharing(path, session);
        }
        if !is_untouched_since {
            draft.object_to_overwriting(path);
        }
    }

    /// `after` is what the change has left staged. It is `None` if git cannot read that index, which is then of use to nobody.
    fn plan_index(
        &self,
        draft: &mut Draft,
        original: Option<&Node>,
        after: Option<Vec<u8>>,
    ) -> Result<()> {
        let path = self.git_dir.join("index");
        let before = self.before.staged(draft.trees, original)?;
        let present = self
            .present
            .staged(draft.trees, draft.lookup(&path)?.found().as_ref())
            .ok();
        if [&after, &present]
            .iter()
            .any(|staged| staged.as_ref() == Some(&before))
        {
            return Ok(());
        }
        if !self.moves_all && present.is_some() {
            draft.note(
                self.git_dir,
                &format!("The index stays as it is. {HOW_TO_MOVE_BACK}"),
            );
            return Ok(());
        }
        if let Claim::Shared(session) | Claim::Theirs(session) =
            self.repository.change.others.claim(&path)
        {
            draft.object_to_sharing(&path, &session);
        }
        if present != after {
            draft.object_to_overwriting(&path);
        }
        match original.and_then(|index| draft.why_not_restorable(index)) {
            Some(reason) => draft.keep(&path, reason),
            None => draft.set(&path, original.cloned(), &self.repository.change.before)?,
        }
        Ok(())
    }

    /// Only an undo's own entries are ever dropped from the stash.
    fn plan_stash(
        &self,
        draft: &mut Draft,
        before: &[StashEntry],
        after: &[StashEntry],
    ) -> Result<()> {
        let real = self.present.stash()?;
        let present = draft
            .stashes
            .get(self.git_dir)
            .map_or(real.clone(), |planned| planned.to.clone());
        let drops_added = self.repository.change.plan.is_some();
        let is_added = |entry: &StashEntry| entry.is_in(after) && !entry.is_in(before);
        if !drops_added && present.iter().any(is_added) {
            draft.note(
                self.git_dir,
                "What the turn has put into the stash stays there.",
            );
        }
        let old = before
            .iter()
            .filter(|entry| entry.is_in(&present) || !entry.is_in(after));
        let newer = present
            .iter()
            .filter(|entry| !entry.is_in(before))
            .filter(|entry| !(drops_added && is_added(entry)));
        let wanted: Vec<_> = old.chain(newer).cloned().collect();
        if wanted.len() == present.len() && wanted.iter().all(|entry| entry.is_in(&present)) {
            return Ok(());
        }
        if let Claim::Theirs(session) = &self.claim {
            draft.note(
                self.git_dir,
                &format!("The stash stays as the session {session} has left it."),
            );
            return Ok(());
        }
        self.object_unless_ours_alone(draft, &self.git_dir.join(STASH), true);
        let step = StashStep {
            git_dir: self.git_dir.to_owned(),
            from: real,
            to: wanted,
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
    fn may_move(&self, name: &str, is_known_to_be_ours: bool) -> bool {
        let is_alone = self.is_ours.values().all(|is_ours| *is_ours);
        let by_default = is_alone || is_known_to_be_ours;
        name == HEAD || self.is_ours.get(name).copied().unwrap_or(by_default)
    }
}
