//! Getting the commands of a Kimi that starts bash itself into the sandbox. Neither Kimi has a setting for its shell.
//!
//! So in Kimi's own sandbox, bash is replaced by a shim that hands each command to the daemon. If the daemon
//! cannot be reached, the command does not run.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio_util::task::AbortOnDropHandle;

use super::launch::GUARDED_ENV;
use crate::exec::{CommandSpec, RunningCommand, WhenFull};
use crate::os::process::{CANNOT_START, shell_exit_code};
use crate::os::scratch::{Scratch, accept_all};
use crate::sandbox::HELPER_PATH;
use crate::wire::json::to_json;
use crate::wire::line::{Line, LineReader};

/// Both Kimis take the first of these that exists.
const BASH_PATHS: [&str; 3] = ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"];
/// These two paths exist only in Kimi's sandbox.
const REAL_BASH: &str = "/dev/wireward/bash";
const SOCKET: &str = "/dev/wireward/shell";

/// The shim sends the script as one line of JSON, and gets these back.
#[derive(Serialize, Deserialize)]
enum Reply {
    Output(String),
    Exit(u8),
    /// The script is no command of the agent's, so the real bash gets it.
    NotACommand,
}

/// The daemon's part in a command.
pub(super) trait Shell: Send + Sync + 'static {
    /// Starts what Kimi has given to `bash -c`. Returns `None` if Kimi runs that for itself. `spec` lacks the folder.
    fn start(
        &self,
        script: &str,
        spec: CommandSpec,
    ) -> impl Future<Output = io::Result<Option<RunningCommand>>> + Send;
}

pub(super) struct ShimServer {
    /// Each path of Kimi's sandbox with the file that it must show.
    pub replaced: Vec<(PathBuf, PathBuf)>,
    _task: AbortOnDropHandle<()>,
}

impl ShimServer {
    /// Serves the shim until this is dropped.
    pub fn start(scratch: &Scratch, shell: Arc<impl Shell>) -> io::Result<Self> {
        let bash = BASH_PATHS
            .into_iter()
            .find(|path| Path::new(path).is_file())
            .ok_or_else(|| io::Error::other("bash is not installed"))?;
        let real_bash = Path::new(bash).canonicalize()?;
        let shim = scratch.path().join("shim");
        std::fs::write(&shim, format!("#!{HELPER_PATH} shell-shim\n"))?;
        std::fs::set_permissions(&shim, PermissionsExt::from_mode(0o700))?;
        let server = accept_all(scratch.listen("shell")?, move |stream| {
            serve(stream, shell.clone(), bash)
        });
        Ok(Self {
            replaced: vec![
                (SOCKET.into(), scratch.socket_path("shell")),
                (REAL_BASH.into(), real_bash.clone()),
                (real_bash, shim),
            ],
            _task: AbortOnDropHandle::new(tokio::spawn(server)),
        })
    }
}

async fn serve(stream: UnixStream, shell: Arc<impl Shell>, bash: &str) -> io::Result<()> {
    let (reader, mut writer) = stream.into_split();
    let mut lines = LineReader::new(reader);
    let Some(Line::Text(request)) = lines.next().await? else {
        return Ok(());
    };
    let script: String = serde_json::from_str(&request)?;
    let spec = CommandSpec {
        shell: bash.into(),
        prefix: String::new(),
        folder: "/".into(),
        env: vec![
            ("SHELL".into(), bash.into()),
            ("GIT_TERMINAL_PROMPT".into(), "0".into()),
        ],
        when_full: WhenFull::Wait,
    };
    tokio::select! {
        relayed = async { relay(shell.start(&script, spec).await, &mut writer).await } => relayed,
        // The shim sends nothing more, so Kimi has killed it. Dropping the command stops it.
        _ = lines.next() => Ok(()),
    }
}

async fn relay(
    started: io::Result<Option<RunningCommand>>,
    writer: &mut OwnedWriteHalf,
) -> io::Result<()> {
    let mut send = async |reply: Reply| {
        let line = to_json(&reply) + "\n";
        writer.write_all(line.as_bytes()).await
    };
    let command = match started {
        Ok(Some(command)) => command,
        Ok(None) => return send(Reply::NotACommand).await,
        Err(error) => {
            send(Reply::Output(format!(
                "The command cannot start: {error}\n"
            )))
            .await?;
            return send(Reply::Exit(CANNOT_START)).await;
        }
    };
    while let Some(text) = command.next_output().await {
        send(Reply::Output(text)).await?;
    }
    let code = command.status().map_or(CANNOT_START, shell_exit_code);
    send(Reply::Exit(code)).await
}

/// This is the shim. `called_as` is the path by which it was started. Returns the command's exit code.
pub(crate) fn run_shell_shim(called_as: &Path, args: &[OsString]) -> io::Result<u8> {
    let become_bash = || {
        Err(std::process::Command::new(REAL_BASH)
            .arg0(called_as)
            .args(args)
            .exec())
    };
    // kimi-cli gives its MCP servers only a few variables, and Kimi starts its own hooks as `sh`. Those need the real shell.
    let is_kimis_shell_tool =
        called_as.ends_with("bash") && std::env::var_os(GUARDED_ENV).is_some();
    let script = match args {
        [flag, script] if flag == "-c" && is_kimis_shell_tool => script.to_string_lossy(),
        _ => return become_bash(),
    };
    let mut daemon = std::os::unix::net::UnixStream::connect(SOCKET)?;
    daemon.write_all(format!("{}\n", to_json(&script)).as_bytes())?;
    let mut stdout = io::stdout();
    for reply in BufReader::new(daemon).lines() {
        match serde_json::from_str(&reply?)? {
            Reply::Output(text) => {
                stdout.write_all(text.as_bytes())?;
                stdout.flush()?;
            }
            Reply::Exit(code) => return Ok(code),
            Reply::NotACommand => return become_bash(),
        }
    }
    Err(io::Error::other("the daemon has gone"))
}
