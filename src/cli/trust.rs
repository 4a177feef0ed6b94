//! `wireward trust`: consent to run a project's hooks and plugins as they are now.

use std::borrow::Cow;
use std::io;
use std::process::ExitCode;

use anyhow::{Context, bail};
use serde::Serialize;

use super::args::Common;
use super::exit::Exit;
use super::screen::{BOLD, YELLOW, brief, is_confirmed, print_json, say};
use crate::config::pinned::Manifest;
use crate::config::project::Project;
use crate::config::trust::Change;
use crate::config::{ConfigFiles, Home, broken_config_reason, loosening, trust};
use crate::hooks::lint::Lint;
use crate::text::{one_line, visible};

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

#[derive(Serialize)]
struct TrustResult<'a> {
    project: Cow<'a, str>,
    trusted: bool,
    files: &'a Manifest,
    changes: Vec<&'a str>,
    loosens: Vec<String>,
}

pub(super) fn run(args: &Args, common: &Common) -> Exit {
    let home = Home::from_env()?;
    let project = Project::discover(&common.work_dir()?, Some(&home));
    if !args.revoke
        && let Some(reason) = broken_config_reason(&project.faults)
    {
        bail!(reason);
    }
    let is_trusted = !args.revoke && !project.manifest.is_empty();
    let changes = if is_trusted {
        trust::changes(&home, &project)
    } else {
        Vec::new()
    };
    let stored = if is_trusted {
        trust::grant(&home, &project)
    } else if args.revoke {
        trust::revoke(&home, &project.policy_root)
    } else {
        trust::forget(&home, &project.policy_root)
    };
    stored
        .with_context(|| format!("cannot write the trust store in {}", home.trust().display()))?;
    if !args.revoke {
        warn_of_faults(&project);
    }

    let root = one_line(&project.policy_root.to_string_lossy());
    if args.json {
        print_json(&TrustResult {
            project: project.root.to_string_lossy(),
            trusted: is_trusted,
            files: &project.manifest,
            loosens: loosening::list(&project.config),
            changes: changes
                .iter()
                .map(|change| change.description.as_str())
                .collect(),
        })?;
    } else if is_trusted {
        say!("Trusted {root}")?;
        print_what_is_trusted(&project)?;
        print_changes(&changes)?;
        print_loosenings(&project)?;
    } else if args.revoke {
        say!("{root} is no longer trusted.")?;
    } else {
        say!("Nothing is configured in {root}, so it needs no trust.")?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Shows a policy that is new or has changed, and asks the person at the terminal whether to trust it.
pub(super) fn offer_to_trust(home: &Home, common: &Common) -> anyhow::Result<()> {
    let files = ConfigFiles::read(home, &common.work_dir()?, common.trusts_project());
    if files.untrusted.is_none() || !files.faults.is_empty() {
        return Ok(());
    }
    let project = &files.project;
    say!(
        "{BOLD}The policy of {} is new or has changed.{BOLD:#}",
        one_line(&project.policy_root.to_string_lossy())
    )?;
    print_what_is_trusted(project)?;
    print_changes(&trust::changes(home, project))?;
    print_loosenings(project)?;
    // What is pinned is what was read above, so a file that has changed meanwhile stays untrusted.
    if is_confirmed("Trust it?")? {
        trust::grant(home, project).context("cannot write the trust store")?;
    }
    Ok(())
}

fn print_loosenings(project: &Project) -> io::Result<()> {
    let loosenings = loosening::list(&project.config);
    if !loosenings.is_empty() {
        say!("\n{YELLOW}This project lets more happen unasked. It{YELLOW:#}")?;
    }
    loosenings
        .iter()
        .try_for_each(|loosening| say!("  {}", brief(loosening, 2000)))
}

fn warn_of_faults(project: &Project) {
    let mut lint = Lint::default();
    lint.check_file(&project.config, &project.root);
    for fault in lint.errors.iter().chain(&lint.warnings) {
        tracing::warn!("{}", one_line(&fault.to_string()));
    }
}

fn print_what_is_trusted(project: &Project) -> io::Result<()> {
    for hook in project.config.hooks() {
        say!("  on {} runs {}", hook.event, brief(&hook.command, 2000))?;
    }
    for line in project.config.checks.iter().flatten() {
        say!("  verifies a run with {}", brief(line, 2000))?;
    }
    for (name, fingerprint) in &project.manifest {
        let remark = if fingerprint.is_some() {
            ""
        } else {
            " (as missing)"
        };
        say!("  pinned {}{remark}", one_line(&name.to_string_lossy()))?;
    }
    Ok(())
}

fn print_changes(changes: &[Change]) -> io::Result<()> {
    for change in changes {
        say!("\n{}", one_line(&change.description))?;
        for line in change.diff.iter().flat_map(|diff| diff.lines()) {
            say!("  {}", visible(line))?;
        }
    }
    Ok(())
}
