//! The `[sandbox]` table.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::host_pattern::HostPattern;
use super::parse_rule::{Strings, parse_each};
use super::table_reader::{Invalid, TableReader};
use crate::os::paths::{normalize, user_home};

/// These are ordered from the mildest to the strictest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum SandboxMode {
    #[default]
    Off,
    /// Commands are confined where that is possible, and need an approval where it is not.
    Auto,
    /// No turn runs without the sandbox.
    On,
}

/// What a system policy says of the sandbox, from the mildest to the strictest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SystemSandbox {
    #[default]
    Absent,
    /// Only a person's answer lifts a limit, and no command runs outside by one.
    Asks,
    /// Nothing lifts a limit.
    Closed,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct SandboxSettings {
    pub mode: SandboxMode,
    pub(super) ask: Option<bool>,
    pub system: SystemSandbox,
    /// The paths as they were written.
    pub(super) write: Vec<PathBuf>,
    pub(super) read: Vec<PathBuf>,
    pub hosts: Vec<HostPattern>,
    pub ports: Vec<u16>,
    /// The variables that commands get although their names look like a secret's.
    pub env: Vec<String>,
}

impl SandboxSettings {
    pub(super) fn read(table: &mut TableReader) -> Option<Self> {
        Some(Self {
            mode: table.value("mode").unwrap_or_default(),
            ask: table.value("ask"),
            system: SystemSandbox::Absent,
            write: table
                .checked_value("write", check_folders)
                .unwrap_or_default(),
            read: table
                .checked_value("read", check_folders)
                .unwrap_or_default(),
            hosts: table
                .checked_value("hosts", |hosts: Strings| {
                    parse_each(&hosts.into_list(), HostPattern::parse)
                })
                .unwrap_or_default(),
            ports: table
                .checked_value("ports", check_ports)
                .unwrap_or_default(),
            env: table
                .value("env")
                .map(Strings::into_list)
                .unwrap_or_default(),
        })
    }

    /// The stricter values win, and the lists add up.
    pub fn merge(one: Self, other: Self) -> Self {
        let mut ports = [one.ports, other.ports].concat();
        ports.sort_unstable();
        ports.dedup();
        Self {
            mode: one.mode.max(other.mode),
            ask: one.ask.into_iter().chain(other.ask).min(),
            system: one.system.max(other.system),
            write: [one.write, other.write].concat(),
            read: [one.read, other.read].concat(),
            hosts: [one.hosts, other.hosts].concat(),
            ports,
            env: [one.env, other.env].concat(),
        }
    }

    /// Whether a limit is put to a person. A sandbox that is required stays closed to a client that approves everything.
    pub fn asks(&self) -> bool {
        self.system != SystemSandbox::Closed && self.ask.unwrap_or(self.mode != SandboxMode::On)
    }

    /// Lists the absolute paths in `write` that lie outside the project.
    ///
    /// One inside it is writable anyway, and the agent could make it a link to any other folder.
    pub fn folders_outside(&self, root: &Path) -> Vec<PathBuf> {
        outside(&self.write, root)
    }

    /// Works like [`Self::folders_outside`] for `read`.
    pub fn readable_outside(&self, root: &Path) -> Vec<PathBuf> {
        outside(&self.read, root)
    }
}

fn outside(paths: &[PathBuf], root: &Path) -> Vec<PathBuf> {
    let absolute = |path: &PathBuf| match path.strip_prefix("~") {
        Ok(rest) => normalize(&user_home().join(rest)),
        Err(_) => normalize(&root.join(path)),
    };
    paths
        .iter()
        .map(absolute)
        .filter(|path| !path.starts_with(root) && path != Path::new("/tmp"))
        .collect()
}

fn check_folders(folders: Strings) -> Result<Vec<PathBuf>, Invalid> {
    let folders = folders.into_list();
    match folders
        .iter()
        .find(|folder| folder.is_empty() || folder.contains(['*', '$']))
    {
        Some(odd) => Err(Invalid::new(
            format!("`{odd}` is not a plain path"),
            "name a folder, with no wildcard or variable; `~/` is the home folder",
        )),
        None => Ok(folders.into_iter().map(PathBuf::from).collect()),
    }
}

fn check_ports(ports: Vec<u16>) -> Result<Vec<u16>, Invalid> {
    if ports.contains(&0) || ports.len() > 200 {
        return Err(Invalid::new(
            "`ports` has a 0, or more than 200 entries",
            "list the ports that commands need",
        ));
    }
    Ok(ports)
}
