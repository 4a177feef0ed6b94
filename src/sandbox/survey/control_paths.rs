//! The paths that decide which programs run outside the sandbox.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::git::{ControlPath, Repository};
use super::placeholders::{Placeholder, Placeholders};
use crate::config::kimi_folders::MCP_CONFIG_PLACEHOLDER;
use crate::config::repository::Checkout;
use crate::os::folder::Folder;
use crate::os::paths::{follow_links, user_home};
use crate::os::stamps::Sources;
use crate::policy::Protection;
use crate::sandbox::limits::Limits;
use crate::sandbox::plan::{Cause, Findings, Mount, Repositories};

/// Kimi starts the programs that these name, in a later run that may have no sandbox.
const KIMI_PROJECT_SETTINGS: [&str; 3] = [".kimi", ".kimi-code", ".mcp.json"];

pub(super) struct ControlPaths {
    /// Each repository by its git folder.
    repositories: BTreeMap<PathBuf, (Sources, Repository)>,
    placeholders: Placeholders,
    trusted_by_kimi_code: Vec<PathBuf>,
    has_listener: bool,
}

/// What git needs of the projects' repositories.
#[derive(Default)]
pub(super) struct GitsNeeds {
    pub git_folders: Vec<PathBuf>,
    /// A project may be only a part of its work tree.
    pub work_trees: Vec<PathBuf>,
    pub named: Vec<PathBuf>,
}

impl ControlPaths {
    pub fn new(limits: &Limits, has_listener: bool) -> Self {
        Self {
            has_listener,
            repositories: BTreeMap::new(),
            placeholders: Placeholders::default(),
            trusted_by_kimi_code: limits.kimi_folders.trusted_by_kimi_code(),
        }
    }

    pub fn find_repositories(&mut self, limits: &Limits) -> GitsNeeds {
        for checkout in limits
            .projects()
            .filter_map(|folder| Checkout::made_by_git(folder))
        {
            if !self
                .repositories
                .get(&checkout.git_dir)
                .is_some_and(|(sources, _)| sources.are_unchanged())
            {
                let mut sources = Sources::default();
                sources.add(&checkout.common_dir.join("config"));
                sources.add(&user_home().join(".gitconfig"));
                let repository = Repository::read(checkout, limits.find_program("git").as_deref());
                self.repositories
                    .insert(repository.checkout.git_dir.clone(), (sources, repository));
            }
        }
        self.repositories.retain(|git_dir, _| git_dir.is_dir());
        let mut needs = GitsNeeds::default();
        for (
            _,
            Repository {
                checkout, needed, ..
            },
        ) in self.repositories.values()
        {
            needs
                .git_folders
                .extend([checkout.common_dir.clone(), checkout.git_dir.clone()]);
            needs.work_trees.push(checkout.top.clone());
            needs.named.extend_from_slice(needed);
        }
        needs
    }

    /// Lists the paths, whether or not they exist.
    pub fn list(&self, limits: &Limits) -> Vec<ControlPath> {
        let mut paths = vec![ControlPath::folder(limits.root().join(".kimi"))];
        paths.extend(self.settings_that_kimi_code_would_load(limits));
        let settings = limits
            .projects()
            .flat_map(|folder| KIMI_PROJECT_SETTINGS.map(|name| folder.join(name)));
        paths.extend(
            settings
                .chain(limits.guard_files.iter().cloned())
                .map(ControlPath::if_present),
        );
        paths.extend(
            self.repositories
                .values()
                .flat_map(|(_, repository)| repository.control_paths()),
        );
        paths.extend(self.unguarded_in_git_folders().map(ControlPath::if_present));
        paths
    }

    fn unguarded_in_git_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.repositories
            .values()
            .filter(|_| !self.has_listener)
            .flat_map(|(_, repository)| repository.own_control_paths())
    }

    pub fn checkouts(&self) -> impl Iterator<Item = &Checkout> {
        self.repositories
            .values()
            .map(|(_, repository)| &repository.checkout)
    }

    /// Whether a path lies in a git folder, and not in a work tree inside a bare one.
    fn is_in_git_folder(&self, path: &Path) -> bool {
        self.checkouts().any(|own| {
            path.starts_with(&own.common_dir)
                && !(own.top.starts_with(&own.common_dir) && path.starts_with(&own.top))
        })
    }

    pub fn describe_repositories(&self, limits: &Limits) -> Repositories {
        let named = self.list(limits).into_iter().map(|control| control.path);
        // The listener has rules of its own for a config.
        let in_git_folders =
            named.filter(|path| self.is_in_git_folder(path) && !path.ends_with("config.worktree"));
        let guarded = Vec::from_iter(
            self.checkouts()
                .filter(|_| self.has_listener)
                .map(|own| own.common_dir.clone()),
        );
        let protected = guarded
            .iter()
            .filter(|folder| limits.protection(folder, true) != Protection::Open)
            .cloned();
        // A worktree's folder is checked by itself.
        let absent = self
            .unguarded_in_git_folders()
            .chain(in_git_folders.clone().filter(|_| !self.has_listener));
        Repositories {
            must_stay_absent: absent
                .filter(|path| path.symlink_metadata().is_err() && !path.ends_with("worktrees"))
                .collect(),
            closed: in_git_folders.chain(protected).collect(),
            guarded,
        }
    }

    /// Creates the missing paths that a command must not create, and returns the real paths of all that exist.
    pub fn ensure(&mut self, limits: &Limits, writable: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
        let mut existing = Vec::new();
        for ControlPath { path, placeholder } in self.list(limits) {
            if let Some(placeholder) = placeholder.filter(|_| !self.is_in_git_folder(&path)) {
                self.ensure_one(&path, placeholder, writable)?;
            }
            if path.exists() {
                existing.extend(follow_links(&path));
            }
        }
        Ok(existing)
    }

    fn ensure_one(
        &mut self,
        path: &Path,
        placeholder: Placeholder,
        writable: &[PathBuf],
    ) -> io::Result<()> {
        if !writable.iter().any(|folder| path.starts_with(folder)) {
            return Ok(());
        }
        if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
            self.ensure_one(folder, Placeholder::Folder, writable)?;
        }
        self.placeholders.ensure(path, placeholder)
    }

    /// Kimi Code starts a project's MCP servers only in a folder that the user has trusted in it. Elsewhere these
    /// paths do no harm, and a placeholder would be a stray file in `git status`.
    fn settings_that_kimi_code_would_load(&self, limits: &Limits) -> Vec<ControlPath> {
        let mut paths = Vec::new();
        for folder in self
            .trusted_by_kimi_code
            .iter()
            .filter(|folder| limits.is_in_writable_folder(folder) && folder.is_dir())
        {
            let top = Checkout::made_by_git(folder).map_or(folder.clone(), |checkout| checkout.top);
            paths.push(ControlPath::folder(folder.join(".kimi-code")));
            paths.push(ControlPath::file(
                top.join(".mcp.json"),
                MCP_CONFIG_PLACEHOLDER,
            ));
        }
        paths
    }

    /// Has git ignore the hidden files, on which `git add -A` would fail, and the placeholders, which it would add.
    pub fn hide_from_git(&self, found: &mut Findings) -> io::Result<()> {
        let hidden = found
            .protected
            .iter()
            .filter(|one| one.protection == Protection::ReadDenied && one.tracked.is_none());
        let placeholders = self.placeholders.created().filter(|path| path.is_file());
        let mut patterns = Vec::from_iter(placeholders.map(|path| (path, false)));
        patterns.extend(hidden.map(|one| (&one.item.path, one.followed.is_some())));
        for (_, Repository { checkout, .. }) in self.repositories.values() {
            let mut lines = std::collections::BTreeSet::new();
            for (path, may_move) in &patterns {
                let Ok(inner) = path.strip_prefix(&checkout.top) else {
                    continue;
                };
                let (start, name) = if *may_move {
                    ("", inner.file_name())
                } else {
                    ("/", Some(inner.as_os_str()))
                };
                lines.extend(name.and_then(|name| {
                    Some(format!(
                        "\n{start}{}",
                        glob::Pattern::escape(name.to_str()?)
                    ))
                }));
            }
            let list = checkout.common_dir.join("info/exclude");
            // A command could have made the list a link to a secret.
            let file =
                Folder::around(&list).and_then(|(folder, name)| folder.open(name, OFlags::RDONLY));
            if let (Ok(file), false) = (file, lines.is_empty()) {
                let mut text = Vec::new();
                file.take(1 << 20).read_to_end(&mut text)?;
                text.extend(String::from_iter(lines).bytes());
                found
                    .overrides
                    .push((list, Mount::Text(text.into()), Cause::Control));
            }
        }
        Ok(())
    }
}
