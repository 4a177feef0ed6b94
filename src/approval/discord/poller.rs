//! Posting requests, and tying each approver's answer to exactly one of them.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::Job;
use super::api::{Api, ApiError, Message, PAGE};
use super::post::{Post, answer_in, is_waiting};
use crate::approval::{Decision, Reply, Request};
use crate::runlog::redact::Redactor;

/// ❌ and ✅, URL-encoded. No comes first, so that it wins over a yes.
const REACTIONS: [(&str, bool); 2] = [("%E2%9D%8C", false), ("%E2%9C%85", true)];
const EMPTY_REPLY: &str = "An approver's message arrived empty, so the bot lacks the Message Content intent. Use a reaction.\n";
const MAX_PAGES_PER_POLL: usize = 20;

struct Posted {
    request_id: String,
    message: Message,
    post: Post,
    expires: Instant,
    /// `None` once answered; the entry stays until its message has been edited.
    reply: Option<Reply>,
    hinted: bool,
}

pub(super) struct Poller {
    api: Api,
    approvers: Vec<String>,
    interval: Duration,
    timeout: Duration,
    redactor: Redactor,
    posted: Vec<Posted>,
    /// The newest message that has been read.
    cursor: u64,
    /// Two requests were open at some time since the last poll, so a bare yes may mean either.
    crowded: bool,
}

impl Poller {
    pub fn new(
        api: Api,
        approvers: Vec<String>,
        interval: Duration,
        timeout: Duration,
        redactor: Redactor,
    ) -> Self {
        Self {
            api,
            approvers,
            interval,
            timeout,
            redactor,
            posted: Vec::new(),
            cursor: 0,
            crowded: false,
        }
    }

    pub fn run(mut self, jobs: &Receiver<Job>) {
        let mut next_poll = Instant::now();
        loop {
            let wait = if self.open().next().is_some() {
                next_poll.saturating_duration_since(Instant::now())
            } else {
                Duration::from_secs(3600)
            };
            match jobs.recv_timeout(wait) {
                Ok(Job::Ask(request, reply)) => self.ask(&request, reply),
                Ok(Job::Settled(id, decision)) => self.settle(&id, &decision),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    // Any other failure may pass, and the request's timeout still stands.
                    if let Err(error @ ApiError::Denied(_)) = self.poll() {
                        self.posted
                            .iter_mut()
                            .filter_map(|posted| posted.reply.take())
                            .for_each(|reply| reply.unreachable(error.to_string()));
                    }
                    next_poll = Instant::now() + self.interval;
                }
            }
        }
    }

    /// The positions of the requests that have no answer yet.
    fn open(&self) -> impl Iterator<Item = usize> {
        (0..self.posted.len()).filter(|at| self.posted[*at].reply.is_some())
    }

    fn ask(&mut self, request: &Request, reply: Reply) {
        if reply.is_withdrawn() {
            return;
        }
        let post = Post::new(request, &self.redactor);
        let message = match self.api.post(
            &post.waiting(self.timeout, ""),
            &request.id,
            post.attachment.as_deref(),
        ) {
            Ok(message) => message,
            // The model chooses a call's size and how many there are, so these must not lead to `on_unreachable`.
            Err(error @ ApiError::Refused(400 | 413 | 429, _)) => {
                return reply.reject("discord", error.to_string());
            }
            Err(error) => return reply.unreachable(error.to_string()),
        };
        // The seeds only save the approver a click.
        _ = REACTIONS
            .iter()
            .rev()
            .try_for_each(|(emoji, _)| self.api.react(&message.id, emoji).map(drop));
        self.crowded = self.open().count() > 0;
        if !self.crowded {
            self.cursor = message.number();
        }
        self.posted.push(Posted {
            request_id: request.id.clone(),
            message,
            post,
            expires: Instant::now() + self.timeout,
            reply: Some(reply),
            hinted: false,
        });
    }

    fn settle(&mut self, request_id: &str, decision: &Decision) {
        for posted in self
            .posted
            .extract_if(.., |posted| posted.request_id == request_id)
        {
            if let Err(error) = self.api.edit(
                &posted.message.id,
                &posted.post.settled(decision, &self.redactor),
            ) {
                tracing::warn!("cannot show an approval's outcome: {error}");
            }
        }
    }

    fn poll(&mut self) -> Result<(), ApiError> {
        for _ in 0..MAX_PAGES_PER_POLL {
            let page = self.api.page(Some(self.cursor))?;
            for message in &page {
                if message.number() > self.cursor {
                    self.read(message)?;
                    self.cursor = message.number();
                }
            }
            if page.len() < PAGE {
                self.crowded = self.open().count() > 1;
                break;
            }
        }
        for at in self.open().collect::<Vec<_>>() {
            match self.reaction_to(at) {
                Ok(Some((user, approved))) => self.answer(at, &user, approved),
                Ok(None) => {}
                Err(ApiError::Refused(404, _)) => self.answer_with(
                    at,
                    Decision::reject("discord", "The request's message was deleted."),
                ),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn read(&mut self, message: &Message) -> Result<(), ApiError> {
        let Some(author) = message
            .author
            .as_ref()
            .filter(|author| self.approvers.contains(&author.id))
        else {
            return Ok(());
        };
        let meant = match message.replies_to() {
            Some(id) => self.open().find(|at| self.posted[*at].message.id == id),
            None => self
                .open()
                .find(|at| !self.crowded && self.posted[*at].message.number() < message.number()),
        };
        let Some(at) = meant else { return Ok(()) };
        match answer_in(&message.content) {
            Some(approved) if message.replies_to().is_some() || self.is_alone_in_channel(at)? => {
                self.answer(at, &author.id, approved)
            }
            None if message.content.is_empty() && !self.posted[at].hinted => {
                let posted = &mut self.posted[at];
                posted.hinted = true;
                tracing::warn!("{}", EMPTY_REPLY.trim_end());
                self.api.edit(
                    &posted.message.id,
                    &posted.post.waiting(
                        posted.expires.saturating_duration_since(Instant::now()),
                        EMPTY_REPLY,
                    ),
                )?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Other daemons may have requests open in the same channel.
    fn is_alone_in_channel(&mut self, at: usize) -> Result<bool, ApiError> {
        let latest = self.api.page(None)?;
        Ok(!latest
            .iter()
            .any(|other| other.id != self.posted[at].message.id && is_waiting(&other.content)))
    }

    fn reaction_to(&mut self, at: usize) -> Result<Option<(String, bool)>, ApiError> {
        let message = &self.posted[at].message;
        let is_bot = |id: &str| message.author.as_ref().is_some_and(|bot| bot.id == id);
        for (emoji, approved) in REACTIONS {
            for is_super in [false, true] {
                let users = self.api.reactors(&message.id, emoji, is_super)?;
                if let Some(user) = users
                    .into_iter()
                    .find(|user| self.approvers.contains(&user.id) && !is_bot(&user.id))
                {
                    return Ok(Some((user.id, approved)));
                }
            }
        }
        Ok(None)
    }

    fn answer(&mut self, at: usize, user: &str, approved: bool) {
        self.answer_with(
            at,
            Decision {
                approved,
                by: format!("discord:{user}"),
                reason: String::new(),
            },
        );
    }

    fn answer_with(&mut self, at: usize, decision: Decision) {
        if let Some(reply) = self.posted[at].reply.take() {
            reply.send(Ok(decision));
        }
    }
}
