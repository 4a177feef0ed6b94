//! The user's terminal, and a pty that stands in for it.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::pty::{OpenptyResult, openpty};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::stdio::{dup2_stdin, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

/// Opens a pty with the settings and the size of our terminal. Returns our end, which never blocks, and the program's.
pub(crate) fn open_pty() -> io::Result<(OwnedFd, OwnedFd)> {
    let OpenptyResult { master, slave } = openpty(None, None)?;
    fcntl_setfd(&master, FdFlags::CLOEXEC)?;
    fcntl_setfd(&slave, FdFlags::CLOEXEC)?;
    tcsetattr(&slave, OptionalActions::Now, &tcgetattr(stdin())?)?;
    tcsetwinsize(&slave, tcgetwinsize(stdout())?)?;
    rustix::io::ioctl_fionbio(&master, true)?;
    Ok((master, slave))
}

/// Replaces this process with a program whose terminal is our stdout. This returns only if it fails.
pub(crate) fn run_on_terminal(program: &OsString, args: &[OsString]) -> io::Result<u8> {
    rustix::process::setsid()?;
    rustix::process::ioctl_tiocsctty(stdout())?;
    dup2_stdin(stdout())?;
    Err(Command::new(program).args(args).exec())
}

/// While this lives, our terminal passes every key on as it is.
pub(crate) struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let saved = tcgetattr(stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(saved))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // This fails only if the terminal has gone.
        _ = tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}
