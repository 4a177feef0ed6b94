//! What one command turns out to do.

use std::path::PathBuf;

use crate::call::effect::{Effect, FileAccess, Files, Role, Writing};
use crate::call::shell::Word;
use crate::call::tree::Tree;

pub(in crate::call) struct Findings {
    /// This is `None` if the line does not tell where the command runs.
    pub folder: Option<PathBuf>,
    /// Whether an earlier command of the line may have changed what is on the disk.
    pub(super) follows_write: bool,
    pub role: Role,
    pub writing: Writing,
    pub danger: Option<&'static str>,
    pub may_hide_danger: bool,
    pub effects: Vec<Effect>,
    /// Text among the arguments that the program may run as a shell line.
    pub possible_lines: Vec<String>,
}

impl Findings {
    pub(super) fn new(folder: Option<PathBuf>, role: Role) -> Self {
        Self {
            folder,
            follows_write: false,
            role,
            writing: Writing::InPlace,
            danger: None,
            may_hide_danger: false,
            effects: Vec::new(),
            possible_lines: Vec::new(),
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
            self.danger = Some(how);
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

    pub fn removes_trees(&self) -> bool {
        self.effects
            .iter()
            .any(|effect| matches!(effect, Effect::File(FileAccess::Remove, Files::Tree(_))))
    }
}
