//! The daemon's end of a command's supervisor.
//!
//! A supervisor is a small process between us and one command. Its stdin is a socket, on which it sends
//! the command's wait status as a line. When our end closes, even through `kill -9`, it ends the command.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::os::process;
use crate::os::process_tree::{ProcessGroup, ProcessTree};
use crate::sandbox::{Hints, MAX_PROCESSES, Program, Sandbox, SandboxError, Streams};

/// A supervisor sends this line before it ends a command for having too many processes.
pub(super) const RUNAWAY: &str = "runaway";
/// A supervisor that has not finished this long after it was told to stop is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// This supervisor needs no wireward executable. It watches only the command's process group, and only
/// until the command exits.
const SHELL_SUPERVISOR: &str = r#"
exec 3<&0
(read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 &
"$@" </dev/null 3<&-
status=$?
kill $!
echo $((status * 256)) >&3
"#;

/// Starts the command line of a supervisor. The command's own words are to be added.
pub(super) fn supervisor_command(executable: Option<&Path>) -> Command {
    let Some(executable) = executable else {
        let mut command = process::shell(SHELL_SUPERVISOR);
        command.arg("supervisor").process_group(0);
        return command;
    };
    let mut command = Command::new(executable);
    // Under another name it outlives `pkill wireward`, and so can still end the command.
    command.arg0("supervisor").arg("supervise");
    command
}

pub(crate) struct Supervised {
    supervisor: Supervisor,
    socket: Lines<BufReader<UnixStream>>,
    status: Option<ExitStatus>,
}

enum Supervisor {
    Child(Child),
    /// The supervisor is a child of the sandbox's spawner.
    Confined(Arc<Sandbox>, Hints),
}

impl Supervised {
    /// `start` gets the supervisor's end of the socket.
    fn new(start: impl FnOnce(OwnedFd) -> io::Result<Supervisor>) -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let socket = BufReader::new(UnixStream::from_std(ours)?).lines();
        Ok(Self {
            supervisor: start(theirs.into())?,
            socket,
            status: None,
        })
    }

    pub(super) fn spawn(mut command: Command) -> io::Result<Self> {
        Self::new(|socket| command.stdin(socket).spawn().map(Supervisor::Child))
    }

    pub fn confined(
        sandbox: &Arc<Sandbox>,
        program: Program,
        streams: Streams,
    ) -> io::Result<Self> {
        let failed =
            |error: &SandboxError| io::Error::other(format!("the sandbox has failed: {error}"));
        Self::new(|socket| {
            let hints = sandbox
                .confinement()
                .map_err(failed)?
                .start(program, streams, socket);
            Ok(Supervisor::Confined(
                sandbox.clone(),
                hints.map_err(|error| failed(&error))?,
            ))
        })
    }

    pub fn hints(&self) -> Option<&Hints> {
        match &self.supervisor {
            Supervisor::Confined(_, hints) => Some(hints),
            Supervisor::Child(_) => None,
        }
    }

    /// Waits until the command itself has exited. It is safe to cancel this.
    pub async fn wait(&mut self) -> ExitStatus {
        loop {
            if let Some(status) = self.status {
                return status;
            }
            let line = self
                .socket
                .next_line()
                .await
                .ok()
                .flatten()
                .unwrap_or_default();
            match (line.parse(), self.hints()) {
                (Ok(raw), _) => self.status = Some(ExitStatus::from_raw(raw)),
                (_, Some(hints)) if line == RUNAWAY => hints.note_runaway(),
                _ => self.status = Some(self.kill().await),
            }
        }
    }

    /// Waits until the processes that the command has left behind have ended too.
    pub async fn wait_for_leftovers(&mut self) {
        if let Supervisor::Child(child) = &mut self.supervisor {
            // The error means that it has been waited for already.
            _ = child.wait().await;
            return;
        }
        while let Ok(Some(line)) = self.socket.next_line().await {
            if line == RUNAWAY {
                tracing::warn!(
                    "The sandbox has ended what a command left running, as it had more than {MAX_PROCESSES} processes."
                );
            }
        }
    }

    /// Ends the command and everything that it has started.
    pub async fn stop(&mut self) -> ExitStatus {
        // The error means that the supervisor has gone already.
        _ = self.socket.get_mut().get_mut().shutdown().await;
        let orderly = async {
            let status = self.wait().await;
            self.wait_for_leftovers().await;
            status
        };
        match timeout(STOP_TIMEOUT, orderly).await {
            Ok(status) => status,
            Err(_) => self.kill().await,
        }
    }

    /// Does the work of a supervisor that has been killed or stopped, as far as that is possible from here.
    async fn kill(&mut self) -> ExitStatus {
        let killed = ExitStatus::from_raw(rustix::process::Signal::KILL.as_raw());
        match &mut self.supervisor {
            Supervisor::Child(child) => {
                if let Some(id) = child.id() {
                    let processes = ProcessTree::snapshot();
                    processes.kill_with_descendants(id);
                    processes.kill_session(id);
                    ProcessGroup::led_by(Some(id)).kill();
                }
                child.wait().await.unwrap_or(killed)
            }
            // Nothing tells this command's processes from the others' any more.
            Supervisor::Confined(sandbox, _) => {
                sandbox
                    .confinement()
                    .iter()
                    .for_each(|confinement| confinement.end_all());
                killed
            }
        }
    }
}
