//! `wireward log`: reading, summing up and pruning run logs.

mod diff;
mod export;
mod list;
mod prune;
mod report;
mod search;
mod show;
mod stats;

use std::process::ExitCode;

use super::args::Common;
use super::exit::Exit;
use crate::config::Home;

/// Read the run logs
#[derive(clap::Subcommand)]
#[command(
    after_help = "SESSION is an id or the start of one. It defaults to the latest, of this folder if it has any."
)]
pub(super) enum Command {
    List(list::Args),
    Show(show::Args),
    Diff(diff::Args),
    Search(search::Args),
    Stats(stats::Args),
    Export(export::Args),
    Report(report::Args),
    Prune(prune::Args),
}

pub(super) fn run(command: Command, common: &Common) -> Exit {
    let home = Home::from_env()?;
    match command {
        Command::List(args) => list::run(&args, &home, common)?,
        Command::Show(args) => show::run(&args, &home, common)?,
        Command::Diff(args) => diff::run(&args, &home, common)?,
        Command::Search(args) => search::run(&args, &home, common)?,
        Command::Export(args) => export::run(&args, &home, common)?,
        Command::Stats(args) => stats::run(&args, &home, common)?,
        Command::Report(args) => report::run(&args, &home, common)?,
        Command::Prune(args) => prune::run(&args, &home, common)?,
    }
    Ok(ExitCode::SUCCESS)
}
