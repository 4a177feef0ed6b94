//! Everything that follows from the config, made in this one place.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::secret_files::SecretFiles;
use crate::checkpoint::Checkpoints;
use crate::config::pinned::PinnedFiles;
use crate::config::schema::{ApprovalSettings, PluginSpec};
use crate::config::{Config, Grants, Home, SandboxMode, SystemSandbox};
use crate::engine::KimiFlags;
use crate::hooks::Hooks;
use crate::hooks::plugins::MISSING_FEATURE;
use crate::os::paths::follow_links;
use crate::policy::{Policy, Veto};
use crate::runlog::session_folder::SessionFolder;
use crate::sandbox::{Limits, Sandbox};
use crate::secrets::Redactor;

/// The config as it was at one moment, in the forms that the parts of a session use. They all share one policy.
#[derive(Clone)]
pub(crate) struct ConfigSnapshot {
    pub home: Home,
    /// The project's folder, or the work dir if there is no project.
    pub root: PathBuf,
    pub fingerprint: String,
    pub policy: Arc<Policy>,
    /// The real paths of the folders that count as the project's own.
    pub added_folders: Vec<PathBuf>,
    pub hooks: Hooks,
    pub plugins: Vec<PluginSpec>,
    pub approvals: ApprovalSettings,
    pub limits: Arc<Limits>,
    pub redactor: Redactor,
    /// This teaches `redactor` the values in the files that the policy guards.
    pub secret_files: SecretFiles,
    pub takes_checkpoints: bool,
    pub(super) pinned_files: Arc<PinnedFiles>,
    pub sandbox_mode: SandboxMode,
    /// Why the config cannot be used at all, if it cannot.
    pub(super) unusable: Option<String>,
}

impl ConfigSnapshot {
    /// `executable` is the wireward that the sandbox runs as its helper.
    pub fn new(config: &Config, home: &Home, flags: &KimiFlags, executable: &Path) -> Self {
        let redactor = Redactor::new(&config.redact, &config.approvals.secret_env());
        Self::with_redactor(config, home, flags, executable, redactor)
    }

    pub(super) fn with_redactor(
        config: &Config,
        home: &Home,
        flags: &KimiFlags,
        executable: &Path,
        redactor: Redactor,
    ) -> Self {
        let policy = Arc::new(Policy::of(config, home));
        // No flag widens the sandbox of a system policy.
        let mut added_folders = if config.sandbox.system == SystemSandbox::Absent {
            flags.added_folders()
        } else {
            Vec::new()
        };
        let limits = Arc::new(Limits::new(
            config,
            policy.clone(),
            home,
            added_folders.clone(),
            flags.credential_files(),
            executable,
        ));
        // The policy need not ask about a folder that the user has made writable for commands.
        if config.sandbox.mode != SandboxMode::Off {
            let writable = config.sandbox.folders_outside(&config.root);
            added_folders.extend(writable.iter().filter_map(|folder| follow_links(folder)));
        }
        let mut plugins = config.plugins.clone();
        let mut unusable = config.unusable.clone();
        if !cfg!(feature = "plugins") && !std::mem::take(&mut plugins).is_empty() {
            unusable.get_or_insert(MISSING_FEATURE.into());
        }
        Self {
            home: home.clone(),
            root: config.root.clone(),
            fingerprint: config.fingerprint.clone(),
            policy,
            added_folders,
            hooks: Hooks::from_config(config),
            plugins,
            approvals: config.approvals.clone(),
            secret_files: SecretFiles::new(limits.clone(), redactor.clone()),
            limits,
            redactor,
            takes_checkpoints: config.checkpoints,
            pinned_files: config.pinned_files.clone(),
            sandbox_mode: config.sandbox.mode,
            unusable,
        }
    }

    /// Makes the snapshot for a command of wireward's own, which has none of Kimi's flags.
    pub fn without_flags(config: &Config, home: &Home) -> io::Result<Self> {
        let executable = std::env::current_exe()?;
        Ok(Self::new(config, home, &KimiFlags::default(), &executable))
    }

    /// Returns `None` if the mode is `off`. If a sandbox is required and cannot be had, the config becomes unusable.
    pub fn open_sandbox(&mut self, grants: Arc<Grants>) -> Option<Arc<Sandbox>> {
        if self.sandbox_mode == SandboxMode::Off {
            return None;
        }
        let sandbox = Sandbox::new(self.limits.clone(), grants);
        self.require(&sandbox);
        Some(sandbox)
    }

    pub(super) fn require(&mut self, sandbox: &Sandbox) {
        if sandbox.is_required()
            && let Err(error) = sandbox.confinement()
        {
            self.unusable.get_or_insert(sandbox.explain(error));
        }
    }

    /// Returns what has been granted for always, for a command of wireward's own.
    pub fn grants_without_session(&self) -> Arc<Grants> {
        Grants::new(&self.home, &self.root).into()
    }

    pub fn checkpoints_of(&self, session: &SessionFolder) -> Checkpoints {
        Checkpoints::new(&self.root, self.policy.clone(), &self.home, session)
    }

    /// Says why every gate blocks just now, if the config is broken, untrusted or changed.
    pub fn veto(&self) -> Option<Veto> {
        let changed = || Some(self.pinned_files.verify().err()?.to_string());
        self.unusable.clone().or_else(changed).map(Veto)
    }
}
