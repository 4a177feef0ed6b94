//! Getting kimi-cli's commands into the sandbox. It always starts bash itself, and has no setting for that.
//!
//! So in Kimi's own sandbox, bash is replaced by a shim that hands each command to the daemon. If the daemon
//! cannot be reached, the command does not run.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio_util::task::AbortOnDropHandle;

use crate::config::home::kimi_cli_home;
use crate::engine::launch::{GUARDED_ENV, Launch};
use crate::exec::{CommandSpec, Executor, WhenFull};
use crate::os::process::{CANNOT_START, shell_exit_code};
use crate::os::scratch::accept_all;
use crate::sandbox::{CommandKey, Confinement, HELPER_PATH, KimiView};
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
    let executor = launch.executor.clone();
    let folder = launch.work_dir.clone();
    let server = accept_all(listener, move |stream| {
        serve_connection(stream, executor.clone(), bash, folder.clone())
    });
    Ok((
        KimiView {
            home: kimi_cli_home(),
            replaced,
            ..KimiView::default()
        },
        AbortOnDropHandle::new(tokio::spawn(server)),
    ))
}

async fn serve_connection(
    stream: UnixStream,
    executor: Executor,
    bash: &str,
    folder: PathBuf,
) -> io::Result<()> {
    let (reader, mut writer) = stream.into_split();
    let mut lines = LineReader::new(reader);
    let Some(Line::Text(request)) = lines.next().await? else {
        return Ok(());
    };
    let line: String = serde_json::from_str(&request)?;
    let spec = CommandSpec {
        argv: vec![bash.into(), "-c".into(), line.clone()],
        key: CommandKey {
            line,
            folder: folder.clone(),
        },
        folder,
        env: vec![
            ("SHELL".into(), bash.into()),
            ("GIT_TERMINAL_PROMPT".into(), "0".into()),
        ],
        when_full: WhenFull::Wait,
    };
    tokio::select! {
        relayed = run_and_relay(spec, &executor, &mut writer) => relayed,
        // The shim sends nothing more, so Kimi has killed it. Dropping the command stops it.
        _ = lines.next() => Ok(()),
    }
}

async fn run_and_relay(
    spec: CommandSpec,
    executor: &Executor,
    writer: &mut OwnedWriteHalf,
) -> io::Result<()> {
    let mut send = async |reply: Reply| {
        writer
            .write_all(format!("{}\n", to_json(&reply)).as_bytes())
            .await
    };
    let command = match executor.start(spec) {
        Ok(command) => command,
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
    send(Reply::Exit(
        command.status().map_or(CANNOT_START, shell_exit_code),
    ))
    .await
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
