//! The folders that a session works in.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::undo_gaps::UndoGaps;
use crate::call::{PathContext, PathStyle, ResolvedPath, ToolCall};
use crate::config::Grant;
use crate::os::paths::canonical_or_same;

/// All of these paths are canonical.
#[derive(Debug, Clone)]
pub(crate) struct Workspace {
    /// The project's folder, or the work dir if there is no project.
    pub root: PathBuf,
    /// The folders given with `--add-dir`.
    pub added_folders: Vec<PathBuf>,
    pub paths: PathContext,
    /// What the checkpoints of these folders lack. This is `None` where none are taken.
    pub undo_gaps: Option<Arc<dyn UndoGaps>>,
    /// Whether the call is a command that will run in a sandbox that works.
    pub is_confined: bool,
    /// Whether the model can ask to have a limit of that sandbox lifted.
    pub takes_requests: bool,
    /// What a person has granted, as far as the policy honours it.
    pub grants: Vec<Grant>,
}

impl Workspace {
    /// Makes the workspace of a project alone, for questions that are about no engine's call.
    pub fn at(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            added_folders: Vec::new(),
            undo_gaps: None,
            is_confined: false,
            takes_requests: false,
            grants: Vec::new(),
            paths: PathContext {
                style: PathStyle::Any,
                work_dir: root.to_owned(),
            },
        }
    }

    /// Returns a command's line and its folder, as a grant holds them.
    pub fn line_of(&self, call: &ToolCall) -> Option<(String, PathBuf)> {
        Some((
            call.command_line()?.trim().into(),
            self.name_of(&call.start_folder(&self.paths)),
        ))
    }

    /// Returns the real path of a folder, from the project's root if it lies there. Worktrees then agree on it.
    pub fn name_of(&self, folder: &Path) -> PathBuf {
        let real = canonical_or_same(folder);
        real.strip_prefix(&self.root).unwrap_or(&real).to_owned()
    }

    /// Returns the grant by which a command runs outside the sandbox, if there is one.
    pub fn grant_to_leave(&self, call: &ToolCall) -> Option<&Grant> {
        let is_this_line = |line: &String, folder: &PathBuf| {
            self.line_of(call)
                .is_some_and(|own| own.0 == *line && own.1 == *folder)
        };
        self.grants.iter().find(
            |grant| matches!(grant, Grant::Outside { line, folder } if is_this_line(line, folder)),
        )
    }

    /// Returns the rest of `path` after the project or the added folder that it is in.
    pub(super) fn relative<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        std::iter::once(&self.root)
            .chain(&self.added_folders)
            .find_map(|folder| path.strip_prefix(folder).ok())
    }

    /// Whether the path leads into the project or an added folder, however it is read.
    pub(super) fn contains(&self, path: &ResolvedPath) -> bool {
        let is_inside = |real: &PathBuf| self.relative(real).is_some();
        !path.after_links.is_empty() && path.after_links.iter().all(is_inside)
    }

    /// Whether undo can take back what a command does at a real path. Only the sandbox makes sure that it does no more.
    pub(super) fn can_undo_at(&self, path: &Path) -> bool {
        let has_checkpoint = self
            .undo_gaps
            .as_ref()
            .is_some_and(|gaps| gaps.has_checkpoint());
        self.is_confined && has_checkpoint && path.starts_with(&self.root)
    }

    /// Whether a real path is inside a folder for temporary files.
    ///
    /// A project or a home folder may be in there too, and then the files around it are not temporary.
    pub(super) fn is_temporary(&self, path: &Path, home: &Path) -> bool {
        let folders = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into()];
        folders.iter().any(|folder| {
            let folder = canonical_or_same(folder);
            let top =
                |path: &Path| Some(path.strip_prefix(&folder).ok()?.iter().next()?.to_owned());
            top(path).is_some() && top(path) != top(&self.root) && top(path) != top(home)
        })
    }
}
