//! Which paths git ignores. Patterns are compiled, and git is asked what it tracks, only when that is needed.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder, gitconfig_excludes_path};
use rustix::fs::OFlags;

use crate::checkpoint::git::Git;
use crate::checkpoint::tree::{Class, Id};
use crate::config::repository::Checkout;
use crate::os::folder::{Folder, Status};
use crate::os::paths::canonical_or_same;

pub(super) const IGNORE_FILE: &str = ".gitignore";
const MAX_LIST_BYTES: u64 = 1 << 20;

/// The rules that hold in one folder.
#[derive(Clone, Default)]
pub(super) struct IgnoreRules {
    /// A later list overrules an earlier one.
    lists: Vec<Arc<List>>,
    index: Option<Arc<Index>>,
}

struct List {
    folder: PathBuf,
    text: String,
    compiled: OnceLock<Gitignore>,
}

struct Index {
    checkout: Checkout,
    project: PathBuf,
    status: Option<Status>,
    tracked_despite_patterns: OnceLock<BTreeSet<PathBuf>>,
}

/// A list that cannot be read is empty, as it is to git.
pub(super) fn read_list(path: &Path) -> String {
    let mut bytes = Vec::new();
    if let Ok(file) =
        Folder::around(path).and_then(|(folder, name)| folder.open(name, OFlags::RDONLY))
    {
        _ = file.take(MAX_LIST_BYTES).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes)
        .trim_start_matches('\u{feff}')
        .into()
}

impl IgnoreRules {
    /// Returns the rules that the repository around a project has for it, and that repository.
    ///
    /// A repository that ignores the whole project has no say in it.
    pub fn above(project: &Path) -> (Self, Option<Checkout>) {
        let alone = || (Self::default().and_users_own(project), None);
        let Some(checkout) = Checkout::made_by_git(project) else {
            return alone();
        };
        let mut rules = Self::of_checkout(&checkout, project);
        let mut folder = checkout.top.clone();
        for name in project.strip_prefix(&checkout.top).into_iter().flatten() {
            rules = rules.and_file_in(&folder);
            folder.push(name);
            if rules.matches(&folder, true) {
                return alone();
            }
        }
        (rules, Some(checkout))
    }

    /// Returns the rules at the top of a checkout. Those of a repository around it do not reach into it.
    pub fn of_checkout(checkout: &Checkout, project: &Path) -> Self {
        let index = Index {
            status: Status::of_path(&checkout.git_dir.join("index")).ok(),
            checkout: checkout.clone(),
            project: project.to_owned(),
            tracked_despite_patterns: OnceLock::new(),
        };
        let rules = Self {
            lists: Vec::new(),
            index: Some(index.into()),
        };
        rules
            .and_users_own(&checkout.top)
            .and_list(&checkout.top, &checkout.common_dir.join("info/exclude"))
    }

    fn and_users_own(self, top: &Path) -> Self {
        match gitconfig_excludes_path() {
            Some(list) => self.and_list(top, &canonical_or_same(&list)),
            None => self,
        }
    }

    pub fn and_file_in(self, folder: &Path) -> Self {
        self.and_list(folder, &folder.join(IGNORE_FILE))
    }

    fn and_list(mut self, folder: &Path, file: &Path) -> Self {
        self.lists.push(Arc::new(List {
            folder: folder.to_owned(),
            text: read_list(file),
            compiled: OnceLock::new(),
        }));
        self
    }

    /// Returns an id that changes whenever [`Self::class_of`] may.
    pub fn fingerprint(&self) -> Id {
        let index = self.index.as_ref().map(|index| index.status);
        let mut text = format!("{index:?}");
        for list in &self.lists {
            text.push('\0');
            text.push_str(&list.text);
        }
        Id::of(text.as_bytes())
    }

    pub fn class_of(&self, path: &Path, is_folder: bool, parent: Class) -> Class {
        match parent {
            Class::Git | Class::Ignored => parent,
            Class::Source if !self.matches(path, is_folder) => Class::Source,
            _ if self.tracks_despite_pattern(path) => Class::TrackedDespitePattern,
            _ => Class::Ignored,
        }
    }

    fn matches(&self, path: &Path, is_folder: bool) -> bool {
        let lists = self.lists.iter().rev();
        let mut matches = lists.map(|list| list.compiled().matched(path, is_folder));
        matches
            .find(|found| !found.is_none())
            .is_some_and(|found| found.is_ignore())
    }

    /// Whether git tracks the path, or something below it, that a pattern matches.
    pub fn tracks_despite_pattern(&self, path: &Path) -> bool {
        let Some(index) = self.index.as_ref().filter(|index| index.status.is_some()) else {
            return false;
        };
        let tracked = index.tracked_despite_patterns.get_or_init(|| {
            let listed = Git::at(&index.checkout.git_dir, &index.project)
                .and_then(|git| git.tracked_despite_patterns(&index.checkout.top));
            // If git cannot tell, the files are still recorded, as ignored ones.
            listed.unwrap_or_default().into_iter().collect()
        });
        let next = tracked.range(path.to_owned()..).next();
        next.is_some_and(|file| file.starts_with(path))
    }
}

impl List {
    /// A pattern that is not valid matches nothing, as in git.
    fn compiled(&self) -> &Gitignore {
        self.compiled.get_or_init(|| {
            let mut builder = GitignoreBuilder::new(&self.folder);
            for line in self.text.lines() {
                _ = builder.add_line(None, line);
            }
            builder.build().unwrap_or_else(|_| Gitignore::empty())
        })
    }
}
