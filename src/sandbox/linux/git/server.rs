//! The daemon's end of a command's relays. Each is served on a thread of its own, as it may wait for a person.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::io::Errno;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::outside::{Errand, Streams};
use super::relay::{ADDRESS, Request};
use super::{http, remotes, signing};
use crate::config::repository::Checkout;
use crate::sandbox::activity::Activity;
use crate::sandbox::git::names::is_vetted_folder;
use crate::sandbox::git::program::Git;
use crate::sandbox::git::relay_programs::RelayRole;
use crate::sandbox::linux::call::Call;
use crate::sandbox::linux::channel::{Channel, exactly};
use crate::sandbox::terms::Terms;

const MAX_RELAYS: usize = 64;
const MAX_REQUEST_BYTES: usize = 64 << 10;

pub(in crate::sandbox::linux) struct RelayServer {
    terms: Terms,
    activity: Arc<Activity>,
    runtime: Handle,
    scratch: PathBuf,
    room: Arc<Semaphore>,
}

impl RelayServer {
    /// This needs the async runtime.
    pub fn new(terms: Terms, activity: Arc<Activity>, scratch: &Path) -> Arc<Self> {
        Arc::new(Self {
            terms,
            activity,
            runtime: Handle::current(),
            scratch: scratch.into(),
            room: Semaphore::new(MAX_RELAYS).into(),
        })
    }

    /// `address` is a `sockaddr`, whose name starts after the family and a zero.
    pub fn is_at(address: &[u8]) -> bool {
        address.get(3..) == Some(ADDRESS)
    }

    pub fn accept(self: &Arc<Self>, call: Call) {
        let server = self.clone();
        let start = || {
            let place = server
                .room
                .clone()
                .try_acquire_owned()
                .map_err(|_| Errno::AGAIN)?;
            let (channel, theirs) = Channel::pair()?;
            // If the relay has gone, there is nobody to tell of an error.
            std::thread::Builder::new().spawn(move || _ = (server.serve(channel), place))?;
            Ok(theirs)
        };
        match start() {
            Ok(theirs) => call.replace_descriptor(theirs.as_fd()),
            Err(error) => call.finish(Err(error)),
        }
    }

    fn serve(&self, channel: Channel) -> io::Result<()> {
        let (request, descriptors): (Request, _) = channel.receive_at_most(MAX_REQUEST_BYTES)?;
        let [stdin, stdout, stderr] = exactly(descriptors)?.map(Into::into);
        let streams = Streams {
            stdin,
            stdout,
            stderr,
        };
        let named = self.guarded(&request.git_dir);
        let errand = Arc::new(Errand {
            git: Git::find(&self.terms.limits).ok_or(io::ErrorKind::NotFound)?,
            is_named_repository: named.is_some(),
            git_dir: named.or_else(|| {
                self.guarded(&Checkout::made_by_git(self.terms.limits.root())?.git_dir)
            }),
            request,
            channel,
            terms: self.terms.clone(),
            activity: self.activity.clone(),
            runtime: self.runtime.clone(),
            scratch: self.scratch.clone(),
        });
        let reply = match errand.request.role {
            RelayRole::Http | RelayRole::Https => http::serve(&errand, streams),
            RelayRole::UploadPack | RelayRole::ReceivePack => {
                remotes::serve_local(&errand, streams)
            }
            RelayRole::Ssh => remotes::serve_ssh(&errand, streams),
            RelayRole::Gpg => signing::serve_gpg(&errand, streams),
            RelayRole::SshKeygen => signing::serve_ssh_keygen(&errand, streams),
        };
        errand
            .channel
            .send_outcome(reply.map(|reply| (reply, Vec::new())))
    }

    /// Only a repository whose config no command can choose may be given to a git outside.
    fn guarded(&self, git_dir: &Path) -> Option<PathBuf> {
        let real = git_dir.canonicalize().ok()?;
        let top = self.terms.plan.guarded_git_folder_of(&real)?;
        is_vetted_folder(real.strip_prefix(top).ok()?).then_some(real)
    }
}
