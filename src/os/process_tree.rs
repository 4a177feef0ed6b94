//! Process groups, and which process started which.

use rustix::process::{
    Pid, Signal, getpgid, kill_process, kill_process_group, test_kill_process_group,
};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Kills a process group when it is dropped.
pub(crate) struct ProcessGroup {
    leader: Option<Pid>,
}

impl ProcessGroup {
    pub fn led_by(leader: Option<u32>) -> Self {
        Self {
            leader: leader.and_then(to_pid),
        }
    }

    pub fn kill(&mut self) {
        if let Some(leader) = self.leader.take() {
            // The group may have ended already.
            _ = kill_process_group(leader, Signal::KILL);
        }
    }

    pub fn terminate(&self) {
        if let Some(leader) = self.leader {
            // The group may have ended already.
            _ = kill_process_group(leader, Signal::TERM);
        }
    }

    pub fn is_alive(&self) -> bool {
        self.leader
            .is_some_and(|leader| test_kill_process_group(leader).is_ok())
    }

    /// Lets the group's processes outlive this value.
    pub fn detach(&mut self) {
        self.leader = None;
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Sends a signal to a process, which may have ended already.
pub(crate) fn send_signal(id: u32, signal: Signal) {
    if let Some(pid) = to_pid(id) {
        _ = kill_process(pid, signal);
    }
}

fn to_pid(id: u32) -> Option<Pid> {
    Pid::from_raw(id.try_into().ok()?)
}

pub(crate) struct Ancestor {
    pub id: u32,
    pub name: String,
}

/// A snapshot of the machine's processes and their parents.
pub(crate) struct ProcessTree(System);

impl ProcessTree {
    pub fn snapshot() -> Self {
        let mut system = System::new();
        let details = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
        Self(system)
    }

    /// Lists a process and then each of its ancestors, nearest first.
    pub fn ancestry(&self, id: u32) -> impl Iterator<Item = Ancestor> {
        let first = self.0.process(sysinfo::Pid::from_u32(id));
        std::iter::successors(first, |process| self.0.process(process.parent()?))
            // Ids that were reused while the snapshot was taken could form a loop.
            .take(self.0.processes().len())
            .map(|process| Ancestor {
                id: process.pid().as_u32(),
                name: process.name().to_string_lossy().into_owned(),
            })
    }

    /// Kills a process and its descendants, including those that left its group.
    pub fn kill_with_descendants(&self, root: u32) {
        for id in self.descendants(root).chain([root]) {
            send_signal(id, Signal::KILL);
        }
    }

    pub fn descendants(&self, root: u32) -> impl Iterator<Item = u32> {
        let ids = self.0.processes().keys().map(|pid| pid.as_u32());
        ids.filter(move |id| {
            self.ancestry(*id)
                .skip(1)
                .any(|ancestor| ancestor.id == root)
        })
    }

    /// Kills the processes of the session that `leader` has started with `setsid`.
    pub fn kill_session(&self, leader: u32) {
        for (pid, process) in self.0.processes() {
            if process.session_id() == Some(sysinfo::Pid::from_u32(leader)) {
                // Its group has any child that it has started since the snapshot was taken.
                if let Some(group) = to_pid(pid.as_u32()).and_then(|pid| getpgid(Some(pid)).ok()) {
                    _ = kill_process_group(group, Signal::KILL);
                }
            }
        }
    }
}
