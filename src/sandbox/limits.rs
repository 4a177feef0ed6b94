//! What a session's sandbox lets be touched, as the config and the flags say.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::home::KimiFolders;
use crate::config::{Config, Home, SandboxSettings};
use crate::os::paths::{canonical_or_same, follow_links};
use crate::policy::{Policy, Workspace};

#[derive(Debug)]
pub(crate) struct Limits {
    pub(super) settings: SandboxSettings,
    pub(super) policy: Arc<Policy>,
    pub(super) workspace: Workspace,
    pub(super) home: Home,
    pub(super) kimi_folders: KimiFolders,
    /// The real paths of the project, the added folders and the folders in `write`.
    pub(super) writable: Vec<PathBuf>,
    /// The files that hooks and plugins depend on, and wireward itself.
    pub(super) guard_files: Vec<PathBuf>,
    /// The files with credentials that Kimi's flags name.
    pub(super) credential_files: Vec<PathBuf>,
    pub(super) secret_env: Vec<String>,
    /// The wireward executable.
    pub(super) helper: PathBuf,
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
        }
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
