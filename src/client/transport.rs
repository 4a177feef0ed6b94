//! How a client's lines travel: to a child process, or to a test.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::os::process::missing_pipe;
use crate::os::process_tree::send_signal;
use crate::wire::line::{Line, LineReader};

/// How long the server gets to exit, and what it is sent if it has not.
const ESCALATION: [(Duration, Signal); 2] = [
    (Duration::from_secs(5), Signal::TERM),
    (Duration::from_secs(3), Signal::KILL),
];

/// Carries lines, without their line ends, to and from a server.
pub trait Transport: Send {
    /// Sends one line.
    fn send(&mut self, line: String) -> impl Future<Output = io::Result<()>> + Send;

    /// The next line, or `None` at the end. Must be safe to cancel.
    fn receive(&mut self) -> impl Future<Output = io::Result<Option<String>>> + Send;

    /// Ends the connection.
    fn close(self) -> impl Future<Output = io::Result<()>> + Send;
}

/// A server in a child process. It is killed if this is dropped without being closed.
pub struct ChildTransport {
    child: Child,
    stdin: ChildStdin,
    lines: LineReader<ChildStdout>,
}

impl std::fmt::Debug for ChildTransport {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_tuple("ChildTransport")
            .field(&self.child.id())
            .finish()
    }
}

impl ChildTransport {
    /// Starts `command` with its stdin and stdout piped. Must be called inside a Tokio runtime.
    pub fn spawn(command: std::process::Command) -> io::Result<Self> {
        let mut child = tokio::process::Command::from(command)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let stdin = child.stdin.take().ok_or_else(missing_pipe)?;
        let stdout = child.stdout.take().ok_or_else(missing_pipe)?;
        Ok(Self {
            child,
            stdin,
            lines: LineReader::new(stdout),
        })
    }

    pub(super) fn terminate(&self) {
        signal(&self.child, Signal::TERM);
    }

    /// Closes the connection, and waits for the child to exit.
    pub(super) async fn exit_status(self) -> io::Result<ExitStatus> {
        let Self {
            mut child,
            stdin,
            mut lines,
        } = self;
        drop(stdin);
        for (time_limit, next_signal) in ESCALATION {
            let exit = async {
                while let Ok(Some(_)) = lines.next().await {}
                child.wait().await
            };
            match timeout(time_limit, exit).await {
                Ok(status) => return status,
                Err(_) => signal(&child, next_signal),
            }
        }
        child.wait().await
    }
}

impl Transport for ChildTransport {
    async fn send(&mut self, line: String) -> io::Result<()> {
        self.stdin.write_all((line + "\n").as_bytes()).await
    }

    async fn receive(&mut self) -> io::Result<Option<String>> {
        match self.lines.next().await? {
            Some(Line::Text(line)) => Ok(Some(line)),
            Some(Line::TooLong(_)) => Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "a line is longer than 100 MiB",
            )),
            None => Ok(None),
        }
    }

    /// Ends the child's input, then sends SIGTERM after 5 seconds and SIGKILL after 3 more.
    async fn close(self) -> io::Result<()> {
        self.exit_status().await?;
        Ok(())
    }
}

fn signal(child: &Child, signal: Signal) {
    if let Some(id) = child.id() {
        send_signal(id, signal);
    }
}

/// The client's end of a connection to a [`MemoryServer`].
#[derive(Debug)]
pub struct MemoryTransport {
    sent: mpsc::UnboundedSender<String>,
    incoming: mpsc::UnboundedReceiver<String>,
}

/// A test's end of a [`MemoryTransport`]. Dropping it closes the connection.
#[derive(Debug)]
pub struct MemoryServer {
    sent: mpsc::UnboundedReceiver<String>,
    incoming: mpsc::UnboundedSender<String>,
}

impl MemoryTransport {
    /// Both ends. Neither ever waits for the other, so a test can inject a whole conversation first.
    pub fn pair() -> (Self, MemoryServer) {
        let (to_server, from_client) = mpsc::unbounded_channel();
        let (to_client, from_server) = mpsc::unbounded_channel();
        let transport = Self {
            sent: to_server,
            incoming: from_server,
        };
        let server = MemoryServer {
            sent: from_client,
            incoming: to_client,
        };
        (transport, server)
    }
}

impl MemoryServer {
    /// Queues a line for the client: a JSON value, or any text.
    pub fn inject(&self, line: impl ToString) {
        // A client that has gone needs no more lines.
        _ = self.incoming.send(line.to_string());
    }

    /// The next message that the client sent, or `None` once it has closed.
    pub async fn next_sent(&mut self) -> Option<Value> {
        let line = self.sent.recv().await?;
        Some(serde_json::from_str(&line).unwrap_or(Value::String(line)))
    }
}

impl Transport for MemoryTransport {
    async fn send(&mut self, line: String) -> io::Result<()> {
        self.sent
            .send(line)
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    async fn receive(&mut self) -> io::Result<Option<String>> {
        Ok(self.incoming.recv().await)
    }

    async fn close(self) -> io::Result<()> {
        Ok(())
    }
}
