//! Finding the files that the policy protects, again before every command.
//!
//! Adding, removing or renaming a file changes its folder's timestamp. So a folder is listed again only if that has changed,
//! and what was found is kept for the next session. In a large project even reading the timestamps is slow, so there the
//! kernel watches the folders that do not change.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, Metadata};
use std::io::{self, BufReader};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use super::folder_tree::{Care, Finding, Folder};
use crate::config::SearchRoot;
use crate::os::files::replace_private_with;
use crate::os::folder_watch::FolderWatch;
use crate::os::stamps::Stamp;
use crate::policy::{Protection, is_watched_by_sandbox};
use crate::sandbox::error::SandboxError;

/// This bounds the recursion. A deeper folder is hidden.
const MAX_LEVELS: usize = 200;
/// With fewer folders or entries, a watch or a cache would cost more than it saves.
const LARGE: usize = 1000;
const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

#[derive(Debug)]
pub(in crate::sandbox) struct ProtectedFiles {
    scope: Scope,
    /// Each root of the search has a tree.
    trees: HashMap<PathBuf, Folder>,
    /// The trees are saved here after the first search.
    cache_file: Option<PathBuf>,
    watch: Option<FolderWatch>,
    searches: usize,
}

/// Which folders a search enters, and how much it takes on.
#[derive(Debug, Clone, Copy)]
pub(in crate::sandbox) struct Scope {
    pub enters: fn(&Path) -> bool,
    /// A root with more entries than this is hidden whole.
    pub max_entries_of_root: usize,
    /// With more entries than this in all roots together, the search fails.
    pub max_entries: usize,
}

impl Scope {
    /// A project cannot be hidden. One that is too large is an error.
    pub const PROJECTS: Self = Self {
        enters: |folder| {
            folder
                .file_name()
                .is_some_and(|name| is_watched_by_sandbox(name.as_ref()))
        },
        max_entries_of_root: usize::MAX,
        max_entries: 2_000_000,
    };
}

impl ProtectedFiles {
    /// The name of `cache_file` must depend on the policy.
    pub fn new(scope: Scope, cache_file: Option<PathBuf>) -> Self {
        let load = |path: &PathBuf| {
            let file = BufReader::new(File::open(path).ok()?);
            // Each path in the file is read through this buffer.
            let mut paths = vec![0; file.get_ref().metadata().ok()?.len() as usize];
            postcard::from_io((file, &mut paths))
                .ok()
                .map(|(trees, _)| trees)
        };
        Self {
            scope,
            trees: cache_file.as_ref().and_then(load).unwrap_or_default(),
            cache_file,
            watch: None,
            searches: 0,
        }
    }

    /// Lists the paths at which the protection changes, with folders before what is in them.
    pub fn find(
        &mut self,
        roots: &[SearchRoot],
        protection_of: impl Fn(&Path, bool) -> Protection,
    ) -> Result<BTreeMap<PathBuf, Finding>, SandboxError> {
        let mut depths = HashMap::<&Path, usize>::new();
        for root in roots {
            let depth = depths.entry(&root.folder).or_default();
            *depth = root.depth.max(*depth);
        }
        let is_quiet = self.watch.as_ref().is_some_and(FolderWatch::has_been_quiet);
        // If this search fails, the next starts afresh. It would otherwise miss the events that have been taken.
        let mut known = std::mem::take(&mut self.trees);
        let (mut trees, mut found) = (HashMap::new(), BTreeMap::new());
        let (mut folders, mut entries) = (0, 0);
        for (&root, &depth) in depths.iter().filter(|(root, _)| !is_kernels(root)) {
            let mut search = Search {
                scope: Scope {
                    max_entries: self.scope.max_entries - entries,
                    ..self.scope
                },
                protection_of: &protection_of,
                depths: &depths,
                watch: self.watch.as_ref(),
                found: Vec::new(),
                folders: 0,
                entries: 0,
            };
            let mut tree = known.remove(root).unwrap_or_default();
            // The path of a root can come to lead elsewhere with no event.
            tree.care = Care::Polled;
            search.visit(
                &mut tree,
                &mut root.to_owned(),
                Place {
                    depth,
                    level: 0,
                    is_quiet,
                },
            );
            (folders, entries) = (folders + search.folders, entries + search.entries);
            if search.is_past_scope() {
                // This is remembered until the root itself changes.
                search.found = vec![(root.to_owned(), Finding::of_folder(Protection::ReadDenied))];
                tree.fill(Vec::new(), search.found.clone());
            }
            if entries > self.scope.max_entries {
                return Err(SandboxError::TooManyFiles {
                    limit: self.scope.max_entries,
                });
            }
            found.extend(search.found);
            trees.insert(root.to_owned(), tree);
        }
        self.trees = trees;
        // Without the cache, the next session only starts more slowly.
        if let Some(path) = self.cache_file.take().filter(|_| entries > LARGE) {
            _ = replace_private_with(&path, |file| {
                postcard::to_io(&self.trees, file)
                    .map(drop)
                    .map_err(io::Error::other)
            });
        }
        // A process that runs one command searches only a few times.
        self.searches += 1;
        if self.watch.is_none() && folders > LARGE && self.searches > 3 {
            self.watch = FolderWatch::new();
        }
        Ok(found)
    }
}

/// The search of one root.
struct Search<'a> {
    scope: Scope,
    protection_of: &'a dyn Fn(&Path, bool) -> Protection,
    /// How deep each root is searched.
    depths: &'a HashMap<&'a Path, usize>,
    watch: Option<&'a FolderWatch>,
    found: Vec<(PathBuf, Finding)>,
    folders: usize,
    /// This counts only those of the folders that had to be listed.
    entries: usize,
}

#[derive(Clone, Copy)]
struct Place {
    /// How many levels are still to be searched.
    depth: usize,
    level: usize,
    /// Whether a watched folder here is known to be as it was.
    is_quiet: bool,
}

impl Search<'_> {
    fn is_past_scope(&self) -> bool {
        self.entries > self.scope.max_entries_of_root
    }

    fn visit(&mut self, folder: &mut Folder, path: &mut PathBuf, mut place: Place) {
        if place.is_quiet && folder.is_dormant {
            return;
        }
        folder.is_dormant = false;
        if self.is_past_scope() || self.entries > self.scope.max_entries {
            return;
        }
        self.folders += 1;
        if !place.is_quiet || folder.care != Care::Watched {
            let inode = folder.stamp.inode;
            if place.level > MAX_LEVELS || self.refresh(folder, path).is_err() {
                // A command could make its owner's folder readable again, and then read what was not found.
                self.found
                    .push((path.clone(), Finding::of_folder(Protection::ReadDenied)));
                *folder = Folder::default();
            }
            // The watches below are those of the folder that was here before.
            place.is_quiet &= folder.stamp.inode == inode;
        }
        self.found.extend_from_slice(folder.findings());
        let below = Place {
            depth: place.depth.saturating_sub(1),
            level: place.level + 1,
            ..place
        };
        let mut is_dormant = folder.care == Care::Watched && folder.findings().is_empty();
        for (name, subfolder) in folder.subfolders() {
            path.push(name);
            // A watched folder has been searched from here before, so the costly tests are left out for it.
            let is_passed_over = below.depth == 0
                || (subfolder.care != Care::Watched
                    && (is_kernels(path)
                        || self
                            .depths
                            .get(path.as_path())
                            .is_some_and(|own| *own >= below.depth)));
            if is_passed_over {
                *subfolder = Folder::default();
            } else {
                self.visit(subfolder, path, below);
            }
            is_dormant &= subfolder.is_dormant;
            path.pop();
        }
        folder.is_dormant = is_dormant;
    }

    /// Lists the folder again if it has changed.
    fn refresh(&mut self, folder: &mut Folder, path: &Path) -> io::Result<()> {
        // The watch comes before the look, so that no change falls between them.
        if let Some(watch) = self
            .watch
            .filter(|_| folder.care == Care::NotYetWatched && folder.is_settled)
        {
            folder.care = if watch.add(path) {
                Care::Watched
            } else {
                Care::Polled
            };
        }
        let Some(stamp) = path
            .metadata()
            .ok()
            .filter(Metadata::is_dir)
            .as_ref()
            .map(Stamp::of)
        else {
            *folder = Folder::default();
            return Ok(());
        };
        if folder.is_settled && folder.stamp == stamp {
            return Ok(());
        }
        if let Some(watch) = self.watch.filter(|_| folder.care == Care::Watched) {
            watch.remove(path);
            folder.care = Care::Polled;
        }
        (folder.stamp, folder.is_settled) = (stamp, stamp.is_settled());
        self.list(folder, path)
    }

    fn list(&mut self, folder: &mut Folder, path: &Path) -> io::Result<()> {
        // Without the right to enter a folder, its subfolders would look absent.
        path.join(".").metadata()?;
        let mut known = folder.take_subfolders();
        let (mut subfolders, mut findings) = (Vec::new(), Vec::new());
        let inherited = (self.protection_of)(path, true);
        if inherited != Protection::Open {
            findings.push((path.to_owned(), Finding::of_folder(inherited)));
        }
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let (kind, inner) = (entry.file_type()?, entry.path());
            self.entries += 1;
            let is_folder = kind.is_dir() || (kind.is_symlink() && inner.is_dir());
            let protection = (self.protection_of)(&inner, is_folder);
            if kind.is_dir() && (self.scope.enters)(&inner) {
                let name = entry.file_name();
                let subfolder = known.remove(&name).unwrap_or_default();
                subfolders.push((name, subfolder));
            }
            if protection != inherited {
                let is_indirect = kind.is_symlink() || path.canonicalize()? != path;
                findings.push((
                    inner,
                    Finding {
                        protection,
                        is_folder,
                        is_indirect,
                        inode: entry.ino(),
                    },
                ));
            }
        }
        folder.fill(subfolders, findings);
        Ok(())
    }
}

fn is_kernels(path: &Path) -> bool {
    KERNEL_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn find(files: &mut ProtectedFiles, root: &Path) -> Vec<PathBuf> {
        let roots = [SearchRoot {
            folder: root.into(),
            depth: usize::MAX,
        }];
        let protection_of = |path: &Path, _| {
            if path.ends_with(".env") {
                Protection::ReadDenied
            } else {
                Protection::Open
            }
        };
        files
            .find(&roots, protection_of)
            .unwrap()
            .into_keys()
            .collect()
    }

    #[test]
    fn a_watched_search_finds_what_a_new_one_finds() {
        let root = tempfile::tempdir_in("/var/tmp").unwrap();
        let (root, mut random) = (root.path(), fastrand::Rng::with_seed(1));
        for round in 0..12 {
            let root = root.join(round.to_string());
            for number in 0..27 {
                fs::create_dir_all(root.join(format!(
                    "{}/{}/{}",
                    number / 9,
                    number / 3 % 3,
                    number % 3
                )))
                .unwrap();
            }
            let mut files = ProtectedFiles {
                watch: FolderWatch::new(),
                ..ProtectedFiles::new(Scope::PROJECTS, None)
            };
            for step in 0..60 {
                // Only a settled folder is watched.
                if step % 30 == 0 {
                    std::thread::sleep(Duration::from_millis(60));
                    find(&mut files, &root);
                    find(&mut files, &root);
                }
                let mut any = || {
                    (0..random.usize(1..4)).fold(root.clone(), |path, _| {
                        path.join(random.usize(..3).to_string())
                    })
                };
                let (one, other, aside) = (any(), any(), root.join("aside"));
                // A step that fails, as its folder is gone, changes nothing.
                _ = match random.usize(..6) {
                    0 | 1 => fs::write(one.join(".env"), ""),
                    2 => fs::remove_file(one.join(".env")),
                    3 => {
                        fs::remove_dir_all(&one).and_then(|()| fs::create_dir_all(one.join("0/1")))
                    }
                    _ => fs::rename(&one, &aside)
                        .and_then(|()| fs::rename(&other, &one).and(fs::rename(&aside, &other))),
                };
                assert_eq!(
                    find(&mut files, &root),
                    find(&mut ProtectedFiles::new(Scope::PROJECTS, None), &root),
                    "{round} {step}"
                );
            }
        }
    }

    #[test]
    fn a_saved_search_finds_the_same_and_a_damaged_one_is_left_unused() {
        let root = tempfile::tempdir().unwrap();
        let (project, cache) = (root.path().join("project"), root.path().join("cache"));
        for number in 0..=LARGE {
            fs::create_dir_all(project.join(format!("{}/{number}", number % 7))).unwrap();
        }
        let secret = project.join("3/10/.env");
        fs::write(&secret, "").unwrap();
        let new = || ProtectedFiles::new(Scope::PROJECTS, Some(cache.clone()));
        assert_eq!(find(&mut new(), &project), [secret.as_path()]);
        assert!(new().trees.contains_key(&project));
        assert_eq!(find(&mut new(), &project), [secret.as_path()]);
        File::options()
            .write(true)
            .open(&cache)
            .unwrap()
            .set_len(500)
            .unwrap();
        assert_eq!(find(&mut new(), &project), [secret]);
    }

    #[test]
    fn a_root_that_is_past_the_scope_is_hidden_whole() {
        let root = tempfile::tempdir().unwrap();
        for name in ["a", "b"] {
            fs::create_dir(root.path().join(name)).unwrap();
            fs::write(root.path().join(name).join(".env"), "").unwrap();
        }
        for (max_entries_of_root, count) in [(4, 2), (2, 1)] {
            let mut files = ProtectedFiles::new(
                Scope {
                    max_entries_of_root,
                    ..Scope::PROJECTS
                },
                None,
            );
            for _ in 0..2 {
                let found = find(&mut files, root.path());
                assert_eq!((found.len(), found[0] == root.path()), (count, count == 1));
            }
        }
    }

    #[test]
    fn the_limit_on_entries_holds_for_all_roots_together() {
        let top = tempfile::tempdir().unwrap();
        let roots = ["a", "b"].map(|name| SearchRoot {
            folder: top.path().join(name),
            depth: usize::MAX,
        });
        for root in &roots {
            fs::create_dir_all(root.folder.join("c/d")).unwrap();
        }
        for (max_entries, is_refused) in [(4, false), (3, true)] {
            let mut files = ProtectedFiles::new(
                Scope {
                    max_entries,
                    ..Scope::PROJECTS
                },
                None,
            );
            assert_eq!(
                files.find(&roots, |_, _| Protection::Open).is_err(),
                is_refused
            );
        }
    }

    #[test]
    fn a_folder_that_is_too_deep_to_search_is_hidden() {
        let root = tempfile::tempdir().unwrap();
        let too_deep = root.path().join("a/".repeat(MAX_LEVELS + 1));
        fs::create_dir_all(too_deep.join("b")).unwrap();
        assert_eq!(
            find(&mut ProtectedFiles::new(Scope::PROJECTS, None), root.path()),
            [too_deep]
        );
    }
}
