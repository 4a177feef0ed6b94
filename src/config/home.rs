//! Where wireward keeps its files.

use std::io;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

/// wireward's own folders.
#[derive(Debug, Clone)]
pub(crate) struct Home {
    config: PathBuf,
    state: PathBuf,
}

impl Home {
    /// Keeps the config and the state together in `folder`.
    pub fn at(folder: &Path) -> io::Result<Self> {
        let folder = std::path::absolute(folder)?;
        Ok(Self {
            config: folder.clone(),
            state: folder,
        })
    }

    /// Uses `WIREWARD_HOME`, or else the XDG folders.
    pub fn from_env() -> io::Result<Self> {
        if let Some(folder) = folder_from_env("WIREWARD_HOME") {
            return Self::at(&folder);
        }
        let Ok(xdg) = etcetera::choose_base_strategy() else {
            return Err(io::Error::other(
                "there is no home folder; set WIREWARD_HOME",
            ));
        };
        let state = xdg.state_dir().unwrap_or_else(|| xdg.data_dir());
        Ok(Self {
            config: xdg.config_dir().join("wireward"),
            state: state.join("wireward"),
        })
    }

    pub fn config_dir(&self) -> &Path {
        &self.config
    }

    pub fn config_file(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    pub fn state_dir(&self) -> &Path {
        &self.state
    }

    pub fn sessions(&self) -> PathBuf {
        self.state.join("sessions")
    }

    pub fn checkpoints(&self) -> PathBuf {
        self.state.join("checkpoints")
    }

    pub fn trust(&self) -> PathBuf {
        self.state.join("trust")
    }

    pub fn trust_history(&self) -> PathBuf {
        self.state.join("trust-history")
    }

    pub fn grants(&self) -> PathBuf {
        self.state.join("grants")
    }

    pub fn cache(&self) -> PathBuf {
        self.state.join("cache")
    }

    /// Returns the folder that holds each project's copies of tools' caches.
    pub fn tool_folders(&self) -> PathBuf {
        self.state.join("tool-folders")
    }

    /// Returns the folder that says, for each project, where commands have moved its secrets.
    pub fn moved_secrets(&self) -> PathBuf {
        self.state.join("moved-secrets")
    }

    /// Returns the folder that has a file for each session whose last check of the repositories is still to come.
    pub fn unchecked_repositories(&self) -> PathBuf {
        self.state.join("unchecked-repositories")
    }

    /// Returns the folder that holds the private homes of running Kimi Code sessions.
    pub fn overlays(&self) -> PathBuf {
        self.state.join("overlays")
    }

    /// Returns the folder that holds the work dir of each session that `wireward hook` has seen start.
    pub fn work_dirs(&self) -> PathBuf {
        self.state.join("work-dirs")
    }

    /// Returns the folder that has a link to each worktree that wireward has made.
    pub fn worktrees(&self) -> PathBuf {
        self.state.join("worktrees")
    }

    /// Returns the folder that has a file for each checkout, which its running sessions keep locked.
    pub fn checkouts_in_use(&self) -> PathBuf {
        self.state.join("checkouts-in-use")
    }

    /// Returns the folder that holds the scratch folders of running processes.
    pub fn run(&self) -> PathBuf {
        self.state.join("run")
    }
}

pub(super) const SYSTEM_CONFIG: &str = "/etc/wireward/config.toml";

/// Lists the files of the system policy. Each is a floor for those after it.
pub(crate) fn system_configs() -> Vec<PathBuf> {
    Vec::from_iter(
        [SYSTEM_CONFIG.into()]
            .into_iter()
            .chain(folder_from_env("WIREWARD_SYSTEM_CONFIG")),
    )
}

/// An empty variable counts as unset, as it has no absolute path.
pub(super) fn folder_from_env(variable: &str) -> Option<PathBuf> {
    std::path::absolute(std::env::var_os(variable)?).ok()
}
