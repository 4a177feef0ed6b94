//! What a spawner gives up for all of its commands, beyond the mounts.
//!
//! A read-only mount does not stop a write to a named pipe, or a connection to a socket. Landlock and seccomp do.

use std::collections::BTreeMap;
use std::io;

use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, path_beneath_rules,
};
use nix::libc;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};
use serde::{Deserialize, Serialize};

use super::call::CHANGE_A_CALLER;
use super::file_call::{FILE_SYSCALLS, OPEN_AND_MKDIR};
use super::sys;
use crate::sandbox::error::Shortcoming;
use crate::sandbox::plan::{Mount, Steps, TEMP_FOLDER};

/// On x86-64, each system call has a second number with this bit set.
const X32_BIT: i64 = 0x4000_0000;
/// The other bits of a socket's type are flags.
const SOCKET_TYPE_MASK: u64 = 0xf;

type Calls = BTreeMap<i64, Vec<SeccompRule>>;

/// What this machine's kernel can do.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(in crate::sandbox) struct Features {
    pub has_listener: bool,
    /// Landlock's first version would refuse every move from one folder to another, so it does not count.
    has_landlock: bool,
    landlock_limits_sockets: bool,
}

impl Features {
    pub fn of_this_machine() -> Self {
        let handles = |access| {
            Ruleset::default()
                .set_compatibility(CompatLevel::HardRequirement)
                .handle_access(access)
                .is_ok()
        };
        // A thread can have only one listener, and ours may have inherited one. The trial's filter ends with its thread.
        let trial = || {
            rustix::thread::set_no_new_privs(true)?;
            sys::install_trapping_filter(&trapping_filter()?)
        };
        let may_read_commands = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope")
            .ok()
            .is_none_or(|scope| scope.trim() != "3");
        let has_filter = rustix::thread::secure_computing_mode()
            != Ok(rustix::thread::SecureComputingMode::Disabled);
        let can_install = || {
            std::thread::Builder::new()
                .spawn(trial)
                .is_ok_and(|thread| thread.join().is_ok_and(|tried| tried.is_ok()))
        };
        Self {
            has_listener: may_read_commands && (!has_filter || can_install()),
            has_landlock: handles(AccessFs::Refer),
            landlock_limits_sockets: handles(AccessFs::ResolveUnix),
        }
    }

    pub fn shortcomings(self) -> Vec<Shortcoming> {
        let sockets = if self.landlock_limits_sockets {
            " Commands can use Unix sockets only in /tmp."
        } else {
            " Commands can use no Unix socket."
        };
        let all = [
            (self.has_listener, Shortcoming::NoListener(sockets)),
            (self.has_landlock, Shortcoming::NoLandlock),
        ];
        all.into_iter()
            .filter_map(|(has, shortcoming)| (!has).then_some(shortcoming))
            .collect()
    }
}

pub(super) fn restrict_spawner(steps: &Steps, features: Features) -> io::Result<()> {
    if features.has_landlock {
        apply_landlock(steps).map_err(io::Error::other)?;
    }
    // A filter cannot see the flags of `clone3`. If that seems to be missing, the C library falls back on `clone`.
    let missing = Calls::from([(libc::SYS_clone3, Vec::new())]);
    let refused = refused_calls(features).map_err(io::Error::other)?;
    for (calls, error) in [(missing, libc::ENOSYS), (refused, libc::EPERM)] {
        seccompiler::apply_filter(&compile(calls, SeccompAction::Errno(error as u32))?)
            .map_err(io::Error::other)?;
    }
    Ok(())
}

fn apply_landlock(steps: &Steps) -> Result<(), RulesetError> {
    let writing = AccessFs::from_write(ABI::V3);
    let writable = steps.mounts.iter().filter(|step| {
        matches!(
            step.mount,
            Mount::Real { is_writable: true }
                | Mount::Private { .. }
                | Mount::Replaced {
                    is_writable: true,
                    ..
                }
        )
    });
    Ruleset::default()
        .handle_access(writing | AccessFs::ResolveUnix)?
        .create()?
        .add_rules(path_beneath_rules(writable.map(|step| &step.path), writing))?
        .add_rules(path_beneath_rules(["/dev"], writing))?
        // The listener's connections need no rule. This one serves datagrams, and a machine with no listener.
        .add_rules(path_beneath_rules(
            [TEMP_FOLDER],
            BitFlags::from(AccessFs::ResolveUnix),
        ))?
        .restrict_self()?;
    Ok(())
}

fn argument(
    position: u8,
    operator: SeccompCmpOp,
    value: i32,
) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(
        position,
        SeccompCmpArgLen::Dword,
        operator,
        value.cast_unsigned().into(),
    )
}

/// An empty list refuses every use of a call.
fn refused_calls(features: Features) -> Result<Calls, BackendError> {
    // The keyring may hold secrets, and io_uring would get round this filter.
    let mut refused = Calls::from(
        [
            libc::SYS_add_key,
            libc::SYS_keyctl,
            libc::SYS_request_key,
            libc::SYS_io_uring_setup,
        ]
        .map(|call| (call, Vec::new())),
    );
    let makes_user_namespace = SeccompRule::new(vec![argument(
        0,
        SeccompCmpOp::MaskedEq(libc::CLONE_NEWUSER as u64),
        libc::CLONE_NEWUSER,
    )?])?;
    refused.extend(
        [libc::SYS_clone, libc::SYS_unshare].map(|call| (call, vec![makes_user_namespace.clone()])),
    );
    let mut families = vec![libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    families.extend(
        (features.has_listener || features.landlock_limits_sockets).then_some(libc::AF_UNIX),
    );
    let is_other_family = families
        .into_iter()
        .map(|family| argument(0, SeccompCmpOp::Ne, family))
        .collect::<Result<_, _>>()?;
    let mut sockets = vec![SeccompRule::new(is_other_family)?];
    // A datagram can be sent to any socket by its path, with no connection.
    for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW]
        .into_iter()
        .filter(|_| !features.landlock_limits_sockets)
    {
        let rule = SeccompRule::new(vec![
            argument(0, SeccompCmpOp::Eq, libc::AF_UNIX)?,
            argument(1, SeccompCmpOp::MaskedEq(SOCKET_TYPE_MASK), kind)?,
        ])?;
        refused
            .entry(libc::SYS_socketpair)
            .or_default()
            .push(rule.clone());
        sockets.push(rule);
    }
    refused.insert(libc::SYS_socket, sockets);
    Ok(refused)
}

/// A call of another architecture, as from a 32-bit program, ends its process.
fn compile(mut calls: Calls, action: SeccompAction) -> io::Result<BpfProgram> {
    if cfg!(target_arch = "x86_64") {
        calls.extend(
            calls
                .clone()
                .into_iter()
                .map(|(call, rules)| (call | X32_BIT, rules)),
        );
    }
    let build = || {
        SeccompFilter::new(
            calls,
            SeccompAction::Allow,
            action,
            std::env::consts::ARCH.try_into()?,
        )?
        .try_into()
    };
    build().map_err(|error: BackendError| io::Error::other(error))
}

pub(super) fn is_connect(number: i64) -> bool {
    number & !X32_BIT == libc::SYS_connect
}

/// An `open` that only reads is not trapped.
fn trapped_calls() -> Result<Calls, BackendError> {
    let always = CHANGE_A_CALLER.into_iter().chain([libc::SYS_connect]);
    let mut calls = Calls::from_iter(always.map(|number| (number, Vec::new())));
    for (number, flags) in FILE_SYSCALLS {
        let has_bit = |(position, bit)| {
            SeccompRule::new(vec![argument(
                position,
                SeccompCmpOp::MaskedEq(bit as u64),
                bit,
            )?])
        };
        let writing = flags.iter().flat_map(|position| {
            [libc::O_WRONLY, libc::O_RDWR, libc::O_CREAT].map(|bit| (*position, bit))
        });
        calls.insert(*number, writing.map(has_bit).collect::<Result<_, _>>()?);
    }
    // A trap costs more than these calls. Git names each file by a path, so those that start from an open folder or file,
    // as in `rm -r` and `cp -a`, can be spared. In a git folder they meet the read-only mount.
    let by_path = SeccompRule::new(vec![argument(0, SeccompCmpOp::Eq, libc::AT_FDCWD)?])?;
    calls.extend(
        [libc::SYS_unlinkat, libc::SYS_utimensat].map(|number| (number, vec![by_path.clone()])),
    );
    Ok(calls)
}

/// Makes the filter that hands a command's connections and writes to its listener.
pub(super) fn trapping_filter() -> io::Result<BpfProgram> {
    compile_for_listener(trapped_calls().map_err(io::Error::other)?)
}

/// Makes the filter that traps only the calls which Kimi's file tools make.
pub(super) fn writing_filter() -> io::Result<BpfProgram> {
    let mut calls = trapped_calls().map_err(io::Error::other)?;
    calls.retain(|number, _| OPEN_AND_MKDIR.contains(number));
    compile_for_listener(calls)
}

fn compile_for_listener(calls: Calls) -> io::Result<BpfProgram> {
    let mut filter = compile(calls, SeccompAction::Trace(0))?;
    // The compiler knows no action for a listener, so another stands in for it until here.
    let returns_trace = |step: &&mut seccompiler::sock_filter| {
        u32::from(step.code) == libc::BPF_RET | libc::BPF_K && step.k == libc::SECCOMP_RET_TRACE
    };
    filter
        .iter_mut()
        .filter(returns_trace)
        .for_each(|step| step.k = libc::SECCOMP_RET_USER_NOTIF);
    Ok(filter)
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};

    use super::*;

    /// A filter holds only for the thread that applies it.
    #[test]
    fn on_an_older_kernel_only_the_listener_makes_unix_sockets_usable() {
        for has_listener in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let filtered = std::thread::spawn(move || {
                let features = Features {
                    has_listener,
                    has_landlock: false,
                    landlock_limits_sockets: false,
                };
                restrict_spawner(&Steps::default(), features).unwrap();
                [
                    UnixListener::bind(folder.path().join("a")).is_ok(),
                    UnixDatagram::pair().is_ok(),
                    UnixStream::pair().is_ok(),
                ]
            });
            assert_eq!(filtered.join().unwrap(), [has_listener, false, true]);
        }
    }
}
