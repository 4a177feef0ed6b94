//! `wireward approvals`: the terminal channel, for all of the user's running daemons.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;

use super::Exit;
use super::screen::{BOLD, DIM, pose, print_for_approval, print_json, print_table, say};
use crate::approval::preview::{Audience, details};
use crate::approval::terminal::Pending;
use crate::config::Home;
use crate::text::one_line;
use crate::wire::tool::Call;

/// Answer approvals from another terminal or a script
#[derive(clap::Subcommand)]
#[command(
    after_help = r#"These see the requests of daemons whose config has `channel = "terminal"` under [approvals]."#
)]
pub(super) enum Command {
    /// List the requests that wait
    #[command(after_help = "Example:\n  wireward approvals list --json")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Let a call run
    #[command(after_help = "Example:\n  wireward approvals approve 3f2a")]
    Approve {
        /// The request's id, or a start of it that is unique
        id: String,
    },
    /// Stop a call
    #[command(
        after_help = "Example:\n  wireward approvals reject 3f2a --reason 'Use the Makefile'"
    )]
    Reject {
        /// The request's id, or a start of it that is unique
        id: String,
        /// What to tell the model; with no reason it is told to stop
        #[arg(
            long,
            value_name = "TEXT",
            default_value = "",
            hide_default_value = true
        )]
        reason: String,
    },
    /// Show each request as it comes, and ask
    #[command(after_help = "Example:\n  wireward approvals watch")]
    Watch,
}

pub(super) fn run(command: Command) -> Exit {
    let home = Home::from_env()?;
    match command {
        Command::List { json } => list(&Pending::all(&home), json)?,
        Command::Approve { id } => answer(&find(&home, &id)?, true, "")?,
        Command::Reject { id, reason } => answer(&find(&home, &id)?, false, &reason)?,
        Command::Watch => watch(&home)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list(pending: &[Pending], json: bool) -> io::Result<()> {
    let requests = pending.iter().map(|pending| &pending.request);
    if json {
        return print_json(&requests.collect::<Vec<_>>());
    } else if pending.is_empty() {
        return say!("No approvals are waiting.");
    }
    let summary = |request: &crate::approval::Request| {
        Call {
            id: String::new(),
            tool: request.tool.clone(),
            input: request.input.clone(),
        }
        .summary()
    };
    print_table(
        ["ID", "SESSION", "TOOL", "INPUT"],
        requests.map(|request| {
            [
                request.id.clone(),
                request.session_id.clone(),
                request.tool.clone(),
                summary(request),
            ]
        }),
    )
}

fn find(home: &Home, id: &str) -> anyhow::Result<Pending> {
    let mut matching = Pending::all(home)
        .into_iter()
        .filter(|pending| !id.is_empty() && pending.request.id.starts_with(id));
    match (matching.next(), matching.next()) {
        (Some(pending), None) => Ok(pending),
        (None, _) => bail!(
            "no open request has the id {id:?}; it may have been answered, cancelled or timed out"
        ),
        _ => bail!("several requests start with {id:?}; give more of the id"),
    }
}

fn answer(pending: &Pending, approve: bool, reason: &str) -> io::Result<()> {
    pending.answer(approve, reason)?;
    say!(
        "{} {}",
        if approve { "Approved" } else { "Rejected" },
        one_line(&pending.request.id)
    )
}

fn watch(home: &Home) -> io::Result<()> {
    if io::stdin().is_terminal() {
        say!("{DIM}Waiting for approvals. Ctrl-C leaves.{DIM:#}")?;
    }
    let mut seen = HashSet::new();
    loop {
        let Some(pending) = Pending::all(home)
            .into_iter()
            .find(|pending| seen.insert(pending.request.id.clone()))
        else {
            std::thread::sleep(Duration::from_millis(200));
            continue;
        };
        let request = &pending.request;
        say!(
            "\n{BOLD}{}{BOLD:#} {DIM}in {}, session {}{DIM:#} {}",
            one_line(&request.tool),
            one_line(&request.work_dir),
            one_line(&request.session_id),
            one_line(&request.reason)
        )?;
        print_for_approval(&details(request, Audience::ThisMachine))?;
        pose("Approve? [y]es, [n]o, [s]kip, or say what to do instead:")?;
        let Some(typed) = io::stdin().lines().next().transpose()? else {
            return say!("");
        };
        let answered = match typed.trim().to_lowercase().as_str() {
            "" | "s" | "skip" => continue,
            "y" | "yes" => answer(&pending, true, ""),
            "n" | "no" => answer(&pending, false, ""),
            _ => answer(&pending, false, typed.trim()),
        };
        answered.or_else(|error| say!("Not answered: {error}"))?;
    }
}
