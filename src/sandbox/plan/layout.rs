//! A plan, and what can be read off it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::findings::Repositories;
use super::mount::{Access, Cause, Mount, Step, Steps};

/// The root is the machine's own, read-only. Everything else is a mount on that.
#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::sandbox) struct Plan {
    /// A map orders folders before what is in them, which is the order in which they must be mounted.
    pub(super) mounts: BTreeMap<PathBuf, (Mount, Cause)>,
    /// The folders that cannot be renamed, because that would take a path out from under its protection.
    pub(super) pins: BTreeSet<PathBuf>,
    pub repositories: Repositories,
}

impl Plan {
    /// Returns the nearest mount at or above a path.
    pub fn covering(&self, path: &Path) -> Option<(&Path, &Mount, Cause)> {
        let (at, (mount, cause)) = path
            .ancestors()
            .find_map(|above| self.mounts.get_key_value(above))?;
        Some((at, mount, *cause))
    }

    /// Says what can be done in the sandbox with the file that a real path names outside it.
    pub fn access(&self, path: &Path) -> Access {
        match self.covering(path).map(|(_, mount, _)| mount) {
            Some(Mount::Real { is_writable: true } | Mount::Device) => Access::Writable,
            None | Some(Mount::Real { .. } | Mount::Private { is_warm: true, .. }) => {
                Access::ReadOnly
            }
            Some(_) => Access::Hidden,
        }
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.access(path) == Access::Writable
    }

    /// Returns the guarded git folder that a path lies in. A work tree may lie in a bare repository, and is no part of it.
    pub fn guarded_git_folder_of(&self, path: &Path) -> Option<&Path> {
        let folder = self
            .repositories
            .guarded
            .iter()
            .filter(|folder| path.starts_with(folder))
            .max()?;
        let mut between = path.ancestors().take_while(|above| above != folder);
        let is_work_tree = |above: &Path| {
            matches!(
                self.mounts.get(above),
                Some((Mount::Real { is_writable: true }, _))
            )
        };
        (!between.any(is_work_tree)).then_some(folder)
    }

    pub fn cause(&self, path: &Path) -> Cause {
        self.covering(path)
            .map_or(Cause::Outside, |(.., cause)| cause)
    }

    /// Whether what a command writes at this path stays in the sandbox.
    pub fn is_private(&self, path: &Path) -> bool {
        matches!(self.covering(path), Some((_, Mount::Private { .. }, _)))
    }

    pub fn is_pinned(&self, folder: &Path) -> bool {
        self.pins.contains(folder)
    }

    /// Lists the mounts that take something away from a writable folder.
    pub fn restrictions(&self) -> impl Iterator<Item = (&Path, &Mount, Cause)> {
        let restricting = self.mounts.iter().filter(|(path, _)| {
            self.access(path) != Access::Writable
                && path
                    .parent()
                    .is_some_and(|folder| self.access(folder) == Access::Writable)
        });
        restricting.map(|(path, (mount, cause))| (path.as_path(), mount, *cause))
    }

    /// Lists the settings that are shown without their credentials.
    pub fn scrubbed_files(&self) -> impl Iterator<Item = &Path> {
        let scrubbed = self
            .mounts
            .iter()
            .filter(|(_, own)| matches!(own, (Mount::Text(_), Cause::PrivateHome)));
        scrubbed.map(|(path, _)| path.as_path())
    }

    pub fn steps(&self) -> Steps {
        // A pin would hide the ones below it.
        Steps {
            pins: self.pins.iter().rev().map(Into::into).collect(),
            ..self.steps_since(&Self::default())
        }
    }

    /// Lists the steps that add to a view of the `old` plan what this one has more. They take nothing away.
    pub fn steps_since(&self, old: &Self) -> Steps {
        let mut steps = Steps::default();
        let mut empty_folders = BTreeSet::new();
        let mut new_top: Option<&Path> = None;
        for (path, entry) in &self.mounts {
            // A new mount covers the old ones below it, so those are made again.
            if !new_top.is_some_and(|top| path.starts_with(top)) {
                if old.mounts.get(path) == Some(entry) {
                    continue;
                }
                new_top = Some(path);
            }
            let above = path.parent().and_then(|folder| self.covering(folder));
            if let Some((folder, Mount::Empty, _)) = above {
                empty_folders.insert(folder);
            }
            let is_in_own_folder =
                matches!(above, Some((_, Mount::Empty | Mount::Private { .. }, _)));
            steps.mounts.push(Step {
                path: path.clone(),
                mount: entry.0.clone(),
                is_in_own_folder,
            });
        }
        steps
            .empty_folders
            .extend(empty_folders.into_iter().map(Into::into));
        steps
    }
}
