//! The terminal channel: a private socket in each daemon, and the calls that `wireward approvals` makes
//! to it.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::UCred;
use tokio::net::{UnixListener, UnixStream};
use tokio_util::task::AbortOnDropHandle;

use super::channel::{Channel, Decision, Reply, Request};
use crate::config::Home;
use crate::os::process_tree::ProcessTree;
use crate::os::scratch::{Scratch, accept_all, sockets_named};
use crate::os::threads::lock;
use crate::policy::PersonsAnswer;
use crate::wire::approval::Lasting;
use crate::wire::json::to_json;
use crate::wire::line::{Line, LineReader};

const SOCKET: &str = "approvals";
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(3);

/// What `wireward approvals` sends to a daemon. Each connection carries one query and its answer.
#[derive(Serialize, Deserialize)]
enum Query {
    List,
    Answer {
        id: String,
        /// This is `None` for a no.
        yes: Option<Lasting>,
        reason: String,
    },
}

/// Why a daemon does not take an answer.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
enum Refusal {
    #[error(
        "refused: this process descends from the agent's engine, and the agent may not answer for itself"
    )]
    FromAgent,
    #[error("the request is no longer open")]
    NotOpen,
}

struct OpenRequest {
    request: Request,
    reply: Reply,
}

type OpenRequests = Arc<Mutex<Vec<OpenRequest>>>;

pub(super) struct Terminal {
    run_folder: PathBuf,
    agent_pid: fn() -> u32,
    open: OpenRequests,
    /// The server is started by the first request.
    server: Mutex<Option<Server>>,
}

struct Server {
    _scratch: Scratch,
    _task: AbortOnDropHandle<()>,
}

impl Terminal {
    pub fn new(home: &Home, agent_pid: fn() -> u32) -> Self {
        Self {
            run_folder: home.run(),
            agent_pid,
            open: OpenRequests::default(),
            server: Mutex::default(),
        }
    }

    fn start_server(&self) -> io::Result<()> {
        let mut server = lock(&self.server);
        if server.is_none() {
            let scratch = Scratch::create(&self.run_folder, "approvals-")?;
            let listener = scratch.listen(SOCKET)?;
            let task = tokio::spawn(serve(listener, self.open.clone(), (self.agent_pid)()));
            *server = Some(Server {
                _scratch: scratch,
                _task: AbortOnDropHandle::new(task),
            });
        }
        Ok(())
    }
}

impl Channel for Terminal {
    fn ask(&self, request: Request, reply: Reply) {
        match self.start_server() {
            Ok(()) => lock(&self.open).push(OpenRequest { request, reply }),
            Err(error) => reply.unreachable(format!("cannot open the approvals socket: {error}")),
        }
    }

    fn settled(&self, request_id: &str, _: &Decision) {
        lock(&self.open).retain(|open| open.request.id != request_id);
    }
}

async fn serve(listener: UnixListener, open: OpenRequests, agent_pid: u32) {
    accept_all(listener, |stream| {
        tokio::time::timeout(
            CONNECTION_TIMEOUT,
            serve_query(stream, open.clone(), agent_pid),
        )
    })
    .await;
}

async fn serve_query(mut stream: UnixStream, open: OpenRequests, agent_pid: u32) -> io::Result<()> {
    let peer = stream.peer_cred()?;
    let Some(Line::Text(line)) = LineReader::new(&mut stream).next().await? else {
        return Ok(());
    };
    let response = match serde_json::from_str(&line)? {
        Query::List => {
            let open = lock(&open);
            let requests: Vec<_> = open.iter().map(|open| &open.request).collect();
            to_json(&requests)
        }
        Query::Answer { id, yes, reason } => {
            let pid = peer.pid().unwrap_or_default();
            let by = format!("terminal:uid {} pid {pid}", peer.uid());
            let answer = match yes {
                Some(lasting) => PersonsAnswer::Approved { by, lasting },
                None => PersonsAnswer::Rejected {
                    by,
                    feedback: reason,
                },
            };
            let result = if may_be_the_agent(&peer, agent_pid).await? {
                Err(Refusal::FromAgent)
            } else {
                deliver(&open, &id, answer)
            };
            to_json(&result)
        }
    };
    stream.write_all(format!("{response}\n").as_bytes()).await
}

async fn may_be_the_agent(peer: &UCred, agent_pid: u32) -> io::Result<bool> {
    let Some(pid) = peer.pid() else {
        return Ok(true);
    };
    let tree = tokio::task::spawn_blocking(ProcessTree::snapshot).await?;
    let ancestry: Vec<_> = tree.ancestry(pid.cast_unsigned()).collect();
    // A peer that has already exited cannot show where it came from.
    Ok(ancestry.is_empty() || ancestry.iter().any(|ancestor| ancestor.id == agent_pid))
}

fn deliver(open: &OpenRequests, id: &str, answer: PersonsAnswer) -> Result<(), Refusal> {
    let found = lock(open)
        .extract_if(.., |open| open.request.id == id)
        .next();
    if let Some(open) = found
        && open.reply.send(answer)
    {
        return Ok(());
    }
    Err(Refusal::NotOpen)
}

/// A request that waits in one of the user's daemons.
pub(crate) struct PendingRequest {
    pub request: Request,
    socket: PathBuf,
}

impl PendingRequest {
    /// Lists every open request. A daemon that has gone or does not answer is passed over.
    pub fn list(home: &Home) -> Vec<Self> {
        let mut pending = Vec::new();
        for socket in sockets_named(&home.run(), SOCKET) {
            let requests: Vec<Request> = send_query(&socket, &Query::List).unwrap_or_default();
            for request in requests {
                pending.push(Self {
                    request,
                    socket: socket.clone(),
                });
            }
        }
        pending
    }

    pub fn approve(&self, lasting: Lasting) -> io::Result<()> {
        self.answer(Some(lasting), "")
    }

    pub fn reject(&self, reason: &str) -> io::Result<()> {
        self.answer(None, reason)
    }

    fn answer(&self, yes: Option<Lasting>, reason: &str) -> io::Result<()> {
        let query = Query::Answer {
            id: self.request.id.clone(),
            yes,
            reason: reason.into(),
        };
        let result: Result<(), Refusal> = send_query(&self.socket, &query)?;
        result.map_err(io::Error::other)
    }
}

fn send_query<T: DeserializeOwned>(socket: &Path, query: &Query) -> io::Result<T> {
    let mut stream = std::os::unix::net::UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(CONNECTION_TIMEOUT))?;
    writeln!(stream, "{}", to_json(query))?;
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
