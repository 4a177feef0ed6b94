//! `wireward sandbox`: one command under the project's limits.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::args::Common;
use super::exit::Exit;
use super::runtime::{block_on, stop_signal};
use super::screen::say;
use crate::config::{Config, Home};
use crate::exec::Supervised;
use crate::gate::ConfigSnapshot;
use crate::os::process::shell_exit_code;
use crate::sandbox::{Hints, Origin, Program, Sandbox, Streams, caches};

const NO_SANDBOX: &str = "there is no sandbox, so the command did not run";

/// Run one command in the project's sandbox, and exit with its code
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  wireward sandbox -- cargo test\n  wireward sandbox -- bash\n  wireward sandbox --reset-caches"
)]
pub(super) struct Args {
    /// Remove what this project's commands have added to tools' caches
    #[arg(long)]
    reset_caches: bool,
    /// The program and its arguments
    #[arg(
        required_unless_present = "reset_caches",
        trailing_var_arg = true,
        value_name = "CMD"
    )]
    command: Vec<OsString>,
}

pub(super) fn run(args: &Args, common: &Common) -> Exit {
    let home = Home::from_env()?;
    let work_dir = common.work_dir()?;
    let config = Config::load(&home, &work_dir, common.trusts_project());
    if args.reset_caches {
        caches::reset(&home, &config.root)?;
    }
    if args.command.is_empty() {
        say!("The sandbox's caches of this project are empty.")?;
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(reason) = &config.unusable {
        bail!("{reason}");
    }
    let snapshot = ConfigSnapshot::without_flags(&config, &home)?;
    let sandbox = Sandbox::new(snapshot.limits.clone(), snapshot.grants_without_session());
    let confinement = sandbox
        .confinement()
        .map_err(|error| anyhow!("{error}"))
        .context(NO_SANDBOX)?;
    for shortcoming in &confinement.shortcomings {
        tracing::warn!("{shortcoming}");
    }
    let program = Program {
        argv: args.command.clone(),
        folder: work_dir,
        env: Vec::new(),
        origin: Origin {
            call_id: String::new(),
            line: args
                .command
                .join(" ".as_ref())
                .to_string_lossy()
                .into_owned(),
        },
        grants: sandbox.permissions.grants.lasting(),
    };
    block_on(async {
        // After a signal, the placeholders and the temporary folder must still be removed.
        let signal = stop_signal()?;
        tokio::select! {
            exit = run_and_explain(&sandbox, program) => exit,
            name = signal => Err(anyhow!("stopped by {name}")),
        }
    })
}

async fn run_and_explain(sandbox: &Arc<Sandbox>, program: Program) -> Exit {
    let (errors, writer) = io::pipe()?;
    // An interactive shell needs its stderr to be the terminal. Any other command's is searched for the limits that it meets.
    let is_interactive = program.argv.len() == 1 && io::stdin().is_terminal();
    let streams = Streams {
        stdin: Some(io::stdin().as_fd().try_clone_to_owned()?),
        stdout: io::stdout().as_fd().try_clone_to_owned()?,
        stderr: if is_interactive {
            io::stderr().as_fd().try_clone_to_owned()?
        } else {
            writer.try_clone()?.into()
        },
    };
    drop(writer);
    let mut command = Supervised::confined(sandbox, program, streams)?;
    let copying = tokio::spawn(copy_to_stderr(pipe::Receiver::from_owned_fd(
        errors.into(),
    )?));
    let status = loop {
        match tokio::time::timeout(Hints::NEWS_INTERVAL, command.wait()).await {
            Ok(status) => break status,
            Err(_) => io::stderr().write_all(
                command
                    .hints()
                    .map(Hints::news)
                    .unwrap_or_default()
                    .as_bytes(),
            )?,
        }
    };
    // What the command has left running would hold the pipe open.
    sandbox
        .confinement()
        .iter()
        .for_each(|confinement| confinement.end_all());
    let errors = copying.await??;
    io::stderr().write_all(
        command
            .hints()
            .map(|hints| hints.explain(&errors, status))
            .unwrap_or_default()
            .as_bytes(),
    )?;
    Ok(ExitCode::from(shell_exit_code(status)))
}

/// Returns the end of what was copied.
async fn copy_to_stderr(mut pipe: pipe::Receiver) -> io::Result<String> {
    let mut tail = Vec::new();
    let mut chunk = [0; 8192];
    while let count @ 1.. = pipe.read(&mut chunk).await? {
        io::stderr().write_all(&chunk[..count])?;
        tail.extend_from_slice(&chunk[..count]);
        tail.drain(..tail.len().saturating_sub(Hints::OUTPUT_BYTES));
    }
    Ok(String::from_utf8_lossy(&tail).into_owned())
}
