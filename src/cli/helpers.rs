//! The hidden subcommands that wireward starts as its own helper processes.
//!
//! Most run once for every tool call, so they do not wait for the parser of the command line to be built.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use super::relay;
use crate::engine::run_shell_shim;
use crate::os::process::CANNOT_START;
use crate::os::terminal::run_on_terminal;
use crate::sandbox::{MAX_PROCESSES, RelayRole, linux};

/// Returns `None` if the arguments are not those of a helper.
pub(super) fn run(argv: &[OsString]) -> Option<ExitCode> {
    let (program, args) = argv.split_first()?;
    if let Some(role) = Path::new(program)
        .file_name()
        .and_then(|name| RelayRole::named(name.to_str()?))
    {
        return Some(exit_code(linux::run_relay(role, args)));
    }
    let (name, args) = args.split_first()?;
    let result = match (name.to_str()?, args) {
        ("detach", argv) => linux::detach(argv),
        ("relay-hook", [socket]) => return Some(relay::hook(socket.as_ref())),
        ("shell-shim", [called_as, args @ ..]) => run_shell_shim(called_as.as_ref(), args),
        ("supervise", [program, args @ ..]) => {
            let mut command = Command::new(program);
            command.args(args).stdin(Stdio::null());
            supervise(command, None)
        }
        ("on-terminal", [program, args @ ..]) => run_on_terminal(program, args),
        ("trap-writes", [program, args @ ..]) => linux::run_with_trapped_writes(program, args),
        ("sandbox-keeper", []) => linux::keep().map(|()| 0),
        ("sandbox-helper", []) => linux::run_helper().and_then(|forked| {
            forked.map_or(Ok(0), |command| supervise(command, Some(MAX_PROCESSES)))
        }),
        _ => return None,
    };
    Some(exit_code(result))
}

fn exit_code(result: io::Result<u8>) -> ExitCode {
    ExitCode::from(result.unwrap_or_else(|error| {
        // If stderr is closed too, the exit code is all that is left.
        _ = writeln!(io::stderr(), "wireward cannot run the command: {error}");
        CANNOT_START
    }))
}

#[cfg(target_os = "linux")]
fn supervise(command: Command, max_processes: Option<usize>) -> io::Result<u8> {
    crate::exec::supervisor::supervise(command, max_processes).map(|()| 0)
}

#[cfg(not(target_os = "linux"))]
fn supervise(_: Command, _: Option<usize>) -> io::Result<u8> {
    Err(io::ErrorKind::Unsupported.into())
}
