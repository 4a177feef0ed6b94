//! What one command turns out to do.

use std::path::PathBuf;

use crate::call::effect::{Danger, Effect, FileAccess, Files, Role, Writing};
use crate::call::shell::Word;
use crate::call::tree::Tree;

pub(super) const COMPUTED_NAME: &str = "is a program whose name the line computes";

pub(in crate::call) struct Findings {
    /// This is `None` if the line does not tell where the command runs.
    pub folder: Option<PathBuf>,
    /// Whether an earlier command of the line may have changed what is on the disk.
    pub(super) follows_write: bool,
    /// What the line feeds to the command, if it does.
    pub(super) stdin: Option<Word>,
    pub role: Role,
    pub writing: Writing,
    pub danger: Option<Danger>,
    pub may_hide_danger: bool,
    pub effects: Vec<Effect>,
    /// Text among the arguments that the program may run as a shell line.
    pub possible_lines: Vec<String>,
    /// Lines that it runs somewhere else or from a script, so that their commands count and their files do not.
    pub indirect_lines: Vec<String>,
}

impl Findings {
    pub(super) fn new(folder: Option<PathBuf>, role: Role) -> Self {
        Self {
            folder,
            follows_write: false,
            stdin: None,
            role,
            writing: Writing::InPlace,
            danger: None,
            may_hide_danger: false,
            effects: Vec::new(),
            possible_lines: Vec::new(),
            indirect_lines: Vec::new(),
        }
    }

    /// Notes that the command may do more than its effects say.
    pub(super) fn doubt_if(&mut self, is_in_doubt: bool) {
        if is_in_doubt {
            self.role = Role::Unknown;
        }
    }

    pub(super) fn destroys_if(&mut self, does: bool, how: &'static str) {
        if does {
            self.role = Role::Unknown;
            self.danger = Some(Danger {
                how,
                can_be_undone: false,
                takes_ignored_files: false,
            });
        }
    }

    /// Works like [`Self::destroys_if`], for what a checkpoint of the project holds.
    pub(super) fn drops_if(&mut self, does: bool, how: &'static str) {
        if does {
            self.role = Role::Unknown;
            self.danger.get_or_insert(Danger {
                how,
                can_be_undone: true,
                takes_ignored_files: false,
            });
        }
    }

    pub(super) fn touch(&mut self, access: FileAccess, path: &Word, tree: Option<&Tree>) {
        // To most programs this is standard input or output. A file of that name is not worth protecting.
        if path.as_literal() == Some("-") && access == FileAccess::Read {
            return;
        }
        let effects = Effect::of_path(access, path, self.folder.as_deref(), tree);
        if access != FileAccess::Read && !effects.is_empty() {
            self.role = self.role.max(Role::Edits);
        }
        self.effects.extend(effects);
    }

    pub(super) fn read(&mut self, path: &Word) {
        self.touch(FileAccess::Read, path, None);
    }

    pub(super) fn write(&mut self, path: &Word) {
        self.touch(FileAccess::Write, path, None);
    }

    /// Returns the path in a word, if it is known before the line runs.
    pub(super) fn path_of(&self, word: &Word) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(word.as_literal()?))
    }

    pub fn has_computed_name(&self) -> bool {
        self.danger
            .is_some_and(|danger| danger.how == COMPUTED_NAME)
    }

    pub fn removes_trees(&self) -> bool {
        let is_tree =
            |files: &Files| matches!(files, Files::Tree(_) | Files::Unknown { is_tree: true });
        self.effects.iter().any(
            |effect| matches!(effect, Effect::File(FileAccess::Remove, files) if is_tree(files)),
        )
    }

    /// Puts what the command is likely to remove in place of the trees that it removes unseen. The paths stay
    /// unknown, so that no rule approves the command.
    pub fn replace_unknown_removals(&mut self, likely: Vec<Effect>) {
        self.effects
            .retain(|effect| !matches!(effect, Effect::Possible(_)));
        for effect in &mut self.effects {
            if let Effect::File(FileAccess::Remove, Files::Unknown { is_tree }) = effect {
                *is_tree = false;
            }
        }
        self.effects
            .extend(likely.into_iter().map(Effect::possible));
    }
}
