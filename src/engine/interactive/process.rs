//! Starting Kimi on a terminal, and the servers that it calls.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::conversation::Shared;
use super::interface::Interface;
use super::router::{Opening, Router};
use crate::engine::child::{Child, absolute_if_file};
use crate::engine::error::EngineFailure;
use crate::engine::hook_relay::serve_hooks;
use crate::engine::launch::Launch;
use crate::engine::shell_shim::ShimServer;
use crate::os::process::remove_env;
use crate::os::process_tree::{ProcessTree, send_signal};
use crate::sandbox::{KimiView, KimisWrite, Sandbox};

const QUEUE_LENGTH: usize = 64;
/// A Kimi that has been told to end gets this long to save its session.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) enum Progress {
    Opening(Opening),
    Exited(io::Result<ExitStatus>),
}

pub(crate) struct InteractiveKimi {
    process: tokio::process::Child,
    openings: mpsc::Receiver<Opening>,
    servers: JoinSet<()>,
    _shim: Option<ShimServer>,
    router: Arc<Router>,
}

impl InteractiveKimi {
    pub(in crate::engine) async fn start(
        program: &[String],
        interface: Arc<dyn Interface>,
        launch: &Launch,
        args: &[OsString],
        is_chaos: bool,
        terminal: OwnedFd,
    ) -> Result<Self, EngineFailure> {
        let confinement = launch.confinement().await;
        let shared = Shared {
            interface: interface.clone(),
            permits: Arc::default(),
            has_stopped_asking: confinement.is_some() || is_chaos,
        };
        let (opening_sender, openings) = mpsc::channel(QUEUE_LENGTH);
        let router = Router::new(shared.clone(), launch.work_dir.clone(), opening_sender);
        let mut servers = JoinSet::new();
        let (hook_sender, mut hooks) = mpsc::channel(QUEUE_LENGTH);
        servers.spawn(serve_hooks(
            interface.listen_for_hooks().map_err(EngineFailure::Hooks)?,
            hook_sender,
        ));
        let for_hooks = router.clone();
        servers.spawn(async move {
            while let Some(hook) = hooks.recv().await {
                for_hooks.route_hook(hook);
            }
        });

        let cannot_start = |cause| EngineFailure::CannotStart {
            program: program[0].clone(),
            cause,
        };
        let mut kimi = Command::new(&launch.executable);
        kimi.current_dir(&launch.work_dir).stdin(Stdio::null());
        if let Some((sandbox, confinement)) = launch.executor.sandbox().zip(confinement) {
            let (write_sender, writes) = mpsc::channel(QUEUE_LENGTH);
            confinement
                .trap_kimis_writes(kimi.as_std_mut(), write_sender)
                .map_err(cannot_start)?;
            servers.spawn(serve_writes(writes, router.clone(), sandbox.clone()));
        }
        kimi.arg("on-terminal")
            .args(program.iter().map(|word| absolute_if_file(word)));
        kimi.stdout(terminal.try_clone().map_err(cannot_start)?)
            .stderr(terminal);
        remove_env(&mut kimi, &launch.secret_env);
        interface.prepare(&mut kimi, args, shared.has_stopped_asking);
        let mut shim = None;
        if let Some(confinement) = confinement {
            let server = shim.insert(
                ShimServer::start(confinement.scratch(), router.clone())
                    .map_err(EngineFailure::Shim)?,
            );
            let needs = KimiView {
                replaced: server.replaced.clone(),
                ..interface.needs_in_sandbox()
            };
            Child::confine(&mut kimi, launch, confinement, needs)?;
        }
        let process = kimi.kill_on_drop(true).spawn().map_err(cannot_start)?;
        Ok(Self {
            process,
            openings,
            servers,
            _shim: shim,
            router,
        })
    }

    /// It is safe to cancel this.
    pub async fn next(&mut self) -> Progress {
        tokio::select! {
            biased;
            Some(opening) = self.openings.recv() => Progress::Opening(opening),
            status = self.process.wait() => Progress::Exited(status),
        }
    }

    /// Ends Kimi if it still runs, and then its conversations. Returns those whose last work has yet to be logged.
    pub async fn stop(&mut self) -> Vec<Opening> {
        // From here on every hook and every write fails.
        self.servers.shutdown().await;
        if let Some(id) = self.process.id() {
            send_signal(id, Signal::TERM);
            if timeout(STOP_TIMEOUT, self.process.wait()).await.is_err() {
                ProcessTree::snapshot().kill_with_descendants(id);
                _ = self.process.wait().await;
            }
        }
        self.router.close();
        let mut late = Vec::new();
        while self.openings.recv_many(&mut late, QUEUE_LENGTH).await > 0 {}
        late
    }
}

/// Each write has a task of its own, because one may wait for a person.
async fn serve_writes(
    mut writes: mpsc::Receiver<KimisWrite>,
    router: Arc<Router>,
    sandbox: Arc<Sandbox>,
) {
    let mut tasks = JoinSet::new();
    while let Some(write) = writes.recv().await {
        let (router, sandbox) = (router.clone(), sandbox.clone());
        tasks.spawn(async move { router.route_write(write, &sandbox).await });
        while tasks.try_join_next().is_some() {}
    }
}
