//! From a config to its sandbox.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::call::PathContext;
use crate::config::{Config, Home, SandboxMode};
use crate::engine::{EngineTraits, KimiFlags};
use crate::policy::Workspace;
use crate::sandbox::{Limits, Sandbox};

/// `work_dir` must be canonical.
pub(crate) fn limits_of(
    config: &Config,
    home: &Home,
    work_dir: &Path,
    flags: &KimiFlags,
    executable: &Path,
) -> Limits {
    let added_folders: Vec<PathBuf> = flags
        .add_dir
        .iter()
        .filter_map(|folder| folder.canonicalize().ok())
        .collect();
    let paths = PathContext {
        style: EngineTraits::UNKNOWN.path_style,
        work_dir: work_dir.to_owned(),
    };
    let workspace = Workspace {
        root: config.root.clone(),
        added_folders,
        paths,
    };
    Limits::new(config, home, workspace, executable)
        .with_credential_files(flags.config_file.iter().chain(&flags.mcp_config_file))
}

/// Returns `None` if the mode is `off`. If a sandbox is required and cannot be had, the config becomes unusable.
pub(crate) fn sandbox_of(
    config: &mut Config,
    home: &Home,
    work_dir: &Path,
    flags: &KimiFlags,
    executable: &Path,
) -> Option<Arc<Sandbox>> {
    if config.sandbox.mode == SandboxMode::Off {
        return None;
    }
    let sandbox = Sandbox::new(limits_of(config, home, work_dir, flags, executable));
    if sandbox.is_required()
        && let Err(error) = sandbox.confinement()
    {
        config.unusable.get_or_insert(sandbox.explain(error));
    }
    Some(sandbox)
}
