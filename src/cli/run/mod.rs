//! `wireward run`: one turn in a terminal, as a client of a daemon of its own.

mod asking;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use asking::Asking;
use indicatif::ProgressBar;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::args::{Common, SessionArgs};
use super::screen::Transcript;
use super::{Exit, block_on};
use crate::client::{
    ChildTransport, Client, ClientError, Event, InitializeParams, Message, Peer, PromptResult,
    RpcError, Status,
};
use crate::config::schema::ChannelKind;
use crate::config::{Config, Home};
use crate::runlog::story::{Item, Story};
use crate::wire::hook::USER_PROMPT_SUBMIT;

const BLOCKED: u8 = 3;
const OUT_OF_STEPS: u8 = 4;
const CANCELLED: u8 = 130;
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
    let channel = Config::load(
        &Home::from_env()?,
        &common.work_dir()?,
        common.trusts_project(),
    )
    .approvals
    .channel;
    let waiting = match channel.unwrap_or_default() {
        ChannelKind::Client => "waiting",
        ChannelKind::Terminal => "waiting; answer any approval with `wireward approvals watch`",
        ChannelKind::Discord => "waiting; approvals go to Discord",
    };
    let mut daemon = common.daemon()?;
    daemon
        .args(before_subcommand.to_args())
        .args(args.session.to_args());
    block_on(async {
        let mut client = Client::new(ChildTransport::spawn(daemon)?);
        let mut view = View {
            json: args.json,
            transcript: Transcript::new(),
            story: Story::default(),
            spinner: None,
            waiting,
            was_blocked: false,
        };
        let ended = converse(&mut client, &prompt, &mut view).await;
        view.pause()?;
        let daemon_status = client.close_with_status().await?;
        match ended {
            // The daemon has said why on stderr.
            Err(ClientError::Closed | ClientError::Io(_)) if !daemon_status.success() => {
                Ok(ExitCode::from(if daemon_status.code() == Some(2) {
                    2
                } else {
                    1
                }))
            }
            Err(error)
                if error.code() == Some(RpcError::INTERNAL)
                    && !daemon_status.success()
                    && !args.json =>
            {
                Ok(ExitCode::FAILURE)
            }
            ended => view.conclude(ended),
        }
    })
}

/// `None` means that Ctrl-C came before the turn, or came twice.
async fn converse(
    client: &mut Client<ChildTransport>,
    prompt: &str,
    view: &mut View,
) -> Result<Option<PromptResult>, ClientError> {
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    let mut asking =
        Asking::new(io::stdin().is_terminal() && io::stdout().is_terminal() && !view.json);
    let mut params = InitializeParams {
        client: Some(Peer::new("wireward run", env!("CARGO_PKG_VERSION"))),
        ..InitializeParams::default()
    };
    (
        params.capabilities.supports_question,
        params.capabilities.supports_plan_mode,
    ) = (asking.has_terminal, asking.has_terminal);
    let (handshake, mut turn, mut is_cancelling) =
        (client.start("initialize", params).await?, None, false);
    loop {
        tokio::select! {
            _ = async { tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} } } => {
                if turn.is_none() || std::mem::replace(&mut is_cancelling, true) {
                    client.terminate();
                    return Ok(None);
                }
                asking.clear()?;
                client.start("cancel", json!({})).await?;
            }
            message = client.next_message() => match message? {
                Message::Event(event) => {
                    if let Event::ApprovalResponse { request_id, .. } = &event {
                        asking.withdraw(request_id)?;
                    }
                    view.show(&event)?;
                }
                Message::Request { id, request } => asking.add(id, request),
                Message::Response { id, outcome } if id.as_ref() == Some(&handshake) => {
                    outcome?;
                    turn = Some(client.start_prompt(prompt).await?);
                }
                Message::Response { id, outcome } if id == turn => {
                    return serde_json::from_value(outcome?).map_err(|error| ClientError::Malformed(error.to_string()));
                }
                Message::Response { .. } => {}
            },
            line = asking.typed_line(), if asking.is_waiting() => asking.take(line),
            () = tokio::time::sleep(SPINNER_TICK), if !asking.is_waiting() => view.spin(),
        }
        if asking.has_work() {
            view.pause()?;
            for (id, result) in asking.work()? {
                client.respond(&id, result).await?;
            }
        }
    }
}

struct View {
    json: bool,
    transcript: Transcript,
    story: Story,
    spinner: Option<ProgressBar>,
    /// What the spinner says.
    waiting: &'static str,
    was_blocked: bool,
}

impl View {
    fn show(&mut self, event: &Event) -> io::Result<()> {
        if let Event::HookResolved { event, action, .. } = event {
            self.was_blocked |= event == USER_PROMPT_SUBMIT && action == "block";
        }
        self.stop_spinner();
        if self.json {
            return writeln!(io::stdout(), "{}", json!(event));
        }
        // The user has just typed the prompt, and a blocked one's reason has been shown with its verdict.
        let is_news = |item: &Item| {
            !matches!(
                (item, self.was_blocked),
                (Item::Prompt(_), _) | (Item::Text(_), true)
            )
        };
        self.story
            .event(json!(event))
            .into_iter()
            .chain(self.story.finish_call(""))
            .filter(is_news)
            .try_for_each(|item| self.transcript.print(&item))?;
        self.transcript.flush()
    }

    fn spin(&mut self) {
        if !self.transcript.is_in_mid_line() {
            self.spinner
                .get_or_insert_with(|| ProgressBar::new_spinner().with_message(self.waiting))
                .tick();
        }
    }

    fn stop_spinner(&mut self) {
        self.spinner.take().inspect(ProgressBar::finish_and_clear);
    }

    /// Leaves the cursor at the start of a clean line.
    fn pause(&mut self) -> io::Result<()> {
        self.stop_spinner();
        self.transcript.end_line()?;
        self.transcript.flush()
    }

    fn conclude(&self, ended: Result<Option<PromptResult>, ClientError>) -> Exit {
        let status = ended.as_ref().map(|result| {
            result
                .as_ref()
                .map_or(&Status::Cancelled, |result| &result.status)
        });
        let (word, code) = match status {
            Ok(Status::Finished) if self.was_blocked => ("blocked", BLOCKED),
            Ok(Status::Finished) => ("finished", 0),
            Ok(Status::Cancelled) => ("cancelled", CANCELLED),
            Ok(Status::MaxStepsReached) => ("max_steps_reached", OUT_OF_STEPS),
            Err(error) if error.code() == Some(RpcError::WRONG_STATE) => ("blocked", BLOCKED),
            _ => ("error", 1),
        };
        let error = ended.as_ref().err();
        if self.json {
            let error =
                error.map(|error| json!({"code": error.code(), "message": error.to_string()}));
            writeln!(
                io::stdout(),
                "{}",
                json!({"type": "Result", "payload": {"status": word, "error": error}})
            )?;
        } else if code != 0 {
            let detail = error
                .map(|error| format!(": {}", crate::text::visible(&error.to_string())))
                .unwrap_or_default();
            // kimi-cli's own message names no cure.
            let cure = if detail.contains("LLM is not set") {
                ". Run `wireward login`, or check --model."
            } else {
                ""
            };
            writeln!(io::stderr(), "{word}{detail}{cure}")?;
        }
        Ok(code.into())
    }
}
