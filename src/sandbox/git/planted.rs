//! Setting aside what commands have left for the user's own git to run, in the places that no mount guards.
//!
//! Those are other repositories in the project, the `.git` files that point to one, and a paused rebase. A file counts as
//! the user's if it is older than the session, or has changed while no command was alive.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::index::Indexes;
use super::names::is_vetted_folder;
use super::program::Git;
use super::settings::{self, Change, Entry, MAX_CONFIG_BYTES, is_in_reach};
use crate::config::repository::Checkout;
use crate::os::clock::unix_nanoseconds;
use crate::os::files::{entries, open_private, sha256};
use crate::os::folder::{Folder, Status};
use crate::os::paths::{follow_links, naming};
use crate::sandbox::limits::Limits;
use crate::sandbox::plan::Plan;

const SUFFIX: &str = ".set-aside";
const CONFIGS: [&str; 2] = ["config", "config.worktree"];
const MAX_REPOSITORIES: usize = 1000;
/// A file system may date a change this much earlier than it was made.
const COARSEST_CLOCK_NANOSECONDS: i64 = 2_500_000_000;

pub(in crate::sandbox) struct Planted {
    git: Option<Git>,
    /// When the session began, or an earlier one that has crashed, on the clock of the files' `ctime`.
    since: i64,
    /// The spans since then in which no command was alive.
    idle: Vec<Range<i64>>,
    last_check: Option<i64>,
    /// The first is this session's. Each is removed when a session ends in good order.
    markers: Vec<(PathBuf, File)>,
    /// The `ctime` that each file had when it was last found harmless, with its settings if it is a config.
    accepted: HashMap<PathBuf, (i64, Vec<Entry>)>,
    /// Each `.git` that a command has been seen to write to. The index names the others that matter.
    touched: BTreeSet<PathBuf>,
    indexes: Indexes,
}

/// One pass over the project's repositories.
struct Check<'a> {
    planted: &'a mut Planted,
    limits: &'a Limits,
    plan: &'a Plan,
    /// Whether no command has been alive since the last pass.
    is_users_doing: bool,
    visited: BTreeSet<PathBuf>,
    set_aside: Vec<io::Result<PathBuf>>,
}

impl Planted {
    pub fn new(limits: &Limits) -> io::Result<Self> {
        let (folder, project) = (
            limits.home.unchecked_repositories(),
            sha256(limits.root().as_os_str().as_encoded_bytes()),
        );
        let own = folder.join(format!("{}.{project}", uuid::Uuid::new_v4().simple()));
        let file = open_private(&own)?;
        file.lock()?;
        let of_project = entries(&folder)
            .filter(|path| path.extension().is_some_and(|key| key == project.as_str()));
        let abandoned = of_project.filter_map(|path| {
            Some((
                File::open(&path)
                    .ok()
                    .filter(|file| file.try_lock().is_ok())?,
                path,
            ))
        });
        let markers = Vec::from_iter(
            [(own, file)]
                .into_iter()
                .chain(abandoned.map(|(file, path)| (path, file))),
        );
        let since = markers
            .iter()
            .filter_map(|(_, file)| Status::of_file(file).ok())
            .map(|status| status.changed)
            .min();
        Ok(Self {
            git: Git::find(limits),
            since: since.unwrap_or(0),
            idle: Vec::new(),
            last_check: None,
            markers,
            accepted: HashMap::new(),
            touched: BTreeSet::new(),
            indexes: Indexes::default(),
        })
    }

    /// Whether an earlier session has ended without its last check.
    pub fn follows_crash(&self) -> bool {
        self.markers.len() > 1
    }

    /// The last check must have been made.
    pub fn finish(&mut self) {
        // A marker that stays only makes the next session look more closely.
        self.markers
            .drain(..)
            .for_each(|(path, _)| _ = std::fs::remove_file(path));
    }

    /// Notes that a command is about to write to a repository, and remembers the settings that it had before the session.
    pub fn note_write(&mut self, dot_git: &Path) {
        if self.touched.len() < MAX_REPOSITORIES && self.touched.insert(dot_git.into()) {
            for config in CONFIGS.map(|name| dot_git.join(name)) {
                if Status::of_path(&config).is_ok_and(|status| self.was_idle_at(status.changed)) {
                    self.accept(&config);
                }
            }
        }
    }

    pub fn note_move(&mut self, from: &Path, to: &Path) {
        let moved = Vec::from_iter(
            self.touched
                .iter()
                .filter_map(|path| Some(to.join(path.strip_prefix(from).ok()?))),
        );
        self.touched.extend(
            moved
                .into_iter()
                .take(MAX_REPOSITORIES.saturating_sub(self.touched.len())),
        );
    }

    /// Returns each file that has been set aside, or the error that has kept one in place.
    pub fn check(
        &mut self,
        limits: &Limits,
        plan: &Plan,
        is_users_doing: bool,
    ) -> Vec<io::Result<PathBuf>> {
        let now = unix_nanoseconds();
        let idle = self
            .last_check
            .replace(now)
            .map(|last| last..now - COARSEST_CLOCK_NANOSECONDS);
        self.idle
            .extend(idle.filter(|span| is_users_doing && !span.is_empty()));
        let touched = self.touched.clone();
        let mut check = Check {
            planted: self,
            limits,
            plan,
            is_users_doing,
            visited: BTreeSet::new(),
            set_aside: Vec::new(),
        };
        for path in plan
            .repositories
            .must_stay_absent
            .iter()
            .filter(|_| !is_users_doing)
        {
            check.set_aside_if_new(path);
        }
        for project in limits.projects() {
            // If a command has broken `.git`, git takes a folder with these two for the repository.
            if project.join("HEAD").is_file()
                && (project.join("objects").is_dir() || project.join("commondir").is_file())
            {
                check.set_aside_if_new(&project.join("HEAD"));
            }
            check.visit(project);
            Checkout::made_by_git(project)
                .into_iter()
                .for_each(|checkout| check.visit(&checkout.top));
        }
        touched
            .iter()
            .filter_map(|dot_git| dot_git.parent())
            .for_each(|top| check.visit(top));
        check.set_aside
    }

    fn was_idle_at(&self, time: i64) -> bool {
        time < self.since || self.idle.iter().any(|span| span.contains(&time))
    }

    fn read_config(&self, path: &Path) -> io::Result<Vec<Entry>> {
        settings::read(
            self.git.as_ref().ok_or(io::ErrorKind::NotFound)?,
            &read_small(path)?,
        )
    }

    fn accept(&mut self, path: &Path) {
        if let Ok(status) = Status::of_path(path) {
            let is_config = CONFIGS.iter().any(|name| path.ends_with(name));
            let entries = is_config
                .then(|| self.read_config(path).ok())
                .flatten()
                .unwrap_or_default();
            self.accepted.insert(path.into(), (status.changed, entries));
        }
    }
}

impl Check<'_> {
    /// Whether a file exists, and may be a command's work that has not been looked at.
    fn is_new(&mut self, path: &Path) -> bool {
        let Ok(status) = Status::of_path(path) else {
            return false;
        };
        let known = self.planted.accepted.get(path).map(|(changed, _)| *changed);
        if known == Some(status.changed) {
            return false;
        }
        let is_users = self.is_users_doing || self.planted.was_idle_at(status.changed);
        if is_users {
            self.planted.accept(path);
        }
        !is_users
    }

    fn set_aside_if_new(&mut self, path: &Path) {
        if self.is_new(path) {
            self.replace(path, None);
        }
    }

    fn replace(&mut self, path: &Path, text: Option<String>) {
        let replace = || {
            let (folder, name) = Folder::around(path)?;
            let mut aside = name.to_owned();
            while folder.status(&aside)?.is_some() {
                aside.push(SUFFIX);
            }
            folder.rename(name, &aside)?;
            text.map_or(Ok(()), |text| {
                folder.create_file(name, 0o644)?.write_all(text.as_bytes())
            })
        };
        // A command may have taken away the right to write to the folder, which we have as its owner.
        let unlock = || {
            Folder::around(path.parent().unwrap_or(path))
                .and_then(|(above, name)| above.set_mode(name, 0o755))
        };
        if path
            .parent()
            .is_some_and(|folder| rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_err())
        {
            _ = unlock();
        }
        let replaced = replace().map_err(|error| naming(path, error));
        if replaced.is_ok() {
            self.planted.accept(path);
        }
        self.set_aside.push(replaced.map(|()| path.into()));
    }

    /// `top` is a folder that git may take for a work tree.
    fn visit(&mut self, top: &Path) {
        let Ok(top) = top.canonicalize() else { return };
        let dot_git = top.join(".git");
        if self.visited.len() >= MAX_REPOSITORIES || !self.visited.insert(top.clone()) {
            return;
        }
        let Some(git_dir) = self.git_dir_of(&dot_git) else {
            return;
        };
        let common_dir = follow_pointer(&git_dir.join("commondir"), b"");
        for folder in [&git_dir].into_iter().chain(&common_dir) {
            if self.is_open(folder) {
                self.disarm(folder);
            }
        }
        if self.is_open(&git_dir) || self.plan.guarded_git_folder_of(&git_dir).is_some() {
            self.disarm_paused_work(&git_dir);
        }
        let worktrees = entries(&common_dir.as_ref().unwrap_or(&git_dir).join("worktrees"));
        let mut inner = Vec::from_iter(worktrees.filter_map(|own| {
            Some(
                follow_pointer(&own.join("gitdir"), b"")?
                    .parent()?
                    .to_owned(),
            )
        }));
        if let Some(git) = &self.planted.git {
            inner.extend(
                self.planted
                    .indexes
                    .gitlinks(git, &git_dir)
                    .iter()
                    .map(|path| top.join(path)),
            );
        }
        inner
            .iter()
            .filter(|path| is_in_reach(path, self.limits))
            .for_each(|path| self.visit(path));
    }

    /// Whether commands can write whatever they like in a folder.
    fn is_open(&self, folder: &Path) -> bool {
        match self.plan.guarded_git_folder_of(folder) {
            Some(guarded) => !folder.strip_prefix(guarded).is_ok_and(is_vetted_folder),
            None => self.plan.is_writable(&folder.join("config")),
        }
    }

    /// Returns the real git folder. A `.git` that leads to one which cannot be disarmed is set aside.
    fn git_dir_of(&mut self, dot_git: &Path) -> Option<PathBuf> {
        let is_folder = Status::of_path(dot_git).ok()?.kind.is_dir();
        let git_dir = if dot_git.is_dir() {
            dot_git.canonicalize().ok()
        } else {
            follow_pointer(dot_git, b"gitdir:")
        };
        let common_dir = git_dir
            .as_ref()
            .and_then(|own| follow_pointer(&own.join("commondir"), b""));
        // Elsewhere, a file called `config` may be one of the project's.
        let is_doubtful = |folder: &PathBuf| {
            self.is_open(folder)
                && (self.plan.guarded_git_folder_of(folder).is_some()
                    || !folder.iter().any(|name| name == ".git"))
        };
        let culprit = match (&git_dir, &common_dir) {
            (Some(own), _) if !is_folder && is_doubtful(own) => Some(dot_git.to_owned()),
            (Some(own), Some(common)) if is_doubtful(common) => Some(own.join("commondir")),
            _ => None,
        };
        if let Some(culprit) = culprit.filter(|path| self.plan.is_writable(path))
            && self.is_new(&culprit)
        {
            self.replace(&culprit, None);
        }
        git_dir.filter(|_| dot_git.exists())
    }

    fn disarm(&mut self, git_dir: &Path) {
        let hooks = git_dir.join("hooks");
        if hooks.is_symlink() {
            self.set_aside_if_new(&hooks);
        } else {
            entries(&hooks)
                .filter(|hook| hook.extension().is_none())
                .for_each(|hook| self.set_aside_if_new(&hook));
        }
        for config in CONFIGS.map(|name| git_dir.join(name)) {
            if !self.is_new(&config) {
                continue;
            }
            let Ok(new) = self.planted.read_config(&config) else {
                self.replace(&config, None);
                continue;
            };
            let old = self
                .planted
                .accepted
                .get(&config)
                .map_or(&[][..], |(_, old)| old);
            let kept = Change {
                old,
                new: &new,
                git_dir,
                is_new: true,
                is_writable: &|path| is_in_reach(path, self.limits),
            }
            .kept();
            if kept == new {
                self.planted.accept(&config)
            } else {
                self.replace(&config, Some(settings::to_text(&kept)))
            }
        }
    }

    /// `git rebase --continue` runs each `exec` line, and a strategy with a slash names a file to run.
    fn disarm_paused_work(&mut self, git_dir: &Path) {
        let runs: fn(&str) -> bool = |line| {
            matches!(
                line.split([' ', '\t', '\r']).find(|word| !word.is_empty()),
                Some("exec" | "x")
            )
        };
        let has_path: fn(&str) -> bool = |line| line.contains(['/', '\\']);
        let files = [
            ("rebase-merge/git-rebase-todo", runs),
            ("rebase-merge/strategy", has_path),
            ("sequencer/opts", has_path),
        ];
        for (path, is_armed) in files.map(|(name, is_armed)| (git_dir.join(name), is_armed)) {
            if !self.is_new(&path) {
                continue;
            }
            match read_small(&path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()) {
                Ok(text) if !text.lines().any(is_armed) => self.planted.accept(&path),
                Ok(text) => self.replace(
                    &path,
                    Some(
                        text.split_inclusive('\n')
                            .filter(|line| !is_armed(line.trim_end()))
                            .collect(),
                    ),
                ),
                Err(_) => self.replace(&path, None),
            }
        }
    }
}

/// This follows no link, and fails for a pipe or a large file.
fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    let (folder, name) = Folder::around(path)?;
    let (mut file, mut bytes) = (folder.open(name, OFlags::RDONLY)?, Vec::new());
    if !file
        .metadata()
        .is_ok_and(|own| own.is_file() && own.len() <= MAX_CONFIG_BYTES)
    {
        return Err(io::ErrorKind::InvalidData.into());
    }
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads a file that holds one path. That need not exist yet, as a later command could create it.
fn follow_pointer(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let bytes = read_small(&file.canonicalize().ok()?).ok()?;
    let path = bytes.strip_prefix(prefix)?;
    let mut path = if prefix.is_empty() {
        path
    } else {
        path.strip_prefix(b" ")?
    };
    while let [start @ .., b'\n' | b'\r'] = path {
        path = start;
    }
    let path = path.split(|byte| *byte == 0).next()?;
    follow_links(&file.parent()?.join(OsString::from_vec(path.to_vec())))
}
