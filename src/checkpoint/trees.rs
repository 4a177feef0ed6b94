//! Reading snapshots: looking up a path, and comparing two.
//!
//! A path here starts at the project's folder, which is the empty path. Those of an outer repository are absolute.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::error::Result;
use super::store::Objects;
use super::tree::{Class, Id, Kind, Listing, Node, Snapshot, is_same};
use crate::os::threads::lock;

pub(super) struct Trees<'a> {
    pub objects: &'a Objects,
    outer_repository: Option<PathBuf>,
    /// The listings that lookups have passed through.
    cache: Mutex<HashMap<Id, Arc<Listing>>>,
}

/// What a snapshot says of a path.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Lookup {
    Found(Node),
    Absent,
    /// The path is below this folder, which was not listed.
    Below(Node),
}

/// A path that is not the same in two snapshots.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Difference {
    pub path: PathBuf,
    pub before: Option<Node>,
    pub after: Option<Node>,
    /// The innermost git folder that is the path or holds it.
    pub repository: Option<PathBuf>,
}

impl Lookup {
    pub fn found(self) -> Option<Node> {
        match self {
            Self::Found(node) => Some(node),
            Self::Absent | Self::Below(_) => None,
        }
    }
}

impl Difference {
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.before.iter().chain(&self.after)
    }

    /// A turn cannot hide its edit of a file by making git ignore it, so both sides count.
    pub fn is_ignored(&self) -> bool {
        self.nodes().all(|node| node.class == Class::Ignored)
    }

    /// Whether `log diff` and `changed_files` tell of it.
    pub fn is_shown(&self) -> bool {
        let is_content =
            |node: &Node| matches!(node.kind, Kind::File(_) | Kind::Uncopied(_) | Kind::Link(_));
        self.repository.is_none()
            && !self.is_ignored()
            && self.nodes().any(is_content)
            && self.nodes().all(|node| node.kind != Kind::Denied)
    }
}

impl<'a> Trees<'a> {
    pub fn new(objects: &'a Objects, outer_repository: Option<&Path>) -> Self {
        Self {
            objects,
            outer_repository: outer_repository.map(Path::to_owned),
            cache: Mutex::default(),
        }
    }

    pub fn snapshot(&self, id: Id) -> Result<Snapshot> {
        self.objects.get(id)
    }

    /// Anything but a listed folder has an empty listing.
    pub fn listing(&self, node: Option<&Node>) -> Result<Listing> {
        match node.and_then(Node::subtree) {
            Some(subtree) => self.objects.get(subtree.listing),
            None => Ok(Listing::default()),
        }
    }

    /// Lists the path and the node at the top of each of a snapshot's trees.
    fn tops<'s>(&self, snapshot: &'s Snapshot) -> impl Iterator<Item = (&Path, Option<&'s Node>)> {
        let outer = self.outer_repository.as_deref();
        std::iter::once((Path::new(""), snapshot.project.as_ref()))
            .chain(outer.map(|path| (path, snapshot.outer_repository.as_ref())))
    }

    pub fn is_top(&self, path: &Path) -> bool {
        path == Path::new("") || self.outer_repository.as_deref() == Some(path)
    }

    pub fn lookup(&self, snapshot: &Snapshot, path: &Path) -> Result<Lookup> {
        let start = self.tops(snapshot).find_map(|(top, node)| {
            let rest = path
                .strip_prefix(top)
                .ok()
                .filter(|rest| rest.is_relative())?;
            Some((node?.clone(), rest))
        });
        let Some((mut node, rest)) = start else {
            return Ok(Lookup::Absent);
        };
        for name in rest {
            let listing = match &node.kind {
                Kind::Folder(subtree) => self.cached(subtree.listing)?,
                Kind::Unlisted(_) => return Ok(Lookup::Below(node)),
                _ => return Ok(Lookup::Absent),
            };
            match listing.get(name) {
                Some(child) => node = child.clone(),
                None => return Ok(Lookup::Absent),
            }
        }
        Ok(Lookup::Found(node))
    }

    pub fn node_at(&self, snapshot: &Snapshot, path: &Path) -> Result<Option<Node>> {
        Ok(self.lookup(snapshot, path)?.found())
    }

    fn cached(&self, id: Id) -> Result<Arc<Listing>> {
        if let Some(listing) = lock(&self.cache).get(&id) {
            return Ok(listing.clone());
        }
        let listing: Arc<Listing> = Arc::new(self.objects.get(id)?);
        lock(&self.cache).insert(id, listing.clone());
        Ok(listing)
    }

    /// Lists the differences between two stored snapshots, with each folder before what is in it.
    pub fn differences(&self, before: Id, after: Id) -> Result<Vec<Difference>> {
        self.differences_where(before, after, |_| true)
    }

    pub fn differences_where(
        &self,
        before: Id,
        after: Id,
        is_wanted: impl Fn(&Difference) -> bool,
    ) -> Result<Vec<Difference>> {
        let (before, after) = (self.snapshot(before)?, self.snapshot(after)?);
        let mut found = Vec::new();
        for ((top, before), (_, after)) in self.tops(&before).zip(self.tops(&after)) {
            self.compare(top, [before, after], None, &mut |difference| {
                if is_wanted(&difference) {
                    found.push(difference);
                }
            })?;
        }
        Ok(found)
    }

    /// Lists the differences at a path and below it.
    pub fn differences_at(
        &self,
        path: &Path,
        before: &Snapshot,
        after: &Snapshot,
    ) -> Result<Vec<Difference>> {
        self.differences_between(
            path,
            [self.node_at(before, path)?, self.node_at(after, path)?],
        )
    }

    /// Compares two nodes as if both were at `path`.
    pub fn differences_between(
        &self,
        path: &Path,
        [before, after]: [Option<Node>; 2],
    ) -> Result<Vec<Difference>> {
        let mut found = Vec::new();
        let nodes = [before.as_ref(), after.as_ref()];
        self.compare(path, nodes, None, &mut |difference| found.push(difference))?;
        Ok(found)
    }

    fn compare(
        &self,
        path: &Path,
        nodes: [Option<&Node>; 2],
        repository: Option<&Path>,
        visit: &mut dyn FnMut(Difference),
    ) -> Result<()> {
        let [before, after] = nodes;
        let is_repository = nodes.into_iter().flatten().any(Node::is_repository);
        let repository = if is_repository {
            Some(path)
        } else {
            repository
        };
        if !is_same(before, after) {
            visit(Difference {
                path: path.to_owned(),
                before: before.cloned(),
                after: after.cloned(),
                repository: repository.map(Path::to_owned),
            });
        }
        let [old, new] =
            nodes.map(|node| node.and_then(Node::subtree).map(|subtree| subtree.listing));
        // What only one snapshot has looked into cannot be compared.
        let is_unknown = nodes
            .into_iter()
            .all(|node| node.is_some_and(Node::is_folder))
            && old.and(new).is_none();
        if old == new || is_unknown {
            return Ok(());
        }
        let (old, new) = (self.listing(before)?, self.listing(after)?);
        let entries = old.entries.iter().chain(&new.entries);
        let names: BTreeSet<&OsString> = entries.map(|(name, _)| name).collect();
        for name in names {
            let nodes = [old.get(name), new.get(name)];
            if nodes[0] != nodes[1] {
                self.compare(&path.join(name), nodes, repository, visit)?;
            }
        }
        Ok(())
    }

    /// Visits every [gap](Node::is_gap) of a snapshot.
    pub fn for_each_gap(
        &self,
        snapshot: &Snapshot,
        mut visit: impl FnMut(&Path, &Node),
    ) -> Result<()> {
        for (top, node) in self.tops(snapshot) {
            let mut visit_all = |path: &Path, gap: &Node| {
                visit(path, gap);
                ControlFlow::<()>::Continue(())
            };
            if let Some(node) = node {
                self.find_gap(top, node, &mut visit_all)?;
            }
        }
        Ok(())
    }

    /// Visits the gaps at a path and below it, until `visit` breaks off with a value.
    pub fn find_gap<T>(
        &self,
        path: &Path,
        node: &Node,
        visit: &mut dyn FnMut(&Path, &Node) -> ControlFlow<T>,
    ) -> Result<Option<T>> {
        if node.is_gap() {
            return Ok(visit(path, node).break_value());
        }
        if node.has_gaps() {
            for (name, child) in self.listing(Some(node))?.entries {
                if child.has_gaps()
                    && let Some(found) = self.find_gap(&path.join(name), &child, visit)?
                {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }
}
