//! What a checkpoint leaves out on purpose: secrets, wireward's own files, and what tools rebuild.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::checkpoint::tree::Id;
use crate::config::Home;
use crate::config::kimi_folders::MCP_CONFIG_PLACEHOLDER;
use crate::config::repository::COMMON_DIR_PLACEHOLDER;
use crate::os::files::first_bytes;
use crate::os::paths::canonical_or_same;
use crate::policy::{Policy, Protection, Workspace};

/// `build` and `dist` are not among these, because people keep work of their own in them too.
const REBUILT_FOLDERS: [&str; 24] = [
    ".angular",
    ".dart_tool",
    ".gradle",
    ".mypy_cache",
    ".next",
    ".nox",
    ".nuxt",
    ".parcel-cache",
    ".pnpm-store",
    ".pytest_cache",
    ".ruff_cache",
    ".stack-work",
    ".svelte-kit",
    ".tox",
    ".turbo",
    ".venv",
    ".zig-cache",
    "Pods",
    "__pycache__",
    "_build",
    "bower_components",
    "dist-newstyle",
    "node_modules",
    "target",
];
/// A folder with one of these in it is a cache, or a Python environment.
const MARKS_OF_REBUILT_FOLDERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
/// The sandbox creates these files to guard their names. A crash leaves them behind.
const PLACEHOLDERS: [(&str, &str); 2] = [
    (".mcp.json", MCP_CONFIG_PLACEHOLDER),
    ("commondir", COMMON_DIR_PLACEHOLDER),
];

pub(in crate::checkpoint) fn is_made_by_tool(folder: &Path) -> bool {
    REBUILT_FOLDERS.iter().any(|name| folder.ends_with(name))
        || MARKS_OF_REBUILT_FOLDERS
            .iter()
            .any(|mark| folder.join(mark).is_file())
}

pub(super) fn is_placeholder(folder: &Path, name: &OsStr, size: u64) -> bool {
    PLACEHOLDERS.iter().any(|(known, text)| {
        size == text.len() as u64
            && name == *known
            && first_bytes(&folder.join(name)) == text.as_bytes()
    })
}

pub(in crate::checkpoint) struct Exclusions {
    policy: Arc<Policy>,
    workspace: Workspace,
    state_folder: PathBuf,
    /// This is `None` if the policy protects no file.
    pub fingerprint: Option<Id>,
}

impl Exclusions {
    pub fn new(root: &Path, policy: Arc<Policy>, home: &Home) -> Self {
        Self {
            fingerprint: policy
                .describe_protection()
                .map(|text| Id::of(text.as_bytes())),
            policy,
            workspace: Workspace::at(root),
            state_folder: home.state_dir().to_owned(),
        }
    }

    pub fn denies(&self, file: &Path) -> bool {
        self.fingerprint.is_some()
            && self.policy.protection(file, false, &self.workspace) == Protection::ReadDenied
    }

    /// The folder may not exist until the first checkpoint, so its real path is not kept.
    pub fn state_folder(&self) -> PathBuf {
        canonical_or_same(&self.state_folder)
    }
}
