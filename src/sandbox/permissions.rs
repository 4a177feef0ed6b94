//! What a session's commands may do just now, and asking the session for more.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::activity::{Activity, Origin};
use super::limits::Limits;
use crate::config::{Grant, Grants};
use crate::os::threads::lock;
use crate::runlog::entry::SandboxRecord;

const MESSAGE_QUEUE_LENGTH: usize = 1024;
/// A command that tries a thousand hosts must not bury the person in questions.
const MAX_OPEN_QUESTIONS: usize = 16;
const MAX_REMEMBERED_LINES: usize = 32;

pub(crate) enum SandboxMessage {
    Record {
        record: SandboxRecord,
        call_id: Option<String>,
    },
    Question(LimitQuestion),
}

/// A running command waits at a limit. The answer is put into the session's [`Grants`].
pub(crate) struct LimitQuestion {
    pub grant: Grant,
    pub origin: Origin,
    /// Dropping this wakes whoever waits.
    pub settled: DropGuard,
}

struct SessionLink {
    messages: mpsc::Sender<SandboxMessage>,
    has_person: bool,
}

pub(crate) struct Permissions {
    limits: Mutex<Arc<Limits>>,
    pub grants: Arc<Grants>,
    session: Mutex<Option<SessionLink>>,
    open_questions: Mutex<BTreeMap<Grant, CancellationToken>>,
    /// The latest grants that a hint has named, each with the line of its command.
    hinted: Mutex<VecDeque<(Grant, String)>>,
}

impl Permissions {
    pub(super) fn new(limits: Arc<Limits>, grants: Arc<Grants>) -> Self {
        Self {
            limits: limits.into(),
            grants,
            session: Mutex::default(),
            open_questions: Mutex::default(),
            hinted: Mutex::default(),
        }
    }

    /// Until this is called, nothing is logged and nobody is asked. The latest session to call it gets the messages.
    pub fn connect(&self, has_person: bool) -> mpsc::Receiver<SandboxMessage> {
        let (messages, receiver) = mpsc::channel(MESSAGE_QUEUE_LENGTH);
        *lock(&self.session) = Some(SessionLink {
            messages,
            has_person,
        });
        receiver
    }

    /// Returns the limits as the config has them.
    pub(super) fn configured(&self) -> Arc<Limits> {
        lock(&self.limits).clone()
    }

    pub(super) fn reconfigure(&self, limits: Arc<Limits>) {
        *lock(&self.limits) = limits;
    }

    /// Returns the limits that a command would have if it started now.
    pub(super) fn current(&self) -> Arc<Limits> {
        self.configured().with(&self.grants.for_next_command())
    }

    pub(super) fn has_person(&self) -> bool {
        lock(&self.session)
            .as_ref()
            .is_some_and(|session| session.has_person)
    }

    /// Whether a limit becomes a question.
    pub fn asks(&self) -> bool {
        self.has_person() && self.configured().settings.asks()
    }

    fn send(&self, message: SandboxMessage) -> bool {
        lock(&self.session)
            .as_ref()
            .is_some_and(|session| session.messages.try_send(message).is_ok())
    }

    pub(super) fn record(&self, record: SandboxRecord, origin: Option<&Origin>) {
        self.send(SandboxMessage::Record {
            record,
            call_id: origin.map(|origin| origin.call_id.clone()),
        });
    }

    /// Tells the user and the log of something that no command's output can carry.
    pub(super) fn warn_of(&self, obstacle: &impl ToString, origin: Option<&Origin>) {
        let limit = obstacle.to_string();
        tracing::warn!("{}", crate::text::one_line(&limit));
        self.record(
            SandboxRecord::LimitMet {
                limit,
                config: None,
            },
            origin,
        );
    }

    /// Whether a running command has a grant. A yes that holds once becomes this command's.
    pub(super) fn is_granted_to(&self, activity: &Activity, grant: &Grant) -> bool {
        if !activity.has_grant(grant) && self.grants.take(grant) {
            activity.add_grant(grant.clone());
        }
        activity.has_grant(grant)
    }

    /// Waits until a person has answered, and returns the reason of a no. All who want the same share one question, and it
    /// stays open if they stop waiting.
    pub(super) async fn ask(&self, grant: &Grant, origin: &Origin) -> Result<(), String> {
        if self.grants.refusal_of(grant).is_none() {
            self.open_question(grant, origin)
                .ok_or("Too many questions are open.")?
                .cancelled()
                .await;
        }
        self.grants.refusal_of(grant).map_or(Ok(()), Err)
    }

    fn open_question(&self, grant: &Grant, origin: &Origin) -> Option<CancellationToken> {
        let mut open = lock(&self.open_questions);
        open.retain(|_, settled| !settled.is_cancelled());
        if !open.contains_key(grant) && open.len() < MAX_OPEN_QUESTIONS {
            let settled = CancellationToken::new();
            let question = LimitQuestion {
                grant: grant.clone(),
                origin: origin.clone(),
                settled: settled.clone().drop_guard(),
            };
            open.extend(
                self.send(SandboxMessage::Question(question))
                    .then(|| (grant.clone(), settled)),
            );
        }
        open.get(grant).cloned()
    }

    pub(super) fn note_hint(&self, grant: Grant, line: &str) {
        let mut hinted = lock(&self.hinted);
        hinted.push_front((grant, line.into()));
        hinted.truncate(MAX_REMEMBERED_LINES);
    }

    /// Returns the line of the latest command that has met the limit which this grant lifts.
    pub fn line_that_met(&self, grant: &Grant) -> Option<String> {
        lock(&self.hinted)
            .iter()
            .find(|(own, _)| own == grant)
            .map(|(_, line)| line.clone())
    }
}
