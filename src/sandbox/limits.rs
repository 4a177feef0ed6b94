//! What a session's sandbox lets be touched, as the config and the flags say.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::error::SandboxError;
use super::plan::{Surroundings, TEMP_FOLDER, ToolSecrets};
use super::survey::folder_tree::Finding;
use super::survey::protected_files::{ProtectedFiles, Scope};
use super::survey::tool_secrets::ToolSearch;
use super::tool_folders;
use crate::call::FileAccess;
use crate::config::kimi_folders::KimiFolders;
use crate::config::repository::Checkout;
use crate::config::{Config, Grant, Home, Preset, SandboxSettings, SearchRoot};
use crate::os::files::sha256;
use crate::os::paths::{canonical_or_same, follow_links, user_home};
use crate::os::programs;
use crate::os::stamps::Stamp;
use crate::os::threads::lock;
use crate::policy::{Policy, Protection, Workspace, is_control_path, is_watched_by_sandbox};

/// Each mount is checked before each command.
const MAX_PROTECTED_PATHS: usize = 5000;

#[derive(Debug, Clone)]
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
    /// What a person has granted. The fields above include it, as far as they can.
    pub(super) granted: Vec<Grant>,
    user_home: PathBuf,
    /// The files that hooks and plugins depend on, and wireward itself.
    pub(super) guard_files: Vec<PathBuf>,
    /// The files with credentials that Kimi's flags name.
    pub(super) credential_files: Vec<PathBuf>,
    pub(super) secret_env: Vec<String>,
    /// The wireward executable.
    pub(super) helper: PathBuf,
    /// Each search remembers what it has listed. There is one for each [`Reach`].
    searches: Arc<[Mutex<Option<ProtectedFiles>>; 2]>,
    search_of_tools: Arc<Mutex<Option<ToolSearch>>>,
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
            granted: Vec::new(),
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
            searches: Arc::default(),
            search_of_tools: Arc::default(),
        }
    }

    /// Returns these limits with the grants that still hold. One whose path now leads through a link does not.
    pub fn with(self: &Arc<Self>, grants: &[Grant]) -> Arc<Self> {
        let is_unmoved = |path: &Path| follow_links(path).is_some_and(|real| real == path);
        let holds = |grant: &&Grant| {
            grant.lifts_a_limit()
                && self.policy.honours(grant)
                && grant.path().is_none_or(is_unmoved)
        };
        let mut limits = self.clone();
        for grant in grants.iter().filter(holds) {
            let limits = Arc::make_mut(&mut limits);
            match grant {
                Grant::Read { path } => limits.readable.push(path.clone()),
                Grant::Write { path } => limits.writable.push(path.clone()),
                Grant::Port { port } => limits.settings.ports.push(*port),
                _ => {}
            }
            limits.granted.push(grant.clone());
        }
        limits
    }

    /// Whether a real path lies in wireward's state or in a Kimi's home, or holds Kimi's credentials.
    pub(super) fn is_guarded(&self, path: &Path) -> bool {
        let kimis = &self.kimi_folders;
        let is_state =
            follow_links(self.home.state_dir()).is_none_or(|state| path.starts_with(state));
        is_state
            || kimis.contains(path)
            || kimis.is_linked_credential(path)
            || self.credential_files.iter().any(|file| file == path)
    }

    /// Lists the real paths outside the project that decide what runs unconfined, whether or not they exist.
    pub(super) fn outer_controls(&self) -> impl Iterator<Item = PathBuf> {
        let of_git = [
            self.user_home.join(".gitconfig"),
            tool_folders::config_folder().join("git"),
        ];
        let folders = self
            .kimi_folders
            .homes()
            .into_iter()
            .chain([self.home.state_dir()])
            .map(Path::to_owned);
        let all = self
            .guard_files
            .iter()
            .cloned()
            .chain(of_git)
            .chain(folders)
            .filter_map(|path| follow_links(&path));
        all.filter(|path| !path.starts_with(self.root()))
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

    /// Whether a person has let this command write a path that a rule asks about.
    pub(super) fn is_lifted(&self, path: &Path) -> bool {
        self.granted
            .iter()
            .any(|grant| matches!(grant, Grant::Protected { path: top } if path.starts_with(top)))
    }

    /// Whether a real path is missing, and would be read-only by a rule if it were there.
    pub(super) fn keeps_from_creating(&self, path: &Path, is_folder: bool) -> bool {
        let is_protected =
            match self
                .policy
                .protection_by_write_rules(path, is_folder, &self.workspace)
            {
                Protection::Open => false,
                Protection::WriteAsks => !self.is_lifted(path),
                _ => true,
            };
        is_protected
            && is_watched_by_sandbox(path.strip_prefix(self.root()).unwrap_or(path))
            && path.symlink_metadata().is_err()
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

    pub fn has_port(&self, port: u16) -> bool {
        self.settings.ports.contains(&port)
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
    pub(super) fn protected_paths(&self) -> Result<BTreeMap<PathBuf, Finding>, SandboxError> {
        let found = self.search(Reach::Everywhere)?;
        if found.len() > MAX_PROTECTED_PATHS {
            return Err(SandboxError::TooManyMounts {
                limit: MAX_PROTECTED_PATHS,
            });
        }
        Ok(found)
    }

    /// Lists the files and folders that the policy keeps the agent from reading.
    pub fn denied_paths(&self, reach: Reach) -> Result<Vec<PathBuf>, SandboxError> {
        let mut found = self.search(reach)?;
        found.retain(|_, finding| finding.protection == Protection::ReadDenied);
        Ok(found.into_keys().collect())
    }

    fn search(&self, reach: Reach) -> Result<BTreeMap<PathBuf, Finding>, SandboxError> {
        if self.policy.describe_protection().is_none() && self.granted.is_empty() {
            return Ok(BTreeMap::new());
        }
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
            .chain(self.readable.iter().chain(&self.writable).filter(is_apart))
            .cloned()
            .chain(main_checkout)
            .chain(work_tree);
        let mut roots = self.policy.search_roots();
        roots.retain(|root| is_deep || root.depth < usize::MAX);
        roots.extend(
            BTreeSet::from_iter(projects)
                .into_iter()
                .map(|folder| SearchRoot { folder, depth }),
        );
        let mut search = lock(&self.searches[usize::from(is_deep)]);
        let search = search.get_or_insert_with(|| {
            ProtectedFiles::new(
                Scope::PROJECTS,
                is_deep.then(|| self.cache_of_search("projects")),
            )
        });
        // A granted folder may hold other projects, whose hooks run outside the sandbox too.
        // A folder in the config's `write` is often a tool's cache, whose clones that tool must be able to update.
        let configured = Vec::from_iter(self.writable.iter().filter(|path| {
            !self.granted.contains(&Grant::Write {
                path: (*path).clone(),
            })
        }));
        let is_others_control = |path: &Path| {
            is_control_path(path)
                && !configured.iter().any(|folder| path.starts_with(folder))
                && !self
                    .projects()
                    .any(|own| path.starts_with(own) || own.starts_with(path))
        };
        let protection = |path: &Path, is_folder| match self.protection(path, is_folder) {
            Protection::Open | Protection::WriteAsks if is_others_control(path) => {
                Protection::WriteDenied
            }
            protection => protection,
        };
        search.find(&roots, protection)
    }

    pub(super) fn secrets_of_tools(
        &self,
        around: &Surroundings,
    ) -> Result<ToolSecrets, SandboxError> {
        let mut search = lock(&self.search_of_tools);
        let search = search.get_or_insert_with(|| ToolSearch::new(self.cache_of_search("tools")));
        search.find(
            around,
            |path, is_folder| self.is_denied(path, is_folder),
            |file| self.is_exempt_from_secrets(file),
        )
    }

    /// Returns the file in which a search keeps what it has found. Its name depends on all that decides what is protected.
    fn cache_of_search(&self, purpose: &str) -> PathBuf {
        let executable = self.helper.metadata().ok().as_ref().map(Stamp::of);
        let (policy, added) = (
            self.policy.describe_protection(),
            &self.workspace.added_folders,
        );
        let key = sha256(format!("{purpose} {executable:?} {policy:?} {added:?}"));
        self.home.cache().join("protected-files").join(key)
    }

    pub(super) fn is_in_writable_folder(&self, path: &Path) -> bool {
        self.writable.iter().any(|folder| path.starts_with(folder))
    }

    /// Finds a program that runs outside the sandbox. One that a command could have written does not count.
    pub(super) fn find_program(&self, name: &str) -> Option<PathBuf> {
        programs::find_unless(name, |program| self.is_in_writable_folder(program))
    }
}
