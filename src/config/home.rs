//! Where wireward and the two Kimis keep their files.

use std::io;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use crate::os::paths::{follow_links, user_home};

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

/// The names in a Kimi's home folder that hold the model's key, a login, or an MCP server's token.
pub(crate) const KIMI_CREDENTIALS: [&str; 6] = [
    "config.toml",
    "config.json",
    "credentials",
    "mcp.json",
    "mcp-oauth",
    "server.token",
];

/// The real paths of the folders in which the Kimis keep their files.
#[derive(Debug, Clone)]
pub(crate) struct KimiFolders {
    kimi_cli: PathBuf,
    kimi_code: PathBuf,
    overlays: PathBuf,
}

impl KimiFolders {
    pub fn find(home: &Home) -> Self {
        let real = |folder: PathBuf| follow_links(&folder).unwrap_or(folder);
        Self {
            kimi_cli: real(kimi_cli_home()),
            kimi_code: real(kimi_code_home()),
            overlays: real(home.overlays()),
        }
    }

    pub fn holds_credentials(&self, path: &Path) -> bool {
        let name_in = |folder: &Path, depth| path.strip_prefix(folder).ok()?.iter().nth(depth);
        let names = [
            name_in(&self.kimi_cli, 0),
            name_in(&self.kimi_code, 0),
            name_in(&self.overlays, 1),
        ];
        names
            .into_iter()
            .flatten()
            .any(|name| KIMI_CREDENTIALS.iter().any(|known| name == *known))
    }

    /// Whether this is a file in which a Kimi has the model write its plan.
    pub fn is_plan(&self, path: &Path) -> bool {
        let Some(folder) = path.parent() else {
            return false;
        };
        let is_kimis = folder.parent() == Some(&self.kimi_cli)
            || folder.starts_with(self.kimi_code.join("sessions"));
        is_kimis
            && folder.ends_with("plans")
            && path.extension().is_some_and(|extension| extension == "md")
    }
}
