//! What a survey of the disk has found.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::mount::{Cause, FileId, Mount};
use crate::config::SearchRoot;
use crate::policy::Protection;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(in crate::sandbox) enum Occupant {
    #[default]
    Commands,
    /// Kimi keeps the machine's network and processes, and so its `/run` and `/proc`.
    Kimi,
}

/// All that a plan depends on. Every path is real, and exists unless it is a tool's folder.
#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::sandbox) struct Findings {
    pub occupant: Occupant,
    pub is_root: bool,
    /// The session's folder, which holds `tmp`, `shm` and `proc`.
    pub scratch: PathBuf,
    /// This is `None` if the user has opened the whole home folder.
    pub private_home: Option<PathBuf>,
    pub tool_folders: Vec<ToolFolder>,
    pub surroundings: Arc<Surroundings>,
    pub tool_secrets: ToolSecrets,
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub devices: Vec<PathBuf>,
    /// The paths at which the policy's protection changes, with folders before what is in them.
    pub protected: Vec<Protected>,
    pub control: Vec<PathBuf>,
    pub repositories: Repositories,
    /// wireward's state and the Kimis' credentials.
    pub guarded: Vec<Item>,
    /// These are placed last, whatever is above them.
    pub overrides: Vec<(PathBuf, Mount, Cause)>,
}

/// How the projects' git folders are kept safe.
#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::sandbox) struct Repositories {
    /// These git folders are read-only, and the listener makes the harmless writes to them.
    pub guarded: Vec<PathBuf>,
    /// The listener writes nothing at these paths, which a config names or a rule protects. They need not exist.
    pub closed: Vec<PathBuf>,
    /// With no listener, a git folder is writable. If a command creates one of these paths there, it is set aside.
    pub must_stay_absent: Vec<PathBuf>,
}

/// What tools need of the home folder, `/tmp` and `/run`.
#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::sandbox) struct Surroundings {
    pub shown: Vec<PathBuf>,
    /// Each link on the way to something that is shown, with its target.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Each file of settings that has credentials, with its text without them.
    pub scrubbed: Vec<(PathBuf, Arc<str>)>,
    /// What is personal inside the folders that are shown, such as a history.
    pub personal: Vec<Item>,
    /// The folders among those that are shown, and below them, which may hold secrets.
    pub to_search: Vec<SearchRoot>,
}

/// What the search of the surroundings has found.
#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::sandbox) struct ToolSecrets {
    pub denied: Vec<Item>,
    /// Each file of settings that has credentials, with its text without them.
    pub scrubbed: Vec<(PathBuf, Arc<str>)>,
}

#[derive(Debug, Clone, PartialEq)]
pub(in crate::sandbox) struct ToolFolder {
    pub path: PathBuf,
    pub source: PathBuf,
    /// The folder on the machine that gets what commands write.
    pub changes: PathBuf,
    pub is_warm: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(in crate::sandbox) struct Item {
    pub path: PathBuf,
    pub is_folder: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(in crate::sandbox) struct Protected {
    pub item: Item,
    pub protection: Protection,
    /// A secret that is followed when its folder moves has this. The folders above any other are pinned.
    pub followed: Option<FileId>,
    /// What git's index has for a secret that it tracks.
    pub tracked: Option<Vec<u8>>,
}
