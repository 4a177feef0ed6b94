//! How a git checkout relates to the other worktrees of its repository. No git process is started.

use std::path::{Path, PathBuf};

use crate::os::files::read_text;

/// A `commondir` file sends git to another folder for its config. Release 0.1.0 put this one into a git folder that had
/// none, and it names that very folder.
pub(crate) const COMMON_DIR_PLACEHOLDER: &str = "./\n";

/// A folder's place in a repository. All paths are canonical.
#[derive(Debug, Clone)]
pub(crate) struct Checkout {
    /// The top folder of the work tree.
    pub top: PathBuf,
    /// The git folder that all worktrees share.
    pub common_dir: PathBuf,
    /// The git folder of this worktree alone. In the main checkout it is `common_dir`.
    pub git_dir: PathBuf,
}

impl Checkout {
    /// Finds the checkout that a canonical `folder` lies in.
    pub fn around(folder: &Path) -> Option<Self> {
        let top = folder
            .ancestors()
            .find(|folder| folder.join(".git").exists())?
            .to_owned();
        let dot_git = top.join(".git");
        if dot_git.is_dir() {
            let git_dir = dot_git.canonicalize().ok()?;
            return Some(Self {
                top,
                common_dir: git_dir.clone(),
                git_dir,
            });
        }
        let git_dir = follow_pointer(&dot_git, "gitdir:")?;
        let Some(common_dir) = follow_pointer(&git_dir.join("commondir"), "") else {
            // This is a submodule, or a checkout with a separate git folder.
            return Some(Self {
                top,
                common_dir: git_dir.clone(),
                git_dir,
            });
        };
        // Any download can hold a `.git` file, so the repository must name this worktree in turn.
        let is_registered = git_dir.parent() == Some(&common_dir.join("worktrees"))
            && follow_pointer(&git_dir.join("gitdir"), "") == Some(dot_git);
        // A project that lies in a folder called `worktrees` could otherwise claim the folder above that one.
        let is_repository =
            common_dir.join("HEAD").is_file() && common_dir.join("objects").is_dir();
        (is_registered && is_repository).then_some(Self {
            top,
            common_dir,
            git_dir,
        })
    }

    /// Works like [`Self::around`]. A command can write a `.git` that points anywhere, so here a git folder counts
    /// only where git itself would put it.
    pub fn made_by_git(folder: &Path) -> Option<Self> {
        let checkout = Self::around(folder)?;
        let is_linked_worktree = checkout.git_dir != checkout.common_dir;
        let is_above = checkout.top.ancestors().any(|above| {
            checkout.git_dir == above.join(".git")
                || checkout.git_dir.starts_with(above.join(".git/modules"))
        });
        (is_linked_worktree || is_above).then_some(checkout)
    }

    /// Returns one path for a project's folder in all the worktrees of its repository.
    pub fn shared_name_of(root: &Path) -> PathBuf {
        let linked =
            Self::made_by_git(root).filter(|checkout| checkout.git_dir != checkout.common_dir);
        let name = |checkout: Self| {
            checkout.in_main_checkout(root).or_else(|| {
                Some(
                    checkout
                        .common_dir
                        .join(root.strip_prefix(&checkout.top).ok()?),
                )
            })
        };
        linked.and_then(name).unwrap_or_else(|| root.to_owned())
    }

    /// Returns the folder for the worktrees that `--worktree` makes. It lies beside the main checkout.
    pub fn folder_of_worktrees(&self) -> PathBuf {
        let is_linked = self.git_dir != self.common_dir;
        let other = if is_linked {
            &self.common_dir
        } else {
            &self.top
        };
        self.in_main_checkout(&self.top)
            .unwrap_or(other.clone())
            .with_added_extension("wireward")
    }

    pub fn is_made_by_wireward(&self) -> bool {
        self.git_dir != self.common_dir && self.top.parent() == Some(&self.folder_of_worktrees())
    }

    /// If this is a linked worktree, returns the folder of the main checkout that matches `folder`.
    pub fn in_main_checkout(&self, folder: &Path) -> Option<PathBuf> {
        if self.git_dir == self.common_dir || !self.common_dir.ends_with(".git") {
            return None;
        }
        let inner = folder.strip_prefix(&self.top).ok()?;
        Some(self.common_dir.parent()?.join(inner).components().collect())
    }
}

/// Reads a file that holds one path, which may be relative to the file's folder.
fn follow_pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    // Reading a pipe might never end.
    if !file.is_file() {
        return None;
    }
    let text = read_text(file).ok()?;
    file.parent()?
        .join(text.strip_prefix(prefix)?.trim())
        .canonicalize()
        .ok()
}
