//! A session's sandbox, once it has been set up.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::caches::Slot;
use super::error::{SandboxError, Shortcoming};
use super::git::planted::Planted;
use super::limits::Limits;
use super::linux::{Features, Keeper, Overlay, View};
use super::network::Network;
use super::obstacle::Obstacle;
use super::permissions::Permissions;
use super::plan::{Cause, Findings, Mount, Occupant, Plan, ToolFolder};
use super::survey::Survey;
use crate::config::Grant;
use crate::os::files::{create_private_dir, remove_tree};
use crate::os::scratch::Scratch;
use crate::os::threads::lock;

/// A command in the background may change the disk between the survey and the mounts.
const ATTEMPTS: usize = 3;

pub(crate) struct Confinement {
    pub(super) permissions: Arc<Permissions>,
    pub(super) planted: Arc<Mutex<Planted>>,
    pub(super) keeper: Arc<Keeper>,
    pub(super) network: Arc<Network>,
    pub(super) features: Features,
    pub(super) views: Mutex<Views>,
    pub shortcomings: Vec<Shortcoming>,
    _slot: Slot,
    scratch: Scratch,
}

pub(super) struct Views {
    pub survey: Survey,
    /// Commands are started here until the plan changes. Those in an earlier view live on.
    pub of_commands: Option<(OpenView, Findings)>,
    /// This has what Kimi needs beside what its commands have.
    pub of_kimi: Option<(OpenView, KimisNeeds)>,
}

pub(super) struct OpenView {
    pub plan: Arc<Plan>,
    pub view: Arc<View>,
}

#[derive(Default)]
pub(super) struct KimisNeeds {
    pub home: PathBuf,
    pub programs: Vec<PathBuf>,
    /// The links on the way to these are shown.
    pub spellings: Vec<PathBuf>,
    /// These are added to the findings of each survey.
    pub added: Findings,
    /// The limits that Kimi's view was last made from.
    pub limits: Option<Arc<Limits>>,
}

impl Confinement {
    /// Sets up the sandbox, and its first view. This blocks the thread.
    pub(super) fn new(permissions: Arc<Permissions>) -> Result<Self, SandboxError> {
        let limits = permissions.current();
        if !cfg!(target_os = "linux") {
            return Err(SandboxError::NotLinux);
        }
        if limits.is_too_wide(limits.root()) {
            return Err(SandboxError::TooWide(limits.root().into()));
        }
        let bubblewrap = limits
            .find_program("bwrap")
            .ok_or(SandboxError::NoBubblewrap)?;
        let scratch = Scratch::create(&limits.home.run(), "sandbox-")?;
        let folder = scratch.path().canonicalize()?;
        // The survey runs while bubblewrap is at work.
        let starting = Keeper::start(&bubblewrap, &limits.helper, &folder)?;
        create_missing(&limits.writable)?;
        let slot = Slot::take(&limits)?;
        let (tool_folders, wanted): (Vec<_>, Vec<_>) = slot
            .tool_folders(&permissions.configured())?
            .into_iter()
            .unzip();
        let features = Features::of_this_machine();
        let mut survey = Survey::new(&limits, &folder, tool_folders, features.has_listener);
        survey.look(&limits)?;
        let planted = Arc::new(Mutex::new(Planted::new(&limits)?));
        let keeper = Arc::new(starting.finish()?);
        let mut shortcomings = features.shortcomings();
        let to_warm = survey
            .tool_folders
            .iter_mut()
            .zip(wanted)
            .filter_map(|(folder, is_wanted)| is_wanted.then_some(folder));
        shortcomings.extend(warm(to_warm.collect(), &keeper, &folder)?);
        let confinement = Self {
            network: Network::new(permissions.clone(), keeper.clone())?.into(),
            views: Views {
                survey,
                of_commands: None,
                of_kimi: None,
            }
            .into(),
            permissions,
            planted,
            keeper,
            features,
            shortcomings,
            _slot: slot,
            scratch,
        };
        let (plan, _) = confinement.view_for_command(&limits)?;
        if lock(&confinement.planted).follows_crash() {
            confinement.check_repositories(&limits, &plan, false);
        }
        Ok(confinement)
    }

    /// `is_users_doing` says that no command has been alive since the last check.
    pub(super) fn check_repositories(&self, limits: &Limits, plan: &Plan, is_users_doing: bool) {
        for set_aside in lock(&self.planted).check(limits, plan, is_users_doing) {
            self.permissions
                .warn_of(&Obstacle::planted(set_aside), None);
        }
    }

    /// Returns a view that fits the disk as it is now.
    pub(super) fn view_for_command(
        &self,
        limits: &Limits,
    ) -> Result<(Arc<Plan>, Arc<View>), SandboxError> {
        let mut views = lock(&self.views);
        let Views {
            survey,
            of_commands,
            ..
        } = &mut *views;
        let opened = with_attempts(survey, |survey| {
            let mut found = survey.look(limits)?;
            // Kimi and the file tools never see a granted secret, so this is no part of the survey.
            for grant in &limits.granted {
                if let Grant::Secret { path } = grant
                    && path.exists()
                {
                    found.overrides.push((
                        path.clone(),
                        Mount::Real { is_writable: false },
                        Cause::Rule,
                    ));
                }
            }
            let open = match of_commands.take().filter(|(open, _)| open.view.is_intact()) {
                Some((open, known)) if known == found || *open.plan == Plan::new(&found) => open,
                _ => self.open_view(Plan::new(&found), Occupant::Commands)?,
            };
            Ok((open, found))
        })?;
        let (open, _) = of_commands.insert(opened);
        Ok((open.plan.clone(), open.view.clone()))
    }

    pub(super) fn open_view(
        &self,
        plan: Plan,
        occupant: Occupant,
    ) -> Result<OpenView, SandboxError> {
        let view = self
            .keeper
            .open_view(plan.steps(), occupant, self.features)?;
        Ok(OpenView {
            plan: plan.into(),
            view: view.into(),
        })
    }

    /// Returns the folder that is `/tmp` inside the sandbox.
    pub fn temp_folder(&self) -> PathBuf {
        self.keeper.folder().join("tmp")
    }

    pub fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    pub fn show_to_commands(&self, folder: PathBuf) {
        lock(&self.views).survey.shown.push(folder);
    }

    /// Ends every process of every command.
    pub fn end_all(&self) {
        // If the keeper has gone, so have they.
        _ = self.keeper.end_all();
    }
}

impl Drop for Confinement {
    fn drop(&mut self) {
        self.end_all();
        let (limits, latest) = (
            self.permissions.current(),
            lock(&self.views).of_commands.take(),
        );
        if let Some((open, _)) = latest.filter(|_| self.network.activities.has_unchecked()) {
            self.check_repositories(&limits, &open.plan, false);
        }
        lock(&self.planted).finish();
        if let Err(error) = lock(&self.views).survey.finish(&limits) {
            tracing::warn!("The places of the project's secrets cannot be recorded: {error}.");
        }
    }
}

pub(super) fn with_attempts<T>(
    survey: &mut Survey,
    mut attempt: impl FnMut(&mut Survey) -> Result<T, SandboxError>,
) -> Result<T, SandboxError> {
    for _ in 1..ATTEMPTS {
        match attempt(survey) {
            Err(SandboxError::Io(_)) => survey.forget(),
            result => return result,
        }
    }
    attempt(survey)
}

/// A folder in `write` may not exist yet, and a command could not create it. A device that is missing stays so.
pub(super) fn create_missing(folders: &[PathBuf]) -> io::Result<()> {
    for folder in folders
        .iter()
        .filter(|folder| !folder.exists() && !folder.starts_with("/dev"))
    {
        std::fs::create_dir_all(folder).map_err(|error| crate::os::paths::naming(folder, error))?;
    }
    Ok(())
}

/// Mounts an overlay for each folder. One for which that fails stays cold.
fn warm(
    folders: Vec<&mut ToolFolder>,
    keeper: &Keeper,
    scratch: &Path,
) -> Result<Vec<Shortcoming>, SandboxError> {
    let mut overlays = Vec::new();
    for (number, folder) in folders.iter().enumerate() {
        let (work, merged) = (
            folder.changes.with_extension("work"),
            scratch.join(format!("cache-{number}")),
        );
        // What the last mount has left there would stop the next.
        remove_tree(&work)?;
        create_private_dir(&work)?;
        create_private_dir(&merged)?;
        overlays.push(Overlay {
            lower: folder.path.clone().into(),
            upper: folder.changes.clone().into(),
            work: work.into(),
            merged: merged.into(),
        });
    }
    let mut shortcomings = Vec::new();
    let results = if overlays.is_empty() {
        Vec::new()
    } else {
        keeper.mount_overlays(&overlays)?
    };
    for ((folder, overlay), result) in folders.into_iter().zip(overlays).zip(results) {
        match result {
            Ok(()) => (folder.source, folder.is_warm) = (overlay.merged.into(), true),
            Err(cause) => shortcomings.push(Shortcoming::ColdCache {
                folder: folder.path.clone(),
                cause,
            }),
        }
    }
    Ok(shortcomings)
}
