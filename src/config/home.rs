//! Where wireward and the two Kimis keep their files.

use std::io;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use crate::os::paths::user_home;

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

    pub fn sessions(&self) -> PathBuf {
        self.state.join("sessions")
    }

    pub fn trust(&self) -> PathBuf {
        self.state.join("trust")
    }

    pub fn trust_history(&self) -> PathBuf {
        self.state.join("trust-history")
    }

    pub fn cache(&self) -> PathBuf {
        self.state.join("cache")
    }

    /// Returns the folder that holds the private homes of running Kimi Code sessions.
    pub fn overlays(&self) -> PathBuf {
        self.state.join("overlays")
    }

    /// Returns the folder that holds the work dir of each session that `wireward hook` has seen start.
    pub fn work_dirs(&self) -> PathBuf {
        self.state.join("work-dirs")
    }

    /// Returns the folder that holds the scratch folders of running processes.
    pub fn run(&self) -> PathBuf {
        self.state.join("run")
    }
}

/// An empty variable counts as unset, as it has no absolute path.
fn folder_from_env(variable: &str) -> Option<PathBuf> {
    std::path::absolute(std::env::var_os(variable)?).ok()
}

pub(crate) fn kimi_cli_home() -> PathBuf {
    folder_from_env("KIMI_SHARE_DIR").unwrap_or_else(|| user_home().join(".kimi"))
}

pub(crate) fn kimi_code_home() -> PathBuf {
    folder_from_env("KIMI_CODE_HOME").unwrap_or_else(|| user_home().join(".kimi-code"))
}
