//! `wireward run`: one turn in a terminal, as a client of a daemon of its own.

mod prompter;
mod view;

use std::io::{self, IsTerminal};
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::Context;
use prompter::Prompter;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use view::View;

use super::args::{Common, SessionArgs};
use super::exit::{Exit, USAGE_EXIT_CODE};
use super::runtime::block_on;
use crate::client::{
    ChildTransport, Client, ClientError, Event, InitializeParams, Message, Peer, PromptResult,
    RpcError, Status,
};
use crate::config::{Config, Home};

const SPINNER_TICK: Duration = Duration::from_millis(100);

/// Run one turn and show it as it happens
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wireward run 'Fix the failing test'
  wireward run --continue 'Now update the docs'
  wireward run --engine script '!ls'     no model: run a command through the guards

Exit codes: 0 finished, 1 error, 2 bad usage, 3 prompt blocked, 4 out of steps, 130 cancelled")]
pub(super) struct Args {
    /// What to ask; `-` reads it from stdin
    prompt: String,
    /// Print each event, and then the result, as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    session: SessionArgs,
}

pub(super) fn run(args: &Args, before_subcommand: &SessionArgs, common: &Common) -> Exit {
    let prompt = if args.prompt == "-" {
        io::read_to_string(io::stdin()).context("cannot read the prompt")?
    } else {
        args.prompt.clone()
    };
    let config = Config::load(
        &Home::from_env()?,
        &common.work_dir()?,
        common.trusts_project(),
    );
    let mut view = View::new(args.json, config.approvals.channel.unwrap_or_default());
    let mut daemon = common.daemon_command()?;
    daemon.args(before_subcommand.to_args());
    daemon.args(args.session.to_args());
    let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal() && !args.json;

    block_on(async {
        let mut client = Client::new(ChildTransport::spawn(daemon)?);
        let ended = run_turn(&mut client, &prompt, &mut view, has_terminal).await;
        view.pause()?;
        let daemon_status = client.close_with_status().await?;
        if let Err(error) = &ended
            && let Some(code) = code_if_daemon_has_explained(error, daemon_status, args.json)
        {
            return Ok(code);
        }
        Ok(view.conclude(ended)?)
    })
}

/// A daemon that fails says why on stderr, so that need not be said again.
fn code_if_daemon_has_explained(
    error: &ClientError,
    daemon_status: ExitStatus,
    as_json: bool,
) -> Option<ExitCode> {
    if daemon_status.success() {
        return None;
    }
    let has_gone = matches!(error, ClientError::Closed | ClientError::Io(_));
    if has_gone && daemon_status.code() == Some(USAGE_EXIT_CODE.into()) {
        return Some(USAGE_EXIT_CODE.into());
    }
    if has_gone || (error.code() == Some(RpcError::INTERNAL) && !as_json) {
        return Some(ExitCode::FAILURE);
    }
    None
}

async fn run_turn(
    client: &mut Client<ChildTransport>,
    prompt: &str,
    view: &mut View,
    has_terminal: bool,
) -> Result<Status, ClientError> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut prompter = Prompter::new(has_terminal);
    let handshake_id = client
        .start("initialize", initialize_params(has_terminal))
        .await?;
    let mut prompt_id = None;
    let mut is_cancelling = false;
    loop {
        let stop_signal =
            futures_util::future::select(Box::pin(interrupt.recv()), Box::pin(terminate.recv()));
        tokio::select! {
            _ = stop_signal => {
                // Before the turn there is nothing to cancel, and a second Ctrl-C does not want to wait.
                if prompt_id.is_none() || is_cancelling {
                    client.terminate();
                    return Ok(Status::Cancelled);
                }
                is_cancelling = true;
                prompter.clear()?;
                client.start("cancel", json!({})).await?;
            }
            message = client.next_message() => match message? {
                Message::Event(event) => {
                    if let Event::ApprovalResponse { request_id, .. } = &event {
                        prompter.withdraw(request_id)?;
                    }
                    view.show(&event)?;
                }
                Message::Request { id, request } => prompter.add(id, request),
                Message::Response { id, outcome } if id.as_ref() == Some(&handshake_id) => {
                    outcome?;
                    prompt_id = Some(client.start_prompt(prompt).await?);
                }
                Message::Response { id, outcome } if id == prompt_id => return status_of(outcome?),
                Message::Response { .. } => {}
            },
            () = prompter.read_answer(), if prompter.is_waiting() => {}
            () = tokio::time::sleep(SPINNER_TICK), if !prompter.is_waiting() => view.spin(),
        }
        if prompter.has_work() {
            view.pause()?;
            for answer in prompter.work()? {
                client.respond(&answer.request_id, answer.result).await?;
            }
        }
    }
}

fn initialize_params(has_terminal: bool) -> InitializeParams {
    let mut params = InitializeParams {
        client: Some(Peer::new("wireward run", env!("CARGO_PKG_VERSION"))),
        ..InitializeParams::default()
    };
    params.capabilities.supports_question = has_terminal;
    params.capabilities.supports_plan_mode = has_terminal;
    params
}

fn status_of(result: serde_json::Value) -> Result<Status, ClientError> {
    match serde_json::from_value::<PromptResult>(result) {
        Ok(result) => Ok(result.status),
        Err(error) => Err(ClientError::Malformed(error.to_string())),
    }
}
