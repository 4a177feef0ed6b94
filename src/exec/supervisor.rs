//! The supervisor process, `wireward supervise`. `supervised` has the other end, and the protocol.
//!
//! It adopts the command's orphans, so that not even `setsid` takes a process out of its reach.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, getpid, set_child_subreaper, setsid, wait};

use crate::os::process_tree::{ProcessTree, send_signal};

/// A command gets this long to clean up after SIGTERM.
const GRACE: Duration = Duration::from_millis(300);
const KILL_INTERVAL: Duration = Duration::from_millis(10);

/// Runs `program`, and returns once it and all of its descendants have ended.
pub(crate) fn supervise(program: &OsString, args: &[OsString]) -> io::Result<()> {
    rustix::thread::set_name(c"supervisor")?;
    // Without a terminal, a command cannot draw over a person's approval prompt or wait on it for ever.
    setsid()?;
    set_child_subreaper(Some(getpid()))?;
    let mut to_daemon = File::from(rustix::stdio::stdin().try_clone_to_owned()?);
    let command = Command::new(program)
        .args(args)
        .stdin(Stdio::null())
        .process_group(0)
        .spawn()?;
    let command = Pid::from_child(&command);

    // The daemon must see the end of the output when the command's own copies close.
    let null = File::options().write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;

    std::thread::Builder::new().spawn(end_descendants_after_input)?;
    while let Ok(Some((ended, status))) = rustix::io::retry_on_intr(|| wait(WaitOptions::empty())) {
        if ended == command {
            // The daemon may have gone.
            _ = writeln!(to_daemon, "{}", status.as_raw());
        }
    }
    Ok(())
}

/// This never returns. The process exits when its last child has been waited for.
fn end_descendants_after_input() {
    // An error means the same as the end of the input.
    _ = io::copy(&mut io::stdin(), &mut io::sink());
    signal_descendants(Signal::TERM);
    std::thread::sleep(GRACE);
    loop {
        signal_descendants(Signal::KILL);
        std::thread::sleep(KILL_INTERVAL);
    }
}

fn signal_descendants(signal: Signal) {
    for id in ProcessTree::snapshot().descendants(std::process::id()) {
        send_signal(id, signal);
    }
}
