//! The one task that owns the session. It never waits on a hook, a person or the engine:
//! slow work runs as a job and comes back as a message.

mod asks;
mod engine;
mod incoming;
mod jobs;
mod outbox;
mod plugins;
mod replay;
mod requests;
mod shutdown;
mod turn;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use outbox::{Outbox, Ticket};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use super::gate::{Gate, Note};
use super::start::Prepared;
use super::{DaemonError, Stop};
use crate::engine::{Engine, Launch, Running};
use crate::runlog::kind;
use crate::runlog::session::SessionState;
use crate::text::one_line;
use crate::wire::line::LineReader;
use crate::wire::message::RpcError;

/// How many lines are still read from a client that takes none of our output, so that its `cancel` gets through.
const LINES_WHILE_CONGESTED: usize = 4096;

enum Activity {
    Idle,
    Turn(Box<turn::Turn>),
    Replay(replay::Replay),
    EngineReplay(Ticket),
}

/// The handshake with the engine.
#[derive(PartialEq)]
enum Greeting {
    None,
    Sent(Ticket),
    Done,
}

struct Worker {
    gate: Arc<Gate>,
    launch: Launch,
    state: SessionState,
    outbox: Outbox,
    /// The last failure of the log, so that it is reported once.
    log_failure: Option<String>,

    input_is_file: bool,
    input_has_ended: bool,
    waiting: VecDeque<(Ticket, incoming::Request)>,
    activity: Activity,
    asks: asks::Asks,
    jobs: jobs::Jobs,
    notes: mpsc::Receiver<Note>,

    engine: Running,
    engine_name: &'static str,
    engine_replays: bool,
    engine_has_ended: bool,
    greeting: Greeting,
    session_began: bool,
    /// Short requests that the engine has yet to answer.
    forwarded: Vec<Ticket>,
    last_heard: Instant,

    rewrites: plugins::Rewrites,
    /// Plugins' words for the next prompt.
    plugin_messages: Vec<String>,
    /// Those that were sent as steers and may yet come too late.
    plugin_steers: Vec<(Ticket, String)>,

    stall_patience: Duration,
    shutdown: Option<shutdown::Shutdown>,
}

pub(super) async fn serve(
    mut prepared: Prepared,
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
    stop: Stop,
) -> Result<(), DaemonError> {
    let _claim = prepared.claim.take();
    let mut worker = Worker::new(prepared);
    let (mut input, mut stop, mut chaos) = (
        LineReader::new(input),
        stop.fuse(),
        worker.gate.chaos.0.subscribe(),
    );
    let mailbox = worker.gate.plugins.mailbox.clone();
    let mut lines_while_congested = 0;
    loop {
        worker.advance_turn();
        worker.dispatch();
        if worker.advance_shutdown() {
            break;
        }
        if worker.outbox.has_staged() && worker.commit(false).is_err() {
            continue;
        }
        let (is_congested, takes_output) =
            (worker.outbox.is_congested(), worker.has_room_for_output());
        if !is_congested {
            lines_while_congested = 0;
        }
        if !takes_output {
            // The engine's silence is then our doing.
            worker.last_heard = Instant::now();
        }
        let takes_input = !worker.input_has_ended
            && worker.has_room_for_input()
            && lines_while_congested < LINES_WHILE_CONGESTED;
        let deadline = worker.next_deadline();
        tokio::select! {
            biased;
            reason = &mut stop => worker.stop(reason, None),
            written = output.write(worker.outbox.unsent()), if !worker.outbox.unsent().is_empty() => match written {
                Ok(count @ 1..) => worker.outbox.was_sent(count),
                _ => {
                    worker.outbox.close();
                    worker.stop("stdout_closed", None);
                }
            },
            Ok(()) = chaos.changed(), if worker.gate.chaos_may_end => worker.log_chaos("library"),
            Some((job, done)) = worker.jobs.next() => worker.job_done(job, done),
            Some(note) = worker.notes.recv() => worker.note(note),
            line = input.next(), if takes_input => match line {
                Ok(Some(line)) => {
                    lines_while_congested += 1;
                    worker.read(&line);
                }
                Ok(None) | Err(_) => {
                    worker.input_has_ended = true;
                    worker.asks.refuse_all();
                }
            },
            () = mailbox.arrival(), if worker.gate.plugins.count() > 0 => worker.take_plugin_mail(),
            first = worker.engine.outputs.recv(), if takes_output && !worker.engine_has_ended => match first {
                Some(first) => worker.engine_outputs(first),
                None => worker.engine_ended(),
            },
            chunk = next_chunk(&mut worker.activity), if !is_congested => worker.replay_chunk(chunk),
            () = sleep_until(deadline.unwrap_or(worker.last_heard)), if deadline.is_some() => worker.deadline_passed(),
        }
    }
    // Their drops kill what is left of the hooks and the engine.
    worker.jobs.abort().await;
    _ = (&mut worker.engine.task).await;
    _ = timeout(
        if worker.is_in_a_hurry() {
            Duration::from_millis(100)
        } else {
            worker.stall_patience
        },
        output.flush(),
    )
    .await;
    worker
        .shutdown
        .and_then(|shutdown| shutdown.failure)
        .map_or(Ok(()), Err)
}

async fn next_chunk(
    activity: &mut Activity,
) -> Option<Result<replay::Chunk, crate::runlog::LogError>> {
    match activity {
        Activity::Replay(replay) => replay.chunks.recv().await,
        _ => std::future::pending().await,
    }
}

impl Worker {
    fn new(
        Prepared {
            gate,
            engine,
            launch,
            log,
            state,
            input_is_file,
            ..
        }: Prepared,
    ) -> Self {
        let (gate, (note_sender, notes)) = (Arc::new(gate), mpsc::channel(256));
        let stall_seconds = std::env::var("WIREWARD_STALL_SECS")
            .ok()
            .and_then(|seconds| seconds.parse::<u32>().ok())
            .unwrap_or(60);
        let mut worker = Self {
            outbox: Outbox::new(log),
            log_failure: None,
            input_is_file,
            input_has_ended: false,
            waiting: VecDeque::new(),
            activity: Activity::Idle,
            asks: asks::Asks::default(),
            jobs: jobs::Jobs::new(gate.clone(), note_sender),
            notes,
            engine_name: engine.name(),
            engine_replays: state.older_than_log && matches!(engine, Engine::KimiCli(_)),
            engine: engine.start(launch.clone()),
            engine_has_ended: false,
            greeting: Greeting::None,
            session_began: false,
            forwarded: Vec::new(),
            last_heard: Instant::now(),
            rewrites: plugins::Rewrites::default(),
            plugin_messages: Vec::new(),
            plugin_steers: Vec::new(),
            stall_patience: Duration::from_secs(stall_seconds.max(1).into()),
            shutdown: None,
            gate,
            launch,
            state,
        };
        worker.log_start();
        worker
    }

    fn log_start(&mut self) {
        let started = json!({
            "version": env!("CARGO_PKG_VERSION"), "pid": std::process::id(), "session_id": self.launch.session.id,
            "work_dir": self.gate.origin.cwd, "engine": self.engine_name, "chaos": self.gate.chaos.is_on(),
        });
        self.outbox.record(kind::RUN_STARTED, "worker", &started);
        self.log_chaos("start");
        if let Some(obstacle) = self.gate.obstacle() {
            tracing::warn!("{}", one_line(&obstacle));
            self.outbox
                .record(kind::DIAGNOSTIC, "worker", &json!({"message": obstacle}));
        }
    }

    fn log_chaos(&mut self, by: &str) {
        let enabled = self.gate.chaos.is_on();
        if enabled != self.state.chaos {
            self.outbox.record(
                kind::CHAOS_MODE,
                "worker",
                &json!({"enabled": enabled, "by": by}),
            );
            self.remember(|state| state.chaos = enabled);
        }
    }

    /// Changes what the session remembers across runs.
    fn remember(&mut self, change: impl FnOnce(&mut SessionState)) {
        let before = self.state.clone();
        change(&mut self.state);
        if self.state != before
            && let Err(error) = self.launch.session.save(&self.state)
        {
            tracing::warn!(
                "cannot save session.json in {}: {error}",
                self.launch.session.folder.display()
            );
        }
    }

    /// Writes the log and releases what waits on it. A failure ends the turn.
    fn commit(&mut self, sync: bool) -> Result<(), RpcError> {
        let had_records = self.outbox.has_unwritten_records();
        let Err(error) = self.outbox.commit(sync).map_err(RpcError::internal) else {
            self.log_failure.take_if(|_| had_records);
            return Ok(());
        };
        if self.log_failure.replace(error.message.clone()).is_none() {
            tracing::warn!("{}", error.message);
        }
        self.abort_turn(error.clone());
        // The client was never sent the requests that were staged.
        self.jobs
            .withdraw(|job| job.belongs_to_turn() || matches!(job, jobs::Job::EngineAsk { .. }));
        Err(error)
    }

    fn deadline_passed(&mut self) {
        // A failure is dealt with by `commit`.
        _ = self.commit(false);
        self.check_for_stalls();
    }

    fn engine_ended(&mut self) {
        self.engine_has_ended = true;
        if self.shutdown.is_none() {
            self.engine_failed("The engine ended unexpectedly.".into());
        }
    }
}
