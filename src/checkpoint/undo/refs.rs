//! Reading and moving a repository's refs and stash. Git does both, so every way of storing refs works.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::plan::{RefStep, StashEntry, StashStep, Target};
use crate::checkpoint::error::{CheckpointError, Result};
use crate::checkpoint::git::Git;
use crate::checkpoint::tree::{Kind, Node, Snapshot};
use crate::checkpoint::trees::Trees;
use crate::os::files::read_text;
use crate::os::paths::normalize;

pub(super) const HEAD: &str = "HEAD";
pub(super) const STASH: &str = "refs/stash";
/// Refs and the index are read without these.
const NOT_UNPACKED: [&str; 5] = ["hooks", "lfs", "modules", "objects", "rr-cache"];

pub(super) type Refs = BTreeMap<String, Target>;

/// Returns the git folder that holds the refs and objects, which for a linked worktree is not its own.
pub(super) fn common_dir_of(git_dir: &Path) -> &Path {
    let worktrees = git_dir
        .parent()
        .filter(|parent| parent.ends_with("worktrees"));
    let is_named_as_repository =
        git_dir.ends_with(".git") || git_dir.extension().is_some_and(|end| end == "git");
    worktrees
        .filter(|_| !is_named_as_repository)
        .and_then(Path::parent)
        .unwrap_or(git_dir)
}

/// Returns the `.git` file of the linked worktree whose git folder this is.
pub(super) fn dot_git_of_worktree(git_dir: &Path) -> Option<PathBuf> {
    // Reading a pipe might never end.
    let pointer = Some(git_dir.join("gitdir")).filter(|pointer| pointer.is_file())?;
    Some(normalize(&git_dir.join(read_text(&pointer).ok()?.trim())))
}

/// Whether removing a git folder would remove a commit that is nowhere else. If git cannot tell, it would.
pub(super) fn has_commits_of_its_own(root: &Path, git_dir: &Path) -> bool {
    let range: &[&str] = if common_dir_of(git_dir) == git_dir {
        &["HEAD", STASH, "--branches", "--not", "--remotes"]
    } else {
        &["HEAD", "--not", "--branches", "--remotes"]
    };
    let args = [
        &["rev-list", "--max-count=1", "--ignore-missing"],
        range,
        &["--"],
    ]
    .concat();
    !Git::at(&root.join(git_dir), root)
        .and_then(|git| git.run(&args))
        .is_ok_and(|commits| commits.is_empty())
}

pub(super) fn has_object(root: &Path, git_dir: &Path, id: &str) -> bool {
    Git::at(&root.join(git_dir), root)
        .and_then(|git| git.run(&["cat-file", "-e", id]))
        .is_ok()
}

/// A repository as a snapshot has it, in a temporary folder.
pub(super) struct Unpacked {
    folder: TempDir,
    git: Git,
    /// The objects of the repository as it is.
    live_objects: PathBuf,
}

impl Unpacked {
    pub fn new(trees: &Trees, snapshot: &Snapshot, root: &Path, git_dir: &Path) -> Result<Self> {
        let common_dir = common_dir_of(git_dir);
        let folder = crate::os::scratch::private_temp_dir(&std::env::temp_dir(), "wireward-refs-")?;
        for (name, node) in trees
            .listing(trees.node_at(snapshot, common_dir)?.as_ref())?
            .entries
        {
            if !NOT_UNPACKED.iter().any(|skipped| name == *skipped) {
                unpack(trees, &node, &folder.path().join(name))?;
            }
        }
        fs::create_dir(folder.path().join("objects"))?;
        let inner = git_dir.strip_prefix(common_dir).unwrap_or(Path::new(""));
        Ok(Self {
            git: Git::at(&folder.path().join(inner), root)?.with("GIT_COMMON_DIR", folder.path()),
            live_objects: root.join(common_dir).join("objects"),
            folder,
        })
    }

    /// Makes an object that the repository has lost readable. `inner` is its path in the git folder.
    pub fn lend_object(&self, inner: &Path, copy: &Path) -> Result<()> {
        let link = self.folder.path().join(inner);
        fs::create_dir_all(link.parent().unwrap_or(&link))?;
        Ok(std::os::unix::fs::symlink(copy, link)?)
    }

    pub fn is_readable(&self) -> Result<bool> {
        let listed = self.git.output(&["for-each-ref", "--format=%(refname)"])?;
        Ok(listed.status.success())
    }

    pub fn refs(&self) -> Result<Refs> {
        read_refs(&self.git)
    }

    /// Lists what an index holds, without the times that every `git status` rewrites.
    pub fn staged(&self, trees: &Trees, index: Option<&Node>) -> Result<Vec<u8>> {
        match index.map(|index| &index.kind) {
            Some(Kind::File(id)) => {
                let git = self
                    .with_objects()
                    .with("GIT_INDEX_FILE", &trees.objects.path_of(*id));
                git.run(&["ls-files", "--stage", "-z"])
            }
            Some(_) => Err(CheckpointError::Damaged),
            None => Ok(Vec::new()),
        }
    }

    pub fn stash(&self) -> Result<Vec<StashEntry>> {
        read_stash(&self.with_objects())
    }

    fn with_objects(&self) -> Git {
        // Git would split an unquoted path at each colon.
        let path = self.live_objects.to_string_lossy();
        let quoted = format!("\"{}\"", path.replace('\\', "\\\\").replace('"', "\\\""));
        self.git
            .clone()
            .with("GIT_ALTERNATE_OBJECT_DIRECTORIES", Path::new(&quoted))
    }
}

fn unpack(trees: &Trees, node: &Node, path: &Path) -> Result<()> {
    match &node.kind {
        Kind::File(id) => trees.objects.copy_to(*id, File::create_new(path)?),
        Kind::Folder(_) => {
            fs::create_dir(path)?;
            let entries = trees.listing(Some(node))?.entries;
            entries
                .iter()
                .try_for_each(|(name, child)| unpack(trees, child, &path.join(name)))
        }
        _ => Ok(()),
    }
}

fn read_refs(git: &Git) -> Result<Refs> {
    let mut refs = Refs::new();
    let format = "--format=%(refname) %(objectname) %(symref)";
    for line in git.text(&["for-each-ref", format])?.lines() {
        match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            [name, object] => refs.insert(name.into(), Target::Object(object.into())),
            [name, _, other] => refs.insert(name.into(), Target::Ref(other.into())),
            _ => None,
        };
    }
    let on_branch = git.text(&["symbolic-ref", "-q", HEAD]).map(Target::Ref);
    let head = on_branch.or_else(|_| {
        git.text(&["rev-parse", "-q", "--verify", HEAD])
            .map(Target::Object)
    });
    refs.extend(head.ok().map(|target| (HEAD.into(), target)));
    Ok(refs)
}

/// Lists the stash, oldest first.
fn read_stash(git: &Git) -> Result<Vec<StashEntry>> {
    if git.run(&["rev-parse", "-q", "--verify", STASH]).is_err() {
        return Ok(Vec::new());
    }
    let log = git.text(&["log", "--walk-reflogs", "--format=%H %gs", STASH, "--"])?;
    let entries = log.lines().rev().map(|line| {
        let (commit, message) = line.split_once(' ').unwrap_or((line, ""));
        StashEntry {
            commit: commit.into(),
            message: message.into(),
        }
    });
    Ok(entries.collect())
}

/// Returns the folder in which each checked-out branch is checked out.
pub(super) fn checked_out_branches(
    root: &Path,
    git_dir: &Path,
) -> Result<BTreeMap<String, PathBuf>> {
    let format = "--format=%(refname) %(worktreepath)";
    let listing =
        Git::at(&root.join(git_dir), root)?.text(&["for-each-ref", format, "refs/heads/"])?;
    let branches = listing
        .lines()
        .filter_map(|line| line.split_once(' '))
        .filter(|(_, folder)| !folder.is_empty());
    Ok(branches
        .map(|(name, folder)| (name.into(), folder.into()))
        .collect())
}

/// The refs of the repositories as they are, while a plan is carried out.
pub(super) struct LiveRefs<'a> {
    root: &'a Path,
    known: BTreeMap<&'a Path, Refs>,
}

impl<'a> LiveRefs<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self {
            root,
            known: BTreeMap::new(),
        }
    }

    /// Returns false if the ref has moved since the plan was made, and so stays.
    pub fn move_ref(&mut self, step: &'a RefStep) -> Result<bool> {
        let git = Git::at(&self.root.join(&step.git_dir), self.root)?.for_writing()?;
        if !self.known.contains_key(step.git_dir.as_path()) {
            self.known.insert(&step.git_dir, read_refs(&git)?);
        }
        let present = self.known[step.git_dir.as_path()].get(&step.name);
        if present == step.to.as_ref() || present != step.from.as_ref() {
            return Ok(present == step.to.as_ref());
        }
        let message = "wireward: undo";
        // Given the old value, git fails rather than overwrite a commit that is made at this moment.
        let old = match present {
            Some(Target::Object(object)) => Some(object.as_str()),
            _ => None,
        };
        let mut args = match &step.to {
            Some(Target::Ref(other)) => {
                return git
                    .run(&["symbolic-ref", "-m", message, &step.name, other])
                    .map(|_| true);
            }
            Some(Target::Object(object)) => vec![
                "update-ref",
                "--no-deref",
                "-m",
                message,
                &step.name,
                object,
            ],
            None => vec!["update-ref", "--no-deref", "-d", &step.name],
        };
        args.extend(old);
        git.run(&args).map(|_| true)
    }

    /// Git can only add to the top of the stash. So the entries are added in order, and then their older twins are
    /// dropped. A crash in between leaves an entry twice, and never loses one.
    pub fn change_stash(&self, step: &StashStep) -> Result<()> {
        let git = Git::at(&self.root.join(&step.git_dir), self.root)?.for_writing()?;
        let present = read_stash(&git)?;
        let wanted = present.iter().filter(|entry| entry.is_in(&step.to));
        let pairs = wanted.zip(&step.to);
        let in_place = pairs
            .take_while(|(one, other)| one.commit == other.commit)
            .count();
        for StashEntry { commit, message } in &step.to[in_place..] {
            let message = if message.is_empty() {
                "restored"
            } else {
                message
            };
            git.run(&[
                "update-ref",
                "--create-reflog",
                "-m",
                message,
                STASH,
                commit,
            ])?;
        }
        let present = read_stash(&git)?;
        for (position, entry) in present.iter().enumerate() {
            if entry.is_in(&present[position + 1..])
                || (entry.is_in(&step.from) && !entry.is_in(&step.to))
            {
                let from_top = present.len() - 1 - position;
                git.run(&["stash", "drop", "-q", &format!("{STASH}@{{{from_top}}}")])?;
            }
        }
        Ok(())
    }
}

/// Whether an error means that git cannot read a repository, which does not stop the undo of the files.
pub(super) fn is_gits_failure(error: &CheckpointError) -> bool {
    matches!(
        error,
        CheckpointError::Git { .. } | CheckpointError::NoGit | CheckpointError::Damaged
    )
}
