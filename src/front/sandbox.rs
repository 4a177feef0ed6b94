//! From a config to its sandbox.

use std::path::Path;
use std::sync::Arc;

use crate::config::{Config, Home, SandboxMode};
use crate::engine::KimiFlags;
use crate::policy::Workspace;
use crate::sandbox::{Limits, Sandbox};

pub(crate) fn limits_of(
    config: &Config,
    home: &Home,
    flags: &KimiFlags,
    executable: &Path,
) -> Limits {
    let workspace = Workspace {
        added_folders: flags.added_folders(),
        ..Workspace::at(&config.root)
    };
    Limits::new(config, home, workspace, executable)
        .with_credential_files(flags.config_file.iter().chain(&flags.mcp_config_file))
}

/// Returns `None` if the mode is `off`. If a sandbox is required and cannot be had, the config becomes unusable.
pub(crate) fn sandbox_of(
    config: &mut Config,
    home: &Home,
    flags: &KimiFlags,
    executable: &Path,
) -> Option<Arc<Sandbox>> {
    if config.sandbox.mode == SandboxMode::Off {
        return None;
    }
    let sandbox = Sandbox::new(limits_of(config, home, flags, executable));
    if sandbox.is_required()
        && let Err(error) = sandbox.confinement()
    {
        config.unusable.get_or_insert(sandbox.explain(error));
    }
    Some(sandbox)
}
