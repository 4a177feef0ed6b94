//! A view of the file system, as the list of mounts that bubblewrap makes on a read-only copy of the real one.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::linux::file_id;
use super::restrictions::ExpectedMount;

pub(super) const TEMP_FOLDER: &str = "/tmp";

/// These are ordered from the mildest to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    Writable,
    ReadOnly,
    Hidden,
}

#[derive(Debug, Clone, PartialEq)]
enum Mount {
    Own(Access),
    /// The path shows another one. That hides whatever the path has outside the sandbox.
    Replaced {
        source: PathBuf,
        is_writable: bool,
    },
}

/// A map orders folders before what is in them, which is the order in which they must be mounted.
#[derive(Debug, Clone, Default)]
pub(super) struct Mounts {
    mounts: BTreeMap<PathBuf, Mount>,
    /// The paths that stay as they are when a folder above them is restricted.
    shared: BTreeSet<PathBuf>,
}

impl Mounts {
    fn covering(&self, path: &Path) -> Option<(&PathBuf, &Mount)> {
        path.ancestors()
            .find_map(|above| self.mounts.get_key_value(above))
    }

    /// Says what can be done in the sandbox with the file that a real path names outside it.
    pub fn access(&self, path: &Path) -> Access {
        match self.covering(path) {
            Some((_, Mount::Own(access))) => *access,
            Some((_, Mount::Replaced { .. })) => Access::Hidden,
            None => Access::ReadOnly,
        }
    }

    /// Makes a real path visible, whatever is done to the folders above it.
    pub fn share(&mut self, path: &Path, access: Access) {
        // A command could otherwise put a link in place of the folders that lead to this mount.
        if let Some(top) = top_in_temp_folder(path) {
            self.mounts.entry(top).or_insert(Mount::Own(Access::Hidden));
        }
        self.mounts.insert(path.to_owned(), Mount::Own(access));
        self.shared.insert(path.to_owned());
    }

    pub fn replace(&mut self, path: &Path, source: &Path, is_writable: bool) {
        self.mounts.insert(
            path.to_owned(),
            Mount::Replaced {
                source: source.to_owned(),
                is_writable,
            },
        );
        self.shared.insert(path.to_owned());
    }

    /// Gives a real path this access, even if a folder above it has less.
    pub fn set(&mut self, path: &Path, access: Access) {
        if self.access(path) != access {
            self.mounts.insert(path.to_owned(), Mount::Own(access));
        }
    }

    /// Leaves no more than this access to what a path leads to. A path that is missing cannot be mounted on.
    pub fn restrict(&mut self, path: &Path, access: Access) {
        if !path.exists() {
            return;
        }
        let Ok(path) = path.canonicalize() else {
            return;
        };
        let is_milder_exception = |inner: &PathBuf, mount: &Mount| {
            inner.starts_with(&path)
                && *inner != path
                && matches!(mount, Mount::Own(own) if *own < access)
        };
        // A project may lie in a hidden folder, and must keep the mounts that protect its files.
        let is_in_shared_folder = |inner: &Path| {
            inner
                .ancestors()
                .take_while(|above| *above != path)
                .any(|above| self.shared.contains(above))
        };
        self.mounts.retain(|inner, mount| {
            !is_milder_exception(inner, mount) || is_in_shared_folder(inner)
        });
        self.set(&path, self.access(&path).max(access));
    }

    /// Makes a mount of each folder that leads to one. A mount cannot be renamed, so nothing can be moved out from
    /// under a rule, or be put in its place.
    pub fn pin_folders(&mut self) {
        let folders = self.mounts.keys().flat_map(|path| path.ancestors().skip(1));
        let pinned: Vec<_> = folders
            .filter(|folder| self.access(folder) == Access::Writable)
            .map(Path::to_owned)
            .collect();
        self.mounts.extend(
            pinned
                .into_iter()
                .map(|folder| (folder, Mount::Own(Access::Writable))),
        );
    }

    /// Lists the outermost writable mounts.
    pub fn writable_roots(&self) -> Vec<PathBuf> {
        self.mounts
            .keys()
            .filter(|path| {
                self.access(path) == Access::Writable && !self.is_in_writable_folder(path)
            })
            .cloned()
            .collect()
    }

    fn is_in_writable_folder(&self, path: &Path) -> bool {
        path.parent()
            .is_some_and(|folder| self.access(folder) == Access::Writable)
    }

    /// Lists the mounts with this access that only restrict something.
    pub fn restricted_to(&self, access: Access) -> Vec<PathBuf> {
        let is_restriction = |path: &PathBuf| {
            path.parent()
                .is_some_and(|folder| self.access(folder) < access)
                && path != Path::new("/run")
        };
        self.mounts
            .iter()
            .filter(|(path, mount)| **mount == Mount::Own(access) && is_restriction(path))
            .map(|(path, _)| path.clone())
            .collect()
    }

    pub fn expected(&self) -> io::Result<Vec<ExpectedMount>> {
        let expect = |(path, mount): (&PathBuf, &Mount)| {
            let shows = if matches!(mount, Mount::Own(Access::Writable | Access::ReadOnly)) {
                Some(file_id(path)?)
            } else {
                None
            };
            Ok(ExpectedMount {
                path: path.into(),
                shows,
            })
        };
        self.mounts
            .iter()
            .filter(|(path, _)| self.is_in_writable_folder(path))
            .map(expect)
            .collect()
    }

    pub fn add_arguments(&self, bubblewrap: &mut Command) {
        let mut empty_folders = Vec::new();
        for (path, mount) in &self.mounts {
            match mount {
                Mount::Own(Access::Writable) => bubblewrap.arg("--bind").arg(path),
                Mount::Own(Access::ReadOnly) => bubblewrap.arg("--ro-bind").arg(path),
                Mount::Own(Access::Hidden) if path.is_dir() => {
                    empty_folders.push(path);
                    bubblewrap.arg("--tmpfs")
                }
                // A device cannot be opened there. An empty file would not do, because git would commit it.
                Mount::Own(Access::Hidden) => bubblewrap.args(["--ro-bind", "/dev/null"]),
                Mount::Replaced {
                    source,
                    is_writable,
                } => bubblewrap
                    .arg(if *is_writable { "--bind" } else { "--ro-bind" })
                    .arg(source),
            };
            bubblewrap.arg(path);
        }
        // This comes last, because mounts inside these folders must be created first.
        for folder in empty_folders {
            bubblewrap.arg("--remount-ro").arg(folder);
        }
    }
}

/// Returns `/tmp/a` for `/tmp/a/b`.
pub(super) fn top_in_temp_folder(path: &Path) -> Option<PathBuf> {
    Some(Path::new(TEMP_FOLDER).join(path.strip_prefix(TEMP_FOLDER).ok()?.iter().next()?))
}
