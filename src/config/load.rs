//! Combining the config files into what applies to one run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::fault::{Fault, Source, broken_config_reason};
use super::home::{Home, SYSTEM_CONFIG, system_configs};
use super::loosening::overrule;
use super::parse::read_config;
use super::pinned::{Manifest, PinnedFiles, Untrusted};
use super::preset::Preset;
use super::project::Project;
use super::rule::Rule;
use super::sandbox::{SandboxMode, SandboxSettings, SystemSandbox};
use super::schema::{ApprovalSettings, ConfigFile, PluginSpec};
use super::subscription::{Scope, Subscription};
use super::trust;
use crate::os::files::sha256;

/// A hook gets the digest of its project's policy in this variable. So a `wireward sandbox` that it runs trusts the same
/// files as the session does, even if that is only by `--trust-project`.
pub(crate) const TRUSTED_POLICY_ENV: &str = "WIREWARD_TRUSTED_POLICY";

/// The files as they were read, without what a system policy overrules, and before trust decides which parts apply.
pub(crate) struct ConfigFiles {
    pub system: Vec<ConfigFile>,
    pub user: ConfigFile,
    /// The text of the system's files and of the user's.
    texts: Vec<String>,
    pub project: Project,
    pub faults: Vec<Fault>,
    pub overruled: Vec<Fault>,
    pub untrusted: Option<Untrusted>,
}

impl ConfigFiles {
    /// With `trust_project`, the project counts as trusted whatever the trust store says.
    pub fn read(home: &Home, work_dir: &Path, trust_project: bool) -> Self {
        Self::read_under(&system_configs(), home, work_dir, trust_project)
    }

    pub fn read_under(
        system_configs: &[PathBuf],
        home: &Home,
        work_dir: &Path,
        trust_project: bool,
    ) -> Self {
        let mut project = Project::discover(work_dir, Some(home));
        let (mut faults, mut texts) = (Vec::new(), Vec::new());
        let mut read = |path: &Path, scope| {
            let mut parsed = read_config(path, scope, path.parent().unwrap_or(path));
            // A project's file must not stand in for a script of the system's.
            let base = if scope == Scope::System {
                path.parent().unwrap_or(path)
            } else {
                &project.root
            };
            parsed
                .file
                .hooks
                .iter_mut()
                .flatten()
                .for_each(|hook| hook.locate(base));
            if scope == Scope::System && path != Path::new(SYSTEM_CONFIG) && !path.exists() {
                faults.push(
                    Source::whole_file(path).fault("is missing", "correct WIREWARD_SYSTEM_CONFIG"),
                );
            }
            faults.extend([parsed.faults, parsed.file.misspelt_tools()].concat());
            texts.push(parsed.text?);
            Some(parsed.file)
        };
        let mut system = Vec::from_iter(
            system_configs
                .iter()
                .filter_map(|path| read(path, Scope::System)),
        );
        let mut user = read(&home.config_file(), Scope::User).unwrap_or_default();
        faults.extend([project.faults.clone(), project.config.misspelt_tools()].concat());

        let mut overruled = Vec::new();
        let mut floors = &mut system[..];
        while let [floor, later @ ..] = floors {
            if floor.sandbox.mode != SandboxMode::Off {
                floor.sandbox.system = if floor.sandbox.asks() {
                    SystemSandbox::Asks
                } else {
                    SystemSandbox::Closed
                };
            }
            for file in later.iter_mut().chain([&mut user, &mut project.config]) {
                overruled.extend(overrule(floor, file));
            }
            floors = later;
        }
        let is_vouched_for =
            || std::env::var(TRUSTED_POLICY_ENV).is_ok_and(|digest| digest == project.digest());
        let untrusted = if trust_project || is_vouched_for() {
            None
        } else {
            trust::verify(home, &project).err()
        };
        Self {
            system,
            user,
            texts,
            project,
            faults,
            overruled,
            untrusted,
        }
    }

    /// Lists the files, from the system's to the project's.
    pub fn all(&self) -> impl Iterator<Item = &ConfigFile> + Clone {
        self.system.iter().chain([&self.user, &self.project.config])
    }

    pub fn presets(&self) -> BTreeSet<Preset> {
        let mut presets = Preset::merge(&self.user.presets, &self.project.config.presets);
        presets.extend(
            self.system
                .iter()
                .filter_map(|file| file.presets.as_ref())
                .flatten(),
        );
        presets
    }

    pub fn approvals(&self) -> ApprovalSettings {
        self.all()
            .fold(ApprovalSettings::default(), |earlier, file| {
                ApprovalSettings::or(file.approvals.clone(), earlier)
            })
    }
}

/// The config that applies to one run.
#[derive(Debug)]
pub(crate) struct Config {
    /// The project's folder, or the work dir if there is no project.
    pub root: PathBuf,
    /// The files of the system policy. The fields below include what they say.
    pub system: Vec<ConfigFile>,
    pub hooks: Vec<Subscription>,
    pub plugins: Vec<PluginSpec>,
    pub rules: Vec<Rule>,
    pub presets: BTreeSet<Preset>,
    pub approvals: ApprovalSettings,
    pub sandbox: SandboxSettings,
    pub checkpoints: bool,
    /// The lines that prove a run's work. This is `None` if no file has any, and empty if they cannot be used.
    pub checks: Option<Vec<String>>,
    /// The value for [`TRUSTED_POLICY_ENV`]. It is empty if the config is unusable.
    pub trusted_policy: String,
    /// This changes whenever a config file, or a file that the project pins, does.
    pub fingerprint: String,
    pub redact: Vec<regex::Regex>,
    pub warnings: Vec<Fault>,
    /// The reason for which every gate blocks for the whole run, if the config is broken or untrusted.
    pub unusable: Option<String>,
    pub pinned_files: Arc<PinnedFiles>,
}

impl Config {
    pub fn load(home: &Home, work_dir: &Path, trust_project: bool) -> Self {
        Self::of(ConfigFiles::read(home, work_dir, trust_project))
    }

    pub fn of(mut files: ConfigFiles) -> Self {
        let unusable = broken_config_reason(&files.faults)
            .or(files.untrusted.as_ref().map(Untrusted::to_string));
        let checks = files
            .all()
            .filter_map(|file| file.checks.clone())
            .reduce(|earlier, later| [earlier, later].concat());
        let project = &mut files.project;
        if unusable.is_some() {
            // These two run none of the project's code. The secrets are still secret, and a session can go on after
            // `wireward trust` only if Kimi has been confined from its start.
            let sandbox = SandboxSettings {
                mode: project.config.sandbox.mode,
                ..Default::default()
            };
            project.config = ConfigFile {
                redact: std::mem::take(&mut project.config.redact),
                sandbox,
                ..ConfigFile::default()
            };
            project.manifest = Manifest::new();
        }
        let all = files.all();
        let runnable = all.clone().filter(|_| files.faults.is_empty());
        Self {
            hooks: runnable
                .clone()
                .flat_map(ConfigFile::hooks)
                .cloned()
                .collect(),
            plugins: runnable.flat_map(|file| file.plugins.clone()).collect(),
            rules: all.clone().flat_map(|file| file.rules.clone()).collect(),
            presets: files.presets(),
            approvals: files.approvals(),
            sandbox: all
                .clone()
                .map(|file| file.sandbox.clone())
                .fold(SandboxSettings::default(), SandboxSettings::merge),
            checkpoints: all
                .clone()
                .filter_map(|file| file.checkpoints)
                .last()
                .unwrap_or(true),
            checks: checks.map(|lines| {
                if unusable.is_none() {
                    lines
                } else {
                    Vec::new()
                }
            }),
            trusted_policy: if unusable.is_none() {
                files.project.digest()
            } else {
                String::new()
            },
            fingerprint: sha256(format!(
                "{:?} {:?} {unusable:?}",
                files.texts, files.project.manifest
            )),
            redact: all.clone().flat_map(|file| file.redact.clone()).collect(),
            warnings: all.flat_map(|file| file.warnings.clone()).collect(),
            unusable,
            pinned_files: PinnedFiles::new(&files.project.policy_root, files.project.manifest)
                .into(),
            root: files.project.root,
            system: files.system,
        }
    }

    /// Lists the files that decide what the hooks and plugins do.
    pub fn guard_files(&self) -> Vec<PathBuf> {
        let users_hooks = self
            .hooks
            .iter()
            .filter(|hook| hook.scope != Scope::Project);
        let named = users_hooks
            .flat_map(Subscription::files)
            .filter(|file| !file.is_only_notes)
            .map(|file| file.path);
        named
            .chain(self.plugins.iter().map(|plugin| plugin.path.clone()))
            .chain(self.pinned_files.paths())
            .chain(system_configs())
            .collect()
    }
}
