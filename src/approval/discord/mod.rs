//! The Discord channel. One thread posts, polls and edits for all open requests, because they share a
//! rate limit.

mod api;
mod poller;
mod post;

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::time::Duration;

use api::Api;
use poller::{Job, Poller, PollerSettings};

use super::channel::{Channel, DEFAULT_TIMEOUT, Decision, Reply, Request};
use crate::config::schema::{ApprovalSettings, DiscordSettings};
use crate::os::threads::lock;
use crate::secrets::Redactor;

const DEFAULT_API_BASE: &str = "https://discord.com/api/v10";
const DEFAULT_POLL_MS: u64 = 2000;
const MAX_QUEUED_JOBS: usize = 1024;
/// How long an exiting daemon waits for its messages to show their outcome.
const LAST_EDITS_TIMEOUT: Duration = Duration::from_millis(400);

#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error(
        "Discord has no channel: set `channel_id` in [approvals.discord], or WIREWARD_DISCORD_CHANNEL"
    )]
    NoChannel,
    #[error(
        "Discord has no approvers: set `approvers` in [approvals.discord], or WIREWARD_DISCORD_APPROVERS"
    )]
    NoApprovers,
    #[error("Discord has no bot token: set {0}")]
    NoToken(String),
    #[error("cannot start the Discord poller: {0}")]
    Thread(#[from] std::io::Error),
}

pub(super) struct Discord {
    /// This is `None` only while the channel is dropped. Closing it ends the thread.
    jobs: Option<SyncSender<Job>>,
    /// This closes when the thread has ended.
    thread_ended: Mutex<Receiver<()>>,
}

impl Discord {
    pub fn start(settings: &ApprovalSettings, redactor: &Redactor) -> Result<Self, StartError> {
        let discord = &settings.discord;
        let channel = channel_id(discord).ok_or(StartError::NoChannel)?;
        let approvers = approvers(discord);
        if approvers.is_empty() {
            return Err(StartError::NoApprovers);
        }
        let token_env = settings.token_env();
        let token = variable(token_env).ok_or_else(|| StartError::NoToken(token_env.into()))?;
        let base = discord.api_base.as_deref().unwrap_or(DEFAULT_API_BASE);
        let api = Api::new(base, &channel, &token);
        let poll_ms = discord.poll_ms.unwrap_or(DEFAULT_POLL_MS);
        let poller = Poller::new(
            api,
            PollerSettings {
                approvers,
                interval: Duration::from_millis(poll_ms.clamp(10, 3_600_000)),
                approval_timeout: settings.timeout.unwrap_or(DEFAULT_TIMEOUT),
                redactor: redactor.clone(),
            },
        );

        let (jobs, queued_jobs) = mpsc::sync_channel(MAX_QUEUED_JOBS);
        let (thread_running, thread_ended) = mpsc::channel();
        std::thread::Builder::new()
            .name("discord".into())
            .spawn(move || {
                poller.run(&queued_jobs);
                drop(thread_running);
            })?;
        Ok(Self {
            jobs: Some(jobs),
            thread_ended: Mutex::new(thread_ended),
        })
    }
}

/// Returns the value of a variable, unless it is unset or blank.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn channel_id(settings: &DiscordSettings) -> Option<String> {
    let id = variable("WIREWARD_DISCORD_CHANNEL").or(settings.channel_id.clone());
    id.filter(|id| !id.is_empty())
}

fn approvers(settings: &DiscordSettings) -> Vec<String> {
    match variable("WIREWARD_DISCORD_APPROVERS") {
        Some(ids) => ids
            .split([',', ' '])
            .filter(|id| !id.is_empty())
            .map(str::to_owned)
            .collect(),
        None => settings.approvers.clone().unwrap_or_default(),
    }
}

impl Channel for Discord {
    fn ask(&self, request: Request, reply: Reply) {
        let Some(jobs) = &self.jobs else { return };
        if let Err(TrySendError::Full(Job::Ask(_, reply))) =
            jobs.try_send(Job::Ask(request.into(), reply))
        {
            // This must not count as unreachable, or a flood of calls could approve itself.
            reply.refuse("Too many approvals are waiting for Discord.".into());
        }
    }

    fn settled(&self, request_id: &str, decision: &Decision) {
        let Some(jobs) = &self.jobs else { return };
        // If the queue is full, the message only goes on saying that it waits.
        _ = jobs.try_send(Job::Settled {
            request_id: request_id.into(),
            decision: decision.clone(),
        });
    }
}

impl Drop for Discord {
    fn drop(&mut self) {
        self.jobs = None;
        _ = lock(&self.thread_ended).recv_timeout(LAST_EDITS_TIMEOUT);
    }
}
