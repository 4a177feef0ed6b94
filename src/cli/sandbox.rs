//! `wireward sandbox`: one command under the project's limits.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::process::{ExitCode, Stdio};

use anyhow::{Context, anyhow, bail};
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, Command};

use super::args::Common;
use super::exit::Exit;
use super::runtime::{block_on, stop_signal};
use crate::config::{Config, Home};
use crate::gate::ConfigSnapshot;
use crate::os::process::shell_exit_code;
use crate::sandbox::{Confinement, Hints, SandboxError};

const NO_SANDBOX: &str = "there is no sandbox, so the command did not run";

/// Run one command in the project's sandbox, and exit with its code
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wireward sandbox -- cargo test\n  wireward sandbox -- bash")]
pub(super) struct Args {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(super) fn run(args: &Args, common: &Common) -> Exit {
    let home = Home::from_env()?;
    let work_dir = common.work_dir()?;
    let config = Config::load(&home, &work_dir, common.trusts_project());
    if let Some(reason) = &config.unusable {
        bail!("{reason}");
    }
    let limits = ConfigSnapshot::without_flags(&config, &home)?.limits;
    let confinement = Confinement::for_one_command(limits).context(NO_SANDBOX)?;
    let (mut command, hints) = confinement.in_foreground(&work_dir).context(NO_SANDBOX)?;
    command.args(&args.command);
    // An interactive shell needs its stderr to be the terminal. Any other command's is searched for the limits that it meets.
    if args.command.len() > 1 || !io::stdin().is_terminal() {
        command.stderr(Stdio::piped());
    }
    block_on(async {
        confinement.serve_network()?;
        // After a signal, the placeholders and the temporary folder must still be removed.
        let signal = stop_signal()?;
        tokio::select! {
            exit = run_and_explain(command.into(), hints) => exit,
            name = signal => Err(anyhow!("stopped by {name}")),
        }
    })
}

async fn run_and_explain(mut command: Command, mut hints: Hints) -> Exit {
    let mut child = command.kill_on_drop(true).spawn().context(NO_SANDBOX)?;
    let errors = match child.stderr.take() {
        Some(pipe) => copy_to_stderr(pipe).await?,
        None => String::new(),
    };
    let status = child.wait().await?;
    if status.code() == Some(1) && errors.starts_with("bwrap: ") {
        return Err(SandboxError::Refused(errors.trim().into())).context(NO_SANDBOX);
    }
    io::stderr().write_all(hints.explain(&errors, !status.success()).as_bytes())?;
    Ok(ExitCode::from(shell_exit_code(status)))
}

/// Returns the end of what was copied.
async fn copy_to_stderr(mut pipe: ChildStderr) -> io::Result<String> {
    let mut tail = Vec::new();
    let mut chunk = [0; 8192];
    while let count @ 1.. = pipe.read(&mut chunk).await? {
        io::stderr().write_all(&chunk[..count])?;
        tail.extend_from_slice(&chunk[..count]);
        tail.drain(..tail.len().saturating_sub(Hints::OUTPUT_BYTES));
    }
    Ok(String::from_utf8_lossy(&tail).into_owned())
}
