//! What a session's commands may do just now, and asking the session for more.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use tokio::sync::{mpsc, watch};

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
    /// This is set for a yes. Whoever waits reads it once it has been dropped.
    pub is_approved: watch::Sender<bool>,
}

struct SessionLink {
    messages: mpsc::Sender<SandboxMessage>,
    has_person: bool,
}

pub(crate) struct Permissions {
    limits: Mutex<Arc<Limits>>,
    pub grants: Arc<Grants>,
    session: Mutex<Option<SessionLink>>,
    open_questions: Mutex<BTreeMap<Grant, watch::Receiver<bool>>>,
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

    /// Waits for a person's yes, or else returns the reason. All who want the same share one question, and it stays open if
    /// they stop waiting.
    pub(super) async fn ask(&self, grant: &Grant, origin: &Origin) -> Result<(), String> {
        if let Some(reason) = self.grants.refusal_of(grant) {
            return Err(reason);
        }
        let mut is_approved = self
            .open_question(grant, origin)
            .ok_or("Too many questions are open.")?;
        while is_approved.changed().await.is_ok() {}
        match self.grants.refusal_of(grant) {
            Some(reason) => Err(reason),
            None if *is_approved.borrow() => Ok(()),
            None => Err("The question got no answer.".into()),
        }
    }

    fn open_question(&self, grant: &Grant, origin: &Origin) -> Option<watch::Receiver<bool>> {
        let mut open = lock(&self.open_questions);
        open.retain(|_, answer| answer.has_changed().is_ok());
        if !open.contains_key(grant) && open.len() < MAX_OPEN_QUESTIONS {
            let (is_approved, answer) = watch::channel(false);
            let question = LimitQuestion {
                grant: grant.clone(),
                origin: origin.clone(),
                is_approved,
            };
            open.extend(
                self.send(SandboxMessage::Question(question))
                    .then(|| (grant.clone(), answer)),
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

#[cfg(test)]
impl Permissions {
    /// `folder` is both the project and wireward's home, which gets `config`.
    pub(super) fn for_test(folder: &std::path::Path, config: &str) -> Self {
        let home = crate::config::Home::at(folder).unwrap();
        std::fs::write(home.config_file(), config).unwrap();
        let config = crate::config::Config::load(&home, folder, false);
        let policy = crate::policy::Policy::of(&config, &home).into();
        let limits = Limits::new(
            &config,
            policy,
            &home,
            Vec::new(),
            Vec::new(),
            "wireward".as_ref(),
        );
        Self::new(limits.into(), Grants::new(&home, folder).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_question_that_ends_without_a_yes_is_a_no() {
        let folder = tempfile::tempdir().unwrap();
        let permissions = Permissions::for_test(folder.path(), "");
        let mut messages = permissions.connect(true);
        let (grant, origin) = (
            Grant::DropCommits { what: None },
            Origin {
                call_id: "a".into(),
                line: "git push".into(),
            },
        );
        for says_yes in [false, true, false] {
            let answer = async {
                if let Some(SandboxMessage::Question(question)) = messages.recv().await
                    && says_yes
                {
                    question.is_approved.send_replace(true);
                }
            };
            let (first, second, ()) = tokio::join!(
                permissions.ask(&grant, &origin),
                permissions.ask(&grant, &origin),
                answer
            );
            assert_eq!([first.is_ok(), second.is_ok()], [says_yes; 2]);
        }
    }
}
