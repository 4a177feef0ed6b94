//! Walking the project's folders, several at a time, and storing a listing of each.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rayon::prelude::*;
use rustix::fs::FileType;

use super::budget::Budgets;
use super::exclusions::is_made_by_tool;
use super::files::Files;
use super::ignore_rules::{IGNORE_FILE, IgnoreRules, read_list};
use super::item::{Item, Parent};
use super::request::{Purpose, Request};
use crate::checkpoint::error::{CheckpointError, Result};
use crate::checkpoint::tree::{Class, Kind, Listing, Node, Omission, Subtree, Version};
use crate::config::repository::Checkout;
use crate::os::files::is_absent;
use crate::os::folder::{Folder, Status};

/// Each level keeps a folder open.
const MAX_DEPTH: usize = 100;

pub(super) struct Walk<'a> {
    pub request: &'a Request<'a>,
    pub budgets: &'a Budgets,
    pub files: Files<'a>,
    pub state_folder: PathBuf,
}

impl Walk<'_> {
    /// Records the project, or its outer repository. Returns `None` if that is gone.
    pub fn top(&self, path: &Path, class: Class, previous: Option<&Node>) -> Result<Option<Node>> {
        let (folder, name) = match Folder::around(path) {
            Err(error) if is_absent(&error) => return Ok(None),
            opened => opened?,
        };
        let Some(status) = folder.status(name)? else {
            return Ok(None);
        };
        let parent = Parent {
            folder: &folder,
            path: path.parent().unwrap_or(path),
            class: Class::Source,
            depth: 0,
            rules: &IgnoreRules::above(&self.request.history.root).0,
            are_rules_same: true,
            is_rebuilt: false,
        };
        self.node(
            &parent,
            Item {
                name,
                status,
                class,
                previous,
            },
        )
    }

    /// Returns `None` for a name that is gone again, or that is wireward's own.
    fn node(&self, parent: &Parent, mut item: Item) -> Result<Option<Node>> {
        if self.request.cancelled.is_cancelled() {
            return Err(CheckpointError::Cancelled);
        }
        let kind = match item.status.kind {
            FileType::Directory => self.folder(parent, &mut item)?,
            FileType::RegularFile => self.files.record(parent, &mut item),
            FileType::Symlink => parent.folder.read_link(item.name).ok().map(Kind::Link),
            _ => Some(Kind::Special),
        };
        if let Some(Kind::File(_)) = kind {
            self.budgets.add_copy(item.class, item.status.size);
        }
        Ok(kind.map(|kind| item.into_node(kind)))
    }

    fn folder(&self, parent: &Parent, item: &mut Item) -> Result<Option<Kind>> {
        let path = parent.path.join(item.name);
        if path == self.state_folder {
            return Ok(None);
        }
        let is_repository = is_repository(parent, item, &path);
        if is_repository {
            item.class = Class::Git;
        }
        if let Some(omission) = self.reason_to_skip(parent, item, &path) {
            return Ok(Some(Kind::Unlisted(omission)));
        }
        let known = item.previous.and_then(Node::subtree);
        let previous: Option<Listing> =
            known.and_then(|subtree| self.request.store.objects.get(subtree.listing).ok());
        if let Some(listing) = &previous
            && self.holds_same_git_objects(parent, item)
            && self.files.take_over(listing)
        {
            self.budgets
                .add_names(item.class, listing.entries.len(), listing.entries.len());
            return Ok(known.cloned().map(Kind::Folder));
        }
        let listing = match self.list(parent, item, &path, previous.as_ref())? {
            Ok(listing) => listing,
            Err(omission) => return Ok(Some(Kind::Unlisted(omission))),
        };
        Ok(Some(Kind::Folder(Subtree {
            has_gaps: listing.entries.iter().any(|(_, node)| node.has_gaps()),
            listing: match known {
                Some(known) if previous.as_ref() == Some(&listing) => known.listing,
                _ => self.request.store.objects.put(&listing)?,
            },
            repository: is_repository.then(|| birth_of(&path)),
        })))
    }

    /// Git never rewrites an object, and a repository can have as many as it has files. So before a turn, the time of
    /// their folder stands for them all. After it each is looked at, because the turn may have damaged one.
    fn holds_same_git_objects(&self, parent: &Parent, item: &Item) -> bool {
        self.request.purpose == Purpose::Opening
            && parent.class == Class::Git
            && parent.path.ends_with("objects")
            && item.name.len() == 2
            && item
                .previous
                .is_some_and(|previous| previous.stamp.version.inode == item.status.inode)
            && self.files.was_settled(&item.status)
    }

    fn reason_to_skip(&self, parent: &Parent, item: &Item, path: &Path) -> Option<Omission> {
        if parent.depth == 0 || item.class == Class::Git {
            return None;
        }
        let is_closing = self.request.purpose != Purpose::Opening;
        let is_untouched = |previous: &Node| previous.stamp.version == Version::from(&item.status);
        match item.previous.map(|previous| (&previous.kind, previous)) {
            Some((Kind::Folder(_), _)) if is_closing => return None,
            Some((Kind::Unlisted(Omission::Rebuilt), previous))
                if is_closing || (parent.are_rules_same && is_untouched(previous)) =>
            {
                return Some(Omission::Rebuilt);
            }
            Some((Kind::Unlisted(Omission::OverBudget), _)) if is_closing => {
                return Some(Omission::OverBudget);
            }
            _ => {}
        }
        let is_rebuilt = match item.class {
            Class::Ignored => parent.is_rebuilt || is_made_by_tool(path),
            _ => false,
        };
        is_rebuilt.then_some(Omission::Rebuilt)
    }

    /// The inner error says why the folder is left unlisted after all.
    fn list(
        &self,
        outer: &Parent,
        item: &Item,
        path: &Path,
        previous: Option<&Listing>,
    ) -> Result<std::result::Result<Listing, Omission>> {
        let known = previous.map_or(0, |previous| previous.entries.len());
        let allowed = self.budgets.names_allowed(item.class, known);
        let (folder, found) = match read_folder(outer.folder, item.name, allowed) {
            Ok(Some(read)) if outer.depth < MAX_DEPTH => read,
            Ok(_) => return Ok(Err(Omission::OverBudget)),
            Err(_) => return Ok(Err(Omission::Unreadable)),
        };
        let has = |name: &str| {
            found
                .binary_search_by(|(other, _)| other.as_os_str().cmp(name.as_ref()))
                .is_ok()
        };
        let is_listed_before = self.request.purpose != Purpose::Opening && previous.is_some();
        if outer.depth > 0
            && has(IGNORE_FILE)
            && !is_listed_before
            && ignores_itself(outer, item, path)
        {
            return Ok(Err(Omission::Rebuilt));
        }
        self.budgets.add_names(item.class, found.len(), known);

        let rules = self.rules_in(outer, item.class, path, has);
        let ignore_rules = match &rules {
            Cow::Borrowed(_) if outer.depth > 0 => None,
            rules => Some(rules.fingerprint()),
        };
        let parent = Parent {
            folder: &folder,
            path,
            class: item.class,
            depth: outer.depth + 1,
            rules: &rules,
            are_rules_same: outer.are_rules_same
                && item
                    .previous
                    .is_some_and(|previous| previous.class == item.class)
                && previous.is_some_and(|previous| previous.ignore_rules == ignore_rules),
            is_rebuilt: item.class == Class::TrackedDespitePattern
                && (outer.is_rebuilt || is_made_by_tool(path)),
        };
        let entries = found.into_par_iter().filter_map(|(name, status)| {
            let previous = previous.and_then(|listing| listing.get(&name));
            let node = self
                .node(&parent, parent.item(&name, status, previous))
                .transpose()?;
            self.request.progress.count_files(1);
            Some(node.map(|node| (name, node)))
        });
        Ok(Ok(Listing {
            ignore_rules,
            entries: entries.collect::<Result<_>>()?,
        }))
    }

    fn rules_in<'a>(
        &self,
        outer: &Parent<'a>,
        class: Class,
        path: &Path,
        has: impl Fn(&str) -> bool,
    ) -> Cow<'a, IgnoreRules> {
        let mut rules = Cow::Borrowed(outer.rules);
        if matches!(class, Class::Git | Class::Ignored) {
            return rules;
        }
        if outer.depth > 0
            && has(".git")
            && let Some(checkout) = Checkout::made_by_git(path)
        {
            rules = Cow::Owned(IgnoreRules::of_checkout(
                &checkout,
                &self.request.history.root,
            ));
        }
        if has(IGNORE_FILE) {
            rules = Cow::Owned(rules.into_owned().and_file_in(path));
        }
        rules
    }
}

/// An open folder, and what is in it, sorted by name.
type FolderContent = (Folder, Vec<(OsString, Status)>);

/// Returns `None` if the folder has more than `limit` names.
fn read_folder(parent: &Folder, name: &OsStr, limit: usize) -> io::Result<Option<FolderContent>> {
    let folder = parent.subfolder(name)?;
    let mut names = folder
        .names()?
        .take(limit + 1)
        .collect::<io::Result<Vec<_>>>()?;
    if names.len() > limit {
        return Ok(None);
    }
    names.sort_unstable();
    let mut found = Vec::with_capacity(names.len());
    for name in names {
        if let Some(status) = folder.status(&name)? {
            found.push((name, status));
        }
    }
    Ok(Some((folder, found)))
}

/// Whether a tool has made the folder, and has put a list into it that ignores all of it, as `uv venv` does.
fn ignores_itself(parent: &Parent, item: &Item, path: &Path) -> bool {
    item.class == Class::Source
        && is_made_by_tool(path)
        && read_list(&path.join(IGNORE_FILE))
            .lines()
            .any(|line| line == "*")
        && !parent.rules.tracks_despite_pattern(path)
}

/// Submodules and linked worktrees have git folders of their own, inside that of the main checkout.
fn is_repository(parent: &Parent, item: &Item, path: &Path) -> bool {
    let has_head = || path.join("HEAD").is_file();
    if parent.depth == 0 {
        return item.class == Class::Git;
    }
    if parent.class == Class::Git {
        let is_worktree = parent.path.ends_with("worktrees") && path.join("gitdir").is_file();
        let is_submodule =
            || parent.path.iter().any(|name| name == "modules") && path.join("config").is_file();
        return (is_worktree || is_submodule()) && has_head();
    }
    let is_named_as_bare =
        item.name == ".bare" || path.extension().is_some_and(|extension| extension == "git");
    item.name == ".git" || (is_named_as_bare && has_head())
}

/// Returns 0 where the file system does not record when a folder was created.
fn birth_of(path: &Path) -> i64 {
    let born = path.symlink_metadata().and_then(|folder| folder.created());
    let age = born
        .ok()
        .and_then(|born| born.duration_since(UNIX_EPOCH).ok());
    age.map_or(0, |age| age.as_nanos() as i64)
}
