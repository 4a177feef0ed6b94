//! The two config files, where they live, and whether the project's may run.

mod fields;
pub(crate) mod home;
pub(crate) mod install;
mod matcher;
mod named_files;
pub(crate) mod project;
pub(crate) mod schema;
mod subscription;
pub(crate) mod trust;

use std::path::{Path, PathBuf};

pub(crate) use fields::{Fault, Source};
pub(crate) use home::Home;
pub(crate) use matcher::Matcher;
pub(crate) use named_files::named_files;
use project::Project;
use schema::{Approvals, Layer, PluginSpec, Rule};
pub use subscription::Subscription;
pub(crate) use subscription::{OnError, Scope};
use trust::{Manifest, Pins};

/// Both files as they were read, before trust decides what applies.
pub(crate) struct Files {
    pub user: Layer,
    pub project: Project,
    pub faults: Vec<Fault>,
    /// Why the project may not run, if it may not.
    pub untrusted: Option<String>,
}

impl Files {
    pub fn read(home: &Home, work_dir: &Path, trust_project: bool) -> Self {
        let path = home.config_file();
        let (user, mut faults, _) =
            project::read_layer(&path, Scope::User, path.parent().unwrap_or(work_dir));
        let project = Project::discover(work_dir, Some(home));
        faults.extend(project.faults.iter().cloned());
        let untrusted = if trust_project {
            None
        } else {
            trust::objection(home, &project.root, &project.manifest)
        };
        Self {
            user,
            project,
            faults,
            untrusted,
        }
    }
}

/// What applies to one run.
#[derive(Debug)]
pub(crate) struct Config {
    pub root: PathBuf,
    pub hooks: Vec<Subscription>,
    pub plugins: Vec<PluginSpec>,
    pub rules: Vec<Rule>,
    pub approvals: Approvals,
    pub redact: Vec<regex::Regex>,
    /// Why every gate blocks for the whole run, if it does.
    pub obstacle: Option<String>,
    pub pins: Pins,
}

impl Config {
    pub fn load(home: &Home, work_dir: &Path, trust_project: bool) -> Self {
        Files::read(home, work_dir, trust_project).into()
    }
}

impl From<Files> for Config {
    fn from(
        Files {
            mut user,
            mut project,
            faults,
            untrusted,
        }: Files,
    ) -> Self {
        let obstacle = diagnostic(&faults).or(untrusted);
        if obstacle.is_some() {
            // Masking runs none of the project's code, and what it would hide is still secret.
            project.layer = Layer {
                redact: project.layer.redact,
                ..Layer::default()
            };
            project.manifest = Manifest::new();
        }
        if !faults.is_empty() {
            (user.hooks, user.plugins) = (None, Vec::new());
        }
        let ours = project.layer;
        Self {
            hooks: user.hooks.into_iter().chain(ours.hooks).flatten().collect(),
            plugins: [user.plugins, ours.plugins].concat(),
            rules: [user.rules, ours.rules].concat(),
            approvals: ours.approvals.over(user.approvals),
            redact: [user.redact, ours.redact].concat(),
            obstacle,
            pins: Pins::new(&project.root, project.manifest),
            root: project.root,
        }
    }
}

/// The reason that gates give while a config has these faults.
pub(crate) fn diagnostic(faults: &[Fault]) -> Option<String> {
    let listed: Vec<_> = faults.iter().map(Fault::to_string).collect();
    (!faults.is_empty()).then(|| {
        format!(
            "The config is broken, so its guards are unknown and every gate blocks: {}",
            listed.join(" | ")
        )
    })
}
