//! What an undo has done, for the person who has asked for it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::apply::Setback;
use super::plan::{Kept, Plan, Reason, RefStep, Step, note_about};
use super::ref_words::{name_in_words, place, title};
use crate::checkpoint::tree::{Node, is_same};

#[derive(Debug, Default)]
pub(crate) struct Undone {
    /// The first and the last of the turns that it is about.
    pub turns: (u64, u64),
    /// Whether it has taken back an undo.
    pub is_redo: bool,
    /// Whether it has finished an undo that was interrupted.
    pub is_resumed: bool,
    /// Whether there was anything to do.
    pub has_acted: bool,
    /// A git folder stands for all that is in it. A folder is listed only if nothing in it is.
    pub paths: BTreeMap<PathBuf, Deed>,
    pub kept: Vec<Kept>,
    /// What has happened to branches and the like, and what stays of them, in whole sentences.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Deed {
    Restored,
    Removed,
}

impl Undone {
    pub(super) fn add_files(&mut self, plan: &Plan, setbacks: BTreeMap<&Path, Setback>) {
        let is_done = |step: &&Step| {
            !setbacks.contains_key(step.path.as_path())
                && !is_same(step.from.as_ref(), step.to.as_ref())
        };
        // In reverse order, the path that was listed last tells whether anything in a folder is listed.
        let mut last = None;
        for step in plan.steps.iter().rev().filter(is_done) {
            let path = plan.repository_of(&step.path).unwrap_or(&step.path);
            let is_folder = step.from.iter().chain(&step.to).all(Node::is_folder);
            let has_new_mode = step.from.is_some() && step.to.is_some();
            if is_folder
                && !has_new_mode
                && path == step.path
                && plan.repository_of(path).is_none()
                && last.is_some_and(|last: &Path| last.starts_with(path))
            {
                continue;
            }
            let is_removed = step.to.is_none() && path == step.path;
            self.paths.insert(
                path.to_owned(),
                if is_removed {
                    Deed::Removed
                } else {
                    Deed::Restored
                },
            );
            last = Some(path);
        }

        self.kept.clone_from(&plan.kept);
        for (path, setback) in setbacks {
            let reason = match setback {
                Setback::Kept(Reason::Placeholder) => continue,
                Setback::Kept(reason) => reason,
                Setback::Failed(error) => Reason::Failed(error.to_string()),
            };
            self.kept.push(Kept {
                path: path.to_owned(),
                reason,
                is_gone: false,
            });
        }
        self.kept.sort_by(|one, other| one.path.cmp(&other.path));
    }

    pub(super) fn add_ref(&mut self, step: &RefStep, has_moved: bool) {
        let RefStep { name, from, to, .. } = step;
        let (old, new) = (place(from.as_ref()), place(to.as_ref()));
        let sentence = match (from, to) {
            _ if !has_moved => format!(
                "{} stays, as it has changed since. It was {new}.",
                title(name)
            ),
            (None, _) => format!("Brought back {} {new}.", name_in_words(name)),
            (_, None) => format!("Deleted {}, which was {old}.", name_in_words(name)),
            _ => format!("{} is {new} again, and was {old}.", title(name)),
        };
        self.notes.push(note_about(&step.git_dir, &sentence));
    }
}
