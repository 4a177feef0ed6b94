//! The command line: one file for each subcommand, which parses and prints.

mod approvals;
mod args;
mod check;
mod daemon;
mod fixture;
mod hook;
mod info;
mod init;
mod install;
mod kimi;
mod log;
mod relay;
mod run;
mod screen;
mod trust;

use std::io::{self, Write};
use std::process::ExitCode;

use args::{Common, SessionArgs};
use clap::{CommandFactory, Parser, Subcommand};
use screen::RED;
use tokio::signal::unix::{SignalKind, signal};

use crate::text::visible;

type Exit = anyhow::Result<ExitCode>;

/// The command line itself is wrong, which exits 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// Kimi's Wire protocol on any Kimi, with guards that fail closed and a run log that survives a crash.
///
/// With no subcommand, wireward is the daemon: it stands where `kimi --wire` stood and speaks JSON-RPC on stdio.
/// Kimi's own subcommands (login, logout, mcp, …) are handed to the engine.
#[derive(Parser)]
#[command(name = "wireward", version, args_override_self = true)]
#[command(after_help = "Examples:
  wireward --wire --work-dir .         serve a Wire client
  wireward --engine script < in.jsonl  answer a file of requests, with no model
  wireward init && wireward run 'Hi'   guard this project and run a turn")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    daemon: daemon::Args,
    #[command(flatten)]
    session: SessionArgs,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Args>),
    Init(init::Args),
    Trust(trust::Args),
    Check(check::Args),
    #[command(subcommand)]
    Log(log::Command),
    #[command(subcommand)]
    Approvals(approvals::Command),
    Fixture(fixture::Args),
    Hook(hook::Args),
    /// Register `wireward hook` in Kimi's own config, to guard the interactive Kimi
    #[command(after_help = "Examples:\n  wireward install\n  wireward install --engine kimi-code")]
    Install,
    /// Take `wireward hook` out of Kimi's config again
    #[command(after_help = "Example:\n  wireward uninstall")]
    Uninstall,
    Info(info::Args),
    /// Print a completion script
    #[command(after_help = "Example:\n  source <(wireward completions bash)")]
    Completions {
        /// The shell to print it for
        shell: clap_complete::Shell,
    },

    #[command(hide = true)]
    RelayMcp(relay::Args),
    #[command(external_subcommand)]
    Kimi(Vec<String>),
}

/// Runs the `wireward` executable.
pub fn main() -> ExitCode {
    // Kimi Code spawns this for every tool call, so it does not wait for the parser to be built.
    if let [command, socket] = &std::env::args_os().skip(1).collect::<Vec<_>>()[..]
        && command == "relay-hook"
    {
        return relay::hook(socket.as_ref());
    }
    let cli = Cli::parse();
    log_to_stderr();
    dispatch(cli).unwrap_or_else(|error| {
        // `wireward log show | head` is no failure.
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        _ = writeln!(
            anstream::stderr(),
            "{RED}error:{RED:#} {}",
            visible(&format!("{error:#}"))
        );
        ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
    })
}

fn dispatch(
    Cli {
        command,
        daemon,
        session,
        common,
    }: Cli,
) -> Exit {
    let Some(command) = command else {
        return daemon::run(&daemon, session, common);
    };
    if let (Some(flag), false) = (
        session.to_args().first(),
        matches!(command, Command::Run(_) | Command::Kimi(_)),
    ) {
        return Err(Usage(format!(
            "{} applies only to the daemon and to `wireward run`",
            flag.display()
        ))
        .into());
    }
    match command {
        Command::Run(args) => run::run(&args, &session, &common),
        Command::Init(args) => init::run(&args, &common),
        Command::Trust(args) => trust::run(&args, &common),
        Command::Check(args) => check::run(&args, &common),
        Command::Log(command) => log::run(command, &common),
        Command::Approvals(command) => approvals::run(command),
        Command::Fixture(args) => fixture::run(&args, &common),
        Command::Hook(args) => Ok(hook::run(&args, &common)),
        Command::Install => install::run(true, &common),
        Command::Uninstall => install::run(false, &common),
        Command::Info(args) => info::run(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "wireward", &mut script);
            io::stdout().write_all(&script)?;
            Ok(ExitCode::SUCCESS)
        }
        Command::RelayMcp(args) => relay::mcp(&args),
        Command::Kimi(words) => kimi::hand_over(&words, &session, &common),
    }
}

/// Diagnostics are plain text, as some clients merge stderr with the protocol.
fn log_to_stderr() {
    use tracing_subscriber::layer::SubscriberExt;
    use tracing_subscriber::util::SubscriberInitExt;
    let ours =
        tracing_subscriber::filter::Targets::new().with_target("wireward", tracing::Level::WARN);
    let plain = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(false)
        .without_time()
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(ours).with(plain).init();
}

/// Runs async work to its end, on one thread.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(work);
    // A blocked read of the terminal would otherwise hold up the exit.
    runtime.shutdown_background();
    result
}

/// Completes with the name of the first signal that asks us to stop.
fn stop_signal() -> io::Result<impl Future<Output = &'static str>> {
    // With a handler, a write past the file size limit fails and can be reported, where it would have killed us.
    drop(signal(SignalKind::from_raw(
        rustix::process::Signal::XFSZ.as_raw(),
    ))?);
    let [mut interrupt, mut terminate, mut hangup] = [
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    ];
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => "SIGINT",
            _ = terminate.recv() => "SIGTERM",
            _ = hangup.recv() => "SIGHUP",
        }
    })
}

fn success_if(all_is_well: bool) -> ExitCode {
    if all_is_well {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
