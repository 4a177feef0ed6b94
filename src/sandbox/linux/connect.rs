//! Making each connection for a command, so that it reaches its own Unix sockets and none of the machine's.
//!
//! Letting the call go on after a check would not do, because another thread could change the address or the socket.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use nix::libc;
use rustix::fs::{AtFlags, OFlags, StatxFlags, fcntl_getfl, major, minor, statx};
use rustix::io::Errno;
use rustix::net::sockopt::{socket_domain, socket_type};
use rustix::net::{AddressFamily, SocketType};

use super::call::Call;
use super::git::RelayServer;
use super::keeper::Keeper;
use super::sys;
use crate::sandbox::activity::Activity;
use crate::sandbox::obstacle::Obstacle;

const MAX_ADDRESS_BYTES: usize = 128;
/// Libraries try these by themselves, and do well without them.
const OPTIONAL_SERVICES: [&str; 6] = ["nscd", "systemd", "dbus", "bus", "sss", "log"];

/// The socket and where it goes. For a Unix socket, the address leads through the open file.
struct Connection {
    socket: OwnedFd,
    address: Vec<u8>,
    _file: Option<File>,
}

pub(super) struct Connector {
    pub keeper: Arc<Keeper>,
    pub activity: Arc<Activity>,
    pub proxy_port: u16,
    pub relay: Arc<RelayServer>,
}

impl Connector {
    pub fn serve(&self, call: Call) {
        let connection = match self.check(&call) {
            Ok(connection) => connection,
            Err(error) => return call.finish(Err(error)),
        };
        if RelayServer::is_at(&connection.address) {
            return self.relay.accept(call);
        }
        let may_block =
            !fcntl_getfl(&connection.socket).is_ok_and(|flags| flags.contains(OFlags::NONBLOCK));
        let inet = inet_address(&connection.address)
            .filter(|_| socket_type(&connection.socket) == Ok(SocketType::STREAM));
        let (activity, proxy_port) = (Arc::clone(&self.activity), self.proxy_port);
        let connect = move || {
            let Connection {
                socket,
                address,
                _file,
            } = connection;
            let result = sys::connect(socket.as_fd(), &address);
            match inet {
                Some(to) if !to.ip().is_loopback() && !to.ip().is_unspecified() => {
                    _ = activity.meets(Obstacle::NoProxy)
                }
                Some(to) if to.port() != proxy_port => activity.connects_to_port(to.port()),
                Some(_) => {
                    let own = rustix::net::getsockname(&socket)
                        .ok()
                        .and_then(|own| SocketAddr::try_from(own).ok());
                    activity.connects_to_proxy(own.map_or(0, |own| own.port()));
                }
                None => {}
            }
            drop(socket);
            call.finish(result);
        };
        // A connection waits while its server's queue is full, and the server may need this listener to empty it.
        if may_block {
            // Without a thread, the caller waits until it is cancelled.
            _ = std::thread::Builder::new()
                .stack_size(128 << 10)
                .spawn(connect);
        } else {
            connect();
        }
    }

    fn check(&self, call: &Call) -> io::Result<Connection> {
        let length = Some(call.argument(2) as u32 as usize)
            .filter(|length| *length <= MAX_ADDRESS_BYTES)
            .ok_or(Errno::INVAL)?;
        let mut connection = Connection {
            socket: call.descriptor(call.argument(0))?,
            address: call.read(call.argument(1), length)?,
            _file: None,
        };
        // A name that starts with a zero belongs to the sandbox's network, and names no file.
        if socket_domain(&connection.socket)? == AddressFamily::UNIX
            && let Some(name @ [1..=255, ..]) = connection.address.get(2..)
        {
            let name = name.split(|byte| *byte == 0).next().unwrap_or_default();
            let file = self.own_socket(
                call,
                &call.absolute_from(nix::libc::AT_FDCWD, OsStr::from_bytes(name).as_ref())?,
            )?;
            connection.address = [
                &connection.address[..2],
                format!("/proc/self/fd/{}", file.as_raw_fd()).as_bytes(),
            ]
            .concat();
            connection._file = Some(file);
        }
        if call.is_waiting() {
            Ok(connection)
        } else {
            Err(Errno::SRCH.into())
        }
    }

    fn own_socket(&self, call: &Call, path: &Path) -> io::Result<File> {
        let found = call.find(path).and_then(|file| {
            if self.is_bound_inside(call, &file)? {
                Ok(file)
            } else {
                Err(Errno::CONNREFUSED.into())
            }
        });
        let is_optional = path
            .iter()
            .any(|name| OPTIONAL_SERVICES.iter().any(|own| name == *own));
        if found.is_err()
            && !is_optional
            && path.metadata().is_ok_and(|own| own.file_type().is_socket())
        {
            self.activity.meets(Obstacle::Socket(path.into()));
        }
        found
    }

    fn is_bound_inside(&self, call: &Call, file: &File) -> io::Result<bool> {
        let metadata = file.metadata()?;
        let bound = self.keeper.sockets.files_of_unix_sockets()?;
        let is_on =
            |major: u32, minor: u32| bound.contains(&(metadata.ino() as u32, major << 20 | minor));
        if is_on(major(metadata.dev()), minor(metadata.dev())) {
            return Ok(true);
        }
        // On btrfs, a file's device is not that of its file system.
        let mount_id = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id;
        let mounts = std::fs::read(call.in_proc("mountinfo"))?;
        let device = String::from_utf8_lossy(&mounts).lines().find_map(|line| {
            let (major, minor) = line
                .strip_prefix(&format!("{mount_id} "))?
                .split(' ')
                .nth(1)?
                .split_once(':')?;
            Some((major.parse().ok()?, minor.parse().ok()?))
        });
        Ok(device.is_some_and(|(major, minor)| is_on(major, minor)))
    }
}

fn inet_address(address: &[u8]) -> Option<SocketAddr> {
    let port = u16::from_be_bytes(*address.get(2..)?.first_chunk()?);
    let ip: std::net::IpAddr = match u16::from_ne_bytes(*address.first_chunk()?).into() {
        libc::AF_INET => (*address.get(4..)?.first_chunk::<4>()?).into(),
        libc::AF_INET6 => (*address.get(8..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some(SocketAddr::new(ip.to_canonical(), port))
}
