//! The one task that owns a session.
//!
//! It never waits on a hook, a person, a lock or the engine. Slow work runs as a job, and its result
//! comes back as a message. This file has the loop that waits for the next thing to happen.
//! `state` holds the parts, and each part owns its own fields.

mod activity;
mod client_questions;
mod engine_jobs;
mod engine_link;
mod error;
mod hook_requests;
mod incoming;
mod job_updates;
mod jobs;
mod outbox;
mod plugin_bridge;
mod recorder;
mod replay;
mod request_queue;
mod services;
mod shutdown;
mod state;
mod turn;
mod turn_checkpoints;

use std::sync::Arc;
use std::time::Duration;

use client_questions::ClientQuestions;
use engine_link::EngineLink;
pub use error::DaemonError;
use futures_util::FutureExt;
use outbox::Outbox;
use recorder::Recorder;
use request_queue::RequestQueue;
use services::Services;
use state::Session;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout};
use turn_checkpoints::TurnCheckpoints;

use crate::checkpoint::Checkpoints;
use crate::engine::{Engine, Launch};
use crate::gate::Gate;
use crate::runlog::RunLog;
use crate::runlog::session_folder::SessionState;
use crate::wire::line::LineReader;

/// This many lines are still read from a client that takes none of our output, so that its `cancel` gets through.
const MAX_LINES_WHILE_CONGESTED: usize = 4096;
const HURRIED_FLUSH_TIMEOUT: Duration = Duration::from_millis(100);

/// Everything that a session starts from.
pub(crate) struct SessionSetup {
    pub gate: Gate,
    pub engine: Engine,
    pub launch: Launch,
    pub checkpoints: Option<Checkpoints>,
    /// Whether a checkpoint that takes long shows its progress, if stderr is a terminal.
    pub shows_progress: bool,
    pub log: RunLog,
    pub state: SessionState,
    pub input_is_file: bool,
    pub sends_hook_events: bool,
}

/// Serves one client until its input ends or `stop` completes. `stop` gives the reason for the log.
pub(crate) async fn serve(
    setup: SessionSetup,
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
    stop: impl Future<Output = &'static str> + Unpin,
) -> Result<(), DaemonError> {
    let gate = Arc::new(setup.gate);
    let outbox = Outbox::new(
        Recorder::new(setup.log, setup.launch.session.clone(), setup.state),
        setup.sends_hook_events,
    );
    let engine = EngineLink::start(setup.engine, setup.launch);
    let questions = ClientQuestions::new(!setup.input_is_file);
    let mut services = Services::new(
        gate.clone(),
        outbox,
        engine,
        questions,
        setup
            .checkpoints
            .map(|checkpoints| TurnCheckpoints::new(checkpoints, setup.shows_progress)),
    );
    services.log_start();
    let mut session = Session::new(services, RequestQueue::new(setup.input_is_file));

    let mut input = LineReader::new(input);
    let mut stop = stop.fuse();
    let mut chaos_changes = gate.chaos.changes();
    let mut lines_while_congested = 0;
    while session.advance() {
        let is_congested = session.services.outbox.is_congested();
        if !is_congested {
            lines_while_congested = 0;
        }
        let reads_input = session.requests.wants_input(&session.services)
            && lines_while_congested < MAX_LINES_WHILE_CONGESTED;
        let reads_engine = session.has_room_for_output() && !session.services.engine.has_ended();
        if !reads_engine {
            session.services.engine.reset_stall_timer();
        }
        let has_unsent = !session.services.outbox.unsent().is_empty();
        let deadline = session.next_deadline();
        tokio::select! {
            biased;
            reason = &mut stop => session.stop(reason, None),
            written = output.write(session.services.outbox.unsent()), if has_unsent => match written {
                Ok(count @ 1..) => session.services.outbox.mark_sent(count),
                Ok(0) | Err(_) => {
                    session.services.outbox.close();
                    session.stop("stdout_closed", None);
                }
            },
            Ok(()) = chaos_changes.changed(), if gate.is_chaos_switchable => {
                session.services.log_chaos_mode("library");
            }
            update = session.services.jobs.next() => {
                job_updates::handle(update, &mut session.activity, &mut session.services);
            }
            line = input.next(), if reads_input => match line {
                Ok(Some(line)) => {
                    lines_while_congested += 1;
                    session.handle_line(&line);
                }
                Ok(None) | Err(_) => session.requests.end_input(&mut session.services),
            },
            () = gate.plugins().mail_arrived(), if !gate.plugins().is_empty() => {
                session.activity.collect_plugin_mail(&mut session.services);
            }
            first = session.services.engine.next_output(), if reads_engine => session.handle_outputs(first),
            chunk = session.activity.next_replay_chunk(), if !is_congested => {
                session.activity.handle_replay_chunk(chunk, &mut session.services);
            }
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                session.deadline_passed();
            }
        }
    }

    // Dropping these tasks kills what is left of the hooks and the engine.
    session.services.jobs.abort().await;
    session.services.engine.wait_for_exit().await;
    let flush_timeout = if session.is_hurried() {
        HURRIED_FLUSH_TIMEOUT
    } else {
        session.stall_timeout
    };
    // Everything has been logged, so a client that does not take the last bytes loses nothing for good.
    _ = timeout(flush_timeout, output.flush()).await;
    match session.shutdown {
        Some(shutdown) => shutdown.into_result(),
        None => Ok(()),
    }
}
