//! The terminal channel: a private socket in each daemon, and the calls that `wireward approvals` makes to it.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio_util::task::AbortOnDropHandle;

use super::{Channel, Decision, Reply, Request};
use crate::config::Home;
use crate::os::process_tree::ProcessTree;
use crate::os::scratch::{Scratch, accept_all, sockets_named};
use crate::os::threads::lock;
use crate::wire::line::{Line, LineReader};

const SOCKET: &str = "approvals";
const PATIENCE: Duration = Duration::from_secs(3);

type Open = Arc<Mutex<Vec<(Request, Reply)>>>;

#[derive(Serialize, Deserialize)]
enum Query {
    List,
    Answer {
        id: String,
        approve: bool,
        reason: String,
    },
}

pub(super) struct Terminal {
    run_folder: PathBuf,
    agent_pid: fn() -> u32,
    open: Open,
    /// Started by the first request.
    server: Mutex<Option<(Scratch, AbortOnDropHandle<()>)>>,
}

impl Terminal {
    pub fn new(home: &Home, agent_pid: fn() -> u32) -> Self {
        Self {
            run_folder: home.run(),
            agent_pid,
            open: Open::default(),
            server: Mutex::default(),
        }
    }

    fn listen(&self) -> io::Result<()> {
        let mut server = lock(&self.server);
        if server.is_none() {
            let scratch = Scratch::create(&self.run_folder, "approvals-")?;
            let task = tokio::spawn(serve(
                scratch.listen(SOCKET)?,
                self.open.clone(),
                (self.agent_pid)(),
            ));
            *server = Some((scratch, AbortOnDropHandle::new(task)));
        }
        Ok(())
    }
}

impl Channel for Terminal {
    fn ask(&self, request: Request, reply: Reply) {
        match self.listen() {
            Ok(()) => lock(&self.open).push((request, reply)),
            Err(error) => reply.unreachable(format!("cannot open the approvals socket: {error}")),
        }
    }

    fn settled(&self, request_id: &str, _: &Decision) {
        lock(&self.open).retain(|(request, _)| request.id != request_id);
    }
}

async fn serve(listener: UnixListener, open: Open, agent_pid: u32) {
    accept_all(listener, |stream| {
        tokio::time::timeout(PATIENCE, converse(stream, open.clone(), agent_pid))
    })
    .await;
}

async fn converse(mut stream: UnixStream, open: Open, agent_pid: u32) -> io::Result<()> {
    let peer = stream.peer_cred()?;
    let Some(Line::Text(line)) = LineReader::new(&mut stream).next().await? else {
        return Ok(());
    };
    let answer = match serde_json::from_str(&line)? {
        Query::List => json!(
            lock(&open)
                .iter()
                .map(|(request, _)| request)
                .collect::<Vec<_>>()
        ),
        Query::Answer {
            id,
            approve,
            reason,
        } => {
            let tree = tokio::task::spawn_blocking(ProcessTree::snapshot).await?;
            let lineage: Vec<_> = peer
                .pid()
                .into_iter()
                .flat_map(|pid| tree.ancestry(pid.cast_unsigned()))
                .collect();
            let by = format!(
                "terminal:uid {} pid {}",
                peer.uid(),
                peer.pid().unwrap_or_default()
            );
            // A peer that has already exited cannot show where it came from.
            json!(
                if lineage.is_empty() || lineage.iter().any(|ancestor| ancestor.id == agent_pid) {
                    Err(
                        "refused: this process descends from the agent's engine, and the agent may not answer for itself",
                    )
                } else {
                    decide(
                        &open,
                        &id,
                        Decision {
                            approved: approve,
                            by,
                            reason,
                        },
                    )
                }
            )
        }
    };
    stream.write_all(format!("{answer}\n").as_bytes()).await
}

fn decide(open: &Open, id: &str, decision: Decision) -> Result<(), &'static str> {
    let reply = lock(open)
        .extract_if(.., |(request, _)| request.id == id)
        .next();
    reply
        .is_some_and(|(_, reply)| reply.send(Ok(decision)))
        .then_some(())
        .ok_or("the request is no longer open")
}

/// A request that waits in one of the user's daemons.
pub(crate) struct Pending {
    pub request: Request,
    socket: PathBuf,
}

impl Pending {
    /// Every open request. A daemon that has gone or does not answer is passed over.
    pub fn all(home: &Home) -> Vec<Self> {
        let of_daemon = |socket: PathBuf| {
            let requests: Vec<Request> = call(&socket, &Query::List).unwrap_or_default();
            requests.into_iter().map(move |request| Self {
                request,
                socket: socket.clone(),
            })
        };
        sockets_named(&home.run(), SOCKET)
            .into_iter()
            .flat_map(of_daemon)
            .collect()
    }

    pub fn answer(&self, approve: bool, reason: &str) -> io::Result<()> {
        let query = Query::Answer {
            id: self.request.id.clone(),
            approve,
            reason: reason.into(),
        };
        call::<Result<(), String>>(&self.socket, &query)?.map_err(io::Error::other)
    }
}

fn call<T: DeserializeOwned>(socket: &Path, query: &Query) -> io::Result<T> {
    let mut stream = std::os::unix::net::UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    writeln!(stream, "{}", json!(query))?;
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
