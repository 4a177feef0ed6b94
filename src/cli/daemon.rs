//! `wireward` with no subcommand: the Wire server on stdio.

use std::io::IsTerminal;
use std::process::ExitCode;

use super::args::{Common, SessionArgs};
use super::exit::{Exit, Usage};
use super::runtime::{block_on, stop_signal};
use crate::engine::ClientTraits;
use crate::front::options::Options;
use crate::front::wire::Daemon;
use crate::os::process::allow_open_files;
use crate::os::stdio::Stdio;
use crate::session::DaemonError;

/// Each open hook request may hold several descriptors.
pub(super) const OPEN_FILES: u64 = 8192;

#[derive(clap::Args)]
#[command(next_help_heading = "For a Wire client")]
#[group(id = "daemon")]
pub(super) struct Args {
    /// Speak Wire on stdio, which is all that the daemon does
    #[arg(long)]
    wire: bool,
    /// Send no HookTriggered or HookResolved events, on which Kimi's Go SDK stalls
    #[arg(long, env = "WIREWARD_NO_HOOK_EVENTS", hide_env_values = true, value_parser = clap::builder::FalseyValueParser::new())]
    no_hook_events: bool,
    /// Block every tool call after this many
    #[arg(long, value_name = "N")]
    max_calls: Option<u64>,
    /// No person is behind the client, so its rejections are not put down to one
    #[arg(long)]
    unattended: bool,
    /// The client is `wireward run`, which can offer "always"
    #[arg(long, hide = true)]
    offers: bool,
    /// Ignored, as by `kimi --wire`
    #[arg(
        long,
        short,
        alias = "command",
        short_alias = 'c',
        hide = true,
        allow_hyphen_values = true
    )]
    prompt: Option<String>,
    // The rest are Kimi's flags for its other interfaces. They are parsed only to be refused.
    #[arg(long, hide = true)]
    print: bool,
    #[arg(long, hide = true)]
    acp: bool,
    #[arg(long, hide = true)]
    quiet: bool,
    #[arg(long, hide = true)]
    final_message_only: bool,
    #[arg(long, hide = true)]
    input_format: Option<String>,
    #[arg(long, hide = true)]
    output_format: Option<String>,
}

impl Args {
    /// Whether a limit is set that a subcommand would silently ignore.
    pub fn has_limit(&self) -> bool {
        self.max_calls.is_some()
    }

    fn refused_flag(&self) -> Option<&'static str> {
        let flags = [
            ("--print", self.print),
            ("--acp", self.acp),
            ("--quiet", self.quiet),
            ("--final-message-only", self.final_message_only),
            ("--input-format", self.input_format.is_some()),
            ("--output-format", self.output_format.is_some()),
        ];
        let (flag, _) = flags.into_iter().find(|(_, is_set)| *is_set)?;
        Some(flag)
    }
}

pub(super) fn run(args: &Args, session: SessionArgs, common: Common) -> Exit {
    if let Some(flag) = args.refused_flag() {
        return Err(Usage(format!(
            "{flag} cannot be combined with Wire. For one turn in a terminal, use `wireward run`."
        ))
        .into());
    }
    if !args.wire && (args.prompt.is_some() || std::io::stdin().is_terminal()) {
        tracing::warn!(
            "this is the Wire daemon, which reads JSON-RPC on stdin; for one turn, use `wireward run PROMPT`"
        );
    }
    allow_open_files(OPEN_FILES);
    block_on(serve_stdio(Options {
        hook_events: !args.no_hook_events,
        max_calls: args.max_calls,
        client: ClientTraits {
            is_unattended: args.unattended,
            takes_offers: args.offers,
            ..ClientTraits::default()
        },
        ..options_of(session, &common)?
    }))
}

pub(super) fn options_of(session: SessionArgs, common: &Common) -> std::io::Result<Options> {
    Ok(Options {
        chaos: session.chaos(),
        session: session.session,
        resume_latest: session.resume_latest,
        sandbox: session.sandbox,
        kimi: session.kimi,
        ..project_options(common)?
    })
}

pub(super) fn project_options(common: &Common) -> std::io::Result<Options> {
    Ok(Options {
        work_dir: common.work_dir.clone().unwrap_or_else(|| ".".into()),
        engine: common.engine,
        engine_cmd: common.engine_cmd().into(),
        trust_project: common.trusts_project(),
        script: common.script.clone(),
        executable: std::env::current_exe()?,
        is_executable_running: true,
        ..Options::default()
    })
}

async fn serve_stdio(mut options: Options) -> Exit {
    let Stdio {
        input,
        output,
        input_is_file,
        output_closed,
        saved_flags: _restored_at_the_end,
    } = Stdio::open()?;
    options.client.is_file = input_is_file;
    let signal = stop_signal()?;
    // This is a task of its own, or the session's loop would poll each signal for every message.
    let stop = tokio::spawn(async {
        tokio::select! {
            name = signal => name,
            Ok(()) = output_closed => "stdout_closed",
        }
    });
    let daemon = Daemon::new(options).stop_for(async { stop.await.unwrap_or("stopped") });
    // The daemon is a task too, because waking the main future costs a system call each time.
    match tokio::spawn(daemon.serve(input, output)).await? {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(DaemonError::Usage(problem)) => Err(Usage(problem).into()),
        Err(error) => Err(error.into()),
    }
}
