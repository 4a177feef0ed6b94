//! Running one program outside the sandbox for a relay, for no longer than that relay lives.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use tokio::runtime::Handle;

use super::relay::{Reply, Request};
use crate::config::Grant;
use crate::os::process::shell_exit_code;
use crate::sandbox::activity::Activity;
use crate::sandbox::git::program::Git;
use crate::sandbox::linux::channel::Channel;
use crate::sandbox::obstacle::Obstacle;
use crate::sandbox::terms::Terms;

/// One relay's request, while it is served.
pub(super) struct Errand {
    pub request: Request,
    pub channel: Channel,
    pub git: Git,
    /// The repository that the relay has named, if its config is guarded. Otherwise it is the project's.
    pub git_dir: Option<PathBuf>,
    /// Whether `git_dir` is the one that the relay has named.
    pub is_named_repository: bool,
    pub terms: Terms,
    pub activity: Arc<Activity>,
    pub runtime: Handle,
    pub scratch: PathBuf,
}

/// The relay's own.
pub(super) struct Streams {
    pub stdin: File,
    pub stdout: File,
    pub stderr: File,
}

impl Errand {
    pub fn setting(&self, key: &str) -> Option<String> {
        self.git
            .text(self.git_dir.as_deref(), &["config", "--get", key])
    }

    /// Has a hint given, and returns the error for the relay to print.
    pub fn refuse(&self, hint: String) -> io::Error {
        self.activity.meets(Obstacle::Git(hint));
        io::Error::other("it is not allowed; the reason follows below")
    }

    /// Blocks until a person has said yes.
    pub fn ask(&self, grant: &Grant) -> io::Result<()> {
        let permissions = &self.terms.permissions;
        if !permissions.asks() || !self.terms.limits.policy.honours(grant) {
            return Err(self.refuse(format!(
                "Nobody is asked here to let the agent {grant}. Leave that to the user."
            )));
        }
        let unanswered =
            Obstacle::Git("Git gave up while the user was asked about it. Run it again.".into());
        self.activity.meets(unanswered.clone());
        let answer = self
            .runtime
            .block_on(permissions.ask(grant, &self.activity.origin));
        // A yes that comes too late is kept for the next try, and must start nothing now.
        if poll(
            &mut [PollFd::new(&self.channel, PollFlags::IN)],
            Some(&Timespec::default()),
        )? > 0
        {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        self.activity.gets_past(&unanswered);
        answer.map_err(|reason| {
            self.refuse(
                format!("The user has not let the agent {grant}. {reason}")
                    .trim_end()
                    .into(),
            )
        })
    }

    /// The program starts in a folder that no command can write, so that no relative path in a config leads to the agent's files.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let limits = &self.terms.limits;
        let mut command = Command::new(&limits.helper);
        command
            .arg("detach")
            .arg(program)
            .current_dir("/")
            .env("GIT_TERMINAL_PROMPT", "0");
        let path = std::env::var_os("PATH").unwrap_or_default();
        let is_safe = |folder: &PathBuf| {
            folder.is_absolute() && !crate::sandbox::git::settings::is_in_reach(folder, limits)
        };
        command.envs(
            std::env::join_paths(std::env::split_paths(&path).filter(is_safe))
                .ok()
                .map(|path| ("PATH", path)),
        );
        for name in limits.secret_env.iter().map(String::as_str).chain([
            "GIT_DIR",
            "GIT_WORK_TREE",
            "GIT_INDEX_FILE",
            "GIT_PROTOCOL",
        ]) {
            command.env_remove(name);
        }
        if matches!(self.request.protocol.as_str(), "version=1" | "version=2") {
            command.env("GIT_PROTOCOL", &self.request.protocol);
        }
        command
    }

    /// Waits for the program, and kills it if the relay goes first.
    pub fn wait(&self, mut child: Child) -> io::Result<Reply> {
        let id = Pid::from_child(&child);
        let process = pidfd_open(id, PidfdFlags::empty())?;
        let mut ends = [process.as_fd(), self.channel.as_fd()]
            .map(|end| PollFd::from_borrowed_fd(end, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut ends, None))?;
        if ends[0].revents().is_empty() {
            // It may not have made its group yet.
            _ = kill_process_group(id, Signal::KILL);
            child.kill()?;
        }
        Ok(Reply::Exit(shell_exit_code(child.wait()?)))
    }

    pub fn run_inside(&self, program: &Path, first_args: &[&str]) -> Reply {
        Reply::RunInside(
            [program.into()]
                .into_iter()
                .chain(first_args.iter().map(Into::into))
                .collect(),
        )
    }
}

/// Becomes a program with no terminal, so that it cannot ask for a passphrase on top of the user's interface.
pub(crate) fn detach(argv: &[OsString]) -> io::Result<u8> {
    let (program, args) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    rustix::process::setsid()?;
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    Err(Command::new(program).args(args).exec())
}
