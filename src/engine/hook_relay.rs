//! Both ends of the socket by which a Kimi's hooks reach the daemon.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::engine::traits::HOOK_DEADLINE;
use crate::os::paths::utf8;
use crate::os::scratch::accept_all;
use crate::policy::Decision;
use crate::wire::hook::HookRequest;
use crate::wire::json::to_json;
use crate::wire::line::{Line, LineReader};

pub(crate) const HOOK_SOCKET: &str = "hooks";
/// This and [`HOOK_DEADLINE`] together stay under Kimi's timeout.
const WRITE_TIMEOUT: Duration = Duration::from_secs(3);

/// What the daemon tells the hook's process: `null`, the reason to block, or what the model is to be told.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum RelayAnswer {
    Allow,
    Block(String),
    AllowAndTell { message: String },
}

impl From<&Decision> for RelayAnswer {
    fn from(decision: &Decision) -> Self {
        if decision.allows() {
            Self::Allow
        } else {
            Self::Block(decision.message())
        }
    }
}

/// One hook event of Kimi's. Dropping `reply` makes the hook fail, which blocks a gate.
pub(crate) struct RelayedHook {
    pub request: HookRequest,
    /// This is cancelled when Kimi has killed the hook's process.
    pub killed: CancellationToken,
    pub reply: oneshot::Sender<RelayAnswer>,
}

/// Returns the command line of a hook that calls `socket`.
pub(crate) fn relay_command(executable: &Path, socket: &Path) -> io::Result<String> {
    Ok(shell_words::join([
        utf8(executable)?,
        "relay-hook",
        utf8(socket)?,
    ]))
}

/// The daemon's end. It runs until it is dropped.
pub(crate) async fn serve_hooks(listener: UnixListener, hooks: mpsc::Sender<RelayedHook>) {
    accept_all(listener, |stream| serve_connection(stream, hooks.clone())).await;
}

/// Returns `None` if the connection ends without an answer.
async fn serve_connection(stream: UnixStream, hooks: mpsc::Sender<RelayedHook>) -> Option<()> {
    let (reader, mut writer) = stream.into_split();
    let mut lines = LineReader::new(reader);
    let Line::Text(line) = lines.next().await.ok()?? else {
        return None;
    };
    let request = HookRequest::from_payload(serde_json::from_str(&line).ok()?)?;
    let killed = CancellationToken::new();
    let _cancel_on_drop = killed.clone().drop_guard();
    let (reply, answer) = oneshot::channel();
    hooks
        .send(RelayedHook {
            request,
            killed,
            reply,
        })
        .await
        .ok()?;
    let answer = tokio::select! {
        biased;
        answer = answer => answer.ok()?,
        // The hook sends nothing more, so this is the end of its process.
        _ = lines.next() => return None,
    };
    writer
        .write_all(format!("{}\n", to_json(&answer)).as_bytes())
        .await
        .ok()
}

/// The hook's end. It hands the payload to the daemon, and waits for the answer.
pub(crate) fn ask_daemon(socket: &Path, mut payload: Vec<u8>) -> io::Result<RelayAnswer> {
    let mut stream = std::os::unix::net::UnixStream::connect(socket)?;
    stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
    stream.set_read_timeout(Some(HOOK_DEADLINE))?;
    payload.retain(|byte| *byte != b'\n');
    payload.push(b'\n');
    stream.write_all(&payload)?;
    let mut answer = String::new();
    if BufReader::new(stream).read_line(&mut answer)? == 0 {
        return Err(io::Error::other("it gave no verdict"));
    }
    Ok(serde_json::from_str(&answer)?)
}
