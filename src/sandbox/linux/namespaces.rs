//! Handing a network namespace to the daemon, and starting commands in it.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// This runs in new namespaces. Over the socket that is its stdin it sends the user namespace, the network
/// namespace, and a listener for each port. They all last as long as the daemon holds them.
pub(crate) fn send_network(ports: &[u16]) -> io::Result<()> {
    let mut descriptors: Vec<OwnedFd> = vec![
        File::open("/proc/self/ns/user")?.into(),
        File::open("/proc/self/ns/net")?.into(),
    ];
    for port in ports {
        descriptors.push(TcpListener::bind((Ipv4Addr::LOCALHOST, *port))?.into());
    }
    for descriptor in &descriptors {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let rights = [descriptor.as_fd()];
        control.push(SendAncillaryMessage::ScmRights(&rights));
        sendmsg(
            io::stdin(),
            &[IoSlice::new(b".")],
            &mut control,
            SendFlags::empty(),
        )?;
    }
    Ok(())
}

/// Reads to the end of the socket.
pub(in crate::sandbox) fn receive_descriptors(socket: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let mut descriptors = Vec::new();
    loop {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            recvmsg(
                socket,
                &mut [IoSliceMut::new(&mut [0])],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )
        })?;
        if received.bytes == 0 {
            return Ok(descriptors);
        }
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
    }
}

/// Only a process with one thread can join a user namespace, so the child does it between fork and exec.
#[allow(unsafe_code)]
pub(in crate::sandbox) fn join_before_exec(command: &mut Command, namespaces: Arc<[OwnedFd; 2]>) {
    let join = move || {
        let [user, network] = &*namespaces;
        move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
        Ok(())
    };
    // SAFETY: The closure makes two system calls. It allocates nothing and takes no lock.
    unsafe {
        command.pre_exec(join);
    }
}
