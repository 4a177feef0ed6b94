//! Replay, streamed from the run log.

use std::path::Path;

use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::outbox::Ticket;
use super::{Activity, Worker};
use crate::engine::Action;
use crate::runlog::{LogError, Reader, Record, kind};
use crate::wire::event::{EVENT_PREFIX, Tagged};
use crate::wire::message::{self, RpcError};

const CHUNK_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Chunk {
    lines: Vec<u8>,
    events: u64,
    requests: u64,
}

pub(super) struct Replay {
    ticket: Ticket,
    /// Dropping it stops the reader.
    pub chunks: mpsc::Receiver<Result<Chunk, LogError>>,
    events: u64,
    requests: u64,
}

enum Halt {
    Failed(LogError),
    /// Cancelled, or at the length that the log had when the replay began.
    Done,
}

impl From<LogError> for Halt {
    fn from(error: LogError) -> Self {
        Self::Failed(error)
    }
}

impl Worker {
    pub(super) fn begin_replay(&mut self, ticket: Ticket) {
        // A log that cannot be written can still be read.
        _ = self.commit(false);
        if self.engine_replays {
            self.activity = Activity::EngineReplay(ticket);
            return self.command(ticket, Action::Replay);
        }
        let ((sender, chunks), path, length) = (
            mpsc::channel(2),
            self.launch.session.log_path(),
            self.launch.session.log_bytes(),
        );
        tokio::task::spawn_blocking(move || {
            if let Err(Halt::Failed(error)) = stream(&path, length, &sender) {
                _ = sender.blocking_send(Err(error));
            }
        });
        self.activity = Activity::Replay(Replay {
            ticket,
            chunks,
            events: 0,
            requests: 0,
        });
    }

    pub(super) fn replay_chunk(&mut self, chunk: Option<Result<Chunk, LogError>>) {
        match (chunk, &mut self.activity) {
            (Some(Ok(chunk)), Activity::Replay(replay)) => {
                replay.events += chunk.events;
                replay.requests += chunk.requests;
                self.outbox.replayed(&chunk.lines);
            }
            (Some(Err(error)), _) => self.end_replay(Err(RpcError::internal(error))),
            _ => self.end_replay(Ok("finished")),
        }
    }

    pub(super) fn end_replay(&mut self, status: Result<&str, RpcError>) {
        if let Activity::Replay(replay) = std::mem::replace(&mut self.activity, Activity::Idle) {
            self.outbox.reply(
                replay.ticket,
                status.map(|status| json!({"status": status, "events": replay.events, "requests": replay.requests})),
            );
        }
    }
}

fn stream(
    path: &Path,
    length: u64,
    sender: &mpsc::Sender<Result<Chunk, LogError>>,
) -> Result<(), Halt> {
    let (mut reader, mut chunk) = (Reader::open(path)?, Chunk::default());
    let send = |chunk: &mut Chunk| {
        sender
            .blocking_send(Ok(std::mem::take(chunk)))
            .map_err(|_| Halt::Done)
    };
    let read = reader.for_each(|record, position| {
        if position > length {
            return Err(Halt::Done);
        }
        chunk.add(record);
        if chunk.lines.len() >= CHUNK_BYTES {
            send(&mut chunk)
        } else {
            Ok(())
        }
    });
    reader
        .damage_report()
        .inspect(|report| tracing::warn!("replay {report}"));
    send(&mut chunk).and(read)
}

impl Chunk {
    /// A client would act on an approval, a hook or a tool request, so of the requests only questions are sent again.
    fn add(&mut self, record: &Record) {
        let params = record.payload.get();
        let is = |kind: &str| {
            params.contains(kind)
                && serde_json::from_str::<Tagged>(params).is_ok_and(|tagged| tagged.kind == kind)
        };
        match &*record.kind {
            kind::WIRE_EVENT if !is("ApprovalResponse") => {
                self.events += 1;
                [EVENT_PREFIX, params, "}\n"]
                    .iter()
                    .for_each(|part| self.lines.extend_from_slice(part.as_bytes()));
            }
            kind::WIRE_REQUEST if is("QuestionRequest") => {
                self.requests += 1;
                let params: Value = record.value();
                self.lines.extend_from_slice(
                    format!(
                        "{}\n",
                        message::request(&params["payload"]["id"], "request", &params)
                    )
                    .as_bytes(),
                );
            }
            _ => {}
        }
    }
}
