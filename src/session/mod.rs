//! The one task that owns a session.
//!
//! It never waits on a hook, a person, a lock or the engine. Slow work runs as a job, and its result
//! comes back as a message. This file has the loop that waits for the next thing to happen.
//! `port` has what a front says to it and hears from it. `state` holds the parts, and each part owns its own fields.

mod activity;
mod checks;
mod client_questions;
mod engine_jobs;
mod engine_link;
mod error;
mod hook_requests;
mod job_updates;
mod jobs;
mod outbox;
mod plugin_bridge;
mod port;
mod recorder;
mod replay;
mod request_queue;
mod sandbox_messages;
mod services;
mod shutdown;
mod state;
mod streamed_text;
mod turn;
mod turn_checkpoints;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use checks::{CheckRequest, CheckResults};
use client_questions::ClientQuestions;
use engine_link::EngineLink;
pub use error::DaemonError;
use futures_util::FutureExt;
use outbox::Outbox;
pub(crate) use port::{Client, FromClient, Request, ToClient};
use recorder::Recorder;
use request_queue::RequestQueue;
use services::Services;
use shutdown::Shutdown;
use state::Session;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use crate::engine::{Engine, Launch};
use crate::gate::Gate;
use crate::runlog::RunLog;
use crate::runlog::session_folder::SessionState;
use crate::sandbox::SandboxMessage;
use crate::worktree::CheckoutUse;

/// This many messages are still read from a client that takes none of our output, so that its `cancel` gets through.
const MAX_READS_WHILE_CONGESTED: usize = 4096;
const HURRIED_FLUSH_TIMEOUT: Duration = Duration::from_millis(100);

/// Everything that a session starts from.
pub(crate) struct SessionSetup {
    pub gate: Gate,
    pub engine: Engine,
    pub launch: Launch,
    pub sandbox_messages: Option<mpsc::Receiver<SandboxMessage>>,
    /// Whether a checkpoint that takes long shows its progress, if stderr is a terminal.
    pub shows_progress: bool,
    pub log: RunLog,
    pub state: SessionState,
    pub sends_hook_events: bool,
    /// This is `None` if the state folder cannot be written, which the log then reports.
    pub session_lock: Option<File>,
    pub checkout_use: Option<Arc<CheckoutUse>>,
}

/// Serves one client until its input ends or `stop` completes. `stop` gives the reason for the log.
pub(crate) async fn serve(
    setup: SessionSetup,
    client: &mut impl Client,
    stop: impl Future<Output = &'static str> + Unpin,
) -> Result<(), DaemonError> {
    let _held_until_the_end = (setup.session_lock, setup.checkout_use);
    let gate = Arc::new(setup.gate);
    let is_file = setup.launch.client.is_file;
    let recorder = Recorder::new(setup.log, setup.launch.session.clone(), setup.state);
    let mut from_sandbox = setup.sandbox_messages;
    let mut services = Services::new(
        gate.clone(),
        Outbox::new(
            recorder,
            gate.config().redactor.clone(),
            setup.sends_hook_events,
        ),
        EngineLink::start(setup.engine, setup.launch),
        ClientQuestions::new(!is_file),
        setup.shows_progress,
    );
    services.log_start();
    let mut session = Session::new(services, RequestQueue::new(is_file));

    let mut stop = stop.fuse();
    let mut chaos_changes = gate.options.chaos.changes();
    let mut reads_while_congested = 0;
    loop {
        session.advance();
        session.services.outbox.deliver_to(client);
        if session.is_over() {
            break;
        }
        let is_congested = session.services.outbox.is_congested();
        if !is_congested {
            reads_while_congested = 0;
        }
        let takes_more = session.requests.wants_input(&session.services)
            && reads_while_congested < MAX_READS_WHILE_CONGESTED;
        let reads_engine = session.has_room_for_output() && !session.services.engine.has_ended();
        if !reads_engine {
            session.services.engine.reset_stall_timer();
        }
        let deadline = session.next_deadline();
        let plugins = gate.plugins();
        tokio::select! {
            biased;
            reason = &mut stop => session.stop(reason, None),
            Ok(()) = chaos_changes.changed(), if gate.options.is_chaos_switchable => {
                session.services.log_chaos_mode("library");
            }
            update = session.services.jobs.next() => {
                job_updates::handle(update, &mut session.activity, &mut session.services);
            }
            message = client.next(takes_more) => {
                let has_taken_output = session.services.outbox.note_unsent(client.unsent_bytes());
                reads_while_congested += usize::from(!has_taken_output);
                // What the user types is logged before it is judged, and may quote a secret.
                if let FromClient::Request { request: typed @ (Request::Prompt(_) | Request::Steer(_)), .. } = &message {
                    if matches!(typed, Request::Prompt(_)) {
                        gate.set_search_failed(false);
                    }
                    tokio::select! {
                        () = gate.learn_secrets() => {}
                        reason = &mut stop => session.stop(reason, None),
                    }
                }
                session.handle_client(message);
            }
            Some(message) = async { from_sandbox.as_mut()?.recv().await } => {
                sandbox_messages::handle(message, session.is_stopping(), &mut session.services);
            }
            () = plugins.mail_arrived(), if !plugins.is_empty() => {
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
    _ = timeout(flush_timeout, client.flush()).await;
    session.shutdown.map_or(Ok(()), Shutdown::into_result)
}
