//! The Discord channel. One thread posts, polls and edits for all open requests, as they share a rate limit.

mod api;
mod poller;
mod post;

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::time::Duration;

use super::{Channel, Decision, Reply, Request};
use crate::config::schema::ApprovalSettings;
use crate::os::threads::lock;
use crate::runlog::redact::Redactor;

/// How long an exiting daemon waits for its messages to show their outcome.
const LAST_EDITS: Duration = Duration::from_millis(400);

enum Job {
    Ask(Request, Reply),
    Settled(String, Decision),
}

pub(super) struct Discord {
    jobs: Option<SyncSender<Job>>,
    /// Closes when the thread ends.
    finished: Mutex<Receiver<()>>,
}

impl Discord {
    pub fn new(settings: &ApprovalSettings, redactor: &Redactor) -> Result<Self, String> {
        let variable = |name: &str| {
            std::env::var(name)
                .ok()
                .map(|value| value.trim().to_owned())
                .filter(|value| !value.is_empty())
        };
        let config = &settings.discord;
        let channel = variable("WIREWARD_DISCORD_CHANNEL")
            .or(config.channel_id.clone())
            .filter(|id| !id.is_empty());
        let channel = channel
            .ok_or("Discord has no channel: set `channel_id` in [approvals.discord], or WIREWARD_DISCORD_CHANNEL")?;
        let listed = |ids: String| {
            ids.split([',', ' '])
                .filter(|id| !id.is_empty())
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        let approvers = variable("WIREWARD_DISCORD_APPROVERS")
            .map(listed)
            .or(config.approvers.clone())
            .filter(|ids| !ids.is_empty());
        let approvers = approvers
            .ok_or("Discord has no approvers: set `approvers` in [approvals.discord], or WIREWARD_DISCORD_APPROVERS")?;
        let token = variable(settings.token_env())
            .ok_or_else(|| format!("Discord has no bot token: set {}", settings.token_env()))?;
        let api = api::Api::new(
            config
                .api_base
                .as_deref()
                .unwrap_or("https://discord.com/api/v10"),
            &channel,
            &token,
        );
        let interval = Duration::from_millis(config.poll_ms.unwrap_or(2000).clamp(10, 3_600_000));
        let poller = poller::Poller::new(
            api,
            approvers,
            interval,
            settings.timeout.unwrap_or(super::DEFAULT_TIMEOUT),
            redactor.clone(),
        );
        let ((jobs, inbox), (running, finished)) = (mpsc::sync_channel(1024), mpsc::channel());
        let thread = std::thread::Builder::new()
            .name("discord".into())
            .spawn(move || {
                poller.run(&inbox);
                drop(running);
            });
        thread.map_err(|error| format!("cannot start the Discord poller: {error}"))?;
        Ok(Self {
            jobs: Some(jobs),
            finished: Mutex::new(finished),
        })
    }
}

impl Channel for Discord {
    fn ask(&self, request: Request, reply: Reply) {
        // Rejected, not unreachable: a flood of calls must not approve itself.
        if let Some(jobs) = &self.jobs
            && let Err(TrySendError::Full(Job::Ask(_, reply))) =
                jobs.try_send(Job::Ask(request, reply))
        {
            reply.reject("worker", "too many approvals are waiting for Discord");
        }
    }

    fn settled(&self, request_id: &str, decision: &Decision) {
        if let Some(jobs) = &self.jobs {
            _ = jobs.try_send(Job::Settled(request_id.into(), decision.clone()));
        }
    }
}

impl Drop for Discord {
    fn drop(&mut self) {
        self.jobs = None;
        _ = lock(&self.finished).recv_timeout(LAST_EDITS);
    }
}
