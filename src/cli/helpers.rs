//! The hidden subcommands that wireward starts as its own helper processes.
//!
//! Most run once for every tool call, so they do not wait for the parser of the command line to be built.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use super::relay;
use crate::engine::run_shell_shim;
use crate::os::process::CANNOT_START;
use crate::sandbox::{Restrictions, linux};

/// A shell exits with this code when it cannot find a command.
const NOT_FOUND: u8 = 127;

/// Returns `None` if the arguments are not those of a helper.
pub(super) fn run(args: &[OsString]) -> Option<ExitCode> {
    let (name, args) = args.split_first()?;
    let result = match (name.to_str()?, args) {
        ("relay-hook", [socket]) => return Some(relay::hook(socket.as_ref())),
        ("shell-shim", [called_as, args @ ..]) => run_shell_shim(called_as.as_ref(), args),
        ("supervise", argv) => supervise(argv),
        ("sandbox-supervise", args) => enter_sandbox(args).and_then(supervise),
        ("sandbox-exec", args) => enter_sandbox(args).and_then(exec),
        ("sandbox-network", ports) => send_network(ports),
        _ => return None,
    };
    Some(ExitCode::from(result.unwrap_or_else(|error| {
        // If stderr is closed too, the exit code is all that is left.
        _ = writeln!(io::stderr(), "wireward cannot run the command: {error}");
        if error.kind() == io::ErrorKind::NotFound {
            NOT_FOUND
        } else {
            CANNOT_START
        }
    })))
}

/// Applies the restrictions that stand before `--`, and returns the command that follows.
fn enter_sandbox(args: &[OsString]) -> io::Result<&[OsString]> {
    let separator = args
        .iter()
        .position(|arg| arg == "--")
        .ok_or(io::ErrorKind::InvalidInput)?;
    linux::restrict_self(&Restrictions::from_args(&args[..separator])?)?;
    Ok(&args[separator + 1..])
}

#[cfg(target_os = "linux")]
fn supervise(argv: &[OsString]) -> io::Result<u8> {
    let (program, args) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    crate::exec::supervisor::supervise(program, args).map_err(|error| naming(program, error))?;
    Ok(0)
}

#[cfg(not(target_os = "linux"))]
fn supervise(_: &[OsString]) -> io::Result<u8> {
    Err(io::ErrorKind::Unsupported.into())
}

fn exec(argv: &[OsString]) -> io::Result<u8> {
    let (program, args) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    Err(naming(program, Command::new(program).args(args).exec()))
}

fn naming(program: &OsString, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", program.display()))
}

fn send_network(ports: &[OsString]) -> io::Result<u8> {
    let ports: Vec<_> = ports
        .iter()
        .filter_map(|port| port.to_str()?.parse().ok())
        .collect();
    linux::send_network(&ports)?;
    Ok(0)
}
