//! Deciding what goes back in git's folders.
//!
//! A repository that a turn has destroyed comes back whole, file by file. In one that is still there, what was deleted
//! comes back, and what was added stays unless commits are to move back too.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::changed::{Changed, ChangedFiles};
use super::draft::{Draft, why_untouchable};
use super::files;
use super::git_paths::GitPath;
use super::other_sessions::{Claim, OtherSessions};
use super::plan::Reason;
use super::ref_moves::{RefMoves, is_checkout_ours};
use super::refs::{Unpacked, common_dir_of, is_gits_failure};
use crate::checkpoint::error::Result;
use crate::checkpoint::tree::{Kind, Node, Snapshot};
use crate::checkpoint::trees::Difference;

/// One turn or undo that is taken back.
pub(super) struct Reverted {
    pub before: Snapshot,
    pub after: Snapshot,
    pub is_undo: bool,
    pub others: OtherSessions,
    /// The differences in git's folders, by the innermost of those.
    pub by_repository: BTreeMap<PathBuf, Vec<Difference>>,
}

/// Takes the changes back one by one, newest first.
pub(super) fn plan(draft: &mut Draft, changes: &[Reverted]) -> Result<()> {
    // A repository that comes back whole is, to the changes before that one, as this snapshot has it.
    let mut replaced: BTreeMap<&Path, &Snapshot> = BTreeMap::new();
    for change in changes.iter().rev() {
        let mut settled: Vec<&Path> = Vec::new();
        for (git_dir, differences) in &change.by_repository {
            if settled.iter().any(|outer| git_dir.starts_with(outer)) {
                continue;
            }
            draft.touch_repository(git_dir);
            let as_planned = git_dir
                .ancestors()
                .find_map(|folder| replaced.get(folder).copied());
            let repository = Repository {
                git_dir,
                differences,
                change,
                present: as_planned.unwrap_or(draft.present),
            };
            match repository.plan(draft)? {
                Outcome::Mended => continue,
                Outcome::Replaced => drop(replaced.insert(git_dir, &change.before)),
                Outcome::Kept => {}
            }
            settled.push(git_dir);
        }
    }
    Ok(())
}

enum Outcome {
    Replaced,
    Kept,
    /// The git folders inside it are still to be looked at.
    Mended,
}

struct Repository<'a> {
    git_dir: &'a Path,
    differences: &'a [Difference],
    change: &'a Reverted,
    present: &'a Snapshot,
}

impl Repository<'_> {
    fn kind_of(&self, difference: &Difference) -> GitPath {
        let git_dir = difference.repository.as_deref().unwrap_or(self.git_dir);
        GitPath::of(
            difference
                .path
                .strip_prefix(git_dir)
                .unwrap_or(&difference.path),
        )
    }

    fn has_changed(&self, kind: GitPath) -> bool {
        self.differences
            .iter()
            .any(|difference| self.kind_of(difference) == kind)
    }

    fn plan(&self, draft: &mut Draft) -> Result<Outcome> {
        if draft
            .trees
            .node_at(&self.change.before, self.git_dir)?
            .is_none()
        {
            return self.plan_for_new(draft);
        }
        if !self.change.is_undo && !self.is_destroyed(draft)? {
            self.mend(draft)?;
            return Ok(Outcome::Mended);
        }
        if !self.differs_now_from(draft, &self.change.after)? {
            return self.replace(draft);
        }
        // An earlier undo may have brought it back already.
        if !self.differs_now_from(draft, &self.change.before)? {
            return Ok(Outcome::Kept);
        }
        if self.change.is_undo {
            draft.keep(self.git_dir, Reason::ChangedSince);
            return Ok(Outcome::Kept);
        }
        draft.object_to_overwriting(self.git_dir);
        self.replace(draft)
    }

    fn plan_for_new(&self, draft: &mut Draft) -> Result<Outcome> {
        if draft.trees.node_at(self.present, self.git_dir)?.is_none() {
            return Ok(Outcome::Kept);
        }
        let is_only_a_twin = self.change.is_undo || self.was_moved_here(draft)?;
        let reason = match self.change.others.claim(self.git_dir) {
            Claim::Theirs(session) | Claim::Shared(session) => Reason::OtherSession(session),
            Claim::Ours if !is_only_a_twin && self.is_older_than_change(draft)? => {
                Reason::MovedHere
            }
            Claim::Ours if !is_only_a_twin && !draft.request.moves_commits => Reason::NewRepository,
            Claim::Ours if self.differs_now_from(draft, &self.change.after)? => {
                Reason::ChangedSince
            }
            Claim::Ours => return self.replace(draft),
        };
        draft.keep(self.git_dir, reason);
        Ok(Outcome::Kept)
    }

    /// Returns the inode of a git folder, and when it was created.
    fn identity(draft: &Draft, snapshot: &Snapshot, git_dir: &Path) -> Result<Option<(u64, i64)>> {
        let node = draft.trees.node_at(snapshot, git_dir)?;
        Ok(node.and_then(|node| Some((node.stamp.version.inode, node.subtree()?.repository?))))
    }

    /// Whether the change has only moved it from another place in the project, where it comes back.
    fn was_moved_here(&self, draft: &Draft) -> Result<bool> {
        let Reverted { before, after, .. } = self.change;
        let identity = Self::identity(draft, after, self.git_dir)?;
        for old_place in self.change.by_repository.keys() {
            if Self::identity(draft, before, old_place)? == identity {
                let nodes = [
                    draft.trees.node_at(before, old_place)?,
                    draft.trees.node_at(after, self.git_dir)?,
                ];
                return Ok(!self.is_work(&draft.trees.differences_between(self.git_dir, nodes)?));
            }
        }
        Ok(false)
    }

    fn is_older_than_change(&self, draft: &Draft) -> Result<bool> {
        let identity = Self::identity(draft, &self.change.after, self.git_dir)?;
        Ok(identity.is_some_and(|(_, born)| (1..self.change.before.taken_at).contains(&born)))
    }

    fn is_destroyed(&self, draft: &Draft) -> Result<bool> {
        let Reverted { before, after, .. } = self.change;
        let identity = Self::identity(draft, after, self.git_dir)?;
        // Some file systems give a folder a new inode at any time, so that alone proves nothing.
        let has_lost_objects = self.differences.iter().any(|difference| {
            self.kind_of(difference) == GitPath::Object && difference.after.is_none()
        });
        if identity != Self::identity(draft, before, self.git_dir)?
            && (identity.is_none() || has_lost_objects)
        {
            return Ok(true);
        }
        for name in ["HEAD", "objects", "refs"] {
            let path = self.git_dir.join(name);
            let (old, new) = (
                draft.trees.node_at(before, &path)?,
                draft.trees.node_at(after, &path)?,
            );
            let is_emptied = name == "objects"
                && !holds_a_file(draft, new.as_ref())?
                && holds_a_file(draft, old.as_ref())?;
            if old.is_some() && (new.is_none() || is_emptied) {
                return Ok(true);
            }
        }
        if !self.has_changed(GitPath::Ref) && !self.has_changed(GitPath::Setting) {
            return Ok(false);
        }
        let is_sound =
            |snapshot| Unpacked::new(draft.trees, snapshot, draft.root, self.git_dir)?.is_sound();
        match is_sound(after).and_then(|is_sound_after| Ok(!is_sound_after && is_sound(before)?)) {
            Err(error) if is_gits_failure(&error) => Ok(false),
            is_broken => is_broken,
        }
    }

    fn differs_now_from(&self, draft: &Draft, snapshot: &Snapshot) -> Result<bool> {
        Ok(self.is_work(
            &draft
                .trees
                .differences_at(self.git_dir, snapshot, self.present)?,
        ))
    }

    /// What `git status` and an editor write by themselves is no work.
    fn is_work(&self, differences: &[Difference]) -> bool {
        differences.iter().any(|difference| {
            !matches!(self.kind_of(difference), GitPath::Index | GitPath::Scratch)
        })
    }

    fn replace(&self, draft: &mut Draft) -> Result<Outcome> {
        let original = &self.change.before;
        draft.forget_repository(self.git_dir);
        for Difference {
            path,
            before,
            after,
            ..
        } in draft
            .trees
            .differences_at(self.git_dir, draft.present, original)?
        {
            let has_content = before
                .as_ref()
                .zip(after.as_ref())
                .is_some_and(|(one, other)| one.has_content_of(other));
            let obstacle = before.as_ref().and_then(why_untouchable);
            match after
                .as_ref()
                .and_then(|node| draft.why_not_restorable(node))
                .or(obstacle)
            {
                Some(reason) if !has_content => draft.keep(&path, reason),
                _ => draft.set(&path, after, original)?,
            }
        }
        Ok(Outcome::Replaced)
    }

    fn mend(&self, draft: &mut Draft) -> Result<()> {
        let moves_checkout =
            draft.request.moves_commits && is_checkout_ours(draft.root, self.git_dir);
        let mut ordinary = BTreeMap::new();
        let mut lost_objects = Vec::new();
        let mut staying = BTreeSet::new();
        for difference in self.differences {
            let Difference {
                path,
                before,
                after,
                ..
            } = difference;
            let is_deleted = before.is_some() && after.is_none();
            let has_shrunk = before
                .as_ref()
                .zip(after.as_ref())
                .is_some_and(|(old, new)| size_of(new) < size_of(old));
            match self.kind_of(difference) {
                GitPath::Object => lost_objects.extend(self.restore_object(draft, difference)?),
                GitPath::Ref | GitPath::Scratch => {}
                GitPath::Reflog if has_shrunk => drop(
                    staying.insert("The turn has expired entries of a reflog, and they stay gone."),
                ),
                GitPath::Reflog if !is_deleted || before.as_ref().is_some_and(Node::is_folder) => {}
                GitPath::Index if !is_deleted => {}
                GitPath::Other
                    if before.is_none() || (path.ends_with("shallow") && !is_deleted) => {}
                GitPath::Operation if !moves_checkout => {
                    staying.insert("A merge, rebase or bisection stays as the turn has left it; --commits takes that back.");
                }
                _ => {
                    let changed = Changed {
                        difference: difference.clone(),
                        is_edited_in_between: false,
                        claim: self.change.others.claim(path),
                        started: None,
                    };
                    ordinary.insert(path.clone(), changed);
                }
            }
        }
        for sentence in staying {
            draft.note(self.git_dir, sentence);
        }
        let Reverted {
            before,
            after,
            others,
            ..
        } = self.change;
        files::plan(
            draft,
            &ChangedFiles {
                paths: ordinary,
                before,
                after,
                restored_elsewhere: HashSet::new(),
            },
        )?;

        let has_index_changed = self.differences.iter().any(|difference| {
            self.kind_of(difference) == GitPath::Index && difference.after.is_some()
        });
        if !self.has_changed(GitPath::Ref) && !has_index_changed {
            return Ok(());
        }
        let moves = RefMoves {
            git_dir: self.git_dir,
            before,
            after,
            present: self.present,
            claim: others.claim(common_dir_of(self.git_dir)),
            lost_objects,
            has_index_changed,
        };
        match moves.plan(draft) {
            Err(error) if is_gits_failure(&error) => {
                draft.note(
                    self.git_dir,
                    &format!("Branches, the stash and the index stay as they are: {error}."),
                );
                Ok(())
            }
            planned => planned,
        }
    }

    /// Brings back an object that was deleted or damaged. Returns its path, and that of its copy.
    fn restore_object(
        &self,
        draft: &mut Draft,
        difference: &Difference,
    ) -> Result<Option<(PathBuf, PathBuf)>> {
        let Some(object) = difference.before.as_ref().filter(|node| node.is_file()) else {
            return Ok(None);
        };
        let path = &difference.path;
        // Git renews the time of a pack when it finds an object there, and a large pack is known only by its stamp.
        let is_intact = |other: &Node| {
            let is_uncopied =
                matches!(object.kind, Kind::Uncopied(_)) || matches!(other.kind, Kind::Uncopied(_));
            object.has_content_of(other) || (is_uncopied && size_of(object) == size_of(other))
        };
        if difference
            .after
            .iter()
            .chain(&draft.lookup(path)?.found())
            .any(is_intact)
        {
            return Ok(None);
        }
        if let Some(reason) = draft.why_not_restorable(object) {
            draft.keep(path, reason);
            return Ok(None);
        }
        draft.set(path, Some(object.clone()), &self.change.before)?;
        Ok(draft.copy_of(object).map(|copy| (path.clone(), copy)))
    }
}

fn size_of(node: &Node) -> u64 {
    node.stamp.version.size
}

fn holds_a_file(draft: &Draft, node: Option<&Node>) -> Result<bool> {
    if node.is_some_and(|node| node.subtree().is_none()) {
        return Ok(true);
    }
    for (_, child) in draft.trees.listing(node)?.entries {
        if holds_a_file(draft, Some(&child))? {
            return Ok(true);
        }
    }
    Ok(false)
}
