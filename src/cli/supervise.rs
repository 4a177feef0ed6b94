//! `wireward supervise`: the helper that the daemon puts between itself and each command.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use crate::exec::supervisor::supervise;

/// A shell exits with this code when it cannot start a command.
const CANNOT_START: u8 = 126;

pub(super) fn run(program: &OsString, args: &[OsString]) -> ExitCode {
    match supervise(program, args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // If stderr is closed too, the exit code is all that is left.
            _ = writeln!(
                io::stderr(),
                "wireward cannot run {}: {error}",
                program.display()
            );
            CANNOT_START.into()
        }
    }
}
