//! `wireward trust`: consent to run a project's hooks and plugins as they are now.

use std::process::ExitCode;

use anyhow::{Context, bail};

use super::Exit;
use super::args::Common;
use super::screen::{brief, print_json, say};
use crate::config::project::Project;
use crate::config::{Home, broken_config_reason, trust};
use crate::hooks::lint::Lint;

use crate::text::one_line;

/// Let this project's config, hooks and plugins run, for as long as they stay as they are
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wireward trust\n  wireward trust --revoke")]
pub(super) struct Args {
    /// Withdraw the trust
    #[arg(long)]
    revoke: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args, common: &Common) -> Exit {
    let home = Home::from_env()?;
    let project = Project::discover(&common.work_dir()?, Some(&home));
    if let Some(diagnostic) = broken_config_reason(&project.faults).filter(|_| !args.revoke) {
        bail!(diagnostic);
    }
    let is_trusted = !args.revoke && !project.manifest.is_empty();
    let stored = if is_trusted {
        trust::grant(&home, &project.root, &project.manifest)
    } else {
        trust::revoke(&home, &project.root)
    };
    stored
        .with_context(|| format!("cannot write the trust store in {}", home.trust().display()))?;
    let mut lint = Lint::default();
    if !args.revoke {
        lint.layer(&project.config, &project.root);
    }
    lint.errors
        .iter()
        .chain(&lint.warnings)
        .for_each(|fault| tracing::warn!("{}", one_line(&fault.to_string())));
    let root = one_line(&project.root.to_string_lossy());
    if args.json {
        print_json(&serde_json::json!({
            "project": project.root.to_string_lossy(), "trusted": is_trusted, "files": project.manifest,
        }))?;
    } else if is_trusted {
        say!("Trusted {root}")?;
        for hook in project.config.hooks.iter().flatten() {
            say!("  on {} runs {}", hook.event, brief(&hook.command, 2000))?;
        }
        for (name, fingerprint) in &project.manifest {
            say!(
                "  pinned {}{}",
                one_line(&name.to_string_lossy()),
                if fingerprint.is_some() {
                    ""
                } else {
                    " (as missing)"
                }
            )?;
        }
    } else if args.revoke {
        say!("{root} is no longer trusted.")?;
    } else {
        say!("Nothing is configured in {root}, so it needs no trust.")?;
    }
    Ok(ExitCode::SUCCESS)
}
