//! Posting requests, and tying each approver's answer to exactly one of them.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::api::{Api, ApiError, Message, PAGE_SIZE, ReactionKind};
use super::post::{Post, Vote, is_waiting, vote_in};
use crate::approval::channel::{Decision, Reply, Request};
use crate::policy::PersonsAnswer;
use crate::secrets::Redactor;
use crate::wire::approval::Lasting;

/// The reactions ❌ and ✅, URL-encoded. No is read first, so that it wins over a yes.
const REACTIONS: [(&str, Vote); 2] = [
    ("%E2%9D%8C", Vote::No),
    ("%E2%9C%85", Vote::Yes(Lasting::Once)),
];
const MISSING_INTENT_HINT: &str = "An approver's message arrived empty, so the bot lacks the Message Content intent. Use a reaction.\n";
const MAX_PAGES_PER_POLL: usize = 20;

pub(super) enum Job {
    Ask(Box<Request>, Reply),
    Settled {
        request_id: String,
        decision: Decision,
    },
}

pub(super) struct PollerSettings {
    pub approvers: Vec<String>,
    pub interval: Duration,
    pub approval_timeout: Duration,
    pub redactor: Redactor,
}

/// A request that has a message in the channel.
struct Posted {
    request_id: String,
    message: Message,
    post: Post,
    expires: Instant,
    /// This is `None` once the request is answered. The entry stays until its message has been edited.
    reply: Option<Reply>,
    shows_intent_hint: bool,
}

impl Posted {
    fn answer(&mut self, answer: PersonsAnswer) {
        if let Some(reply) = self.reply.take() {
            reply.send(answer);
        }
    }
}

pub(super) struct Poller {
    api: Api,
    settings: PollerSettings,
    posted: Vec<Posted>,
    /// The number of the newest message that has been read.
    last_read: u64,
    /// Whether two requests were open at some time since the last poll. A bare yes could then mean either.
    had_several_open: bool,
}

impl Poller {
    pub fn new(api: Api, settings: PollerSettings) -> Self {
        Self {
            api,
            settings,
            posted: Vec::new(),
            last_read: 0,
            had_several_open: false,
        }
    }

    /// Serves jobs until their sender is dropped, and polls between them while a request is open.
    pub fn run(mut self, jobs: &Receiver<Job>) {
        let mut next_poll = Instant::now();
        loop {
            let wait = if self.open().is_empty() {
                Duration::MAX
            } else {
                next_poll.saturating_duration_since(Instant::now())
            };
            match jobs.recv_timeout(wait) {
                Ok(Job::Ask(request, reply)) => self.ask(&request, reply),
                Ok(Job::Settled {
                    request_id,
                    decision,
                }) => self.show_outcome(&request_id, &decision),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    // Any other failure may be temporary, and each request still has its timeout.
                    if let Err(denied @ ApiError::Denied(_)) = self.poll() {
                        for posted in &mut self.posted {
                            posted.answer(PersonsAnswer::Unreachable(denied.to_string()));
                        }
                    }
                    next_poll = Instant::now() + self.settings.interval;
                }
            }
        }
    }

    /// Lists the indexes of the requests that have no answer yet.
    fn open(&self) -> Vec<usize> {
        (0..self.posted.len())
            .filter(|index| self.posted[*index].reply.is_some())
            .collect()
    }

    fn ask(&mut self, request: &Request, reply: Reply) {
        if reply.is_withdrawn() {
            return;
        }
        let timeout = self.settings.approval_timeout;
        let post = Post::new(request, &self.settings.redactor);
        let content = post.while_waiting(timeout, "");
        let message = match self
            .api
            .post(&content, &request.id, post.attachment.as_deref())
        {
            Ok(message) => message,
            // The model chooses the size and the number of calls, so these must not count as unreachable.
            Err(
                error @ (ApiError::AttachmentRefused(_)
                | ApiError::Refused {
                    status: 400 | 413 | 429,
                    ..
                }),
            ) => return reply.refuse(error.to_string()),
            Err(error) => return reply.unreachable(error.to_string()),
        };
        for (emoji, _) in REACTIONS.iter().rev() {
            // The bot's own reactions only save the approver a click.
            if self.api.react(&message.id, emoji).is_err() {
                break;
            }
        }
        self.had_several_open = !self.open().is_empty();
        if !self.had_several_open {
            self.last_read = message.number();
        }
        self.posted.push(Posted {
            request_id: request.id.clone(),
            message,
            post,
            expires: Instant::now() + timeout,
            reply: Some(reply),
            shows_intent_hint: false,
        });
    }

    fn show_outcome(&mut self, request_id: &str, decision: &Decision) {
        for posted in self
            .posted
            .extract_if(.., |posted| posted.request_id == request_id)
        {
            let content = posted.post.once_settled(decision, &self.settings.redactor);
            if let Err(error) = self.api.edit(&posted.message.id, &content) {
                tracing::warn!("cannot show an approval's outcome: {error}");
            }
        }
    }

    fn poll(&mut self) -> Result<(), ApiError> {
        self.read_new_messages()?;
        for index in self.open() {
            match self.read_reactions(index) {
                Ok(Some(answer)) => self.posted[index].answer(answer),
                Ok(None) => {}
                Err(ApiError::Refused { status: 404, .. }) => self.posted[index].answer(
                    PersonsAnswer::Unattended("The request's message was deleted.".into()),
                ),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn read_new_messages(&mut self) -> Result<(), ApiError> {
        for _ in 0..MAX_PAGES_PER_POLL {
            let page = self.api.messages(Some(self.last_read))?;
            for message in &page {
                if message.number() > self.last_read {
                    self.read_message(message)?;
                    self.last_read = message.number();
                }
            }
            if page.len() < PAGE_SIZE {
                self.had_several_open = self.open().len() > 1;
                break;
            }
        }
        Ok(())
    }

    fn read_message(&mut self, message: &Message) -> Result<(), ApiError> {
        let Some(author) = &message.author else {
            return Ok(());
        };
        if !self.settings.approvers.contains(&author.id) {
            return Ok(());
        }
        let Some(index) = self.request_meant_by(message) else {
            return Ok(());
        };
        if message.content.is_empty() {
            return self.show_intent_hint(index);
        }
        if let Some(vote) = vote_in(&message.content)
            && (message.replies_to().is_some() || self.is_alone_in_channel(index)?)
        {
            self.posted[index].answer(answer_of(&author.id, vote));
        }
        Ok(())
    }

    fn request_meant_by(&self, message: &Message) -> Option<usize> {
        let mut open = self.open().into_iter();
        match message.replies_to() {
            Some(id) => open.find(|index| self.posted[*index].message.id == id),
            None if self.had_several_open => None,
            None => open.find(|index| self.posted[*index].message.number() < message.number()),
        }
    }

    fn show_intent_hint(&mut self, index: usize) -> Result<(), ApiError> {
        let posted = &mut self.posted[index];
        if posted.shows_intent_hint {
            return Ok(());
        }
        posted.shows_intent_hint = true;
        tracing::warn!("{}", MISSING_INTENT_HINT.trim_end());
        let time_left = posted.expires.saturating_duration_since(Instant::now());
        let content = posted.post.while_waiting(time_left, MISSING_INTENT_HINT);
        self.api.edit(&posted.message.id, &content)
    }

    /// Whether no other daemon has a request open in the same channel.
    fn is_alone_in_channel(&mut self, index: usize) -> Result<bool, ApiError> {
        let latest = self.api.messages(None)?;
        let our_id = &self.posted[index].message.id;
        Ok(!latest
            .iter()
            .any(|other| other.id != *our_id && is_waiting(&other.content)))
    }

    fn read_reactions(&mut self, index: usize) -> Result<Option<PersonsAnswer>, ApiError> {
        let message = &self.posted[index].message;
        let bot_id = message.author.as_ref().map(|bot| &bot.id);
        for (emoji, vote) in REACTIONS {
            for kind in [ReactionKind::Normal, ReactionKind::Super] {
                for user in self.api.reactors(&message.id, emoji, kind)? {
                    if self.settings.approvers.contains(&user.id) && Some(&user.id) != bot_id {
                        return Ok(Some(answer_of(&user.id, vote)));
                    }
                }
            }
        }
        Ok(None)
    }
}

fn answer_of(user_id: &str, vote: Vote) -> PersonsAnswer {
    let by = format!("discord:{user_id}");
    match vote {
        Vote::Yes(lasting) => PersonsAnswer::Approved { by, lasting },
        Vote::No => PersonsAnswer::Rejected {
            by,
            feedback: String::new(),
        },
    }
}
