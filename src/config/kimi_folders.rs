//! Where the two Kimis keep their files, and which of those hold credentials.

use std::path::{Path, PathBuf};

use super::home::{Home, folder_from_env};
use crate::os::files::{entries, read_json};
use crate::os::paths::{follow_links, user_home};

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
