//! The first process of the sandbox's namespaces, and the daemon's end of it.
//!
//! It exits when its socket closes, even through `kill -9` of the daemon. The kernel then ends every command.

use std::fs::File;
use std::io::{self, Read};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::{Deserialize, Serialize};

use super::channel::{Channel, exactly};
use super::sockets::{self, SocketTable};
use super::sys;
use crate::os::files::create_private_dir;
use crate::os::threads::lock;
use crate::sandbox::error::SandboxError;

/// A helper joins them in this order. Kimi's view needs only the first two.
const NAMESPACES: [&str; 5] = ["user", "mnt", "net", "pid", "ipc"];

#[derive(Serialize, Deserialize)]
enum Request {
    /// A socket belongs to the network in which it was made, whoever uses it.
    TcpSocket {
        is_ipv6: bool,
    },
    EndAll,
}

pub(in crate::sandbox) struct Keeper {
    channel: Mutex<Channel>,
    pub(super) namespaces: [OwnedFd; 5],
    pub(super) sockets: SocketTable,
    pub(super) helper: PathBuf,
    folder: PathBuf,
    _bubblewrap: Reaped,
}

/// A child that is waited for in the background once this is dropped. Taking down namespaces takes milliseconds.
pub(super) struct Reaped(pub Option<Child>);

impl Drop for Reaped {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            // Without a thread, the child is reaped when this process ends.
            _ = std::thread::Builder::new()
                .stack_size(64 << 10)
                .spawn(move || child.wait());
        }
    }
}

pub(in crate::sandbox) struct Starting {
    channel: Channel,
    bubblewrap: Reaped,
    helper: PathBuf,
    folder: PathBuf,
}

impl Starting {
    pub fn finish(mut self) -> Result<Keeper, SandboxError> {
        let errors = self
            .bubblewrap
            .0
            .as_mut()
            .and_then(|child| child.stderr.take());
        let Ok(((), descriptors)) = self.channel.receive() else {
            let mut said = String::new();
            errors
                .map(|mut pipe| pipe.read_to_string(&mut said))
                .transpose()?;
            return Err(SandboxError::Refused(said.trim().into()));
        };
        let [namespaces @ .., table] = exactly::<6>(descriptors)?;
        let Self {
            channel,
            bubblewrap,
            helper,
            folder,
        } = self;
        Ok(Keeper {
            channel: channel.into(),
            namespaces,
            sockets: table.into(),
            helper,
            folder,
            _bubblewrap: bubblewrap,
        })
    }
}

impl Keeper {
    /// `folder` is the session's own. The sandbox's `/proc` and `/dev/shm` are mounted in it, for views to show.
    pub fn start(bubblewrap: &Path, helper: &Path, folder: &Path) -> io::Result<Starting> {
        for name in ["proc", "shm", "stage", "tmp"] {
            create_private_dir(&folder.join(name))?;
        }
        let (channel, theirs) = Channel::pair()?;
        let mut command = Command::new(bubblewrap);
        command.args(
            "--unshare-user --unshare-net --unshare-pid --unshare-ipc --as-pid-1 \
            --new-session --cap-drop ALL --dev-bind / /"
                .split(' '),
        );
        command
            .arg("--proc")
            .arg(folder.join("proc"))
            .arg("--tmpfs")
            .arg(folder.join("shm"))
            .arg("--")
            .arg(helper)
            .arg("sandbox-keeper");
        // In a group of its own, it is spared the terminal's Ctrl-C.
        command
            .env_clear()
            .current_dir("/")
            .process_group(0)
            .stdin(theirs)
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        Ok(Starting {
            channel,
            bubblewrap: Reaped(Some(command.spawn()?)),
            helper: helper.into(),
            folder: folder.into(),
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn ask(&self, request: &Request) -> io::Result<Vec<OwnedFd>> {
        let channel = lock(&self.channel);
        channel.send(request, &[])?;
        channel
            .receive_outcome()
            .map(|((), descriptors)| descriptors)
    }

    /// Returns a socket of the sandbox's network that can take this address. It does not block.
    pub fn tcp_socket(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        let [socket] = exactly(self.ask(&Request::TcpSocket {
            is_ipv6: address.is_ipv6(),
        })?)?;
        Ok(socket)
    }

    /// The daemon owns the namespaces, so it may take even a port below 1024.
    pub fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let socket = self.tcp_socket(address)?;
        rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
        rustix::net::bind(&socket, &address)?;
        rustix::net::listen(&socket, 1024)?;
        Ok(socket.into())
    }

    pub fn listening(&self) -> io::Result<Vec<SocketAddr>> {
        self.sockets.listening()
    }

    /// Returns once every other process of the sandbox has gone, or after a second.
    pub fn end_all(&self) -> io::Result<()> {
        self.ask(&Request::EndAll).map(drop)
    }
}

/// This is the keeper.
pub(crate) fn keep() -> io::Result<()> {
    // Anywhere else, a signal to all processes would end the user's.
    if std::process::id() != 1 {
        return Err(io::Error::other("only bubblewrap starts this"));
    }
    let channel = Channel::of_stdin()?;
    let mut descriptors = Vec::new();
    for name in NAMESPACES {
        descriptors.push(OwnedFd::from(File::open(format!("/proc/self/ns/{name}"))?));
    }
    descriptors.push(sockets::open_table()?);
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    sys::reap_children_at_once(true)?;
    channel.send(&(), &Vec::from_iter(descriptors.iter().map(AsFd::as_fd)))?;
    drop(descriptors);
    while let Ok((request, _)) = channel.receive() {
        channel.send_outcome(serve(&request).map(|descriptors| ((), descriptors)))?;
    }
    Ok(())
}

fn serve(request: &Request) -> io::Result<Vec<OwnedFd>> {
    match request {
        Request::TcpSocket { is_ipv6 } => {
            let family = if *is_ipv6 {
                AddressFamily::INET6
            } else {
                AddressFamily::INET
            };
            Ok(vec![socket_with(
                family,
                SocketType::STREAM,
                SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
                None,
            )?])
        }
        Request::EndAll => {
            for _ in 0..5000 {
                if kill(Pid::from_raw(-1), Signal::SIGKILL).is_err() {
                    break;
                }
                std::thread::sleep(Duration::from_micros(200));
            }
            Ok(Vec::new())
        }
    }
}
