//! `wireward install` and `wireward uninstall`.
//!
//! They act on the Kimi that `--engine` names, or else on each one that is on this machine.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::args::Common;
use super::exit::Exit;
use super::screen::say;
use crate::config::Home;
use crate::config::install::{InstallError, with_hooks, without_hooks};
use crate::engine::{HOOK_TIMEOUT_SECONDS, KimiInstallation};
use crate::os::files::{is_absent, replace_private};
use crate::os::paths::canonical_or_same;
use crate::text::one_line;

pub(super) fn install(common: &Common) -> Exit {
    let kimis = chosen_kimis(common)?;
    ensure!(
        !kimis.is_empty(),
        "no Kimi was found; name one with --engine kimi-code or --engine kimi-cli"
    );
    let executable = std::env::current_exe()?;
    for kimi in kimis {
        let path = kimi.config_file();
        let has_changed = edit(&path, |text| {
            with_hooks(text, &executable, kimi.events, HOOK_TIMEOUT_SECONDS)
        })?;
        let done = if has_changed {
            "Installed in"
        } else {
            "Already installed in"
        };
        say!("{done} {}", one_line(&path.to_string_lossy()))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn uninstall(common: &Common) -> Exit {
    for kimi in chosen_kimis(common)? {
        let path = kimi.config_file();
        let has_changed = edit(&path, without_hooks)?;
        let done = if has_changed {
            "Removed from"
        } else {
            "Was not installed in"
        };
        say!("{done} {}", one_line(&path.to_string_lossy()))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn chosen_kimis(common: &Common) -> anyhow::Result<Vec<KimiInstallation>> {
    let (kind, command) = (common.engine, common.engine_cmd());
    Ok(KimiInstallation::chosen(kind, command, &Home::from_env()?)?)
}

/// Returns whether the file has changed.
fn edit(
    path: &Path,
    change: impl FnOnce(&str) -> Result<String, InstallError>,
) -> anyhow::Result<bool> {
    // A link is followed, so that a config that is kept with the user's dotfiles stays there.
    edit_real_file(&canonical_or_same(path), change)
        .with_context(|| format!("{} was left as it is", path.display()))
}

fn edit_real_file(
    path: &Path,
    change: impl FnOnce(&str) -> Result<String, InstallError>,
) -> anyhow::Result<bool> {
    let before = match std::fs::read_to_string(path) {
        Err(error) if is_absent(&error) => String::new(),
        read => read?,
    };
    let after = change(&before)?;
    if after == before {
        return Ok(false);
    }
    if after.is_empty() {
        std::fs::remove_file(path)?;
        return Ok(true);
    }
    let old_file = path.metadata();
    replace_private(path, after)?;
    if let Ok(old_file) = old_file {
        std::fs::set_permissions(path, old_file.permissions())?;
    }
    Ok(true)
}
