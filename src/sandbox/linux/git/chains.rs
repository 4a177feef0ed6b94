//! A git command, which is a git process with the git processes that it has started. A hook's git is a command of its own.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::journal::Journal;
use crate::sandbox::linux::call::{Call, is_git, process_of_thread, status_field};

pub(super) struct Chain {
    top: u32,
    top_process: OwnedFd,
    pub line: String,
    pub journal: Journal,
    /// Whether a person has let this command change protected files.
    pub may_change_protected: bool,
}

pub(super) struct Chains {
    scratch: PathBuf,
    running: Vec<Chain>,
    /// The first process of the chain that each thread belongs to.
    tops: HashMap<u32, u32>,
}

impl Chains {
    pub fn new(scratch: &Path) -> Self {
        Self {
            scratch: scratch.into(),
            running: Vec::new(),
            tops: HashMap::new(),
        }
    }

    /// Returns `None` if the call is not git's.
    pub fn of(&mut self, call: &Call) -> Option<&mut Chain> {
        let thread = call.is_from_git().then(|| call.thread())?;
        self.running.retain(|chain| is_running(&chain.top_process));
        self.tops
            .retain(|_, top| self.running.iter().any(|chain| chain.top == *top));
        let top = match self.tops.get(&thread) {
            Some(top) => *top,
            None => *gits_above(thread).last()?,
        };
        self.tops.insert(thread, top);
        if !self.running.iter().any(|chain| chain.top == top) {
            let line = std::fs::read(format!("/proc/{top}/cmdline")).ok()?;
            let line = String::from_utf8_lossy(&line);
            let line = shell_words::join(
                ["git"]
                    .into_iter()
                    .chain(line.split_terminator('\0').skip(1)),
            );
            self.running.push(Chain {
                top,
                top_process: open(top)?,
                line,
                journal: Journal::new(&self.scratch),
                may_change_protected: false,
            });
        }
        self.running.iter_mut().find(|chain| chain.top == top)
    }
}

/// Kills the thread's git and those above it. The first goes first, so that none sees its child die and carries on.
pub(super) fn kill_chain_of(thread: u32) {
    for process in Vec::from_iter(gits_above(thread).into_iter().rev().filter_map(open)) {
        // It may have ended by itself.
        _ = pidfd_send_signal(process, Signal::KILL);
    }
}

/// Lists the thread's process and its ancestors, for as long as they are git.
fn gits_above(thread: u32) -> Vec<u32> {
    std::iter::successors(process_of_thread(thread), |id| {
        status_field(*id, "PPid:").filter(|parent| is_git(*parent))
    })
    .collect()
}

fn open(id: u32) -> Option<OwnedFd> {
    pidfd_open(Pid::from_raw(id.cast_signed())?, PidfdFlags::empty()).ok()
}

fn is_running(process: &OwnedFd) -> bool {
    poll(
        &mut [PollFd::new(process, PollFlags::IN)],
        Some(&Timespec::default()),
    ) != Ok(1)
}
