//! `wireward run`: one turn in a terminal or a script, as a client of a daemon of its own.

mod limits;
mod output;
mod prompter;
mod record;
mod turn;
mod verification;
mod view;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::Context;
use limits::Limits;
use output::Output;
use record::{ErrorSummary, LogStart, ResultRecord, RunStatus};
use turn::Turn;
use verification::{CheckArgs, Verification};
use view::{Stream, View};

use super::args::{Common, SessionArgs};
use super::exit::{Exit, USAGE_EXIT_CODE, Usage};
use super::runtime::block_on;
use super::trust::offer_to_trust;
use super::worktree::EnteredWorktree;
use crate::client::{ChildTransport, Client, ClientError, RpcError, Status};
use crate::config::{Config, Home};
use crate::front::start::latest_session;
use crate::runlog::session_folder::SessionFolder;
use crate::wire::message::new_id;
use crate::worktree::Worktree;

/// Run one turn and show it as it happens
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wireward run 'Fix the failing test'
  wireward run --continue 'Now update the docs'
  wireward run --worktree fix --verify 'make test' --timeout 20m 'Fix the failing test'
  wireward run --engine script '!ls'     no model: run a command through the guards

Exit codes: 0 finished, 1 error, 2 bad usage, 3 prompt blocked, 4 out of steps, 5 past a limit,
6 a call was stopped (with --fail-on-block), 7 the checks failed, 130 cancelled")]
pub(super) struct Args {
    /// What to ask; `-` reads it from stdin
    prompt: String,
    /// Print each event, and then the result, as a line of JSON
    #[arg(long)]
    json: bool,
    /// Write the result as JSON, however the run ends; `-` prints it in place of the stream
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Exit with 6 if any call was blocked or rejected
    #[arg(long)]
    fail_on_block: bool,
    /// Work in a new git worktree, on the branch wireward/NAME
    #[arg(long, value_name = "NAME")]
    worktree: Option<String>,
    #[command(flatten)]
    checks: CheckArgs,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    session: SessionArgs,
}

impl Args {
    fn stream(&self) -> Stream {
        match (self.output.as_deref() == Some(Path::new("-")), self.json) {
            (true, _) => Stream::Nothing,
            (false, true) => Stream::Json,
            (false, false) => Stream::Text,
        }
    }
}

pub(super) fn run(args: &Args, before_subcommand: &SessionArgs, common: &Common) -> Exit {
    let at_start = || {
        let mut record = ResultRecord::default();
        record.verification = Verification::of(&args.checks, None);
        record
    };
    let output = Output::open(args.output.as_deref(), args.stream(), at_start())?;
    let mut record = at_start();
    let exit = run_and_record(args, before_subcommand, common, &output, &mut record);
    if let Err(error) = &exit {
        record.status = RunStatus::Error;
        record.error = Some(ErrorSummary {
            code: None,
            message: format!("{error:#}"),
        });
    }
    output.write(&record)?;
    exit
}

fn run_and_record(
    args: &Args,
    before_subcommand: &SessionArgs,
    common: &Common,
    output: &Output,
    record: &mut ResultRecord,
) -> Exit {
    let prompt = if args.prompt == "-" {
        io::read_to_string(io::stdin()).context("cannot read the prompt")?
    } else {
        args.prompt.clone()
    };
    let home = Home::from_env()?;

    let flags = [before_subcommand, &args.session];
    let has_terminal =
        io::stdin().is_terminal() && io::stdout().is_terminal() && args.stream() == Stream::Text;
    if has_terminal {
        offer_to_trust(&home, common)?;
    }
    let (common, entered) = choose_folder(args.worktree.as_deref(), flags, &home, common)?;
    let (common, work_dir) = (&common, common.work_dir()?);
    let session = choose_session(flags, &home, common)?;
    let log_start = LogStart::of(&session);
    let config = Config::load(&home, &work_dir, common.trusts_project());
    record.verification = Verification::of(&args.checks, Some(&config));
    let mut daemon = daemon_command(flags, &session, common)?;
    if let Some(limit) = args.limits.max_calls {
        daemon.arg(format!("--max-calls={limit}"));
    }
    daemon.arg(if has_terminal {
        "--offers"
    } else {
        "--unattended"
    });

    let mut view = View::new(args.stream(), config.approvals.channel.unwrap_or_default());
    let (ended, daemon_status) = block_on(async {
        let signals = output.hand_over_signals()?;
        let client = Client::new(ChildTransport::spawn(daemon)?);
        let mut turn = Turn::new(client, &mut view, &args.limits, has_terminal);
        let ended = turn.run(&prompt, record, &log_start, signals).await;
        record.limit = turn.passed_limit;
        Ok((ended, turn.client.close_with_status().await?))
    })?;
    drop(entered);
    record.worktree = Worktree::around(&work_dir).filter(|worktree| worktree.path.exists());
    record.status = status_of(&ended, record.limit.is_some(), view.is_prompt_blocked);
    if record.status == RunStatus::Finished
        && record
            .verification
            .as_ref()
            .is_some_and(|verification| !verification.latest.passed)
    {
        record.status = RunStatus::ChecksFailed;
    }
    record.error = ended.as_ref().err().map(|error| ErrorSummary {
        code: error.code(),
        message: match (error, daemon_status.code()) {
            (ClientError::Closed, Some(code @ 1..)) => {
                format!("the daemon has exited with code {code}, and says why on stderr")
            }
            _ => error.to_string(),
        },
    });
    record.answer = std::mem::take(&mut view.answer);
    record.add_from_log(&log_start, args.limits.max_calls);
    view.pause()?;

    // A daemon that fails says why on stderr, so that need not be said again.
    let has_gone = matches!(ended, Err(ClientError::Closed | ClientError::Io(_)));
    if has_gone && daemon_status.code() == Some(USAGE_EXIT_CODE.into()) {
        return Ok(USAGE_EXIT_CODE.into());
    }
    let is_explained = !daemon_status.success()
        && (has_gone || ended.is_err_and(|error| error.code() == Some(RpcError::INTERNAL)));
    if !is_explained {
        view.conclude(record, args.fail_on_block)?;
    }
    Ok(ExitCode::from(record.exit_code(args.fail_on_block)))
}

/// Returns the flags for the folder that the run works in, with the worktree that `name` names.
fn choose_folder(
    name: Option<&str>,
    flags: [&SessionArgs; 2],
    home: &Home,
    common: &Common,
) -> anyhow::Result<(Common, Option<EnteredWorktree>)> {
    let work_dir = common.work_dir()?;
    let resumes_latest = flags.iter().any(|flags| flags.resume_latest);
    let named = flags.iter().rev().find_map(|flags| flags.session.as_ref());
    let is_meant = |session: &SessionFolder| {
        session.last_engine().is_some() && named.map_or(resumes_latest, |id| *id == session.id)
    };
    let folders = || {
        [
            vec![work_dir.clone()],
            Worktree::folders_matching(&work_dir),
        ]
        .concat()
    };
    let latest = |folder: PathBuf| {
        Some((
            SessionFolder::list(home, Some(&folder))
                .into_iter()
                .find(is_meant)?
                .modified(),
            folder,
        ))
    };
    let resumed = (resumes_latest || named.is_some())
        .then(|| folders().into_iter().filter_map(latest).max())
        .flatten();
    Ok(match (name, resumed) {
        (Some(name), resumed) => {
            let entered =
                EnteredWorktree::enter(name, resumes_latest || resumed.is_some(), home, &work_dir)?;
            (common.in_folder(&entered.folder), Some(entered))
        }
        (None, Some((_, folder))) if folder != work_dir => (common.in_folder(&folder), None),
        _ => (common.clone(), None),
    })
}

/// The session is chosen here and not by the daemon, because the result must name it.
fn choose_session(
    flags: [&SessionArgs; 2],
    home: &Home,
    common: &Common,
) -> anyhow::Result<SessionFolder> {
    let work_dir = common.work_dir()?;
    let id = match (
        flags.iter().rev().find_map(|flags| flags.session.clone()),
        flags.iter().any(|flags| flags.resume_latest),
    ) {
        (Some(_), true) => {
            return Err(Usage("--session cannot be used with --continue".into()).into());
        }
        (Some(id), false) => id,
        (None, true) => {
            let engine = common
                .choose_engine(home)
                .map_err(|error| Usage(error.to_string()))?;
            let given = common.work_dir.as_deref().unwrap_or(Path::new("."));
            let latest = latest_session(home, &work_dir, given, &engine);
            latest.map_err(|error| Usage(error.to_string()))?
        }
        (None, false) => new_id(),
    };
    Ok(SessionFolder::new(home, &work_dir, &id).map_err(|error| Usage(error.to_string()))?)
}

fn daemon_command(
    flags: [&SessionArgs; 2],
    session: &SessionFolder,
    common: &Common,
) -> io::Result<Command> {
    let mut daemon = common.daemon_command()?;
    // Only the hook events tell that a prompt was blocked.
    daemon.env_remove("WIREWARD_NO_HOOK_EVENTS");
    for flags in flags {
        daemon.args(
            SessionArgs {
                session: Some(session.id.clone()),
                resume_latest: false,
                ..flags.clone()
            }
            .to_args(),
        );
    }
    Ok(daemon)
}

fn status_of(
    ended: &Result<Status, ClientError>,
    has_passed_limit: bool,
    is_prompt_blocked: bool,
) -> RunStatus {
    match ended {
        _ if has_passed_limit => RunStatus::Limit,
        Ok(Status::Finished) if is_prompt_blocked => RunStatus::Blocked,
        Ok(Status::Finished) => RunStatus::Finished,
        Ok(Status::Cancelled) => RunStatus::Cancelled,
        Ok(Status::MaxStepsReached) => RunStatus::MaxStepsReached,
        Err(error) if error.code() == Some(RpcError::WRONG_STATE) => RunStatus::Blocked,
        Ok(Status::Unknown(_)) | Err(_) => RunStatus::Error,
    }
}
