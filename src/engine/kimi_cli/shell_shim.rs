//! Getting kimi-cli's commands into the sandbox. It always starts bash itself, and has no setting for that.
//!
//! So in Kimi's own sandbox, bash is replaced by a shim that hands each command to the daemon. If the daemon
//! cannot be reached, the command does not run.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::open_calls::OpenCalls;
use crate::call::ToolCall;
use crate::config::home::kimi_cli_home;
use crate::engine::for_gate::HookEvent;
use crate::engine::interface::Output;
use crate::engine::launch::{GUARDED_ENV, Launch};
use crate::engine::traits::EngineTraits;
use crate::exec::{CommandSpec, RunningCommand, WhenFull};
use crate::os::process::{CANNOT_START, shell_exit_code};
use crate::os::scratch::accept_all;
use crate::os::threads::lock;
use crate::policy::{Occasion, Permit};
use crate::sandbox::{Confinement, HELPER_PATH, KimiView};
use crate::wire::json::to_json;
use crate::wire::line::{Line, LineReader};

/// Kimi takes the first of these that exists.
const BASH_PATHS: [&str; 3] = ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"];
/// These two paths exist only in Kimi's sandbox.
const REAL_BASH: &str = "/dev/wireward/bash";
const SOCKET: &str = "/dev/wireward/shell";

/// The shim sends the command's text as one line of JSON, and gets these back.
#[derive(Serialize, Deserialize)]
enum Reply {
    Output(String),
    Exit(u8),
}

/// Starts to serve the shim, until the returned task is dropped.
pub(super) fn serve(
    launch: &Launch,
    confinement: &Confinement,
    calls: Arc<Mutex<OpenCalls>>,
    outputs: mpsc::Sender<Output>,
) -> io::Result<(KimiView, AbortOnDropHandle<()>)> {
    let bash = BASH_PATHS
        .into_iter()
        .find(|path| Path::new(path).is_file())
        .ok_or_else(|| io::Error::other("bash is not installed"))?;
    let real_bash = Path::new(bash).canonicalize()?;
    let scratch = confinement.scratch();
    let shim = scratch.path().join("shim");
    std::fs::write(&shim, format!("#!{HELPER_PATH} shell-shim\n"))?;
    std::fs::set_permissions(&shim, PermissionsExt::from_mode(0o700))?;
    let listener = scratch.listen("shell")?;
    let replaced = vec![
        (SOCKET.into(), scratch.socket_path("shell")),
        (REAL_BASH.into(), real_bash.clone()),
        (real_bash, shim),
    ];
    let server = Arc::new(Server {
        launch: launch.clone(),
        bash,
        calls,
        outputs,
    });
    let server = accept_all(listener, move |stream| server.clone().serve(stream));
    Ok((
        KimiView {
            home: kimi_cli_home(),
            replaced,
            ..KimiView::default()
        },
        AbortOnDropHandle::new(tokio::spawn(server)),
    ))
}

struct Server {
    launch: Launch,
    bash: &'static str,
    calls: Arc<Mutex<OpenCalls>>,
    outputs: mpsc::Sender<Output>,
}

impl Server {
    async fn serve(self: Arc<Self>, stream: UnixStream) -> io::Result<()> {
        let (reader, mut writer) = stream.into_split();
        let mut lines = LineReader::new(reader);
        let Some(Line::Text(request)) = lines.next().await? else {
            return Ok(());
        };
        let line: String = serde_json::from_str(&request)?;
        tokio::select! {
            relayed = self.run_and_relay(&line, &mut writer) => relayed,
            // The shim sends nothing more, so Kimi has killed it. Dropping the command stops it.
            _ = lines.next() => Ok(()),
        }
    }

    async fn run_and_relay(&self, line: &str, writer: &mut OwnedWriteHalf) -> io::Result<()> {
        let mut send = async |reply: Reply| {
            let line = to_json(&reply) + "\n";
            writer.write_all(line.as_bytes()).await
        };
        let command = match self.start(line).await {
            Ok(command) => command,
            Err(error) => {
                let text = format!("The command cannot start: {error}\n");
                send(Reply::Output(text)).await?;
                return send(Reply::Exit(CANNOT_START)).await;
            }
        };
        while let Some(text) = command.next_output().await {
            send(Reply::Output(text)).await?;
        }
        let code = command.status().map_or(CANNOT_START, shell_exit_code);
        send(Reply::Exit(code)).await
    }

    async fn start(&self, line: &str) -> io::Result<RunningCommand> {
        let spec = CommandSpec {
            shell: self.bash.into(),
            prefix: String::new(),
            folder: self.launch.work_dir.clone(),
            env: vec![
                ("SHELL".into(), self.bash.into()),
                ("GIT_TERMINAL_PROMPT".into(), "0".into()),
            ],
            when_full: WhenFull::Wait,
        };
        self.launch
            .executor
            .start(self.permit_for(line).await?, spec)
    }

    /// Kimi can lose a PreToolUse, so a line that has no permit is judged now.
    async fn permit_for(&self, line: &str) -> io::Result<Permit> {
        if let Some(permit) = lock(&self.calls).take_permit(line) {
            return Ok(permit);
        }
        let call = ToolCall::shell(line).into();
        let context = self.launch.hook_context();
        let event = HookEvent::before(call, &context, EngineTraits::KIMI_CLI, Occasion::LastChance);
        let withdraw_on_drop = CancellationToken::new().drop_guard();
        let (output, decision) = Output::for_gate(event, withdraw_on_drop.token().clone());
        // If the session has gone, the decision is a block.
        _ = self.outputs.send(output).await;
        let mut decision = decision.await;
        decision
            .permit
            .take()
            .ok_or_else(|| io::Error::other(decision.message()))
    }
}

/// This is the shim. `called_as` is the path by which it was started. Returns the command's exit code.
pub(crate) fn run_shell_shim(called_as: &Path, args: &[OsString]) -> io::Result<u8> {
    // Kimi gives its MCP servers only a few variables, and starts its own hooks as `sh`. Those need the real shell.
    let is_kimis_shell_tool =
        called_as.ends_with("bash") && std::env::var_os(GUARDED_ENV).is_some();
    let line = match args {
        [flag, line] if flag == "-c" && is_kimis_shell_tool => line.to_string_lossy(),
        _ => {
            return Err(std::process::Command::new(REAL_BASH)
                .arg0(called_as)
                .args(args)
                .exec());
        }
    };
    let mut daemon = std::os::unix::net::UnixStream::connect(SOCKET)?;
    daemon.write_all(format!("{}\n", to_json(&line)).as_bytes())?;
    let mut stdout = io::stdout();
    for reply in BufReader::new(daemon).lines() {
        match serde_json::from_str(&reply?)? {
            Reply::Output(text) => {
                stdout.write_all(text.as_bytes())?;
                stdout.flush()?;
            }
            Reply::Exit(code) => return Ok(code),
        }
    }
    Err(io::Error::other("the daemon has gone"))
}
