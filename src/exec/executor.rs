//! The one way by which a session runs commands and touches files for the agent.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::command::{CommandSpec, RunningCommand};
use super::files;
use super::supervised::supervisor_command;
use crate::os::paths::follow_links;
use crate::os::process::remove_env;
use crate::os::threads::lock;

/// Clones share their commands. Dropping the last clone stops them.
#[derive(Debug, Clone)]
pub(crate) struct Executor(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    supervisor: Option<PathBuf>,
    secret_env: Vec<String>,
    /// Each command has a task, which ends when the last of its processes does.
    tasks: TaskTracker,
    stop_all: Mutex<DropGuard>,
}

impl Executor {
    /// `executable` is this very release of wireward, if it is at hand. Commands never get `secret_env`.
    pub fn new(executable: Option<PathBuf>, secret_env: Vec<String>) -> Self {
        let tasks = TaskTracker::new();
        // A closed tracker still takes tasks. It only lets `wait` return whenever there are none.
        tasks.close();
        Self(Arc::new(Shared {
            supervisor: executable.filter(|_| cfg!(target_os = "linux")),
            secret_env,
            tasks,
            stop_all: Mutex::new(CancellationToken::new().drop_guard()),
        }))
    }

    pub fn start(&self, spec: CommandSpec) -> io::Result<RunningCommand> {
        let mut command = supervisor_command(self.0.supervisor.as_deref());
        command
            .args(spec.argv)
            .current_dir(spec.folder)
            .envs(spec.env);
        remove_env(&mut command, &self.0.secret_env);
        let stop_all = lock(&self.0.stop_all).token().clone();
        let (running, task) = RunningCommand::spawn(command, spec.when_full, stop_all)?;
        self.0.tasks.spawn(task);
        Ok(running)
    }

    /// Ends every process that the commands so far have started. The future completes when they have gone.
    pub fn stop_commands(&self) -> impl Future<Output = ()> {
        *lock(&self.0.stop_all) = CancellationToken::new().drop_guard();
        self.0.tasks.wait()
    }

    /// Reads a whole file. `real_path` comes from [`Self::resolve`].
    pub async fn read(&self, real_path: PathBuf) -> io::Result<Vec<u8>> {
        tokio::task::spawn_blocking(move || files::read(&real_path)).await?
    }

    /// Replaces or creates a file, and the folders above it. `real_path` comes from [`Self::resolve`].
    pub async fn write(&self, real_path: PathBuf, content: Vec<u8>) -> io::Result<()> {
        tokio::task::spawn_blocking(move || files::write(&real_path, &content)).await?
    }

    /// Follows the links in an absolute path. A read or a write follows none, so a link that is put in
    /// place after this call cannot lead it elsewhere.
    pub fn resolve(path: &Path) -> io::Result<PathBuf> {
        follow_links(path).ok_or_else(|| rustix::io::Errno::LOOP.into())
    }
}
