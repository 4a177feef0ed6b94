//! `wireward approvals`: the terminal channel, for all of the user's running daemons.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;

use super::exit::Exit;
use super::screen::{
    BOLD, DIM, print_for_approval, print_json, print_offer, print_question, print_table, say,
};
use crate::approval::Request;
use crate::approval::preview::{Audience, details};
use crate::approval::terminal::PendingRequest;
use crate::config::Home;
use crate::text::one_line;
use crate::wire::approval::Lasting;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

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
        /// Hold the yes for the rest of the session
        #[arg(long = "for-session", conflicts_with = "always")]
        for_session: bool,
        /// Hold the yes for this project, until `wireward grants revoke`
        #[arg(long)]
        always: bool,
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
        Command::List { json } => list(&home, json)?,
        Command::Approve {
            id, always: true, ..
        } => approve(&find(&home, &id)?, Lasting::Always)?,
        Command::Approve {
            id,
            for_session: true,
            ..
        } => approve(&find(&home, &id)?, Lasting::Session)?,
        Command::Approve { id, .. } => approve(&find(&home, &id)?, Lasting::Once)?,
        Command::Reject { id, reason } => reject(&find(&home, &id)?, &reason)?,
        Command::Watch => watch(&home)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list(home: &Home, as_json: bool) -> io::Result<()> {
    let requests: Vec<_> = PendingRequest::list(home)
        .into_iter()
        .map(|pending| pending.request)
        .collect();
    if as_json {
        return print_json(&requests);
    }
    if requests.is_empty() {
        return say!("No approvals are waiting.");
    }
    let row = |request: Request| {
        let input = request
            .limit
            .clone()
            .unwrap_or_else(|| request.call().summary());
        [
            request.id,
            request.session_id,
            request.tool,
            request.cwd,
            input,
        ]
    };
    print_table(
        ["ID", "SESSION", "TOOL", "FOLDER", "INPUT"],
        requests.into_iter().map(row),
    )
}

fn find(home: &Home, id: &str) -> anyhow::Result<PendingRequest> {
    let mut matching = PendingRequest::list(home);
    matching.retain(|pending| !id.is_empty() && pending.request.id.starts_with(id));
    match matching.pop() {
        None => bail!(
            "no open request has the id {id:?}; it may have been answered, cancelled or timed out"
        ),
        Some(pending) if matching.is_empty() => Ok(pending),
        Some(_) => bail!("several requests start with {id:?}; give more of the id"),
    }
}

fn approve(pending: &PendingRequest, lasting: Lasting) -> io::Result<()> {
    if !pending.request.offer.has(lasting) {
        return Err(io::Error::other(
            "that answer is not offered for this request, so it is still open; approve it once",
        ));
    }
    pending.approve(lasting)?;
    say!("Approved {}", one_line(&pending.request.id))
}

fn reject(pending: &PendingRequest, reason: &str) -> io::Result<()> {
    pending.reject(reason)?;
    say!("Rejected {}", one_line(&pending.request.id))
}

fn watch(home: &Home) -> io::Result<()> {
    if io::stdin().is_terminal() {
        say!("{DIM}Waiting for approvals. Ctrl-C leaves.{DIM:#}")?;
    }
    let mut shown_ids = HashSet::new();
    loop {
        let is_new = |pending: &PendingRequest| !shown_ids.contains(&pending.request.id);
        let Some(pending) = PendingRequest::list(home).into_iter().find(is_new) else {
            std::thread::sleep(POLL_INTERVAL);
            continue;
        };
        shown_ids.insert(pending.request.id.clone());
        show(&pending.request)?;
        let Some(typed) = io::stdin().lines().next().transpose()? else {
            return say!("");
        };
        let answered = match typed.trim().to_lowercase().as_str() {
            "" | "s" | "skip" => continue,
            "y" | "yes" => approve(&pending, Lasting::Once),
            "e" | "session" => approve(&pending, Lasting::Session),
            "a" | "always" => approve(&pending, Lasting::Always),
            "n" | "no" => reject(&pending, ""),
            _ => reject(&pending, typed.trim()),
        };
        if let Err(error) = answered {
            say!("Not answered: {error}")?;
            shown_ids.remove(&pending.request.id);
        }
    }
}

fn show(request: &Request) -> io::Result<()> {
    let tool = one_line(&request.tool);
    let work_dir = one_line(&request.work_dir);
    let session = one_line(&request.session_id);
    let reason = one_line(&request.reason);
    say!("\n{BOLD}{tool}{BOLD:#} {DIM}in {work_dir}, session {session}{DIM:#} {reason}")?;
    print_for_approval(&details(request, Audience::ThisMachine))?;
    let lasting = print_offer(&request.offer, "s[e]ssion")?;
    print_question(&format!(
        "Approve? [y]es, [n]o, {lasting}[s]kip, or say what to do instead:"
    ))
}
