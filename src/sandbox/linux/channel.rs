//! Messages with descriptors, between the daemon and its helpers.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_DESCRIPTORS: usize = 8;

/// Each message is its length, which carries the descriptors, and then its content.
#[derive(Debug)]
pub(super) struct Channel(UnixStream);

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Channel {
    /// Returns our end, and the other for a helper.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        Ok((Self(ours), theirs.into()))
    }

    pub fn of_stdin() -> io::Result<Self> {
        Ok(rustix::stdio::stdin().try_clone_to_owned()?.into())
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let content = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let bytes = [&content.len().to_ne_bytes(), &content[..]].concat();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(descriptors));
        let sent = rustix::io::retry_on_intr(|| {
            sendmsg(
                &self.0,
                &[IoSlice::new(&bytes)],
                &mut control,
                SendFlags::NOSIGNAL,
            )
        })?;
        (&self.0).write_all(&bytes[sent..])
    }

    /// Fails with `UnexpectedEof` once the other end has gone.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        self.receive_at_most(usize::MAX)
    }

    /// Works like [`Self::receive`], for an end that a command holds.
    pub fn receive_at_most<T: DeserializeOwned>(
        &self,
        limit: usize,
    ) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut length = [0; size_of::<usize>()];
        let mut buffers = [IoSliceMut::new(&mut length)];
        let received = rustix::io::retry_on_intr(|| {
            recvmsg(&self.0, &mut buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        (&self.0).read_exact(&mut length[received.bytes..])?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        let mut content = vec![
            0;
            Some(usize::from_ne_bytes(length))
                .filter(|length| *length <= limit)
                .ok_or(io::ErrorKind::InvalidData)?
        ];
        (&self.0).read_exact(&mut content)?;
        Ok((
            postcard::from_bytes(&content).map_err(io::Error::other)?,
            descriptors,
        ))
    }

    /// Receives the outcome of a request, whose error the helper has put into words.
    pub fn receive_outcome<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let (outcome, descriptors): (Result<T, String>, _) = self.receive()?;
        Ok((outcome.map_err(io::Error::other)?, descriptors))
    }

    pub fn send_outcome<T: Serialize>(
        &self,
        outcome: io::Result<(T, Vec<OwnedFd>)>,
    ) -> io::Result<()> {
        match outcome {
            Ok((value, descriptors)) => self.send(
                &Ok::<T, String>(value),
                &Vec::from_iter(descriptors.iter().map(AsFd::as_fd)),
            ),
            Err(error) => self.send(&Err::<T, _>(error.to_string()), &[]),
        }
    }
}

pub(super) fn exactly<const COUNT: usize>(
    descriptors: Vec<OwnedFd>,
) -> io::Result<[OwnedFd; COUNT]> {
    descriptors.try_into().map_err(|_| {
        io::Error::other("a descriptor was lost on the way; there may be too many open files")
    })
}
