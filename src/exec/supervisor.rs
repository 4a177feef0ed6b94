//! The supervisor process, which is `wireward supervise`, or a child of the sandbox's spawner. `supervised` has the
//! other end, and the protocol.
//!
//! It adopts the command's orphans, so that not even `setsid` takes a process out of its reach.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, getppid, set_child_subreaper, setsid, wait,
};

use super::supervised::RUNAWAY;
use crate::os::files::entries;
use crate::os::process::CANNOT_START;
use crate::os::process_tree::{ProcessTree, send_signal};

/// A command gets this long to clean up after SIGTERM.
const GRACE: Duration = Duration::from_millis(300);
const KILL_INTERVAL: Duration = Duration::from_millis(10);
const COUNT_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 200_000_000,
};
/// A shell exits with this code when it cannot find a command.
const NOT_FOUND: u8 = 127;

/// Runs a command, and returns once it and all of its descendants have ended. Only a confined one has `max_processes`.
pub(crate) fn supervise(mut command: Command, max_processes: Option<usize>) -> io::Result<()> {
    rustix::thread::set_name(c"supervisor")?;
    // Without a terminal, a command cannot draw over a person's approval prompt or wait on it for ever.
    setsid()?;
    set_child_subreaper(Some(getpid()))?;
    let child = match command.process_group(0).spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(error) => {
            writeln!(
                io::stderr(),
                "wireward cannot run the command: {}: {error}",
                command.get_program().display()
            )?;
            let code = if error.kind() == io::ErrorKind::NotFound {
                NOT_FOUND
            } else {
                CANNOT_START
            };
            tell_daemon(i32::from(code) << 8);
            return Ok(());
        }
    };
    // The daemon must see the end of the output when the command's own copies close.
    drop(command);
    let null = File::open("/dev/null")?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    std::thread::Builder::new().spawn(move || watch(max_processes))?;
    while let Ok(Some((ended, status))) = rustix::io::retry_on_intr(|| wait(WaitOptions::empty())) {
        if ended == child {
            tell_daemon(status.as_raw());
        }
    }
    Ok(())
}

fn tell_daemon(line: impl std::fmt::Display) {
    // The daemon may have gone.
    _ = rustix::io::write(rustix::stdio::stdin(), format!("{line}\n").as_bytes());
}

/// Ends the descendants when the daemon's end closes, or when they are too many.
///
/// This never returns. The process exits when its last child has been waited for.
fn watch(max_processes: Option<usize>) {
    let stdin = rustix::stdio::stdin();
    let is_quiet = || {
        matches!(
            poll(
                &mut [PollFd::new(&stdin, PollFlags::IN)],
                max_processes.and(Some(&COUNT_INTERVAL))
            ),
            Ok(0) | Err(rustix::io::Errno::INTR)
        )
    };
    while is_quiet() {
        // Listing the sandbox's processes is cheap, and finding out whose they are is not.
        if max_processes.is_some_and(|limit| {
            entries("/proc".as_ref()).count() > limit && descendants().len() > limit
        }) {
            tell_daemon(RUNAWAY);
            with_others_stopped(|| signal_descendants(Signal::KILL));
        }
    }
    signal_descendants(Signal::TERM);
    std::thread::sleep(GRACE);
    loop {
        signal_descendants(Signal::KILL);
        std::thread::sleep(KILL_INTERVAL);
    }
}

/// Processes that fork fast enough outrun any list of them. In the sandbox, one signal can stop them all meanwhile.
fn with_others_stopped(work: impl FnOnce()) {
    // Only in the sandbox does our parent lie outside the processes that we can see, and so have no id.
    let is_confined = getppid().is_none() && getpid() != Pid::INIT;
    let signal_all = |signal| {
        is_confined.then(|| nix::sys::signal::kill(nix::unistd::Pid::from_raw(-1), signal))
    };
    signal_all(nix::sys::signal::SIGSTOP);
    work();
    signal_all(nix::sys::signal::SIGCONT);
}

fn descendants() -> Vec<u32> {
    ProcessTree::snapshot().descendants(std::process::id())
}

fn signal_descendants(signal: Signal) {
    for id in descendants() {
        send_signal(id, signal);
    }
}
