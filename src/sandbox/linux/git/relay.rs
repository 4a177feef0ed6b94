//! The relay, which a command's git starts in place of ssh, its HTTP helper, a local remote's git, and the signing programs.
//!
//! It hands its streams to the daemon, and waits. Nothing that it says is trusted, as any command can say the same.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use crate::os::paths::as_bytes;
use crate::sandbox::git::relay_programs::RelayRole;
use crate::sandbox::linux::channel::Channel;

/// Nothing listens under this name. The listener knows it, and puts a socket of its own in the place of the caller's.
pub(super) const ADDRESS: &[u8] = b"wireward-git-relay";

/// The descriptors are stdin, stdout and stderr.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub role: RelayRole,
    pub args: Vec<String>,
    #[serde(with = "as_bytes")]
    pub folder: PathBuf,
    #[serde(with = "as_bytes")]
    pub git_dir: PathBuf,
    /// The value of `GIT_PROTOCOL`.
    pub protocol: String,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Exit(u8),
    /// No credentials are needed, so the relay becomes this program, with its own arguments after these.
    RunInside(Vec<OsString>),
}

pub(crate) fn run_relay(role: RelayRole, args: &[OsString]) -> io::Result<u8> {
    let words = Vec::from_iter(args.iter().map(|arg| arg.to_string_lossy().into_owned()));
    let mut streams: [OwnedFd; 3] = [
        io::stdin().as_fd().try_clone_to_owned()?,
        io::stdout().as_fd().try_clone_to_owned()?,
        io::stderr().as_fd().try_clone_to_owned()?,
    ];
    // ssh-keygen signs a file, which lies in the sandbox's own /tmp.
    if let (RelayRole::SshKeygen, [_, verb, .., file]) = (role, &words[..])
        && verb == "sign"
    {
        streams[0] = File::open(file)?.into();
        streams[1] = File::create(format!("{file}.sig"))?.into();
    }
    let mut find_git_dir = Command::new("git");
    find_git_dir
        .args(["rev-parse", "--absolute-git-dir"])
        .stdin(Stdio::null())
        .stderr(Stdio::null());
    let request = Request {
        role,
        args: words,
        folder: std::env::current_dir()?,
        git_dir: String::from_utf8_lossy(&find_git_dir.output()?.stdout)
            .trim_end_matches('\n')
            .into(),
        protocol: std::env::var("GIT_PROTOCOL").unwrap_or_default(),
    };
    let channel = Channel::from(OwnedFd::from(UnixStream::connect_addr(
        &SocketAddr::from_abstract_name(ADDRESS)?,
    )?));
    channel.send(&request, &streams.each_ref().map(AsFd::as_fd))?;
    match channel.receive_outcome()?.0 {
        Reply::Exit(code) => Ok(code),
        Reply::RunInside(start) => {
            let (program, first_args) = start.split_first().ok_or(io::ErrorKind::InvalidData)?;
            Err(Command::new(program).args(first_args).args(args).exec())
        }
    }
}
