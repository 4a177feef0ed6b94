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
        send_signal(root, Signal::KILL);
        for id in self.descendants(root) {
            send_signal(id, Signal::KILL);
        }
    }

    /// Lists a process's descendants, each parent before its children.
    ///
    /// Signals must be sent in this order, or a shell would see its child die and start its next command.
    pub fn descendants(&self, root: u32) -> Vec<u32> {
        let mut descendants = Vec::new();
        for id in self.0.processes().keys().map(|pid| pid.as_u32()) {
            let generation = self.ancestry(id).position(|ancestor| ancestor.id == root);
            if let Some(generation @ 1..) = generation {
                descendants.push((generation, id));
            }
        }
        descendants.sort_unstable();
        descendants.into_iter().map(|(_, id)| id).collect()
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

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn descendants_are_listed_with_each_parent_before_its_children() {
        let chain =
            r#"echo $$; if [ $1 = 0 ]; then exec sleep 60; fi; sh -c "$0" "$0" $(($1 - 1)); true"#;
        let mut root = Command::new("sh")
            .args(["-c", chain, chain, "6"])
            .process_group(0)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let group = ProcessGroup::led_by(Some(root.id()));
        let lines = BufReader::new(root.stdout.take().unwrap()).lines();
        let started: Vec<u32> = lines
            .take(7)
            .map(|line| line.unwrap().parse().unwrap())
            .collect();

        assert_eq!(ProcessTree::snapshot().descendants(root.id()), started[1..]);
        drop(group);
        root.wait().unwrap();
    }
}
