//! The command line. Each subcommand has a file or a folder, which parses, calls and prints.

mod acp;
mod approvals;
mod args;
mod check;
mod daemon;
mod exit;
mod fixture;
mod grants;
mod hand_over;
mod helpers;
mod hook;
mod info;
mod init;
mod install;
mod kimi;
mod log;
mod presets;
mod relay;
mod run;
mod runtime;
mod sandbox;
mod screen;
mod session_checkpoints;
mod session_logs;
mod transcript_printer;
mod trust;
mod undo;
mod worktree;

use std::io::{self, Write};
use std::process::ExitCode;

use args::{Common, SessionArgs};
use clap::{CommandFactory, Parser, Subcommand};
use exit::{Exit, USAGE_EXIT_CODE, Usage};
use screen::{RED, say};

use crate::config::Home;
use crate::os::files::create_private_dir;
use crate::text::visible;

#[derive(Parser)]
#[command(name = "wireward", version, args_override_self = true)]
#[command(about = concat!(env!("CARGO_PKG_DESCRIPTION"), ".

  wireward kimi                work in Kimi's own terminal interface
  wireward undo                take back the last turn
  wireward run 'Fix the test'  run one turn, in a script or in CI
  wireward check               see what works here

With no command, wireward stands where `kimi --wire` stood, and speaks JSON-RPC on stdio.
Kimi's own commands, such as `login`, are handed to Kimi."))]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    daemon: daemon::Args,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Subcommand)]
enum Command {
    Kimi(kimi::Args),
    Run(Box<run::Args>),
    Undo(undo::Args),
    #[command(subcommand)]
    Log(log::Command),
    Init(init::Args),
    Trust(trust::Args),
    Check(check::Args),
    Presets(presets::Args),
    Sandbox(sandbox::Args),
    Acp(acp::Args),
    #[command(subcommand)]
    Approvals(approvals::Command),
    Grants(grants::Args),
    /// For the agent: ask the user to lift a limit of the sandbox
    #[command(
        override_usage = "wireward request read PATH | write [--file] PATH | port NUMBER | outside 'LINE' [--why TEXT]",
        after_help = "A session takes this line as a question, and runs nothing. It must stand alone in its call.\n\n\
            Example:\n  wireward request write ~/exports --why 'The report goes there'"
    )]
    Request {
        #[arg(hide = true, trailing_var_arg = true)]
        words: Vec<String>,
    },
    Fixture(fixture::Args),
    Hook(hook::Args),
    /// Register `wireward hook` in Kimi's own config, to guard a plain `kimi` in part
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
    OfKimi(Vec<String>),
}

/// Runs the `wireward` executable.
pub fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().collect();
    if let Some(exit_code) = helpers::run(&args) {
        return exit_code;
    }
    let mut cli = Cli::parse();
    if let Some(Command::Kimi(given)) = &cli.command {
        let mut ours = Cli::command();
        ours.build();
        let reordered = ours
            .find_subcommand("kimi")
            .map(|ours| kimi::with_own_flags_first(&args, &given.for_kimi, ours));
        cli = Cli::parse_from(reordered.unwrap_or(args));
    }
    log_to_stderr();
    dispatch(cli).unwrap_or_else(|error| {
        // If stderr is closed too, the exit code is all that is left.
        let message = format!("{error:#}");
        _ = writeln!(
            anstream::stderr(),
            "{RED}error:{RED:#} {}",
            visible(&message)
        );
        if error.is::<Usage>() {
            USAGE_EXIT_CODE.into()
        } else {
            ExitCode::FAILURE
        }
    })
}

fn dispatch(cli: Cli) -> Exit {
    let Cli {
        command,
        daemon,
        session,
        common,
    } = cli;
    let Some(command) = command else {
        return daemon::run(&daemon, session, common);
    };
    if daemon.has_limit() {
        return Err(Usage("--max-calls must stand after `run`".into()).into());
    }
    if let Some(flag) = session.to_args().first()
        && !matches!(
            command,
            Command::Run(_) | Command::Acp(_) | Command::OfKimi(_)
        )
    {
        let cure = match command {
            Command::Kimi(_) => "must stand after `kimi`",
            _ => "applies only to the daemon and to `wireward run`",
        };
        return Err(Usage(format!("{} {cure}", flag.display())).into());
    }
    if matches!(
        command,
        Command::Grants(_) | Command::Log(_) | Command::Trust(_) | Command::Undo(_)
    ) && is_own_state_hidden()
    {
        anyhow::bail!(
            "the sandbox hides wireward's state, so the user has to run this in their own terminal"
        );
    }
    match command {
        Command::Run(args) => run::run(&args, &session, &common),
        Command::Acp(args) => acp::run(&args, session, common),
        Command::Init(args) => init::run(&args, &common),
        Command::Trust(args) => trust::run(&args, &common),
        Command::Check(args) => check::run(&args, &common),
        Command::Presets(args) => presets::run(&args),
        Command::Sandbox(args) => sandbox::run(&args, &common),
        Command::Log(command) => log::run(command, &common),
        Command::Approvals(command) => approvals::run(command),
        Command::Grants(args) => grants::run(&args, &common),
        Command::Request { .. } => Err(anyhow::anyhow!(
            "nothing was asked; this works only as the whole line of an agent's call, in a session with a sandbox"
        )),
        Command::Undo(args) => undo::run(&args, &common),
        Command::Fixture(args) => fixture::run(&args, &common),
        Command::Hook(args) => Ok(hook::run(&args, &common)),
        Command::Install => install::install(&common),
        Command::Uninstall => install::uninstall(&common),
        Command::Info(args) => info::run(&args),
        Command::Completions { shell } => print_completions(shell),
        Command::RelayMcp(args) => relay::mcp(&args),
        Command::Kimi(args) => kimi::run(&args, &common),
        Command::OfKimi(words) => hand_over::run(&words, &session, &common, &Cli::command()),
    }
}

/// Inside the sandbox the state folder looks empty. A project's tests may use one of their own there.
fn is_own_state_hidden() -> bool {
    let is_writable = |home: Home| create_private_dir(&home.run()).is_ok();
    std::env::var_os("WIREWARD_SANDBOX").is_some() && !Home::from_env().is_ok_and(is_writable)
}

fn print_completions(shell: clap_complete::Shell) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "wireward", &mut script);
    say!("{}", String::from_utf8_lossy(&script).trim_end())?;
    Ok(ExitCode::SUCCESS)
}

/// Diagnostics are plain text, as some clients merge stderr with the protocol.
fn log_to_stderr() {
    use tracing_subscriber::layer::SubscriberExt;
    use tracing_subscriber::util::SubscriberInitExt;
    let only_ours =
        tracing_subscriber::filter::Targets::new().with_target("wireward", tracing::Level::INFO);
    let plain = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(false)
        .without_time()
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry()
        .with(only_ours)
        .with(plain)
        .init();
}
