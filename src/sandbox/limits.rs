//! What a session's sandbox lets be touched, as the config and the flags say.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::error::SandboxError;
use super::plan::TEMP_FOLDER;
use super::survey::protected_files::{Finding, ProtectedFiles};
use crate::call::FileAccess;
use crate::config::home::KimiFolders;
use crate::config::repository::Checkout;
use crate::config::{Config, Home, Preset, SandboxSettings, SearchRoot};
use crate::os::files::sha256;
use crate::os::paths::{canonical_or_same, follow_links, user_home};
use crate::os::threads::lock;
use crate::policy::{Policy, Protection, Workspace};

#[derive(Debug)]
pub(crate) struct Limits {
    pub(super) settings: SandboxSettings,
    pub(super) policy: Arc<Policy>,
    pub(super) workspace: Workspace,
    pub home: Home,
    pub kimi_folders: KimiFolders,
    /// The real paths of the project, the added folders and the folders in `write`.
    pub(super) writable: Vec<PathBuf>,
    /// The real paths of the folders in `read`.
    pub(super) readable: Vec<PathBuf>,
    /// The paths in `read` and `write` as they were written, so that their links work in the sandbox too.
    pub(super) spellings: Vec<PathBuf>,
    user_home: PathBuf,
    /// The files that hooks and plugins depend on, and wireward itself.
    pub(super) guard_files: Vec<PathBuf>,
    /// The files with credentials that Kimi's flags name.
    pub(super) credential_files: Vec<PathBuf>,
    pub(super) secret_env: Vec<String>,
    /// The wireward executable.
    pub(super) helper: PathBuf,
    /// Each search remembers what it has listed. There is one for each [`Reach`].
    searches: [Mutex<Option<ProtectedFiles>>; 2],
}

/// How far a search for protected files goes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// It stays at the top of the project, and in the places outside that the policy names.
    Nearby,
    Everywhere,
}

impl Limits {
    /// `added_folders` and `credential_files` are the real paths of what Kimi's flags name.
    pub fn new(
        config: &Config,
        policy: Arc<Policy>,
        home: &Home,
        added_folders: Vec<PathBuf>,
        credential_files: Vec<PathBuf>,
        executable: &Path,
    ) -> Self {
        let configured = config.sandbox.folders_outside(&config.root);
        let mut writable = vec![config.root.clone()];
        writable.extend(added_folders.iter().cloned());
        writable.extend(configured.iter().filter_map(|folder| follow_links(folder)));
        let to_read = config.sandbox.readable_outside(&config.root);
        let helper =
            canonical_or_same(&which::which(executable).unwrap_or_else(|_| executable.to_owned()));
        Self {
            settings: config.sandbox.clone(),
            policy,
            workspace: Workspace {
                added_folders,
                ..Workspace::at(&config.root)
            },
            home: home.clone(),
            kimi_folders: KimiFolders::find(home),
            writable,
            readable: to_read
                .iter()
                .filter_map(|folder| follow_links(folder))
                .collect(),
            spellings: [configured, to_read].concat(),
            user_home: canonical_or_same(&user_home()),
            guard_files: [
                config.guard_files(),
                vec![
                    helper.clone(),
                    home.config_dir().to_owned(),
                    home.config_file(),
                ],
            ]
            .concat(),
            credential_files,
            secret_env: config.approvals.secret_env(),
            helper,
            searches: Default::default(),
        }
    }

    pub(super) fn projects(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.workspace.root).chain(&self.workspace.added_folders)
    }

    /// Whether a folder holds the whole home folder, which is too much to search or to confine.
    pub(super) fn is_too_wide(&self, folder: &Path) -> bool {
        folder == Path::new(TEMP_FOLDER) || self.user_home.starts_with(folder)
    }

    /// Returns the home folder, unless the user has opened all of it or has none.
    pub(super) fn private_home(&self) -> Option<PathBuf> {
        let home = &self.user_home;
        let is_opened = self
            .readable
            .iter()
            .chain(&self.writable)
            .any(|folder| home.starts_with(folder));
        (!is_opened && home.parent().is_some() && home != Path::new(TEMP_FOLDER) && home.is_dir())
            .then(|| home.clone())
    }

    pub(super) fn protection(&self, path: &Path, is_folder: bool) -> Protection {
        self.policy.protection(path, is_folder, &self.workspace)
    }

    /// The home folder's credentials stay out of the sandbox even if the `secrets` preset is off.
    pub(super) fn is_denied(&self, path: &Path, is_folder: bool) -> bool {
        self.is_secret(path, is_folder)
            || self.protection(path, is_folder) == Protection::ReadDenied
    }

    pub(super) fn is_secret(&self, path: &Path, is_folder: bool) -> bool {
        self.policy.is_secret(path, is_folder, &self.workspace)
    }

    pub(super) fn is_denied_only_as_secret(&self, file: &Path) -> bool {
        !self
            .policy
            .has_rule_against(FileAccess::Read, file, &self.workspace)
    }

    pub(super) fn is_exempt_from_secrets(&self, file: &Path) -> bool {
        self.policy
            .is_exempt_from_secrets(file, false, &self.workspace)
    }

    pub fn root(&self) -> &Path {
        &self.workspace.root
    }

    pub fn masks_settings(&self, file: &Path) -> bool {
        self.policy.has_preset(Preset::Secrets) && !self.is_exempt_from_secrets(file)
    }

    pub fn denies_reading(&self, file: &Path) -> bool {
        self.protection(file, false) == Protection::ReadDenied
    }

    /// Lists the paths at which the policy's protection changes, with folders before what is in them.
    pub fn protected_paths(
        &self,
        reach: Reach,
    ) -> Result<BTreeMap<PathBuf, Finding>, SandboxError> {
        let Some(policy) = self.policy.describe_protection() else {
            return Ok(BTreeMap::new());
        };
        let is_deep = reach == Reach::Everywhere && !self.is_too_wide(self.root());
        let depth = if is_deep { usize::MAX } else { 1 };
        // The secrets of a linked worktree are usually in the main checkout, because git ignores them.
        let checkout = Checkout::made_by_git(&self.workspace.root);
        let work_tree = checkout
            .as_ref()
            .map(|own| own.top.clone())
            .filter(|top| !self.is_too_wide(top));
        let main_checkout = checkout.and_then(|checkout| checkout.in_main_checkout(&checkout.top));
        let is_apart = |folder: &&PathBuf| !self.is_too_wide(folder);
        let projects = self
            .projects()
            .chain(self.readable.iter().filter(is_apart))
            .cloned()
            .chain(main_checkout)
            .chain(work_tree);
        let mut roots = self.policy.search_roots();
        roots.retain(|root| is_deep || root.depth < usize::MAX);
        roots.extend(projects.map(|folder| SearchRoot { folder, depth }));
        let mut search = lock(&self.searches[usize::from(is_deep)]);
        let search = search.get_or_insert_with(|| {
            let version = env!("CARGO_PKG_VERSION");
            let key = sha256(format!(
                "{version} {policy} {:?}",
                self.workspace.added_folders
            ));
            ProtectedFiles::new(
                is_deep.then(|| self.home.cache().join("protected-files").join(key)),
            )
        });
        search.find(&roots, |path, is_folder| self.protection(path, is_folder))
    }

    pub(super) fn is_in_writable_folder(&self, path: &Path) -> bool {
        self.writable.iter().any(|folder| path.starts_with(folder))
    }

    /// Finds a program that runs outside the sandbox. One that a command could have written does not count.
    pub(super) fn find_program(&self, name: &str) -> Option<PathBuf> {
        which::which_all_global(name).ok()?.find(|program| {
            !self.is_in_writable_folder(program)
                && !self.is_in_writable_folder(&canonical_or_same(program))
        })
    }
}
