//! A project's store of checkpoints, which is a bare git repository that its sessions share.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::error::CheckpointError;
use super::history::History;
use crate::config::Home;
use crate::os::files::{
    create_private_dir, entries, lock_within, open_private, replace_private, sha256,
};
use crate::os::process::output_within;
use crate::runlog::session_folder::SessionFolder;

const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
/// Git would wait for ever at a `.gitignore` that is a named pipe.
pub(super) const LISTING_TIMEOUT: Duration = Duration::from_secs(30);
const WRITING_TIMEOUT: Duration = Duration::from_secs(600);
/// No setting of the user's may run a program, change a file's bytes, or lose a link or a mode.
const SETTINGS: [&str; 10] = [
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "core.autocrlf=false",
    "core.symlinks=true",
    "core.fileMode=true",
    "core.ignoreStat=false",
    "core.splitIndex=false",
    "core.sparseCheckout=false",
    "core.quotePath=false",
    "core.looseCompression=1",
];
const ATTRIBUTES: &str = "* -text -eol -filter -ident -working-tree-encoding\n";

/// The store is locked for as long as this lives.
pub(crate) struct Store {
    git: PathBuf,
    pub(super) folder: PathBuf,
    pub(super) root: PathBuf,
    pub(super) work_tree: PathBuf,
    lock: File,
}

/// One path that differs between two trees.
pub(super) struct Difference {
    pub path: PathBuf,
    pub is_new: bool,
}

/// The agent could have written a `git` into a folder of the project that is on the PATH.
pub(super) fn find_git(root: &Path) -> Result<PathBuf, CheckpointError> {
    which::which_all_global("git")
        .into_iter()
        .flatten()
        .find(|git| !git.starts_with(root))
        .ok_or(CheckpointError::NoGit)
}

/// Starts a git command that no variable can send to another repository.
pub(super) fn git_in(git: &Path, folder: &Path) -> Command {
    let mut command = Command::new(git);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"GIT_")) {
        command.env_remove(name);
    }
    command
        .current_dir(folder)
        .stdin(Stdio::null())
        .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
    command
}

pub(super) fn paths_in(listing: &[u8]) -> impl Iterator<Item = &Path> {
    listing
        .split(|byte| *byte == 0)
        .filter(|path| !path.is_empty())
        .map(|path| Path::new(OsStr::from_bytes(path)))
}

impl Store {
    pub fn open(home: &Home, history: &History) -> Result<Self, CheckpointError> {
        let git = find_git(&history.root)?;
        let name = sha256(
            [
                history.root.as_os_str().as_bytes(),
                history.work_tree.as_os_str().as_bytes(),
            ]
            .join(&0),
        );
        let folder = home.checkpoints().join(&name[..32]);
        let lock = open_private(&folder.with_extension("lock"))?;
        lock_within(&lock, LOCK_TIMEOUT)?;
        // This is all that `git init` would have to make. `HEAD` comes last, as the sign that the rest is there.
        if !folder.join("HEAD").exists() {
            for name in ["objects", "refs"] {
                create_private_dir(&folder.join(name))?;
            }
            replace_private(&folder.join("info/attributes"), ATTRIBUTES)?;
            replace_private(&folder.join("HEAD"), "ref: refs/heads/unused\n")?;
        }
        // We hold the store's lock, so git's own are left from a crash.
        for stale in entries(&folder).filter(|file| {
            file.extension()
                .is_some_and(|extension| extension == "lock")
        }) {
            fs::remove_file(stale)?;
        }
        Ok(Self {
            git,
            folder,
            root: history.root.clone(),
            work_tree: history.work_tree.clone(),
            lock,
        })
    }

    pub(super) fn git(&self) -> &Path {
        &self.git
    }

    /// Runs git with the index called `index`, and with `paths` on its stdin.
    pub(super) fn run(
        &self,
        index: &str,
        args: &[impl AsRef<OsStr>],
        paths: &[PathBuf],
    ) -> Result<Vec<u8>, CheckpointError> {
        let mut command = self.command(index);
        command.args(args);
        let output = if args[0].as_ref() == "ls-files" {
            output_within(&mut command, LISTING_TIMEOUT)?
        } else {
            output_within(command.stdin(self.lock_holding(paths)?), WRITING_TIMEOUT)?
        };
        if output.status.success() {
            return Ok(output.stdout);
        }
        Err(CheckpointError::Git {
            command: args[0].as_ref().to_string_lossy().into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).trim().into(),
        })
    }

    /// Returns git's stdin, which is the store's lock file with `paths` in it. So if we are killed while git
    /// writes, the store stays locked until git has ended.
    fn lock_holding(&self, paths: &[PathBuf]) -> io::Result<File> {
        let list: Vec<_> = paths
            .iter()
            .flat_map(|path| [path.as_os_str().as_bytes(), b"\0"])
            .collect();
        let mut file = self.lock.try_clone()?;
        file.set_len(0)?;
        file.write_all(&list.concat())?;
        file.rewind()?;
        Ok(file)
    }

    fn command(&self, index: &str) -> Command {
        // The log of a project that has been deleted can still be read and pruned.
        let work_tree = if self.work_tree.is_dir() {
            &self.work_tree
        } else {
            &self.folder
        };
        let mut command = git_in(&self.git, work_tree);
        command
            .env("GIT_DIR", &self.folder)
            .env("GIT_WORK_TREE", work_tree)
            .env("GIT_INDEX_FILE", self.folder.join(index))
            .env("GIT_LITERAL_PATHSPECS", "1");
        command
    }

    fn references_of(&self, session: &SessionFolder) -> PathBuf {
        self.folder
            .join("refs/sessions")
            .join(&sha256(session.path.as_os_str().as_bytes())[..32])
    }

    /// Keeps a tree for as long as the session exists.
    pub(super) fn keep(&self, session: &SessionFolder, tree: &str) -> io::Result<()> {
        let reference = self.references_of(session).join(format!("tree-{tree}"));
        if reference.exists() {
            return Ok(());
        }
        replace_private(&reference, format!("{tree}\n"))
    }

    pub(super) fn differences(
        &self,
        before: &str,
        after: &str,
    ) -> Result<Vec<Difference>, CheckpointError> {
        if before == after {
            return Ok(Vec::new());
        }
        let listing = self.run(
            "unused",
            &[
                "diff-tree",
                "-r",
                "-z",
                "--no-renames",
                "--name-status",
                before,
                after,
            ],
            &[],
        )?;
        let fields: Vec<_> = paths_in(&listing).collect();
        Ok(fields
            .as_chunks()
            .0
            .iter()
            .map(|[status, path]| Difference {
                path: path.into(),
                is_new: *status == Path::new("A"),
            })
            .collect())
    }

    /// Lists the new files that git does not take for renamed ones.
    pub(super) fn added_files(
        &self,
        before: &str,
        after: &str,
    ) -> Result<Vec<PathBuf>, CheckpointError> {
        let args = [
            "diff-tree",
            "-r",
            "-z",
            "-M20%",
            "--diff-filter=A",
            "--name-only",
            before,
            after,
        ];
        Ok(paths_in(&self.run("unused", &args, &[])?)
            .map(Path::to_owned)
            .collect())
    }

    /// Lists the files that differ, by their paths from the project's root.
    pub fn changed_files(&self, before: &str, after: &str) -> Result<Vec<String>, CheckpointError> {
        Ok(self
            .differences(before, after)?
            .into_iter()
            .map(|difference| self.name_from_root(&difference.path))
            .collect())
    }

    pub(super) fn name_from_root(&self, path: &Path) -> String {
        path.strip_prefix(self.root_in_work_tree())
            .unwrap_or(path)
            .to_string_lossy()
            .into_owned()
    }

    pub(super) fn root_in_work_tree(&self) -> &Path {
        self.root
            .strip_prefix(&self.work_tree)
            .unwrap_or(&self.root)
    }

    /// Makes the command that prints the patch between two trees. It needs no lock.
    pub fn patch_command(&self, before: &str, after: &str) -> Command {
        let mut command = self.command("unused");
        command.args([
            "diff-tree",
            "-r",
            "-p",
            "-M",
            "--no-color",
            "--no-ext-diff",
            "--no-textconv",
            before,
            after,
        ]);
        command
    }

    /// Deletes whatever no other session needs.
    pub fn forget(self, session: &SessionFolder) -> Result<(), CheckpointError> {
        let references = self.references_of(session);
        if references.exists() {
            fs::remove_dir_all(references)?;
        }
        if entries(&self.folder.join("refs/sessions")).next().is_none() {
            return Ok(fs::remove_dir_all(&self.folder)?);
        }
        // An index would keep the files of the latest checkpoint.
        for index in entries(&self.folder).filter(|file| {
            file.extension()
                .is_some_and(|extension| extension == "index")
        }) {
            fs::remove_file(index)?;
        }
        self.run("unused", &["prune", "--expire=now"], &[])
            .map(drop)
    }
}
