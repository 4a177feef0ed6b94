//! The folders that the shell may be in at one point of a line.

use std::path::{Path, PathBuf};

use super::word::Word;
use crate::os::paths::{follow_links, normalize, user_home};

/// Each `cd` that may fail doubles the possibilities. Those past this many count as one unknown folder.
const MAX_KNOWN_FOLDERS: usize = 8;

/// A set of possible folders, in which `None` stands for one that the line does not tell.
///
/// The set is empty at a point that cannot be reached, as after `exit`.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Folders(Vec<Option<PathBuf>>);

impl Folders {
    pub fn of(known: Vec<PathBuf>) -> Self {
        known.into_iter().map(Some).collect()
    }

    pub fn unknown() -> Self {
        Self(vec![None])
    }

    /// Lists the folders for a step at this point. A step that seems unreachable is still listed.
    pub fn each(&self) -> Vec<Option<PathBuf>> {
        if self.0.is_empty() {
            vec![None]
        } else {
            self.0.clone()
        }
    }

    pub fn union(&self, other: &Self) -> Self {
        self.0.iter().chain(&other.0).cloned().collect()
    }

    pub fn or_unknown(&self) -> Self {
        self.union(&Self::unknown())
    }

    pub fn includes(&self, other: &Self) -> bool {
        other.0.iter().all(|folder| self.0.contains(folder))
    }

    /// Returns the folders after a successful `cd` with these arguments.
    pub fn after_cd(&self, arguments: &[Word]) -> Self {
        let Some(arguments) = arguments
            .iter()
            .map(Word::as_literal)
            .collect::<Option<Vec<_>>>()
        else {
            return Self::unknown();
        };
        match arguments[..] {
            [] => Self::of(vec![user_home()]),
            // Bash removes `..` before it follows links, unless it is given `-P`.
            [target] | ["--" | "-L", target] if !target.starts_with(['-', '+']) => {
                self.moved_to(target, |path| Some(normalize(path)))
            }
            ["-P", target] if !target.starts_with('-') => self.moved_to(target, follow_links),
            _ => Self::unknown(),
        }
    }

    /// Returns the folders of a program that changes its own folder, as `env -C` does.
    pub fn after_chdir(&self, target: &Word) -> Self {
        match target.as_literal() {
            Some(target) => self.moved_to(target, follow_links),
            None => Self::unknown(),
        }
    }

    fn moved_to(&self, target: &str, resolve: impl Fn(&Path) -> Option<PathBuf>) -> Self {
        let target = Path::new(target);
        if target.is_absolute() {
            return Self(vec![resolve(target)]);
        }
        self.0
            .iter()
            .map(|folder| resolve(&folder.as_ref()?.join(target)))
            .collect()
    }
}

impl FromIterator<Option<PathBuf>> for Folders {
    fn from_iter<I: IntoIterator<Item = Option<PathBuf>>>(folders: I) -> Self {
        let mut distinct = Vec::new();
        for mut folder in folders {
            if distinct.len() >= MAX_KNOWN_FOLDERS && !distinct.contains(&folder) {
                folder = None;
            }
            if !distinct.contains(&folder) {
                distinct.push(folder);
            }
        }
        Self(distinct)
    }
}

/// The possible folders after a command. `&&` continues from the first set, and `||` from the second.
#[derive(Debug, Clone)]
pub(super) struct After {
    pub success: Folders,
    pub failure: Folders,
}

impl After {
    /// Describes a command whose exit status says nothing about the folder.
    pub fn either_way(folders: Folders) -> Self {
        Self {
            success: folders.clone(),
            failure: folders,
        }
    }

    pub fn any(&self) -> Folders {
        self.success.union(&self.failure)
    }
}
