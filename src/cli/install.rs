//! `wireward install` and `wireward uninstall`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::Exit;
use super::args::Common;
use super::screen::say;
use crate::config::home::{kimi_cli_home, kimi_code_home};
use crate::config::{Home, install};
use crate::engine::kimi_code::relay::HOOK_TIMEOUT_SECONDS;
use crate::engine::{Engine, EngineKind};
use crate::os::files::{is_absent, replace_private};
use crate::text::one_line;
use crate::wire::hook::{EVENTS, KIMI_CLI_EVENTS};

/// Acts on the Kimi that `--engine` names, or else on each one that is on this machine.
pub(super) fn run(is_install: bool, common: &Common) -> Exit {
    let found = match common.engine {
        EngineKind::Auto => Some(Engine::choose(
            common.engine,
            common.engine_cmd(),
            None,
            &Home::from_env()?,
        )?),
        _ => None,
    };
    let kimis = [
        (
            EngineKind::KimiCode,
            matches!(found, Some(Engine::KimiCode(_))),
            kimi_code_home(),
            &EVENTS[..],
        ),
        (
            EngineKind::KimiCli,
            matches!(found, Some(Engine::KimiCli(_))),
            kimi_cli_home(),
            KIMI_CLI_EVENTS,
        ),
    ];
    let chosen: Vec<_> = kimis
        .into_iter()
        .filter(|(kind, is_found, home, _)| {
            common.engine == *kind || *is_found || (found.is_some() && home.is_dir())
        })
        .collect();
    ensure!(
        !chosen.is_empty() || !is_install,
        "no Kimi was found; name one with --engine kimi-code or --engine kimi-cli"
    );
    for (_, _, home, events) in chosen {
        let path = home.join("config.toml");
        let what = match (
            edit(&path, is_install.then_some(events))
                .with_context(|| format!("{} was left as it is", path.display()))?,
            is_install,
        ) {
            (true, true) => "Installed in",
            (false, true) => "Already installed in",
            (true, false) => "Removed from",
            (false, false) => "Was not installed in",
        };
        say!("{what} {}", one_line(&path.to_string_lossy()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Registers the hook for `events`, or with none removes it. Returns whether the file changed.
fn edit(path: &Path, events: Option<&[&str]>) -> anyhow::Result<bool> {
    // Through a link, so that a config kept with the user's dotfiles stays there.
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let before = std::fs::read_to_string(&path).or_else(|error| {
        if is_absent(&error) {
            Ok(String::new())
        } else {
            Err(error)
        }
    })?;
    let after = match events {
        Some(events) => install::with_hooks(
            &before,
            &std::env::current_exe()?,
            events,
            HOOK_TIMEOUT_SECONDS,
        )?,
        None => install::without_hooks(&before)?,
    };
    if after == before {
        return Ok(false);
    }
    let permissions = path.metadata().map(|file| file.permissions());
    if after.is_empty() {
        std::fs::remove_file(&path)?;
    } else {
        replace_private(&path, after)?;
        permissions.map_or(Ok(()), |permissions| {
            std::fs::set_permissions(&path, permissions)
        })?;
    }
    Ok(true)
}
