//! Working out the mounts from the limits and from what is on the disk just now.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::error::SandboxError;
use super::git::{ControlPath, Repository};
use super::limits::{Limits, Reach};
use super::mounts::{Access, Mounts, TEMP_FOLDER};
use super::placeholders::{Placeholder, Placeholders};
use crate::config::home::{KIMI_CREDENTIALS, MCP_CONFIG_PLACEHOLDER};
use crate::config::repository::Checkout;
use crate::os::files::{replace_private, sha256};
use crate::policy::Protection;

/// Bubblewrap's time grows with the square of this number.
const MAX_MOUNTS: usize = 1000;
/// Kimi starts the programs that these name, in a later run that may have no sandbox.
const KIMI_PROJECT_SETTINGS: [&str; 2] = [".kimi-code", ".mcp.json"];
/// A skill may have scripts for commands to run.
const SHOWN_IN_KIMI_HOME: [&str; 2] = ["skills", "bin"];

#[derive(Debug)]
pub(super) struct View {
    /// Each repository by its git folder, with the time at which its config was last changed.
    repositories: BTreeMap<PathBuf, (Option<SystemTime>, Repository)>,
    placeholders: Placeholders,
    trusted_by_kimi_code: Vec<PathBuf>,
}

impl View {
    pub fn new(limits: &Limits) -> Self {
        Self {
            repositories: BTreeMap::new(),
            placeholders: Placeholders::default(),
            trusted_by_kimi_code: limits.kimi_folders.trusted_by_kimi_code(),
        }
    }

    /// Lists the paths that decide which programs run outside the sandbox, whether or not they exist.
    pub fn control_paths(&mut self, limits: &Limits) -> Vec<ControlPath> {
        for checkout in limits
            .projects()
            .filter_map(|folder| Checkout::made_by_git(folder))
        {
            let changed = checkout
                .common_dir
                .join("config")
                .metadata()
                .and_then(|config| config.modified())
                .ok();
            if self
                .repositories
                .get(&checkout.git_dir)
                .is_none_or(|(known, _)| *known != changed)
            {
                self.repositories.insert(
                    checkout.git_dir.clone(),
                    (
                        changed,
                        Repository::read(checkout, limits.find_program("git").as_deref()),
                    ),
                );
            }
        }
        self.repositories.retain(|git_dir, _| git_dir.is_dir());
        let mut paths = vec![ControlPath::folder(limits.workspace.root.join(".kimi"))];
        paths.extend(self.settings_that_kimi_code_would_load(limits));
        let settings = limits.projects().flat_map(|folder| {
            KIMI_PROJECT_SETTINGS
                .iter()
                .chain(&[".kimi"])
                .map(|name| folder.join(name))
        });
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
        paths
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

    /// `mounts` holds what is particular to a command or to Kimi. A protection below `mildest` is left to the gate.
    pub fn complete(
        &mut self,
        mut mounts: Mounts,
        limits: &Limits,
        mildest: Protection,
    ) -> Result<Mounts, SandboxError> {
        let control_paths = self.control_paths(limits);
        let git_folders = self.repositories.values().flat_map(|(_, repository)| {
            [
                &repository.checkout.common_dir,
                &repository.checkout.git_dir,
            ]
        });
        for folder in limits
            .writable
            .iter()
            .chain(git_folders)
            .filter(|folder| folder.exists())
        {
            mounts.share(folder, Access::Writable);
        }
        self.apply_policy(&mut mounts, limits, mildest)?;
        for control in control_paths {
            if let Some(placeholder) = control.placeholder {
                self.ensure(&control.path, placeholder, &mounts)?;
            }
            mounts.restrict(&control.path, Access::ReadOnly);
        }
        mounts.restrict(limits.home.state_dir(), Access::Hidden);
        Ok(mounts)
    }

    fn apply_policy(
        &self,
        mounts: &mut Mounts,
        limits: &Limits,
        mildest: Protection,
    ) -> Result<(), SandboxError> {
        let found = limits.protected_paths(Reach::Everywhere)?;
        if found.len() > MAX_MOUNTS {
            return Err(SandboxError::TooManyMounts { limit: MAX_MOUNTS });
        }
        let without_policy = mounts.clone();
        let mut links = Vec::new();
        // The Kimis' homes are dealt with as a whole, apart from a project in one of them.
        let is_kimis = |path: &Path| {
            limits.kimi_folders.contains(path)
                && !limits.projects().any(|project| {
                    limits.kimi_folders.contains(project) && path.starts_with(project)
                })
        };
        for (path, protection) in found.into_iter().filter(|(path, _)| !is_kimis(path)) {
            let access = match protection {
                Protection::ReadDenied => Access::Hidden,
                _ if protection >= mildest => Access::ReadOnly,
                _ => Access::Writable,
            };
            match path.canonicalize() {
                Ok(real) if real == path => {
                    mounts.set(&path, access.max(without_policy.access(&path)))
                }
                // An exception for a link must not lift the protection of its target.
                Ok(real) if !is_kimis(&real) => links.push((real, access)),
                _ => {}
            }
        }
        for (target, access) in links {
            mounts.restrict(&target, access);
        }
        Ok(())
    }

    fn ensure(&mut self, path: &Path, placeholder: Placeholder, mounts: &Mounts) -> io::Result<()> {
        if mounts.access(path) != Access::Writable {
            return Ok(());
        }
        if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
            self.ensure(folder, Placeholder::Folder, mounts)?;
        }
        self.placeholders.ensure(path, placeholder)
    }

    /// Has git ignore the hidden files, on which `git add -A` would fail, and the placeholders, which it would add.
    /// The lists are written into `folder`.
    pub fn hide_from_git(&self, mounts: &mut Mounts, folder: &Path) -> io::Result<()> {
        let mut hidden = mounts.restricted_to(Access::Hidden);
        hidden.extend(
            self.placeholders
                .created()
                .filter(|path| path.is_file() && !path.iter().any(|name| name == ".git"))
                .cloned(),
        );
        for (_, Repository { checkout, .. }) in self.repositories.values() {
            let inner_paths = hidden
                .iter()
                .filter_map(|path| path.strip_prefix(&checkout.top).ok()?.to_str());
            let added: String = inner_paths
                .map(|path| format!("\n/{}", glob::Pattern::escape(path)))
                .collect();
            let list = checkout.common_dir.join("info/exclude");
            // A command could have made the list a link to a secret.
            if added.is_empty() || !list.is_file() || list.canonicalize()? != list {
                continue;
            }
            let text = [super::linux::read_without_links(&list)?, added.into_bytes()].concat();
            let copy = folder.join(sha256(&text));
            if !copy.exists() {
                replace_private(&copy, text)?;
            }
            mounts.replace(&list, &copy, false);
        }
        Ok(())
    }
}

pub(super) fn hide_kimi_home(mounts: &mut Mounts, home: &Path) {
    let shown: Vec<_> = SHOWN_IN_KIMI_HOME
        .iter()
        .map(|name| home.join(name))
        .filter(|folder| folder.is_dir() && mounts.access(folder) != Access::Hidden)
        .collect();
    mounts.restrict(home, Access::Hidden);
    // These may be links into a repository of dotfiles.
    for name in KIMI_CREDENTIALS {
        mounts.restrict(&home.join(name), Access::Hidden);
    }
    for folder in shown {
        mounts.replace(&folder, &folder, false);
    }
}

pub(super) fn with_private_temp_folder(source: &Path) -> Mounts {
    let mut mounts = Mounts::default();
    mounts.replace(TEMP_FOLDER.as_ref(), source, true);
    mounts
}
