//! `wireward` with no subcommand: the Wire server on stdio.

use std::io::IsTerminal;
use std::process::ExitCode;

use super::args::{Common, SessionArgs};
use super::{Exit, Usage, block_on, stop_signal};
use crate::os::stdio::Stdio;
use crate::{Daemon, DaemonError, Options};

#[derive(clap::Args)]
#[group(id = "daemon")]
pub(super) struct Args {
    /// Speak Wire on stdio, which is all that the daemon does
    #[arg(long)]
    wire: bool,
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
    /// Kimi's flags for its other interfaces.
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
    fn refused_flag(&self) -> Option<&'static str> {
        let flags = [
            ("--print", self.print),
            ("--acp", self.acp),
            ("--quiet", self.quiet),
            ("--final-message-only", self.final_message_only),
            ("--input-format", self.input_format.is_some()),
            ("--output-format", self.output_format.is_some()),
        ];
        flags
            .into_iter()
            .find_map(|(flag, is_set)| is_set.then_some(flag))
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
    crate::os::process::allow_open_files(8192);
    block_on(async {
        let Stdio {
            input,
            output,
            input_is_file,
            output_closed,
            saved_flags: _saved_flags,
        } = Stdio::open()?;
        let options = Options {
            work_dir: common.work_dir.clone().unwrap_or_else(|| ".".into()),
            session: session.session,
            resume_latest: session.resume_latest,
            engine: common.engine,
            engine_cmd: common.engine_cmd().into(),
            chaos: (session.yolo || session.no_chaos).then_some(session.yolo),
            trust_project: common.trusts_project(),
            script: common.script,
            home: None,
            executable: std::env::current_exe()?,
            kimi: session.kimi,
            input_is_file,
        };
        let signal = stop_signal()?;
        // On a task of its own, or the session's loop would poll all four for every message.
        let stop = tokio::spawn(async {
            tokio::select! {
                name = signal => name,
                Ok(()) = output_closed => "stdout_closed",
            }
        });
        let stop = async { stop.await.unwrap_or("stopped") };
        // As a task: waking the main future costs a system call each time.
        match tokio::spawn(Daemon::new(options).stop_for(stop).serve(input, output)).await? {
            Err(DaemonError::Usage(problem)) => Err(Usage(problem).into()),
            served => Ok(served.map(|()| ExitCode::SUCCESS)?),
        }
    })
}
