//! Kimi's own terminal interface as a front. Kimi runs on a pty, and our questions are drawn over it.
//!
//! `relay` owns the user's terminal, and `screen` decides what it shows. One Kimi may go through several sessions. Each
//! gets a session of ours, with `connection` as its client. They share the sandbox that Kimi runs in.

mod card;
mod connection;
mod keys;
mod modes;
mod relay;
mod screen;

use std::ffi::OsString;
use std::process::ExitStatus;
use std::sync::Arc;

use connection::TerminalConnection;
use relay::{Message, Relay, Remote};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use super::options::Options;
use super::start::Groundwork;
use crate::engine::{Engine, Opening, Progress, SessionMapping};
use crate::os::terminal::open_pty;
use crate::runlog::session_folder::SessionFolder;
use crate::session::{self, DaemonError};

/// A Kimi that is ready to be started.
pub(crate) struct Terminal {
    groundwork: Arc<Groundwork>,
    engine: Engine,
}

/// A session in which work was done.
pub(crate) struct Visit {
    pub session: SessionFolder,
    pub kimis_id: String,
    /// The log had this many bytes before.
    pub log_start: u64,
}

pub(crate) struct Ending {
    pub visits: Vec<Visit>,
    /// This is `Ok(None)` if Kimi was stopped because we were.
    pub status: Result<Option<ExitStatus>, DaemonError>,
}

impl Terminal {
    pub fn prepare(mut options: Options) -> Result<Self, DaemonError> {
        options.client.takes_offers = true;
        // Kimi's mode is set when it starts, so what a stored session had does not count.
        options.chaos.get_or_insert(false);
        let (groundwork, engine) = Groundwork::lay(options)?;
        Ok(Self {
            groundwork: groundwork.into(),
            engine,
        })
    }

    /// Says why no turn could run, if none could.
    pub fn veto(&self) -> Option<String> {
        self.groundwork.veto()
    }

    /// Says why there is no sandbox, if there is none.
    pub fn lack_of_sandbox(&self) -> Option<String> {
        match self
            .groundwork
            .sandbox
            .as_ref()
            .map(|sandbox| sandbox.confinement())
        {
            Some(started) => started.err().map(ToString::to_string),
            None => Some("no config switches it on".into()),
        }
    }

    /// Runs Kimi with `args` until it exits, a session fails, or `stop` completes.
    pub async fn run(self, args: &[OsString], stop: impl Future) -> Result<Ending, DaemonError> {
        let of_terminal = |cause| DaemonError::Io {
            what: "cannot use the terminal".into(),
            cause,
        };
        let mut resized = signal(SignalKind::window_change()).map_err(of_terminal)?;
        let (ours, kimis) = open_pty().map_err(of_terminal)?;
        let launch = self.groundwork.launch_without_session()?;
        let starting = self.engine.start_interface(
            &launch,
            args,
            self.groundwork.options.chaos == Some(true),
            kimis,
        );
        let mut kimi = starting
            .await
            .map_err(|failure| DaemonError::Engine(failure.to_string()))?;
        let relay = Relay::start(ours).map_err(of_terminal)?;
        let mut sessions = Sessions {
            groundwork: self.groundwork,
            screen: relay.remote.clone(),
            tasks: JoinSet::new(),
            visits: Vec::new(),
        };
        let mut stop = std::pin::pin!(stop);
        let mut status = loop {
            tokio::select! {
                progress = kimi.next() => match progress {
                    Progress::Opening(opening) => sessions.open(opening),
                    Progress::Exited(status) => break status.map(Some).map_err(of_terminal),
                },
                // A Kimi whose session has failed would have every call blocked, and no log.
                Some(ended) = sessions.tasks.join_next() => if let Err(error) = ended.unwrap_or_else(|crash| Err(crash.into())) {
                    break Err(error);
                },
                _ = resized.recv() => relay.remote.send(Message::Resized),
                _ = &mut stop => break Ok(None),
            }
        };
        kimi.stop()
            .await
            .into_iter()
            .for_each(|opening| sessions.open(opening));
        drop(relay);
        while let Some(ended) = sessions.tasks.join_next().await {
            status = status.and_then(|status| ended?.map(|()| status));
        }
        Ok(Ending {
            visits: sessions.visits,
            status,
        })
    }
}

struct Sessions {
    groundwork: Arc<Groundwork>,
    screen: Remote,
    tasks: JoinSet<Result<(), DaemonError>>,
    visits: Vec<Visit>,
}

impl Sessions {
    fn open(
        &mut self,
        Opening {
            session_id,
            conversation,
            prompts,
        }: Opening,
    ) {
        // A session that `wireward run` or an editor has begun has its log under another id.
        let known =
            SessionMapping::find(&self.groundwork.home, &session_id).map(|(session, _)| session.id);
        let session = self
            .groundwork
            .session_folder(known.as_ref().unwrap_or(&session_id));
        if let Ok(session) = &session {
            self.visits.push(Visit {
                log_start: session.log_bytes(),
                session: session.clone(),
                kimis_id: session_id,
            });
        }
        let (groundwork, mut client) = (
            self.groundwork.clone(),
            TerminalConnection::new(self.screen.clone(), prompts),
        );
        self.tasks.spawn(async move {
            // This may wait for the session's lock, while other sessions go on.
            let opening = move || {
                groundwork.open_session(session?, Engine::attached_to(conversation), None, None)
            };
            let setup = tokio::task::spawn_blocking(opening).await??;
            session::serve(setup, &mut client, std::future::pending()).await
        });
    }
}
