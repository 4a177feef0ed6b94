//! The one way by which a session runs commands and touches files for the agent.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::command::{CommandSpec, RunningCommand};
use super::files;
use super::output::OutputBuffer;
use super::supervised::{Supervised, supervisor_command};
use crate::call::{FileAccess, Operation};
use crate::config::Grant;
use crate::os::paths::follow_links;
use crate::os::process::remove_env;
use crate::os::threads::lock;
use crate::policy::{Permit, Sandboxing};
use crate::sandbox::{Confinement, Origin, Program, Sandbox, Streams};
use crate::secrets::Redactor;

const GRANTED: &str = "Granted. Now do again what the sandbox refused. The grant may hold only for the next command.\n";
const WRONG_PERMIT: &str = "the call that was allowed does something else";

/// Clones share their commands. Dropping the last clone stops them.
#[derive(Debug, Clone)]
pub(crate) struct Executor(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    supervisor: Option<PathBuf>,
    secret_env: Vec<String>,
    redactor: Redactor,
    /// This is `None` if the config asks for no sandbox.
    sandbox: Option<Arc<Sandbox>>,
    /// Each command has a task, which ends when the last of its processes does.
    tasks: TaskTracker,
    stop_all: Mutex<DropGuard>,
}

impl Executor {
    /// `executable` is this very release of wireward, if it is at hand. Commands never get `secret_env`.
    pub fn new(
        executable: Option<PathBuf>,
        secret_env: Vec<String>,
        redactor: &Redactor,
        sandbox: Option<Arc<Sandbox>>,
    ) -> Self {
        let tasks = TaskTracker::new();
        // A closed tracker still takes tasks. It only lets `wait` return whenever there are none.
        tasks.close();
        Self(Arc::new(Shared {
            supervisor: executable.filter(|_| cfg!(target_os = "linux")),
            secret_env,
            redactor: redactor.for_model(),
            sandbox,
            tasks,
            stop_all: Mutex::new(CancellationToken::new().drop_guard()),
        }))
    }

    pub fn sandbox(&self) -> Option<&Arc<Sandbox>> {
        self.0.sandbox.as_ref()
    }

    /// Returns the sandbox if there is one. Fails if there is none and the config requires it.
    fn confinement(&self) -> io::Result<Option<&Confinement>> {
        let Some(sandbox) = self.sandbox() else {
            return Ok(None);
        };
        match sandbox.confinement() {
            Ok(confinement) => Ok(Some(confinement)),
            Err(error) if sandbox.is_required() => Err(io::Error::other(sandbox.explain(error))),
            Err(_) => Ok(None),
        }
    }

    pub fn start(&self, permit: Permit, spec: CommandSpec) -> io::Result<RunningCommand> {
        let line = permit.call().command_line();
        let line = line.ok_or_else(|| io::Error::other(WRONG_PERMIT))?;
        let argv = [spec.shell, "-c".into(), spec.prefix + line];
        let output = OutputBuffer::new(spec.when_full, self.0.redactor.clone());
        if permit.sandboxing() == Sandboxing::Request {
            output.append_note(GRANTED);
            return Ok(RunningCommand::succeeded(output));
        }
        let confinement = self.confinement()?;
        let grants = self.sandbox().map_or(Vec::new(), |sandbox| {
            sandbox.permissions.grants.take_for_command()
        });
        let is_let_out = grants
            .iter()
            .any(|grant| matches!(grant, Grant::Outside { line: own, .. } if own == line.trim()));
        let runs_outside = match permit.sandboxing() {
            Sandboxing::LetOut if !is_let_out => {
                return Err(io::Error::other(
                    "its grant to run outside the sandbox has been used up",
                ));
            }
            sandboxing => matches!(sandboxing, Sandboxing::Exempt | Sandboxing::LetOut),
        };
        let sandbox = self
            .sandbox()
            .filter(|_| confinement.is_some() && !runs_outside);
        let mut start = |stdout, stderr| match sandbox {
            Some(sandbox) => {
                let program = Program {
                    argv: argv.iter().map(Into::into).collect(),
                    folder: spec.folder.clone(),
                    env: spec.env.clone(),
                    origin: Origin {
                        call_id: permit.call().id.clone(),
                        line: line.into(),
                    },
                    grants: grants.clone(),
                };
                Supervised::confined(
                    sandbox,
                    program,
                    Streams {
                        stdin: None,
                        stdout,
                        stderr,
                    },
                )
            }
            None => {
                let mut command = supervisor_command(self.0.supervisor.as_deref());
                command
                    .args(&argv)
                    .current_dir(&spec.folder)
                    .envs(spec.env.clone())
                    .stdout(stdout)
                    .stderr(stderr);
                remove_env(&mut command, &self.0.secret_env);
                Supervised::spawn(command)
            }
        };
        let misses_tmp = confinement
            .filter(|_| runs_outside && (line.contains("/tmp") || line.contains("TMPDIR")));
        let note = misses_tmp.map_or(String::new(), |confinement| {
            format!(
                "\n[wireward] This command ran outside the sandbox, so its /tmp was the machine's. There, the sandbox's /tmp is {}.\n",
                confinement.temp_folder().display()
            )
        });
        let stop_all = lock(&self.0.stop_all).token().clone();
        let (running, task) = RunningCommand::spawn(&mut start, output, note, stop_all)?;
        self.0.tasks.spawn(task);
        Ok(running)
    }

    /// Ends every process that the commands so far have started. The future completes when they have gone.
    pub fn stop_commands(&self) -> impl Future<Output = ()> {
        *lock(&self.0.stop_all) = CancellationToken::new().drop_guard();
        self.0.tasks.wait()
    }

    /// Reads a whole file. `real_path` comes from [`Self::resolve`]. An edit reads before it writes, so the
    /// permit is not used up.
    pub fn read(
        &self,
        permit: &Permit,
        real_path: PathBuf,
    ) -> impl Future<Output = io::Result<Vec<u8>>> + use<> {
        let executor = self.clone();
        let is_covered = covers(permit, FileAccess::Read);
        let mask = self.mask_for(permit);
        let read = move || {
            let content = files::read(&executor.admit(FileAccess::Read, real_path)?)?;
            Ok(match mask {
                Some(mask) => content
                    .utf8_chunks()
                    .flat_map(|chunk| {
                        [mask.text(chunk.valid()).as_bytes(), chunk.invalid()].concat()
                    })
                    .collect(),
                None => content,
            })
        };
        async move {
            is_covered?;
            tokio::task::spawn_blocking(read).await?
        }
    }

    /// Returns what masks a file that the model gets to see. An edit writes back what it reads, so it has no mask.
    pub fn mask_for(&self, permit: &Permit) -> Option<Redactor> {
        matches!(permit.call().operation(), Operation::Read { .. }).then(|| self.0.redactor.clone())
    }

    /// Replaces or creates a file, and the folders above it. `real_path` comes from [`Self::resolve`].
    pub async fn write(
        &self,
        permit: Permit,
        real_path: PathBuf,
        content: Vec<u8>,
    ) -> io::Result<()> {
        covers(&permit, FileAccess::Write)?;
        let executor = self.clone();
        let write = move || files::write(&executor.admit(FileAccess::Write, real_path)?, &content);
        tokio::task::spawn_blocking(write).await?
    }

    /// Works like [`Self::write`], for an agent that writes the content itself. This blocks the thread.
    pub fn open_for_writing(
        &self,
        permit: Permit,
        real_path: PathBuf,
        appends: bool,
    ) -> io::Result<File> {
        covers(&permit, FileAccess::Write)?;
        files::open_for_writing(&self.admit(FileAccess::Write, real_path)?, appends)
    }

    /// Creates the folders that a write to this path needs. This blocks the thread.
    pub fn create_folders_above(&self, permit: &Permit, real_path: PathBuf) -> io::Result<()> {
        covers(permit, FileAccess::Write)?;
        files::create_folders_above(&self.admit(FileAccess::Write, real_path)?)
    }

    /// Returns the path on which an access is carried out, unless the sandbox forbids it.
    pub fn admit(&self, access: FileAccess, real_path: PathBuf) -> io::Result<PathBuf> {
        match self.confinement()? {
            Some(confinement) => confinement.admit(access, &real_path),
            None => Ok(real_path),
        }
    }

    /// Follows the links in an absolute path. A read or a write follows none, so a link that is put in
    /// place after this call cannot lead it elsewhere.
    pub fn resolve(path: &Path) -> io::Result<PathBuf> {
        follow_links(path).ok_or_else(|| rustix::io::Errno::LOOP.into())
    }
}

fn covers(permit: &Permit, access: FileAccess) -> io::Result<()> {
    match permit.call().operation() {
        Operation::Write { .. } | Operation::Edit { .. } => Ok(()),
        Operation::Read { .. } if access == FileAccess::Read => Ok(()),
        _ => Err(io::Error::other(WRONG_PERMIT)),
    }
}
