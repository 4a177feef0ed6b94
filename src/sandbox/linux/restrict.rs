//! The last steps into the sandbox, which its first process takes by itself.
//!
//! A read-only mount does not stop a connection to a socket or a write to a FIFO. Landlock and seccomp do.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, path_beneath_rules,
};
use nix::libc;
use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags, openat2, statx,
};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

use crate::sandbox::restrictions::{ExpectedMount, FileId, Restrictions};

/// On x86-64, each system call has a second number with this bit set.
const X32_BIT: i64 = 0x4000_0000;
/// The other bits of a socket's type are flags.
const SOCKET_TYPE_MASK: u64 = 0xf;

pub(crate) fn restrict_self(restrictions: &Restrictions) -> io::Result<()> {
    if let Some(wrong) = restrictions
        .mounts
        .iter()
        .find(|mount| !is_in_place(mount).unwrap_or(false))
    {
        return Err(io::Error::other(format!(
            "{} changed while the sandbox was being set up; try again",
            wrong.path.display()
        )));
    }
    let has_socket_rules = kernel_handles(AccessFs::ResolveUnix);
    // Landlock's first version would refuse every move from one folder to another.
    if kernel_handles(AccessFs::Refer) {
        apply_landlock(restrictions).map_err(io::Error::other)?;
    }
    let filter = system_call_filter(has_socket_rules).map_err(io::Error::other)?;
    seccompiler::apply_filter(&filter).map_err(io::Error::other)
}

fn open_without_links(path: &Path) -> io::Result<File> {
    Ok(openat2(
        CWD,
        path,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?
    .into())
}

/// Reads up to 1 MiB, and fails if there is a link anywhere in the path.
pub(in crate::sandbox) fn read_without_links(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::from(openat2(
        CWD,
        path,
        OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?);
    let mut content = Vec::new();
    file.take(1 << 20).read_to_end(&mut content)?;
    Ok(content)
}

/// Fails if there is a link anywhere in the path.
pub(in crate::sandbox) fn file_id(path: &Path) -> io::Result<FileId> {
    let metadata = open_without_links(path)?.metadata()?;
    Ok(FileId {
        device: metadata.dev(),
        inode: metadata.ino(),
    })
}

/// Bubblewrap follows links, so a command in the background could lead a mount astray by swapping one in.
fn is_in_place(mount: &ExpectedMount) -> io::Result<bool> {
    let path = Path::new(&mount.path);
    let attributes = statx(
        open_without_links(path)?,
        "",
        AtFlags::EMPTY_PATH,
        StatxFlags::empty(),
    )?
    .stx_attributes;
    Ok(attributes.contains(StatxAttributes::MOUNT_ROOT)
        && (mount.shows.is_none() || mount.shows == Some(file_id(path)?)))
}

fn kernel_handles(access: AccessFs) -> bool {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(access)
        .is_ok()
}

fn apply_landlock(restrictions: &Restrictions) -> Result<(), RulesetError> {
    let writing = AccessFs::from_write(ABI::V3);
    Ruleset::default()
        .handle_access(writing | AccessFs::ResolveUnix)?
        .create()?
        .add_rules(path_beneath_rules(&restrictions.writable, writing))?
        .add_rules(path_beneath_rules(["/tmp", "/dev", "/proc"], writing))?
        // One command may reach the socket of a server that an earlier one has started.
        .add_rules(path_beneath_rules(
            ["/tmp"],
            BitFlags::from(AccessFs::ResolveUnix),
        ))?
        .restrict_self()?;
    Ok(())
}

fn system_call_filter(allows_unix_sockets: bool) -> Result<BpfProgram, BackendError> {
    let argument = |position, operator, value: i32| {
        SeccompCondition::new(position, SeccompCmpArgLen::Dword, operator, value as u64)
    };
    let mut families = vec![libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    // An empty list refuses every use of a call. The keyring may hold secrets, and io_uring would get round this filter.
    let mut refused: BTreeMap<_, _> = [
        libc::SYS_add_key,
        libc::SYS_keyctl,
        libc::SYS_request_key,
        libc::SYS_io_uring_setup,
    ]
    .map(|call| (call, Vec::new()))
    .into();
    if allows_unix_sockets {
        families.push(libc::AF_UNIX);
    } else {
        // One end of a datagram pair can send to any socket by its path.
        let of_type = |kind| {
            SeccompRule::new(vec![argument(
                1,
                SeccompCmpOp::MaskedEq(SOCKET_TYPE_MASK),
                kind,
            )?])
        };
        refused.insert(
            libc::SYS_socketpair,
            vec![of_type(libc::SOCK_DGRAM)?, of_type(libc::SOCK_RAW)?],
        );
    }
    let is_other_family = families
        .into_iter()
        .map(|family| argument(0, SeccompCmpOp::Ne, family))
        .collect::<Result<_, _>>()?;
    refused.insert(libc::SYS_socket, vec![SeccompRule::new(is_other_family)?]);
    if cfg!(target_arch = "x86_64") {
        refused.extend(
            refused
                .clone()
                .into_iter()
                .map(|(call, rules)| (call | X32_BIT, rules)),
        );
    }
    SeccompFilter::new(
        refused,
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into()?,
    )?
    .try_into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};

    use super::*;

    /// A filter holds only for the thread that applies it.
    #[test]
    fn on_an_older_kernel_no_socket_can_be_reached_by_its_path() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let _server = UnixListener::bind(&path).unwrap();
        let filtered = std::thread::spawn(move || {
            seccompiler::apply_filter(&system_call_filter(false).unwrap()).unwrap();
            [
                UnixStream::connect(path).is_ok(),
                UnixDatagram::pair().is_ok(),
                UnixStream::pair().is_ok(),
            ]
        });
        assert_eq!(filtered.join().unwrap(), [false, false, true]);
    }

    #[test]
    fn a_path_that_is_no_mount_stops_the_command() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap();
        let mounts = vec![ExpectedMount {
            shows: file_id(&path).ok(),
            path: path.into(),
        }];
        assert!(
            restrict_self(&Restrictions::new(&[], mounts))
                .unwrap_err()
                .to_string()
                .contains("changed while")
        );
    }
}
