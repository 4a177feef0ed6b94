//! The git worktrees that `--worktree` makes, so that several agents can work on one repository.
//!
//! The worktree `fix` of the checkout `app` is `app.wireward/fix`, on the branch `wireward/fix`.

mod in_use;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fmt, fs, io};

pub(crate) use in_use::CheckoutUse;
use serde::Serialize;

use crate::config::Home;
use crate::config::repository::Checkout;
use crate::os::files::{create_private_dir, entries, sha256};
use crate::os::process::output_within;
use crate::os::{git_programs, programs};
use crate::runlog::session_folder::SessionFolder;

const MAX_NAME_BYTES: usize = 100;
/// Git would wait for ever at a file that is a named pipe.
const TIME_LIMIT: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub(crate) enum WorktreeError {
    #[error(
        "a name is up to {MAX_NAME_BYTES} letters, digits, dots, dashes and underscores, and starts with a letter or a digit"
    )]
    BadName,
    #[error("{} is in no git repository", .0.display())]
    NoRepository(PathBuf),
    #[error("the repository has no commit yet that has this folder")]
    NoCommit,
    #[error("the name is taken by {0}; choose another, or go on there with --continue")]
    Taken(String),
    #[error("there is no such worktree to go on in; it would be {}", .0.display())]
    Missing(PathBuf),
    #[error("git is not installed")]
    NoGit,
    #[error("git has failed: {0}")]
    Git(String),
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

fn failed_at(path: &Path) -> impl Fn(io::Error) -> WorktreeError {
    move |cause| WorktreeError::Io {
        path: path.into(),
        cause,
    }
}

/// This is also the `worktree` of a run's result.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Worktree {
    #[serde(serialize_with = "crate::os::paths::serialize_lossy")]
    pub path: PathBuf,
    branch: String,
}

impl Worktree {
    fn named(name: &str, checkout: &Checkout) -> Self {
        Self {
            path: checkout.folder_of_worktrees().join(name),
            branch: format!("wireward/{name}"),
        }
    }

    /// Returns the worktree that a canonical folder lies in, if it is one of ours.
    pub fn around(folder: &Path) -> Option<Self> {
        let checkout = Checkout::around(folder).filter(Checkout::is_made_by_wireward)?;
        Some(Self::named(checkout.top.file_name()?.to_str()?, &checkout))
    }

    /// Lists the folder that matches `work_dir` in each of our worktrees. From inside one, there are none.
    pub fn folders_matching(work_dir: &Path) -> Vec<PathBuf> {
        let checkout =
            Checkout::around(work_dir).filter(|checkout| !checkout.is_made_by_wireward());
        let of = |checkout: &Checkout| {
            Vec::from_iter(
                entries(&checkout.folder_of_worktrees())
                    .map(|top| matching(work_dir, checkout, &top)),
            )
        };
        checkout.as_ref().map(of).unwrap_or_default()
    }

    /// Returns the folder that matches `work_dir` in a worktree that exists.
    pub fn find(name: &str, work_dir: &Path) -> Result<PathBuf, WorktreeError> {
        let (worktree, checkout) = Self::planned(name, work_dir)?;
        Self::around(&worktree.path)
            .map(|found| matching(work_dir, &checkout, &found.path))
            .ok_or(WorktreeError::Missing(worktree.path))
    }

    /// Makes a worktree at the checkout's latest commit, and returns its folder that matches `work_dir`.
    pub fn create(name: &str, home: &Home, work_dir: &Path) -> Result<PathBuf, WorktreeError> {
        let (worktree, checkout) = Self::planned(name, work_dir)?;
        git(work_dir, &["cat-file", "-e", "HEAD:./"]).map_err(|error| match error {
            WorktreeError::Git(_) => WorktreeError::NoCommit,
            other => other,
        })?;
        let _alone = lock_worktrees(home)?;
        if worktree.path.symlink_metadata().is_ok() {
            return Err(WorktreeError::Taken(worktree.path.display().to_string()));
        }
        if git(
            work_dir,
            &[
                "rev-parse",
                "--verify",
                &format!("refs/heads/{}", worktree.branch),
            ],
        )
        .is_ok()
        {
            return Err(WorktreeError::Taken(format!(
                "the branch {}",
                worktree.branch
            )));
        }
        // Git would make the branch, and only then find that it cannot make the folder.
        let folder = checkout.folder_of_worktrees();
        fs::create_dir_all(&folder).map_err(failed_at(&folder))?;
        let path = crate::os::paths::utf8(&worktree.path).map_err(failed_at(&worktree.path))?;
        git(
            work_dir,
            &[
                "worktree",
                "add",
                "--no-track",
                "-b",
                &worktree.branch,
                path,
                "HEAD",
            ],
        )
        // Git leaves the branch, which would keep the name taken.
        .inspect_err(|_| _ = git(work_dir, &["branch", "--delete", &worktree.branch]))?;
        let link = home.worktrees().join(sha256(path));
        // A link that is there already leads to the same path.
        _ = std::os::unix::fs::symlink(path, link);
        if git(
            work_dir,
            &[
                "status",
                "--porcelain",
                "--untracked-files=no",
                "--ignore-submodules=dirty",
            ],
        )
        .is_ok_and(|changes| !changes.is_empty())
        {
            tracing::warn!(
                "The worktree starts at the latest commit, without your uncommitted changes."
            );
        }
        Ok(matching(work_dir, &checkout, &worktree.path))
    }

    fn planned(name: &str, work_dir: &Path) -> Result<(Self, Checkout), WorktreeError> {
        let is_plain = name
            .chars()
            .all(|letter| letter.is_alphanumeric() || "._-".contains(letter));
        if !is_plain || !name.starts_with(char::is_alphanumeric) || name.len() > MAX_NAME_BYTES {
            return Err(WorktreeError::BadName);
        }
        let checkout = Checkout::around(work_dir)
            .ok_or_else(|| WorktreeError::NoRepository(work_dir.into()))?;
        Ok((Self::named(name, &checkout), checkout))
    }

    /// Lists the worktrees that are older than `age`, and that no session has worked in but those in `pruned`.
    pub fn unused(home: &Home, age: Duration, pruned: &[SessionFolder]) -> Vec<Self> {
        let is_pruned = |session: &SessionFolder| pruned.iter().any(|own| own.path == session.path);
        let in_use = Vec::from_iter(
            SessionFolder::list(home, None)
                .iter()
                .filter(|session| !is_pruned(session))
                .filter_map(SessionFolder::work_dir),
        );
        let unused = |link: PathBuf| {
            let is_old = link
                .symlink_metadata()
                .ok()?
                .modified()
                .ok()?
                .elapsed()
                .ok()?
                > age;
            let worktree = Self::around(&link.read_link().ok()?)?;
            let is_free = !in_use
                .iter()
                .any(|folder| Path::new(folder).starts_with(&worktree.path))
                && !CheckoutUse::is_in_use(home, &worktree.path);
            (is_old && is_free).then_some(worktree)
        };
        entries(&home.worktrees()).filter_map(unused).collect()
    }

    /// Whether a branch has all that is in the worktree. An ignored file may be the only copy of something too.
    pub fn holds_nothing_of_its_own(&self) -> bool {
        // To look into a submodule, git would run what that repository's own config names.
        let has_submodule = |files: String| {
            let mut gitlinks = files
                .split('\0')
                .filter_map(|entry| entry.strip_prefix("160000 ")?.split_once('\t'));
            gitlinks.any(|(_, path)| entries(&self.path.join(path)).next().is_some())
        };
        if git(&self.path, &["ls-files", "-z", "--stage"]).map_or(true, has_submodule) {
            return false;
        }
        let is_clean = git(
            &self.path,
            &[
                "status",
                "--porcelain",
                "--ignored",
                "--untracked-files=normal",
            ],
        )
        .is_ok_and(|changes| changes.is_empty());
        // A file that is marked as unchanged has another letter here, and `status` would not show its edits.
        let hides_nothing = git(&self.path, &["ls-files", "-v"])
            .is_ok_and(|files| files.lines().all(|line| line.starts_with("H ")));
        is_clean && hides_nothing && git(&self.path, &["symbolic-ref", "--quiet", "HEAD"]).is_ok()
    }

    /// The branch stays, unless it has been merged or pushed.
    pub fn remove(&self, home: &Home) -> Result<(), WorktreeError> {
        let checkout = Checkout::around(&self.path)
            .ok_or_else(|| WorktreeError::Missing(self.path.clone()))?;
        let _alone = lock_worktrees(home)?;
        git(&self.path, &["worktree", "remove", "."])?;
        // These fail for a branch that is not merged, and for a folder that has other worktrees.
        _ = git(&checkout.common_dir, &["branch", "--delete", &self.branch]);
        _ = fs::remove_dir(checkout.folder_of_worktrees());
        let link = home
            .worktrees()
            .join(sha256(self.path.as_os_str().as_encoded_bytes()));
        fs::remove_file(&link).map_err(failed_at(&link))
    }
}

impl fmt::Display for Worktree {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "The work is in {}, on the branch {}.",
            self.path.display(),
            self.branch
        )
    }
}

fn matching(work_dir: &Path, checkout: &Checkout, other_top: &Path) -> PathBuf {
    other_top
        .components()
        .chain(
            work_dir
                .components()
                .skip(checkout.top.components().count()),
        )
        .collect()
}

/// Git fails if it lists a worktree that another git is still making.
fn lock_worktrees(home: &Home) -> Result<File, WorktreeError> {
    let folder = home.worktrees();
    let locked = create_private_dir(&folder)
        .and_then(|()| File::open(&folder))
        .and_then(|file| file.lock().map(|()| file));
    locked.map_err(failed_at(&folder))
}

/// This runs outside the sandbox. So it runs no hook or filter, which might run a script that an agent has edited.
fn git(folder: &Path, args: &[&str]) -> Result<String, WorktreeError> {
    let worktrees = Checkout::around(folder).map(|checkout| checkout.folder_of_worktrees());
    let is_agents = |git: &Path| {
        git.starts_with(folder)
            || worktrees
                .iter()
                .any(|own| git.starts_with(own) || git.starts_with(own.with_extension("")))
    };
    let program = programs::find_unless("git", is_agents).ok_or(WorktreeError::NoGit)?;
    // A checkout needs its filters, and takes as long as Git LFS does.
    let checks_out = args.starts_with(&["worktree", "add"]);
    let run = |options: &[String], args: &[&str]| {
        let mut command = Command::new(&program);
        command
            .args([
                "--no-optional-locks",
                "-c",
                "core.hooksPath=/dev/null",
                "-c",
                "core.fsmonitor=false",
            ])
            .args(options)
            .args(args);
        for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
            command.env_remove(name);
        }
        command.current_dir(folder).stdin(Stdio::null());
        let output = if checks_out {
            command.output()
        } else {
            output_within(&mut command, TIME_LIMIT)
        };
        output.map_err(failed_at("git".as_ref()))
    };
    let listed = run(&[], &git_programs::LIST)?.stdout;
    let output = run(
        &git_programs::switch_off(&String::from_utf8_lossy(&listed), checks_out),
        args,
    )?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => Err(WorktreeError::Git(
            String::from_utf8_lossy(&output.stderr).trim().into(),
        )),
    }
}
