//! Both ends of the socket by which Kimi Code's hooks reach the daemon.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::Relayed;
use crate::os::threads::lock;
use crate::wire::hook::{HookRequest, SESSION_START};
use crate::wire::line::{Line, LineReader};
use crate::wire::params::text_of;

pub(super) const HOOK_SOCKET: &str = "hooks";
/// The longest that Kimi waits for a hook. It then allows the call.
pub(crate) const HOOK_TIMEOUT_SECONDS: u64 = 600;
/// So a hook of ours gives up, and blocks, before that.
pub(crate) const HOOK_DEADLINE: Duration = Duration::from_secs(HOOK_TIMEOUT_SECONDS - 10);

/// One hook event of Kimi's. Dropping `reply` blocks a gate.
pub(super) struct RelayedHook {
    pub request: HookRequest,
    /// Cancelled when Kimi has killed the hook.
    pub gone: CancellationToken,
    /// The reason to block, or `None`.
    pub reply: oneshot::Sender<Option<String>>,
}

/// The sessions whose SessionStart has arrived, which proves that the path from Kimi works.
pub(super) type Started = Arc<Mutex<Vec<String>>>;

pub(super) async fn serve(listener: UnixListener, started: Started, inbox: mpsc::Sender<Relayed>) {
    crate::os::scratch::accept_all(listener, |stream| {
        converse(stream, started.clone(), inbox.clone())
    })
    .await;
}

async fn converse(
    stream: UnixStream,
    started: Started,
    inbox: mpsc::Sender<Relayed>,
) -> Option<()> {
    let (reader, mut writer) = stream.into_split();
    let mut lines = LineReader::new(reader);
    let Line::Text(line) = lines.next().await.ok()?? else {
        return None;
    };
    let request = HookRequest::from_payload(serde_json::from_str(&line).ok()?)?;
    let refusal = if request.event == SESSION_START {
        lock(&started).push(text_of(request.field("session_id")));
        None
    } else {
        let (gone, (reply, answer)) = (CancellationToken::new(), oneshot::channel());
        let _withdraw = gone.clone().drop_guard();
        inbox
            .send(Relayed::Hook(RelayedHook {
                request,
                gone,
                reply,
            }))
            .await
            .ok()?;
        tokio::select! {
            refusal = answer => refusal.ok()?,
            _ = lines.next() => return None,
        }
    };
    writer
        .write_all(format!("{}\n", serde_json::json!(refusal)).as_bytes())
        .await
        .ok()
}

/// Hands a hook's payload to the daemon, and returns its reason to block, if it has one.
pub(crate) fn ask_daemon(socket: &Path, mut payload: Vec<u8>) -> io::Result<Option<String>> {
    let mut stream = std::os::unix::net::UnixStream::connect(socket)?;
    // The two waits together stay under Kimi's timeout.
    stream.set_write_timeout(Some(Duration::from_secs(3)))?;
    stream.set_read_timeout(Some(HOOK_DEADLINE))?;
    payload.retain(|byte| *byte != b'\n');
    payload.push(b'\n');
    stream.write_all(&payload)?;
    let mut answer = String::new();
    match BufReader::new(stream).read_line(&mut answer)? {
        0 => Err(io::Error::other("it gave no verdict")),
        _ => Ok(serde_json::from_str(&answer)?),
    }
}
