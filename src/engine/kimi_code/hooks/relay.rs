//! Both ends of the socket by which Kimi Code's hooks reach the daemon.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::engine::traits::HOOK_DEADLINE;
use crate::os::scratch::accept_all;
use crate::os::threads::lock;
use crate::policy::Decision;
use crate::wire::hook::{HookRequest, SESSION_START};
use crate::wire::json::to_json;
use crate::wire::line::{Line, LineReader};

pub(crate) const HOOK_SOCKET: &str = "hooks";
/// This and [`HOOK_DEADLINE`] together stay under Kimi's timeout.
const WRITE_TIMEOUT: Duration = Duration::from_secs(3);

/// What the daemon tells the hook's process: `null`, or the reason to block.

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum RelayAnswer {
    Allow,
    Block(String),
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

/// The daemon's end.
#[derive(Clone)]
pub(crate) struct RelayServer {
    hooks: mpsc::Sender<RelayedHook>,
    /// The folder of each session whose SessionStart has arrived, by its id.
    started_sessions: Arc<Mutex<HashMap<String, String>>>,
}

impl RelayServer {
    pub fn new(hooks: mpsc::Sender<RelayedHook>) -> Self {
        Self {
            hooks,
            started_sessions: Arc::default(),
        }
    }

    /// Returns the session's folder if its SessionStart has arrived, which proves that Kimi's hooks reach us.
    pub fn folder_of_started(&self, session_id: &str) -> Option<String> {
        lock(&self.started_sessions).get(session_id).cloned()
    }

    pub async fn serve(self, listener: UnixListener) {
        accept_all(listener, |stream| self.clone().serve_connection(stream)).await;
    }

    /// Returns `None` if the connection ends without an answer.
    async fn serve_connection(self, stream: UnixStream) -> Option<()> {
        let (reader, mut writer) = stream.into_split();
        let mut lines = LineReader::new(reader);
        let Line::Text(line) = lines.next().await.ok()?? else {
            return None;
        };
        let request = HookRequest::from_payload(serde_json::from_str(&line).ok()?)?;
        let answer = tokio::select! {
            biased;
            answer = self.answer(request) => answer?,
            // The hook sends nothing more, so this is the end of its process.
            _ = lines.next() => return None,
        };
        writer
            .write_all(format!("{}\n", to_json(&answer)).as_bytes())
            .await
            .ok()
    }

    async fn answer(&self, request: HookRequest) -> Option<RelayAnswer> {
        // The session fires SessionStart itself, so Kimi's serves only as a proof.
        if request.event == SESSION_START {
            if let Some(id) = request.session_id() {
                let folder = request.cwd().unwrap_or_default();
                lock(&self.started_sessions).insert(id.into(), folder.into());
            }
            return Some(RelayAnswer::Allow);
        }
        let killed = CancellationToken::new();
        let _cancel_on_drop = killed.clone().drop_guard();
        let (reply, answer) = oneshot::channel();
        self.hooks
            .send(RelayedHook {
                request,
                killed,
                reply,
            })
            .await
            .ok()?;
        answer.await.ok()
    }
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
