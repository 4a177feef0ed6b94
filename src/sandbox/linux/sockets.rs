//! Asking the kernel which sockets a network has. This takes microseconds, where `/proc/net/tcp` takes milliseconds.
//!
//! The layouts are those of `sock_diag(7)`.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use nix::libc;
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with,
};

use crate::os::threads::lock;

const BY_FAMILY: u16 = 20;
const HEADER_BYTES: usize = 16;
const LISTENING: u32 = 1 << 10;
const SHOW_FILE: u32 = 2;
const FILE_ATTRIBUTE: u16 = 1;

/// The sockets of the network in which the descriptor was opened.
pub(super) struct SocketTable(Mutex<OwnedFd>);

impl From<OwnedFd> for SocketTable {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

pub(super) fn open_table() -> io::Result<OwnedFd> {
    Ok(socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?)
}

pub(in crate::sandbox) fn listening_on_machine() -> io::Result<Vec<SocketAddr>> {
    SocketTable::from(open_table()?).listening()
}

fn bytes_at<const COUNT: usize>(bytes: &[u8], start: usize) -> Option<[u8; COUNT]> {
    bytes.get(start..)?.first_chunk().copied()
}

impl SocketTable {
    pub fn listening(&self) -> io::Result<Vec<SocketAddr>> {
        let mut addresses = Vec::new();
        for family in [libc::AF_INET as u8, libc::AF_INET6 as u8] {
            let request = [
                &[family, libc::IPPROTO_TCP as u8, 0, 0][..],
                &LISTENING.to_ne_bytes(),
                &[0; 48],
            ]
            .concat();
            let read = |socket: &[u8]| {
                let ip = if family == libc::AF_INET as u8 {
                    IpAddr::from(bytes_at::<4>(socket, 8)?)
                } else {
                    bytes_at::<16>(socket, 8)?.into()
                };
                Some(SocketAddr::new(
                    ip.to_canonical(),
                    u16::from_be_bytes(bytes_at(socket, 4)?),
                ))
            };
            addresses.extend(self.dump(&request, read)?);
        }
        Ok(addresses)
    }

    /// Lists the file of each Unix socket that has one: the low half of its inode, and its device as the kernel numbers it.
    pub fn files_of_unix_sockets(&self) -> io::Result<Vec<(u32, u32)>> {
        let request = [
            &[libc::AF_UNIX as u8, 0, 0, 0][..],
            &u32::MAX.to_ne_bytes(),
            &[0; 4],
            &SHOW_FILE.to_ne_bytes(),
            &[0; 8],
        ]
        .concat();
        self.dump(&request, |socket| {
            let number_at = |start| bytes_at(socket, start).map(u32::from_ne_bytes);
            // The attribute that was asked for comes first.
            (u16::from_ne_bytes(bytes_at(socket, 18)?) == FILE_ATTRIBUTE)
                .then_some((number_at(20)?, number_at(24)?))
        })
    }

    fn dump<T>(&self, request: &[u8], read: impl Fn(&[u8]) -> Option<T>) -> io::Result<Vec<T>> {
        let length = (HEADER_BYTES + request.len()) as u32;
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
        let socket = lock(&self.0);
        send(
            &*socket,
            &[
                &length.to_ne_bytes()[..],
                &BY_FAMILY.to_ne_bytes(),
                &flags.to_ne_bytes(),
                &[0; 8],
                request,
            ]
            .concat(),
            SendFlags::empty(),
        )?;
        let mut found = Vec::new();
        let mut buffer = vec![0; 32 << 10];
        loop {
            let (count, _) =
                rustix::io::retry_on_intr(|| recv(&*socket, &mut buffer[..], RecvFlags::empty()))?;
            let mut rest = &buffer[..count];
            while let (Some(length), Some(kind)) = (
                bytes_at(rest, 0).map(u32::from_ne_bytes),
                bytes_at(rest, 4).map(u16::from_ne_bytes),
            ) {
                let content = rest
                    .get(HEADER_BYTES..length as usize)
                    .ok_or(io::ErrorKind::InvalidData)?;
                if kind != BY_FAMILY {
                    // The last message holds 0, or an error's number with a minus.
                    return match bytes_at(content, 0).map(i32::from_ne_bytes) {
                        Some(error @ ..0) => Err(io::Error::from_raw_os_error(-error)),
                        _ => Ok(found),
                    };
                }
                found.extend(read(content));
                rest = rest
                    .get((length as usize).next_multiple_of(4)..)
                    .unwrap_or_default();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn the_table_has_the_sockets_of_this_test() {
        let folder = tempfile::tempdir().unwrap();
        let _unix = std::os::unix::net::UnixListener::bind(folder.path().join("a")).unwrap();
        let tcp = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let table = SocketTable::from(open_table().unwrap());
        assert!(
            table
                .listening()
                .unwrap()
                .contains(&tcp.local_addr().unwrap())
        );
        let inode = folder.path().join("a").metadata().unwrap().ino() as u32;
        assert!(
            table
                .files_of_unix_sockets()
                .unwrap()
                .iter()
                .any(|(own, _)| *own == inode)
        );
    }
}
