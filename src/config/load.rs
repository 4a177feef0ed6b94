//! Combining the two config files into what applies to one run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::fault::{Fault, broken_config_reason};
use super::home::Home;
use super::parse::read_config;
use super::pinned::{Manifest, PinnedFiles, Untrusted};
use super::preset::Preset;
use super::project::Project;
use super::rule::Rule;
use super::sandbox::SandboxSettings;
use super::schema::{ApprovalSettings, ConfigFile, PluginSpec};
use super::subscription::{Scope, Subscription};
use super::trust;
use crate::os::files::sha256;

/// Both files as they were read, before trust decides which parts apply.
pub(crate) struct ConfigFiles {
    pub user: ConfigFile,
    user_text: Option<String>,
    pub project: Project,
    pub faults: Vec<Fault>,
    pub untrusted: Option<Untrusted>,
}

impl ConfigFiles {
    /// With `trust_project`, the project counts as trusted whatever the trust store says.
    pub fn read(home: &Home, work_dir: &Path, trust_project: bool) -> Self {
        let mut user = read_config(&home.config_file(), Scope::User, home.config_dir());
        let project = Project::discover(work_dir, Some(home));
        for hook in user.file.hooks.iter_mut().flatten() {
            hook.locate(&project.root);
        }
        let faults = [
            user.faults,
            user.file.misspelt_tools(),
            project.faults.clone(),
            project.config.misspelt_tools(),
        ]
        .concat();
        let untrusted = if trust_project {
            None
        } else {
            trust::verify(home, &project).err()
        };
        Self {
            user: user.file,
            user_text: user.text,
            project,
            faults,
            untrusted,
        }
    }
}

/// The config that applies to one run.
#[derive(Debug)]
pub(crate) struct Config {
    /// The project's folder, or the work dir if there is no project.
    pub root: PathBuf,
    pub hooks: Vec<Subscription>,
    pub plugins: Vec<PluginSpec>,
    pub rules: Vec<Rule>,
    pub presets: BTreeSet<Preset>,
    pub approvals: ApprovalSettings,
    pub sandbox: SandboxSettings,
    pub checkpoints: bool,
    /// This changes whenever either config file, or a file that the project pins, does.
    pub fingerprint: String,
    pub redact: Vec<regex::Regex>,
    pub warnings: Vec<Fault>,
    /// The reason for which every gate blocks for the whole run, if the config is broken or untrusted.
    pub unusable: Option<String>,
    pub pinned_files: Arc<PinnedFiles>,
}

impl Config {
    pub fn load(home: &Home, work_dir: &Path, trust_project: bool) -> Self {
        let ConfigFiles {
            mut user,
            user_text,
            mut project,
            faults,
            untrusted,
        } = ConfigFiles::read(home, work_dir, trust_project);
        let unusable =
            broken_config_reason(&faults).or(untrusted.map(|untrusted| untrusted.to_string()));
        if unusable.is_some() {
            // Masking stays on, because it runs none of the project's code and the secrets are still secret.
            project.config = ConfigFile {
                redact: project.config.redact,
                ..ConfigFile::default()
            };
            project.manifest = Manifest::new();
        }
        let fingerprint = sha256(format!("{user_text:?} {:?} {unusable:?}", project.manifest));
        if !faults.is_empty() {
            user.hooks = None;
            user.plugins.clear();
        }
        Self {
            hooks: [user.hooks(), project.config.hooks()].concat(),
            plugins: [user.plugins, project.config.plugins].concat(),
            rules: [user.rules, project.config.rules].concat(),
            presets: Preset::merge(&user.presets, &project.config.presets),
            approvals: ApprovalSettings::merge(user.approvals, project.config.approvals),
            sandbox: SandboxSettings::merge(user.sandbox, project.config.sandbox),
            checkpoints: project
                .config
                .checkpoints
                .or(user.checkpoints)
                .unwrap_or(true),
            fingerprint,
            redact: [user.redact, project.config.redact].concat(),
            warnings: [user.warnings, project.config.warnings].concat(),
            unusable,
            pinned_files: PinnedFiles::new(&project.policy_root, project.manifest).into(),
            root: project.root,
        }
    }

    /// Lists the files that decide what the hooks and plugins do.
    pub fn guard_files(&self) -> Vec<PathBuf> {
        let users_hooks = self.hooks.iter().filter(|hook| hook.scope == Scope::User);
        let named = users_hooks
            .flat_map(Subscription::files)
            .filter(|file| !file.is_only_notes)
            .map(|file| file.path);
        named
            .chain(self.plugins.iter().map(|plugin| plugin.path.clone()))
            .chain(self.pinned_files.paths())
            .collect()
    }
}
