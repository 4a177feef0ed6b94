//! Where wireward and the two Kimis keep their files.

use std::io;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use crate::os::files::{entries, read_json};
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
pub(crate) const KIMI_CREDENTIALS: [&str; 7] = [
    "config.toml",
    "config.json",
    "credentials",
    "mcp.json",
    "mcp-oauth",
    "oauth",
    "server.token",
];

/// The sandbox puts this into a missing `.mcp.json`. Its odd spaces tell it from a file of the user's.
pub(crate) const MCP_CONFIG_PLACEHOLDER: &str = "{  \"mcpServers\":  {  }  }\n";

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

    pub fn homes(&self) -> [&Path; 2] {
        [&self.kimi_cli, &self.kimi_code]
    }

    /// Lists the folders that the user has trusted in Kimi Code's own interface.
    pub fn trusted_by_kimi_code(&self) -> Vec<PathBuf> {
        #[derive(serde::Deserialize)]
        struct TrustRecord {
            root: PathBuf,
        }
        entries(&self.kimi_code.join("workspace-trust"))
            .filter_map(|file| read_json::<TrustRecord>(&file).ok().flatten())
            .filter_map(|record| record.root.canonicalize().ok())
            .collect()
    }

    /// Whether a path is in a Kimi's home, or in the private copy that wireward has made of one.
    pub fn contains(&self, path: &Path) -> bool {
        [&self.kimi_cli, &self.kimi_code, &self.overlays]
            .iter()
            .any(|folder| path.starts_with(folder))
    }

    /// Whether a search of this folder would reach credentials.
    pub fn is_above_credentials(&self, folder: &Path) -> bool {
        let in_overlays = folder
            .strip_prefix(&self.overlays)
            .is_ok_and(|inner| inner.iter().count() < 2 || inner.ends_with("home"));
        in_overlays
            || [&self.kimi_cli, &self.kimi_code, &self.overlays]
                .iter()
                .any(|home| home.starts_with(folder))
    }

    pub fn holds_credentials(&self, path: &Path) -> bool {
        let name_in = |folder: &Path, depth| path.strip_prefix(folder).ok()?.iter().nth(depth);
        let names = [
            name_in(&self.kimi_cli, 0),
            name_in(&self.kimi_code, 0),
            name_in(&self.overlays, 2),
        ];
        names
            .into_iter()
            .flatten()
            .any(|name| KIMI_CREDENTIALS.iter().any(|known| name == *known))
    }

    /// Whether a real path is the target of a link that stands for credentials in a Kimi's home.
    pub fn is_linked_credential(&self, path: &Path) -> bool {
        let names = self
            .homes()
            .into_iter()
            .flat_map(|home| KIMI_CREDENTIALS.map(|name| home.join(name)));
        names
            .filter(|name| name.is_symlink())
            .filter_map(|link| follow_links(&link))
            .any(|target| path.starts_with(target))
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
