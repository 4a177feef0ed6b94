//! The helper process that joins the sandbox's namespaces. It gets one job, and after one kind stays on as a spawner.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, Stdio};

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{Mode, OFlags, openat};
use rustix::mount::{MountAttrFlags, MountPropagationFlags, mount_change};
use rustix::process::{
    DumpableBehavior, Resource, Rlimit, WaitOptions, getgid, getrlimit, getuid,
    set_dumpable_behavior, setrlimit,
};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::thread::move_into_link_name_space;
use serde::{Deserialize, Serialize};

use super::channel::{Channel, exactly};
use super::mounts::{Overlay, Prepared, copy_of, open_path};
use super::restrict::{self, Features};
use super::sys;
use crate::sandbox::plan::Steps;

/// This stops a fork bomb before a supervisor has counted its processes. Threads count too, and root is exempt.
const MAX_TASKS: u64 = 20_000;

#[derive(Serialize, Deserialize)]
pub(super) enum Job {
    /// The answer says for each why it could not be mounted, if it could not.
    MountOverlays(Vec<Overlay>),
    /// The answer has the view's root, its mount namespace and its user namespace. With `features`, commands follow.
    OpenView {
        steps: Steps,
        stage: OsString,
        features: Option<Features>,
    },
    /// The last descriptor is the mount namespace of the view that gets these mounts.
    ExtendView { steps: Steps, stage: OsString },
}

/// The descriptors are the channel for the listener, the supervisor's socket, stdout, stderr and perhaps stdin.
#[derive(Serialize, Deserialize)]
pub(in crate::sandbox) struct Invocation {
    pub argv: Vec<OsString>,
    pub folder: OsString,
    pub env: Vec<(OsString, OsString)>,
}

/// Does a helper's job. In each process that a spawner forks, this returns the command that it must supervise.
pub(crate) fn run_helper() -> io::Result<Option<Command>> {
    let channel = Channel::of_stdin()?;
    let (job, mut namespaces): (Job, _) = channel.receive()?;
    match job {
        Job::MountOverlays(overlays) => {
            let mount_all = |()| {
                Vec::from_iter(
                    overlays
                        .iter()
                        .map(|own| own.mount().map_err(|error| error.to_string())),
                )
            };
            channel.send_outcome(join(namespaces).map(|joined| (mount_all(joined), Vec::new())))?;
        }
        Job::ExtendView { steps, stage } => {
            let view = namespaces.pop();
            let extended = join(namespaces)
                .and_then(|()| prepare(&steps, &stage))
                .and_then(|prepared| {
                    join(view)?;
                    prepared.place_in_view()
                });
            channel.send_outcome(extended.map(|()| ((), Vec::new())))?;
        }
        Job::OpenView {
            steps,
            stage,
            features,
        } => {
            let opened = open_view(namespaces, &steps, &stage, features);
            let serves = features.filter(|_| opened.is_ok());
            channel.send_outcome(opened.map(|descriptors| ((), descriptors)))?;
            if let Some(features) = serves {
                return spawn_commands(channel, features);
            }
        }
    }
    Ok(None)
}

fn join(namespaces: impl IntoIterator<Item = OwnedFd>) -> io::Result<()> {
    Ok(namespaces
        .into_iter()
        .try_for_each(|namespace| move_into_link_name_space(namespace.as_fd(), None))?)
}

fn prepare<'a>(steps: &'a Steps, stage: &OsString) -> io::Result<Prepared<'a>> {
    // Each mount takes a descriptor until it is placed.
    let open_files = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: open_files.maximum,
            ..open_files
        },
    )?;
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )?;
    Prepared::new(steps, stage.as_ref())
}

fn open_view(
    namespaces: Vec<OwnedFd>,
    steps: &Steps,
    stage: &OsString,
    features: Option<Features>,
) -> io::Result<Vec<OwnedFd>> {
    let (user, group, open_files) = (
        getuid().as_raw(),
        getgid().as_raw(),
        getrlimit(Resource::Nofile),
    );
    join(namespaces)?;
    // The view's own /proc does not show this process.
    let machines_proc = copy_of("/proc".as_ref(), MountAttrFlags::empty())?;
    let open_own = |name: &str, flags| {
        openat(
            &machines_proc,
            format!("self/{name}"),
            flags | OFlags::CLOEXEC,
            Mode::empty(),
        )
    };
    prepare(steps, stage)?.place_on_machine()?;
    setrlimit(Resource::Nofile, open_files)?;
    // In a user namespace of its own, a command can change no mount, and cannot look into an older view through /proc.
    unshare(CloneFlags::CLONE_NEWUSER)?;
    for (name, text) in [
        ("setgroups", "deny".into()),
        ("uid_map", format!("{user} {user} 1")),
        ("gid_map", format!("{group} {group} 1")),
    ] {
        File::from(open_own(name, OFlags::WRONLY)?).write_all(text.as_bytes())?;
    }
    let descriptors = vec![
        open_path("/".as_ref())?.into(),
        open_own("ns/mnt", OFlags::RDONLY)?,
        open_own("ns/user", OFlags::RDONLY)?,
    ];
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    sys::drop_capabilities()?;
    if let Some(features) = features {
        let tasks = Some(
            getrlimit(Resource::Nproc)
                .current
                .map_or(MAX_TASKS, |own| own.min(MAX_TASKS)),
        );
        setrlimit(
            Resource::Nproc,
            Rlimit {
                current: tasks,
                maximum: tasks,
            },
        )?;
        restrict::restrict_spawner(steps, features)?;
    }
    Ok(descriptors)
}

/// The spawner itself stays outside the sandbox's processes, so that no command can end it.
fn spawn_commands(channel: Channel, features: Features) -> io::Result<Option<Command>> {
    let traps = restrict::trapping_filter()?;
    sys::reap_children_at_once(true)?;
    while let Ok((invocation, descriptors)) = channel.receive::<Invocation>() {
        // If there can be no child, its socket closes, and the daemon takes the command for killed.
        if sys::fork().unwrap_or(false) {
            drop(channel);
            return become_supervisor(
                invocation,
                descriptors,
                features.has_listener.then_some(&traps),
            )
            .map(Some);
        }
    }
    // This returns when the last supervisor has gone. Left to another parent, one might never be reaped.
    _ = rustix::process::wait(WaitOptions::empty());
    Ok(None)
}

fn become_supervisor(
    invocation: Invocation,
    mut descriptors: Vec<OwnedFd>,
    traps: Option<&seccompiler::BpfProgram>,
) -> io::Result<Command> {
    let stdin = (descriptors.len() > 4).then(|| descriptors.remove(4));
    let [for_listener, control, stdout, stderr] = exactly(descriptors)?;
    dup2_stdin(control)?;
    dup2_stdout(stdout)?;
    dup2_stderr(stderr)?;
    sys::reap_children_at_once(false)?;
    if let Some(traps) = traps {
        Channel::from(for_listener).send(&(), &[sys::install_trapping_filter(traps)?.as_fd()])?;
    }
    let (program, args) = invocation
        .argv
        .split_first()
        .ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command
        .args(args)
        .current_dir(&invocation.folder)
        .env_clear()
        .envs(invocation.env)
        .stdin(stdin.map_or_else(Stdio::null, Stdio::from));
    Ok(command)
}
