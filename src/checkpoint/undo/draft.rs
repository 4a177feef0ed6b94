//! A plan while it is being made: the project as the steps so far would leave it, and the reasons to refuse.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::plan::{Kept, Plan, Reason, RefStep, StashStep, Step, note_about};
use super::selection::Request;
use crate::checkpoint::error::{CheckpointError, Result};
use crate::checkpoint::store::Held;
use crate::checkpoint::tree::{Class, Kind, Node, Snapshot, is_same};
use crate::checkpoint::trees::{Lookup, Trees};

/// What the owner needs of a folder in order to change what is in it.
pub(super) const OWNER_ACCESS: u32 = 0o700;

pub(super) struct Draft<'a> {
    pub trees: &'a Trees<'a>,
    pub root: &'a Path,
    pub request: Request,
    /// The project as it is.
    pub present: &'a Snapshot,
    /// The paths that an earlier draft could not restore, because something stands in their way.
    pub blocked: BTreeSet<PathBuf>,
    held: &'a Held,
    steps: BTreeMap<PathBuf, Step>,
    kept: BTreeMap<PathBuf, Reason>,
    pub refs: BTreeMap<(PathBuf, String), RefStep>,
    pub stashes: BTreeMap<PathBuf, StashStep>,
    notes: Vec<String>,
    /// Of several notes on one ref, that of the oldest change stays.
    ref_notes: BTreeMap<(PathBuf, String), String>,
    replaced: BTreeSet<PathBuf>,
    repositories: BTreeSet<PathBuf>,
    changed_since: BTreeSet<PathBuf>,
    shared: BTreeMap<String, BTreeSet<PathBuf>>,
    in_the_way: BTreeSet<PathBuf>,
}

impl<'a> Draft<'a> {
    pub fn new(
        trees: &'a Trees<'a>,
        held: &'a Held,
        root: &'a Path,
        present: &'a Snapshot,
        request: Request,
    ) -> Self {
        Self {
            trees,
            root,
            request,
            present,
            held,
            blocked: BTreeSet::new(),
            steps: BTreeMap::new(),
            kept: BTreeMap::new(),
            refs: BTreeMap::new(),
            stashes: BTreeMap::new(),
            notes: Vec::new(),
            ref_notes: BTreeMap::new(),
            replaced: BTreeSet::new(),
            repositories: BTreeSet::new(),
            changed_since: BTreeSet::new(),
            shared: BTreeMap::new(),
            in_the_way: BTreeSet::new(),
        }
    }

    /// Says what would be at a path after the steps so far.
    pub fn lookup(&self, path: &Path) -> Result<Lookup> {
        match self.steps.get(path) {
            Some(step) => Ok(step.to.clone().map_or(Lookup::Absent, Lookup::Found)),
            None => self.trees.lookup(self.present, path),
        }
    }

    /// Says why a node cannot be brought back, if it cannot.
    pub fn why_not_restorable(&self, node: &Node) -> Option<Reason> {
        match node.kind {
            Kind::File(id) if !self.trees.objects.has(id, node.stamp.version.size) => {
                Some(Reason::Damaged)
            }
            Kind::Uncopied(omission) if !self.held.has(node.stamp.version) => {
                Some(Reason::NotRecorded(omission))
            }
            _ => why_untouchable(node),
        }
    }

    /// Whether a file that is held by a link was written to before it was deleted. Git renews only the time of a pack.
    pub fn was_written_to(&self, node: &Node) -> bool {
        let version = node.stamp.version;
        let held = self
            .held
            .status(version)
            .filter(|_| matches!(node.kind, Kind::Uncopied(_)));
        held.is_some_and(|file| {
            file.size != version.size
                || (file.modified != version.modified && node.class != Class::Git)
        })
    }

    /// Returns where the store has a file's content.
    pub fn copy_of(&self, node: &Node) -> Option<PathBuf> {
        match node.kind {
            Kind::File(id) => Some(self.trees.objects.path_of(id)),
            Kind::Uncopied(_) => Some(self.held.path_of(node.stamp.version)),
            _ => None,
        }
    }

    /// Plans that a path gets the state `to`. `original` is the snapshot that has the folders which it needs.
    pub fn set(&mut self, path: &Path, to: Option<Node>, original: &Snapshot) -> Result<()> {
        if let Some(node) = &to
            && !self.provide_folder_for(path, node, original)?
        {
            self.keep(path, Reason::InTheWay);
            return Ok(());
        }
        let from = self.trees.node_at(self.present, path)?;
        self.kept.remove(path);
        if to.as_ref().is_some_and(|node| self.was_written_to(node)) {
            self.keep(path, Reason::WrittenTo);
        }
        let path = path.to_owned();
        self.steps.insert(path.clone(), Step { path, from, to });
        Ok(())
    }

    /// Returns whether the folder above a path will be there.
    fn provide_folder_for(
        &mut self,
        path: &Path,
        node: &Node,
        original: &Snapshot,
    ) -> Result<bool> {
        let Some(parent) = path.parent().filter(|_| !self.trees.is_top(path)) else {
            return Ok(true);
        };
        match self.lookup(parent)? {
            Lookup::Found(folder) if folder.subtree().is_some() => return Ok(true),
            Lookup::Absent => {
                let folder = self
                    .trees
                    .node_at(original, parent)?
                    .filter(|folder| folder.subtree().is_some());
                if folder.is_some() {
                    self.set(parent, folder, original)?;
                    return Ok(self.lookup(parent)?.found().is_some());
                }
            }
            Lookup::Found(other)
                if !other.is_folder() && !self.kept.contains_key(parent) && is_source(node) =>
            {
                self.in_the_way.insert(parent.to_owned());
            }
            Lookup::Found(_) | Lookup::Below(_) => {}
        }
        Ok(false)
    }

    pub fn keep(&mut self, path: &Path, reason: Reason) {
        self.kept.insert(path.to_owned(), reason);
    }

    pub fn note(&mut self, git_dir: &Path, sentence: &str) {
        let note = note_about(git_dir, sentence);
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn note_on_ref(&mut self, git_dir: &Path, name: &str, sentence: &str) {
        self.ref_notes
            .insert((git_dir.to_owned(), name.to_owned()), sentence.to_owned());
    }

    pub fn touch_repository(&mut self, git_dir: &Path) {
        self.repositories.insert(git_dir.to_owned());
    }

    /// Drops what has been planned for a git folder, which is about to be replaced whole.
    pub fn begin_replacing(&mut self, git_dir: &Path) {
        self.steps.retain(|path, _| !path.starts_with(git_dir));
        self.kept.retain(|path, _| !path.starts_with(git_dir));
        self.refs.retain(|(path, _), _| !path.starts_with(git_dir));
        self.stashes.retain(|path, _| !path.starts_with(git_dir));
        self.ref_notes
            .retain(|(path, _), _| !path.starts_with(git_dir));
        self.replaced.insert(git_dir.to_owned());
    }

    /// Refuses the undo unless it is forced, because it would overwrite later work.
    pub fn object_to_overwriting(&mut self, path: &Path) {
        if !self.request.is_forced {
            self.changed_since.insert(path.to_owned());
        }
    }

    /// Refuses the undo unless it is forced, because another session may have made the change.
    pub fn object_to_sharing(&mut self, path: &Path, session: &str) {
        if !self.request.is_forced {
            self.shared
                .entry(session.to_owned())
                .or_default()
                .insert(path.to_owned());
        }
    }

    pub fn finish(mut self) -> Result<Plan> {
        self.steps
            .retain(|_, step| !is_same(step.from.as_ref(), step.to.as_ref()));
        self.spare_folders_that_stay_filled()?;
        if let Some((session, paths)) = self.shared.pop_first() {
            let paths = Vec::from_iter(paths);
            return Err(CheckpointError::SharedWith { session, paths });
        }
        if !self.changed_since.is_empty() {
            return Err(CheckpointError::ChangedSince(Vec::from_iter(
                self.changed_since,
            )));
        }
        if !self.in_the_way.is_empty() {
            return Err(CheckpointError::InTheWay(Vec::from_iter(self.in_the_way)));
        }
        self.add_read_only_folders()?;
        self.refs.retain(|_, step| step.from != step.to);
        for ((git_dir, _), sentence) in std::mem::take(&mut self.ref_notes) {
            self.note(&git_dir, &sentence);
        }

        let mut kept = Vec::new();
        for (path, reason) in &self.kept {
            let is_told_by_content =
                *reason == Reason::NewAndIgnored && self.keeps_something_in(path);
            if !is_told_by_content {
                kept.push(Kept {
                    path: path.clone(),
                    reason: reason.clone(),
                    is_gone: self.lookup(path)? == Lookup::Absent,
                });
            }
        }
        let has_steps = |git_dir: &PathBuf| {
            let next = self.steps.range(git_dir.clone()..).next();
            next.is_some_and(|(path, _)| path.starts_with(git_dir))
                || self.stashes.contains_key(git_dir)
                || self.refs.keys().any(|(changed, _)| changed == git_dir)
        };
        Ok(Plan {
            repositories: self
                .repositories
                .iter()
                .filter(|git_dir| has_steps(git_dir))
                .map(Into::into)
                .collect(),
            replaced: self.replaced.iter().map(Into::into).collect(),
            steps: self.steps.into_values().collect(),
            refs: self.refs.into_values().collect(),
            stashes: self.stashes.into_values().collect(),
            kept,
            notes: self.notes,
        })
    }

    fn keeps_something_in(&self, folder: &Path) -> bool {
        let mut from_here = self.kept.range(folder.to_owned()..).map(|(path, _)| path);
        from_here
            .find(|path| *path != folder)
            .is_some_and(|path| path.starts_with(folder))
    }

    /// A folder can go only if all that is in it goes.
    fn spare_folders_that_stay_filled(&mut self) -> Result<()> {
        let is_removal = |step: &&Step| {
            step.from.as_ref().is_some_and(Node::is_folder)
                && !step.to.as_ref().is_some_and(Node::is_folder)
        };
        let deepest_first = self.steps.values().rev();
        let removals: Vec<_> = deepest_first.filter(is_removal).cloned().collect();
        for Step { path, from, to } in removals {
            let children = self.trees.listing(from.as_ref())?.entries.into_iter();
            let staying: Vec<_> = children
                .map(|(name, _)| path.join(name))
                .filter(|child| self.steps.get(child).is_none_or(|step| step.to.is_some()))
                .collect();
            if staying.is_empty() {
                continue;
            }
            self.steps.remove(&path);
            match to {
                Some(file) if is_source(&file) => self.in_the_way.extend(staying),
                Some(_) => self.keep(&path, Reason::InTheWay),
                None if self.keeps_something_in(&path) => {}
                None => self.keep(&path, Reason::NotEmpty),
            }
        }
        Ok(())
    }

    /// A folder that has to be made writable gets a step, so that its mode comes back even after a crash.
    fn add_read_only_folders(&mut self) -> Result<()> {
        let below_top = self.steps.keys().filter(|path| !self.trees.is_top(path));
        let parents = below_top.filter_map(|path| path.parent());
        for path in parents.map(Path::to_owned).collect::<BTreeSet<_>>() {
            let folder = self.trees.node_at(self.present, &path)?;
            if folder
                .as_ref()
                .is_some_and(|folder| folder.mode & OWNER_ACCESS != OWNER_ACCESS)
            {
                let step = Step {
                    path: path.clone(),
                    from: folder.clone(),
                    to: folder,
                };
                self.steps.entry(path).or_insert(step);
            }
        }
        Ok(())
    }
}

fn is_source(node: &Node) -> bool {
    matches!(node.class, Class::Source | Class::TrackedDespitePattern)
}

/// Says why undo can neither create such a node, nor remove it and bring it back, if it cannot.
pub(super) fn why_untouchable(node: &Node) -> Option<Reason> {
    match node.kind {
        Kind::Denied => Some(Reason::Denied),
        Kind::Special => Some(Reason::Special),
        Kind::Unlisted(omission) => Some(Reason::NotRecorded(omission)),
        Kind::Uncopied(_) | Kind::File(_) | Kind::Link(_) | Kind::Folder(_) => None,
    }
}
