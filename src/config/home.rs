//! Where wireward and the two Kimis keep their files.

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
    pub fn at(folder: &Path) -> io::Result<Self> {
        let folder = std::path::absolute(folder)?;
        Ok(Self {
            config: folder.clone(),
            state: folder,
        })
    }

    pub fn from_env() -> io::Result<Self> {
        if let Some(folder) = folder_in("WIREWARD_HOME") {
            return Self::at(&folder);
        }
        let base = etcetera::choose_base_strategy()
            .map_err(|_| io::Error::other("there is no home folder; set WIREWARD_HOME"))?;
        let state = base.state_dir().unwrap_or_else(|| base.data_dir());
        Ok(Self {
            config: base.config_dir().join("wireward"),
            state: state.join("wireward"),
        })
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

    pub fn cache(&self) -> PathBuf {
        self.state.join("cache")
    }

    /// Holds the scratch folders of running processes.
    pub fn run(&self) -> PathBuf {
        self.state.join("run")
    }
}

fn folder_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable)
        .filter(|value| !value.is_empty())
        .and_then(|value| std::path::absolute(value).ok())
}

pub(crate) fn in_user_home(name: &str) -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(name)
}

pub(crate) fn kimi_cli_home() -> PathBuf {
    folder_in("KIMI_SHARE_DIR").unwrap_or_else(|| in_user_home(".kimi"))
}

pub(crate) fn kimi_code_home() -> PathBuf {
    folder_in("KIMI_CODE_HOME").unwrap_or_else(|| in_user_home(".kimi-code"))
}
