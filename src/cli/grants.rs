//! `wireward grants`: what has been approved for always in this project.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use serde::Serialize;

use super::args::Common;
use super::exit::Exit;
use super::screen::{print_json, print_table, say};
use crate::config::project::Project;
use crate::config::{Grant, GrantFolder, Home};
use crate::os::files::read_json;
use crate::text::one_line;

/// List or revoke what you have approved for always in this project and its worktrees
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  wireward grants\n  wireward grants revoke 3f2a\n  wireward grants revoke --all"
)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Take a grant back, also from the next command of a running session
    #[command(after_help = "Example:\n  wireward grants revoke 3f2a")]
    Revoke {
        /// The grant's id, or a start of it that is unique
        #[arg(required_unless_present = "all")]
        id: Option<String>,
        /// Every grant of this project
        #[arg(long, conflicts_with = "id")]
        all: bool,
    },
}

#[derive(Serialize)]
struct Row {
    id: String,
    description: String,
    /// This is `None` if the file cannot be read.
    grant: Option<Grant>,
    #[serde(skip)]
    file: PathBuf,
}

impl Row {
    fn read(file: PathBuf) -> Self {
        let grant = read_json::<Grant>(&file);
        let description = match &grant {
            Ok(grant) => grant.as_ref().map(Grant::to_string).unwrap_or_default(),
            Err(error) => format!("do nothing by this grant, whose file cannot be read: {error}"),
        };
        Self {
            id: file
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            description,
            grant: grant.ok().flatten(),
            file,
        }
    }
}

pub(super) fn run(args: &Args, common: &Common) -> Exit {
    let home = Home::from_env()?;
    let project = Project::discover(&common.work_dir()?, Some(&home));
    let mut rows = Vec::from_iter(
        GrantFolder::of_project(&home, &project.root)
            .files()
            .map(Row::read),
    );
    rows.sort_by(|one, other| one.grant.cmp(&other.grant));
    match &args.command {
        Some(Command::Revoke { id, .. }) => revoke(rows, id.as_deref())?,
        None if args.json => print_json(&rows)?,
        None if rows.is_empty() => say!(
            "Nothing is granted in {}.",
            one_line(&project.root.to_string_lossy())
        )?,
        None => print_table(
            ["ID", "THE AGENT MAY"],
            rows.into_iter().map(|row| [row.id, row.description]),
        )?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Without an id, this revokes them all.
fn revoke(mut rows: Vec<Row>, id: Option<&str>) -> anyhow::Result<()> {
    if let Some(id) = id {
        rows.retain(|row| !id.is_empty() && row.id.starts_with(id));
        match rows.len() {
            0 => bail!("no grant of this project has the id {id:?}; `wireward grants` lists them"),
            1 => {}
            _ => bail!("several grants start with {id:?}; give more of the id"),
        }
    }
    for row in rows {
        std::fs::remove_file(&row.file)
            .with_context(|| format!("cannot remove {}", row.file.display()))?;
        say!("The agent may no longer {}", one_line(&row.description))?;
    }
    Ok(())
}
