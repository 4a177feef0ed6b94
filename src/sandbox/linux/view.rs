//! The daemon's end of a view.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};

use super::channel::{Channel, exactly};
pub(in crate::sandbox) use super::helper::Invocation;
use super::helper::Job;
use super::keeper::{Keeper, Reaped};
use super::listener::Watcher;
use super::mounts::Overlay;
use super::restrict::Features;
use super::sys;
use crate::os::threads::lock;
use crate::sandbox::plan::{Mount, Occupant, Steps};

pub(in crate::sandbox) struct View {
    spawner: Mutex<Channel>,
    root: Arc<OwnedFd>,
    mount_namespace: OwnedFd,
    user_namespace: OwnedFd,
    /// The mounts that a change outside can undo, by their paths from the root. One that shows the machine's own file
    /// is marked.
    fragile: Vec<(PathBuf, bool)>,
    _process: Reaped,
}

impl Keeper {
    fn start_helper(&self, job: &Job, namespaces: &[BorrowedFd]) -> io::Result<(Channel, Reaped)> {
        let (channel, theirs) = Channel::pair()?;
        let mut command = Command::new(&self.helper);
        // Under another name, its supervisors outlive a command's `pkill wireward`.
        command
            .arg0("supervisor")
            .arg("sandbox-helper")
            .env_clear()
            .current_dir("/")
            .process_group(0);
        let child = command
            .stdin(theirs)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        channel.send(job, namespaces)?;
        Ok((channel, Reaped(Some(child))))
    }

    fn first_namespaces(&self, count: usize) -> Vec<BorrowedFd<'_>> {
        self.namespaces
            .iter()
            .take(count)
            .map(AsFd::as_fd)
            .collect()
    }

    pub fn mount_overlays(&self, overlays: &[Overlay]) -> io::Result<Vec<Result<(), String>>> {
        let (channel, _process) = self.start_helper(
            &Job::MountOverlays(overlays.to_vec()),
            &self.first_namespaces(2),
        )?;
        Ok(channel.receive_outcome()?.0)
    }

    pub fn open_view(
        &self,
        steps: Steps,
        occupant: Occupant,
        features: Features,
    ) -> io::Result<View> {
        let mut fragile = Vec::new();
        for step in &steps.mounts {
            let is_real =
                matches!(step.mount, Mount::Real { .. }) && !step.path.starts_with("/proc");
            if (is_real || !step.is_in_own_folder) && !matches!(step.mount, Mount::Link(_)) {
                fragile.extend(
                    step.path
                        .strip_prefix("/")
                        .map(|path| (path.to_owned(), is_real)),
                );
            }
        }
        let features = (occupant == Occupant::Commands).then_some(features);
        let namespaces = self.first_namespaces(if features.is_some() {
            self.namespaces.len()
        } else {
            2
        });
        let (channel, process) = self.start_helper(
            &Job::OpenView {
                steps,
                stage: self.folder().join("stage").into(),
                features,
            },
            &namespaces,
        )?;
        let ((), descriptors) = channel.receive_outcome()?;
        let [root, mount_namespace, user_namespace] = exactly(descriptors)?;
        Ok(View {
            spawner: channel.into(),
            root: root.into(),
            mount_namespace,
            user_namespace,
            fragile,
            _process: process,
        })
    }

    pub fn extend(&self, view: &View, steps: Steps) -> io::Result<()> {
        let namespaces = [self.first_namespaces(2), vec![view.mount_namespace.as_fd()]].concat();
        let (channel, _process) = self.start_helper(
            &Job::ExtendView {
                steps,
                stage: self.folder().join("stage").into(),
            },
            &namespaces,
        )?;
        channel.receive_outcome().map(|((), _)| ())
    }

    /// Has a process that the daemon starts itself run in a view, with the machine's network and processes.
    pub fn enter_before_exec(&self, view: &View, command: &mut Command) -> io::Result<()> {
        let folder = command
            .get_current_dir()
            .map_or_else(std::env::current_dir, std::fs::canonicalize)?;
        let namespaces = [
            self.namespaces[0].try_clone()?,
            view.mount_namespace.try_clone()?,
            view.user_namespace.try_clone()?,
        ];
        // The process may be started in a folder that the view does not have.
        let has_folder = statx(
            &view.root,
            folder.strip_prefix("/").unwrap_or(&folder),
            AtFlags::empty(),
            StatxFlags::empty(),
        )
        .is_ok();
        let folder = if has_folder { folder } else { "/".into() };
        sys::join_before_exec(
            command,
            namespaces,
            CString::new(folder.into_os_string().into_encoded_bytes())?,
        );
        Ok(())
    }
}

impl View {
    /// A mount drops off when its file is replaced outside, and one in a folder of our own goes on showing the old file.
    pub fn is_intact(&self) -> bool {
        let is_in_place = |(path, is_real): &(PathBuf, bool)| {
            statx(&self.root, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::INO).is_ok_and(|seen| {
                let shows_the_file = || {
                    std::path::Path::new("/")
                        .join(path)
                        .symlink_metadata()
                        .is_ok_and(|real| real.ino() == seen.stx_ino)
                };
                seen.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
                    && (!is_real || shows_the_file())
            })
        };
        // A spawner never writes, so its socket can be read only if it has gone.
        let has_spawner = poll(
            &mut [PollFd::new(&*lock(&self.spawner), PollFlags::IN)],
            Some(&Timespec::default()),
        ) == Ok(0);
        has_spawner && self.fragile.iter().all(is_in_place)
    }

    /// `descriptors` are the supervisor's socket, stdout, stderr and perhaps stdin.
    pub fn spawn(
        &self,
        invocation: &Invocation,
        descriptors: Vec<OwnedFd>,
        watcher: Watcher,
    ) -> io::Result<()> {
        let (from_supervisor, theirs) = Channel::pair()?;
        let all = Vec::from_iter([&theirs].into_iter().chain(&descriptors).map(AsFd::as_fd));
        lock(&self.spawner).send(invocation, &all)?;
        watcher.start(from_supervisor, self.root.clone())
    }
}
