//! This stands in for `linux` on other systems, where no sandbox is ever started.

use std::io::{self, ErrorKind::Unsupported};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use super::restrictions::{FileId, Restrictions};

pub(crate) fn restrict_self(_: &Restrictions) -> io::Result<()> {
    Err(Unsupported.into())
}

pub(super) fn file_id(_: &Path) -> io::Result<FileId> {
    Err(Unsupported.into())
}

pub(crate) fn send_network(_: &[u16]) -> io::Result<()> {
    Err(Unsupported.into())
}

pub(super) fn receive_descriptors(_: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    Err(Unsupported.into())
}

pub(super) fn join_before_exec(_: &mut Command, _: Arc<[OwnedFd; 2]>) {}

pub(super) fn read_without_links(_: &Path) -> io::Result<Vec<u8>> {
    Err(Unsupported.into())
}
