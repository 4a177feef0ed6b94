//! What git and its hooks need to see beside the real files: the secrets that git tracks, the relay, and a folder for Husky.

use std::io;
use std::path::{Path, PathBuf};

use crate::config::repository::Checkout;
use crate::os::files::{create_private_dir, entries};
use crate::os::stamps::Sources;
use crate::policy::Protection;
use crate::sandbox::git::index::Indexes;
use crate::sandbox::git::program::Git;
use crate::sandbox::git::relay_programs;
use crate::sandbox::limits::Limits;
use crate::sandbox::plan::{Cause, Findings, HELPER_PATH, Mount, Protected};

pub(super) struct GitExtras {
    git: Git,
    indexes: Indexes,
    /// This is `None` with no listener, through which the relay reaches the daemon.
    relay_programs: Option<PathBuf>,
    /// Each folder of Husky's, with its copy.
    husky_copies: Vec<(PathBuf, Sources, PathBuf)>,
}

impl GitExtras {
    /// Returns `None` if there is no git.
    pub fn new(limits: &Limits, has_listener: bool) -> Option<Self> {
        let git = Git::find(limits)?;
        let relay_programs = has_listener
            .then(|| relay_programs::folder_for(&git, limits).ok())
            .flatten();
        Some(Self {
            git,
            indexes: Indexes::default(),
            relay_programs,
            husky_copies: Vec::new(),
        })
    }

    pub fn add<'a>(
        &mut self,
        found: &mut Findings,
        checkouts: impl Iterator<Item = &'a Checkout>,
        limits: &Limits,
    ) -> io::Result<()> {
        for checkout in checkouts {
            self.add_tracked(&mut found.protected, checkout, limits);
        }
        if let Some(programs) = &self.relay_programs {
            for (path, source) in [
                (HELPER_PATH, &limits.helper),
                (relay_programs::FOLDER, programs),
            ] {
                found.overrides.push((
                    path.into(),
                    Mount::Replaced {
                        source: source.clone(),
                        is_writable: false,
                    },
                    Cause::Guard,
                ));
            }
        }
        // Husky writes this folder anew at each `npm install`, and fails if it cannot.
        for folder in found
            .control
            .iter()
            .filter(|path| path.ends_with("_") && path.is_dir())
        {
            let source = self.copy_for_husky(folder, &found.scratch)?;
            found.overrides.push((
                folder.clone(),
                Mount::Replaced {
                    source,
                    is_writable: true,
                },
                Cause::Control,
            ));
        }
        Ok(())
    }

    /// A file that git tracks is no secret from git, and git would take its mask for a change.
    fn add_tracked(&mut self, protected: &mut [Protected], checkout: &Checkout, limits: &Limits) {
        let inner = |one: &Protected| {
            let is_hidden_file = one.protection == Protection::ReadDenied && !one.item.is_folder;
            Some(
                one.item
                    .path
                    .strip_prefix(&checkout.top)
                    .ok()
                    .filter(|_| is_hidden_file)?
                    .to_owned(),
            )
        };
        let paths = Vec::from_iter(protected.iter().filter_map(inner));
        if paths.is_empty() {
            return;
        }
        let gitlinks = self.indexes.gitlinks(&self.git, &checkout.git_dir);
        let submodules = Vec::from_iter(
            gitlinks
                .into_iter()
                .filter(|link| paths.iter().any(|path| path.starts_with(link))),
        );
        for (path, text) in self.indexes.versions(&self.git, &checkout.git_dir, paths) {
            let path = checkout.top.join(path);
            for one in protected
                .iter_mut()
                .filter(|one| one.item.path == path && limits.is_denied_only_as_secret(&path))
            {
                one.tracked = Some(text.clone());
            }
        }
        for top in submodules.into_iter().map(|link| checkout.top.join(link)) {
            if let Some(submodule) =
                Checkout::made_by_git(&top).filter(|own| own.top == top && top != checkout.top)
            {
                self.add_tracked(protected, &submodule, limits);
            }
        }
    }

    fn copy_for_husky(&mut self, folder: &Path, scratch: &Path) -> io::Result<PathBuf> {
        self.husky_copies
            .retain(|(_, sources, _)| sources.are_unchanged());
        if let Some((.., copy)) = self.husky_copies.iter().find(|(own, ..)| own == folder) {
            return Ok(copy.clone());
        }
        let (mut sources, copy) = (
            Sources::default(),
            scratch.join(format!("husky-{}", uuid::Uuid::new_v4().simple())),
        );
        sources.add(folder);
        create_private_dir(&copy)?;
        for file in
            entries(folder).filter(|file| file.symlink_metadata().is_ok_and(|own| own.is_file()))
        {
            std::fs::copy(&file, copy.join(file.file_name().unwrap_or_default()))?;
        }
        self.husky_copies
            .push((folder.into(), sources, copy.clone()));
        Ok(copy)
    }
}
