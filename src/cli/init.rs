//! `wireward init`: the example config and the default hooks, from inside the binary.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::Exit;
use super::args::Common;
use super::screen::{print_json, say};
use crate::config::project::{CONFIG_FILE, Project, is_user_folder};
use crate::config::{Home, trust};
use crate::text::one_line;

const FILES: [(&str, &str, u32); 4] = [
    (CONFIG_FILE, include_str!("../../config/config.toml"), 0o644),
    (
        ".kimi/hooks/safety-check.sh",
        include_str!("../../config/hooks/safety-check.sh"),
        0o755,
    ),
    (
        ".kimi/hooks/completion-check.sh",
        include_str!("../../config/hooks/completion-check.sh"),
        0o755,
    ),
    (
        ".kimi/hooks/notify.sh",
        include_str!("../../config/hooks/notify.sh"),
        0o755,
    ),
];

/// Write an example config and the default hooks into .kimi/, and trust them
#[derive(clap::Args)]
#[command(
    after_help = "Nothing is overwritten, and nothing is trusted that init did not write.

Example:
  wireward init && wireward check"
)]
pub(super) struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args, common: &Common) -> Exit {
    let (home, root) = (Home::from_env()?, common.work_dir()?);
    ensure!(
        !is_user_folder(&root, Some(&home)),
        "{} is Kimi's own folder; run this in a project",
        root.join(".kimi").display()
    );
    let outer = Project::discover(&root, Some(&home));
    if outer.root != root && !outer.manifest.is_empty() {
        let outer = one_line(&outer.root.to_string_lossy());
        tracing::warn!(
            "this folder becomes a project of its own, so the guards of {outer} no longer apply in it"
        );
    }
    let (mut written, mut kept) = (Vec::new(), Vec::new());
    for (name, content, mode) in FILES {
        match create(&root.join(name), content, mode) {
            Err(error)
                if error.kind() == ErrorKind::AlreadyExists
                    && root.join(name).symlink_metadata().is_ok() =>
            {
                kept.push(name)
            }
            created => {
                created.with_context(|| format!("cannot write {}", root.join(name).display()))?;
                written.push(name);
            }
        }
    }
    // ConfigFiles that were here already are someone else's code, unless they are ours to the byte.
    let project = Project::discover(&root, Some(&home));
    let is_ours = |name: &Path| {
        FILES.iter().any(|(ours, content, _)| {
            name == Path::new(ours)
                && std::fs::read(root.join(name)).is_ok_and(|found| found == content.as_bytes())
        })
    };
    if project.faults.is_empty() && project.manifest.keys().all(|name| is_ours(name)) {
        trust::grant(&home, &root, &project.manifest).context("cannot write the trust store")?;
    }
    let is_trusted = crate::config::Config::load(&home, &root, false)
        .unusable
        .is_none();
    if args.json {
        print_json(&serde_json::json!({"written": written, "kept": kept, "trusted": is_trusted}))?;
        return Ok(ExitCode::SUCCESS);
    }
    written.iter().try_for_each(|name| say!("wrote {name}"))?;
    kept.iter().try_for_each(|name| say!("kept  {name}"))?;
    match is_trusted {
        true => say!("The project is trusted. After an edit, run `wireward trust` again.")?,
        false => say!(
            "Not trusted, as some files were here already. Review them, then run `wireward trust`."
        )?,
    }
    Ok(ExitCode::SUCCESS)
}

fn create(path: &Path, content: &str, mode: u32) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    std::fs::File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(path)?
        .write_all(content.as_bytes())
}
