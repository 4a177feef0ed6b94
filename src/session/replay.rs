//! Replay, streamed from the run log.

use std::path::Path;

use serde::Serialize;
use tokio::sync::mpsc;

use super::outbox::Outbox;
use super::port::ToClient;
use crate::engine::Ticket;
use crate::runlog::entry::Entry;
use crate::runlog::session_folder::SessionFolder;
use crate::runlog::{LogError, Reader, Record};
use crate::wire::event_view::is_hook_event;
use crate::wire::message::RpcError;
use crate::wire::raw_event::{EVENT_PREFIX, Tagged};
use crate::wire::server_request::ServerRequest;

const CHUNK_BYTES: usize = 128 << 10;
/// With fewer than this, the thread that reads the log often has to wait while the client is being served.
const CHUNKS_AHEAD: usize = 4;

/// Whole lines for the client, with a count of each kind.
pub(super) struct Chunk {
    lines: Vec<u8>,
    events: u64,
    requests: u64,
}

impl Chunk {
    fn new() -> Self {
        Self {
            // The last line of a chunk ends past `CHUNK_BYTES`, and growing the buffer for it would copy all the others.
            lines: Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 8),
            events: 0,
            requests: 0,
        }
    }

    /// Of the requests, only questions are sent again. A client would act on any other a second time.
    fn add(&mut self, record: &Record, sends_hook_events: bool) {
        match Entry::decode_message(record) {
            Some(Entry::WireEvent(params)) if !sends_hook_events && is_hook_event(params) => {}
            Some(Entry::WireEvent(params)) if !Tagged::is(params, "ApprovalResponse") => {
                self.events += 1;
                for part in [EVENT_PREFIX, params, "}\n"] {
                    self.lines.extend_from_slice(part.as_bytes());
                }
            }
            Some(Entry::WireRequest(params)) if Tagged::is(params, "QuestionRequest") => {
                self.requests += 1;
                self.lines.extend_from_slice(
                    ServerRequest::from_log(record.value()).to_line().as_bytes(),
                );
                self.lines.push(b'\n');
            }
            _ => {}
        }
    }
}

type ChunkSender = mpsc::Sender<Result<Chunk, LogError>>;

/// A running replay. Dropping it stops the thread that reads the log.
pub(super) struct Replay {
    ticket: Ticket,
    chunks: mpsc::Receiver<Result<Chunk, LogError>>,
    events: u64,
    requests: u64,
}

#[derive(Serialize)]
struct ReplayResult {
    status: &'static str,
    events: u64,
    requests: u64,
}

impl Replay {
    /// Starts to replay the log as far as it goes now.
    pub fn start(ticket: Ticket, folder: &SessionFolder, sends_hook_events: bool) -> Self {
        let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
        let path = folder.log_path();
        let length = folder.log_bytes();
        tokio::task::spawn_blocking(move || {
            if let Err(ReadingEnd::Failed(error)) =
                send_chunks(&path, length, sends_hook_events, &sender)
            {
                // If the replay has been cancelled, nobody needs the error.
                _ = sender.blocking_send(Err(error));
            }
        });
        Self {
            ticket,
            chunks,
            events: 0,
            requests: 0,
        }
    }

    /// Returns the next chunk, or `None` at the end. It is safe to cancel this.
    pub async fn next_chunk(&mut self) -> Option<Result<Chunk, LogError>> {
        self.chunks.recv().await
    }

    pub fn send(&mut self, chunk: Chunk, outbox: &mut Outbox) {
        self.events += chunk.events;
        self.requests += chunk.requests;
        outbox.send_unlogged(ToClient::Replayed(chunk.lines));
    }

    pub fn finish(&self, status: &'static str, outbox: &mut Outbox) {
        let result = ReplayResult {
            status,
            events: self.events,
            requests: self.requests,
        };
        outbox.reply(self.ticket, Ok(serde_json::json!(result)));
    }

    pub fn fail(&self, error: &LogError, outbox: &mut Outbox) {
        outbox.reply(self.ticket, Err(RpcError::internal(error)));
    }
}

/// Why the reading stops before the end of the file.
enum ReadingEnd {
    Failed(LogError),
    Cancelled,
    /// The rest was written after the replay began.
    CaughtUp,
}

impl From<LogError> for ReadingEnd {
    fn from(error: LogError) -> Self {
        Self::Failed(error)
    }
}

fn send_chunks(
    path: &Path,
    length: u64,
    sends_hook_events: bool,
    sender: &ChunkSender,
) -> Result<(), ReadingEnd> {
    let send = |chunk| {
        sender
            .blocking_send(Ok(chunk))
            .map_err(|_| ReadingEnd::Cancelled)
    };
    let mut reader = Reader::open(path)?;
    let mut chunk = Chunk::new();
    let read = reader.for_each(|record, position| {
        if position > length {
            return Err(ReadingEnd::CaughtUp);
        }
        chunk.add(record, sends_hook_events);
        if chunk.lines.len() >= CHUNK_BYTES {
            send(std::mem::replace(&mut chunk, Chunk::new()))?;
        }
        Ok(())
    });
    if let Some(report) = reader.damage_report() {
        tracing::warn!("replay {report}");
    }
    send(chunk)?;
    read
}
