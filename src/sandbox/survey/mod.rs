//! Looking at the disk, before every command, for all that a plan depends on.

mod control_paths;
pub(super) mod folder_tree;
mod git;
mod git_extras;
mod lasting_covers;
mod moving_secrets;
mod personal;
mod placeholders;
pub(super) mod protected_files;
mod settings_files;
mod surroundings;
pub(super) mod tool_secrets;

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use control_paths::ControlPaths;
use git_extras::GitExtras;
use lasting_covers::LastingCovers;
use moving_secrets::MovingSecrets;
use surroundings::Needs;

use super::error::SandboxError;
use super::limits::Limits;
use super::plan::{Cause, Findings, Item, Mount, Protected, Surroundings, ToolFolder};
use super::tool_folders;

use crate::config::kimi_folders::KIMI_CREDENTIALS;
use crate::os::stamps::Sources;
use crate::policy::Protection;

/// A skill may have scripts for commands to run.
const SHOWN_IN_KIMI_HOME: [&str; 2] = ["skills", "bin"];

pub(super) struct Survey {
    scratch: PathBuf,
    pub tool_folders: Vec<ToolFolder>,
    /// Guarded folders that commands may read all the same.
    pub shown: Vec<PathBuf>,
    control_paths: ControlPaths,
    git_extras: Option<GitExtras>,
    moving_secrets: MovingSecrets,
    lasting_covers: LastingCovers,
    surroundings: Option<(Needs, Sources, Arc<Surroundings>)>,
}

impl Survey {
    pub fn new(
        limits: &Limits,
        scratch: &Path,
        tool_folders: Vec<ToolFolder>,
        has_listener: bool,
    ) -> Self {
        Self {
            scratch: scratch.to_owned(),
            tool_folders,
            shown: Vec::new(),
            control_paths: ControlPaths::new(limits, has_listener),
            git_extras: GitExtras::new(limits, has_listener),
            moving_secrets: MovingSecrets::load(limits),
            lasting_covers: LastingCovers::default(),
            surroundings: None,
        }
    }

    pub fn look(&mut self, limits: &Limits) -> Result<Findings, SandboxError> {
        self.look_with(limits, &[], &[])
    }

    /// `programs` must work as if they were on `PATH`, and the links on the way to `spellings` are shown.
    pub fn look_with(
        &mut self,
        limits: &Limits,
        programs: &[PathBuf],
        spellings: &[PathBuf],
    ) -> Result<Findings, SandboxError> {
        let repositories = self.control_paths.find_repositories(limits);
        let mut writable = limits.writable.clone();
        let described = self.control_paths.describe_repositories(limits);
        if described.guarded.is_empty() {
            writable.extend_from_slice(&repositories.git_folders);
        }
        writable.retain(|path| path.exists());
        let (devices, writable): (Vec<_>, Vec<_>) =
            writable.into_iter().partition(|path| is_device(path));
        let mut readable = limits.readable.clone();
        readable.extend(
            repositories
                .work_trees
                .into_iter()
                .filter(|top| !limits.is_too_wide(top)),
        );
        readable.retain(|path| {
            path.exists() && !writable.iter().any(|folder| path.starts_with(folder))
        });
        let needs = Needs {
            writable: writable.clone(),
            named_by_git: repositories.named,
            programs: programs.to_vec(),
            spellings: [&limits.spellings, spellings].concat(),
        };
        let surroundings = self.surroundings(limits, needs);
        let mut found = Findings {
            is_root: rustix::process::geteuid().is_root(),
            scratch: self.scratch.clone(),
            private_home: limits.private_home(),
            tool_folders: self.tool_folders.clone(),
            tool_secrets: limits.secrets_of_tools(&surroundings)?,
            surroundings,
            protected: self.protected(limits, &repositories.git_folders)?,
            control: self.control_paths.ensure(limits, &writable)?,
            repositories: described,
            readable,
            writable,
            devices,
            ..Findings::default()
        };
        self.lasting_covers.add_to(&mut found);
        self.add_guarded(limits, &mut found);
        keep_pythons_real(limits, &mut found);
        if let Some(extras) = &mut self.git_extras {
            extras.add(&mut found, self.control_paths.checkouts(), limits)?;
        }
        self.control_paths.hide_from_git(&mut found)?;
        Ok(found)
    }

    /// Lists the paths that decide what runs outside the sandbox, whether or not they exist.
    pub fn control_paths(&self, limits: &Limits) -> Vec<PathBuf> {
        self.control_paths
            .list(limits)
            .into_iter()
            .map(|control| control.path)
            .collect()
    }

    /// Has the next look take nothing for known, because a plan has turned out not to fit the disk.
    pub fn forget(&mut self) {
        self.surroundings = None;
    }

    /// Records where the secrets are. No command may be running.
    pub fn finish(&mut self, limits: &Limits) -> std::io::Result<()> {
        self.moving_secrets.follow(limits)
    }

    fn surroundings(&mut self, limits: &Limits, needs: Needs) -> Arc<Surroundings> {
        self.surroundings
            .take_if(|(known, sources, _)| *known != needs || !sources.are_unchanged());
        let (.., found) = self.surroundings.get_or_insert_with(|| {
            let (found, sources) = surroundings::find(limits, &self.tool_folders, &needs);
            (needs, sources, found.into())
        });
        found.clone()
    }

    fn protected(
        &mut self,
        limits: &Limits,
        git_folders: &[PathBuf],
    ) -> Result<Vec<Protected>, SandboxError> {
        let mut found = limits.protected_paths()?;
        found.retain(|path, finding| {
            finding.protection != Protection::WriteAsks || !limits.is_lifted(path)
        });
        found.retain(|path, _| {
            !git_folders
                .iter()
                .any(|own| path.starts_with(own) && !path.starts_with(limits.root()))
        });
        // The Kimis' homes are dealt with as a whole, apart from a project in one of them.
        let is_kimis = |path: &Path| {
            let is_in_project = |project: &PathBuf| {
                limits.kimi_folders.contains(project) && path.starts_with(project)
            };
            limits.kimi_folders.contains(path) && !limits.projects().any(is_in_project)
        };
        found.retain(|path, _| !is_kimis(path));
        let mut protected = self.moving_secrets.update(limits, &mut found)?;
        for (mut path, finding) in found {
            if finding.is_indirect {
                let Ok(real) = path.canonicalize() else {
                    continue;
                };
                // An exception for a link must not lift the protection of its target.
                let own = limits.protection(&real, finding.is_folder);
                let adds_nothing =
                    finding.protection == Protection::Open || finding.protection < own;
                if real != path && (adds_nothing || is_kimis(&real)) {
                    continue;
                }
                path = real;
            }
            protected.push(Protected {
                item: Item {
                    path,
                    is_folder: finding.is_folder,
                },
                protection: finding.protection,
                followed: None,
                tracked: None,
            });
        }
        protected.sort_by(|one, other| {
            (&one.item.path, one.protection).cmp(&(&other.item.path, other.protection))
        });
        Ok(protected)
    }

    fn add_guarded(&self, limits: &Limits, found: &mut Findings) {
        let mut guarded = [
            &limits.credential_files[..],
            &[limits.home.state_dir().to_owned()],
        ]
        .concat();
        let mut shown = self.shown.clone();
        for home in limits
            .kimi_folders
            .homes()
            .into_iter()
            .filter(|home| home.exists())
        {
            guarded.push(home.to_owned());
            // These may be links into a repository of dotfiles.
            guarded.extend(
                KIMI_CREDENTIALS
                    .iter()
                    .map(|name| home.join(name))
                    .filter(|path| path.is_symlink()),
            );
            shown.extend(SHOWN_IN_KIMI_HOME.map(|name| home.join(name)));
        }
        let real = guarded.iter().filter_map(|path| path.canonicalize().ok());
        found.guarded = real
            .map(|path| Item {
                is_folder: path.is_dir(),
                path,
            })
            .collect();
        for folder in shown.into_iter().filter(|folder| folder.is_dir()) {
            let is_opened = found.writable.iter().any(|own| folder.starts_with(own));
            let mount = match folder.canonicalize() {
                Ok(real) if real == folder => Mount::Real { is_writable: false },
                Ok(source) => Mount::Replaced {
                    source,
                    is_writable: false,
                },
                Err(_) => continue,
            };
            found
                .overrides
                .extend((!is_opened).then_some((folder, mount, Cause::Guard)));
        }
    }
}

/// A virtual environment links to the Python that uv has installed. If that were a private copy, the link would dangle
/// for the user.
fn keep_pythons_real(limits: &Limits, found: &mut Findings) {
    let folder = tool_folders::data_folder().join("uv/python");
    let is_private = found
        .tool_folders
        .iter()
        .any(|own| folder.starts_with(&own.path));
    if is_private
        && !limits.is_in_writable_folder(&folder)
        && !folder.is_symlink()
        && !limits.is_denied(&folder, true)
    {
        let mount = if folder.is_dir() {
            Mount::Real { is_writable: false }
        } else {
            Mount::Empty
        };
        found.overrides.push((folder, mount, Cause::Outside));
    }
}

fn is_device(path: &Path) -> bool {
    let is_node = |file: std::fs::Metadata| {
        file.file_type().is_char_device() || file.file_type().is_block_device()
    };
    (path.starts_with("/dev") && !path.starts_with("/dev/shm"))
        || path.metadata().is_ok_and(is_node)
}
