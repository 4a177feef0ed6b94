//! What the tests share that `scripts/soak.sh` runs at full length.

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::{Daemon, wait_until};

const ALLOWED_GROWTH_BYTES: u64 = 1 << 20;

fn is_soak() -> bool {
    std::env::var_os("WIREWARD_SOAK").is_some()
}

pub fn rounds(quick: u64, soak: u64) -> u64 {
    if is_soak() { soak } else { quick }
}

/// What a daemon holds at one moment.
pub struct Footprint {
    descriptors: usize,
    /// Zombies count too.
    children: usize,
    resident_bytes: u64,
}

impl Footprint {
    pub fn of(daemon: &Daemon) -> Self {
        let id = Pid::from_u32(daemon.child.id());
        let details = ProcessRefreshKind::nothing().without_tasks().with_memory();
        let mut system = System::new();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
        let process = system.process(id).unwrap();
        let others = system.processes().values();
        Self {
            descriptors: process.open_files().unwrap(),
            children: others.filter(|other| other.parent() == Some(id)).count(),
            resident_bytes: process.memory(),
        }
    }

    /// Compares descriptors and children with `idle`. Memory is compared with `warm`, and only in a soak.
    pub fn assert_no_leak(daemon: &Daemon, idle: &Self, warm: &Self) {
        wait_until("descriptors and children are as before", || {
            let now = Self::of(daemon);
            now.descriptors <= idle.descriptors && now.children <= idle.children
        });
        let end = Self::of(daemon);
        println!(
            "resident memory: {} KiB warm, {} KiB at the end",
            warm.resident_bytes >> 10,
            end.resident_bytes >> 10
        );
        if is_soak() {
            assert!(end.resident_bytes < warm.resident_bytes + ALLOWED_GROWTH_BYTES);
        }
    }
}
