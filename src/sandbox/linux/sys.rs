//! The system calls that no kept crate wraps safely. All of wireward's `unsafe` is here.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::libc;
use nix::sys::signal::{SigHandler, Signal};
use rustix::mount::MountAttrFlags;
use rustix::thread::{
    CapabilitySet, CapabilitySets, move_into_link_name_space, set_capabilities, set_no_new_privs,
};
use seccompiler::sock_filter;

/// With this flag the kernel runs the listener and the command by turns on one core, which halves a call's cost.
const SYNC_WAKE_UP: u64 = 1;

fn checked<T: Into<i64> + Copy>(result: T) -> io::Result<T> {
    if result.into() < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// Returns true in the child. Only a process with one thread may call this.
pub(super) fn fork() -> io::Result<bool> {
    // SAFETY: The one caller is the spawner, which has joined a user namespace. The kernel allows that only to a process
    // with one thread, and the spawner starts no other. So no lock is held in the child.
    Ok(checked(unsafe { libc::fork() })? == 0)
}

/// While this is on, children that end leave nothing to wait for.
pub(super) fn reap_children_at_once(is_on: bool) -> io::Result<()> {
    // SAFETY: Neither disposition runs any code of ours.
    unsafe {
        nix::sys::signal::signal(
            Signal::SIGCHLD,
            if is_on {
                SigHandler::SigIgn
            } else {
                SigHandler::SigDfl
            },
        )
    }?;
    Ok(())
}

/// Has a command join namespaces in this order, go to `folder`, and give up the capabilities that joining brings.
pub(super) fn join_before_exec(command: &mut Command, namespaces: [OwnedFd; 3], folder: CString) {
    let join = move || {
        namespaces
            .iter()
            .try_for_each(|namespace| move_into_link_name_space(namespace.as_fd(), None))?;
        rustix::process::chdir(folder.as_c_str())?;
        Ok(drop_capabilities()?)
    };
    // SAFETY: The closure only makes system calls. It allocates nothing and takes no lock.
    unsafe { command.pre_exec(join) };
}

/// With no new privileges, not even root gets them back by starting a program.
pub(super) fn drop_capabilities() -> rustix::io::Result<()> {
    let none = CapabilitySet::empty();
    set_no_new_privs(true)?;
    set_capabilities(
        None,
        CapabilitySets {
            effective: none,
            permitted: none,
            inheritable: none,
        },
    )
}

pub(super) fn set_mount_attributes(
    mount: BorrowedFd,
    set: MountAttrFlags,
    clear: MountAttrFlags,
    is_recursive: bool,
) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: set.bits().into(),
        attr_clr: clear.bits().into(),
        propagation: 0,
        userns_fd: 0,
    };
    let flags = libc::AT_EMPTY_PATH | if is_recursive { libc::AT_RECURSIVE } else { 0 };
    let size = size_of_val(&attributes);
    // SAFETY: The kernel only reads the path and the attributes, which outlive the call, and is given their size.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const attributes,
            size,
        )
    })?;
    Ok(())
}

/// Connects to an address exactly as another process has given it.
pub(super) fn connect(socket: BorrowedFd, address: &[u8]) -> io::Result<()> {
    // SAFETY: The kernel only reads the address, is given its length, and copies it before looking at it.
    checked(unsafe {
        libc::connect(
            socket.as_raw_fd(),
            address.as_ptr().cast(),
            address.len() as libc::socklen_t,
        )
    })?;
    Ok(())
}

/// Installs a filter on this thread, and returns the descriptor on which its trapped calls arrive.
pub(super) fn install_trapping_filter(filter: &[sock_filter]) -> io::Result<OwnedFd> {
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_ptr().cast_mut().cast(),
    };
    let install = |flags: libc::c_ulong| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: The kernel only reads the program, whose instructions have the layout of its own.
        checked(unsafe {
            libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &raw const program,
            )
        })
    };
    // Without this flag, which needs Linux 5.19, a signal can cut a trapped call short.
    let listener = install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))?;
    // SAFETY: The call has just returned this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) })
}

/// The daemon's end of a trapping filter.
pub(super) struct Traps(pub OwnedFd);

impl Traps {
    /// This needs Linux 6.6, and does nothing before that.
    pub fn take_turns(&self) {
        // SAFETY: This request takes a number, and touches no memory.
        unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
                SYNC_WAKE_UP,
            )
        };
    }

    pub fn receive(&self) -> io::Result<libc::seccomp_notif> {
        let data = libc::seccomp_data {
            nr: 0,
            arch: 0,
            instruction_pointer: 0,
            args: [0; 6],
        };
        let mut call = libc::seccomp_notif {
            id: 0,
            pid: 0,
            flags: 0,
            data,
        };
        // SAFETY: The request's number holds the size of this very struct, and the kernel writes no more.
        checked(unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_RECV,
                &raw mut call,
            )
        })?;
        Ok(call)
    }

    /// Whether the caller still waits, so that what has been read through its id was its own.
    pub fn is_waiting(&self, id: u64) -> bool {
        // SAFETY: The kernel only reads the id.
        unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ID_VALID,
                &raw const id,
            ) == 0
        }
    }

    /// Gives the caller a copy of a descriptor, under this number or else a free one, and returns that.
    pub fn add_descriptor(
        &self,
        id: u64,
        file: BorrowedFd,
        number: Option<u32>,
        closes_on_exec: bool,
    ) -> io::Result<i32> {
        let request = libc::seccomp_notif_addfd {
            id,
            flags: number.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD as u32),
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: number.unwrap_or(0),
            newfd_flags: if closes_on_exec {
                libc::O_CLOEXEC.cast_unsigned()
            } else {
                0
            },
        };
        // SAFETY: The request's number holds the size of this very struct, which the kernel only reads.
        checked(unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ADDFD,
                &raw const request,
            )
        })
    }

    /// This fails only if the caller has gone.
    pub fn respond(&self, mut response: libc::seccomp_notif_resp) {
        // SAFETY: The request's number holds the size of this very struct.
        unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &raw mut response,
            )
        };
    }
}
