//! What plugins have said, until the session collects it.

use std::sync::Mutex;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::exports::{Export, PluginFailure};
use crate::os::clock::fractional_millis;
use crate::os::threads::lock;
use crate::runlog::entry::PluginRecord;
use crate::text::one_line;

/// When a queue holds this many items, the host function that adds to it fails the plugin's call.
const QUEUE_CAPACITY: usize = 1024;

/// What a plugin passed to `notify`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notification {
    /// The plugin's name.
    #[serde(skip_deserializing)]
    pub extension: String,
    /// The text.
    pub message: String,
    /// `info` unless the plugin said otherwise.
    #[serde(default = "default_level")]
    pub level: String,
}

/// What a plugin passed to `send_message`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// The plugin's name.
    #[serde(skip_deserializing)]
    pub extension: String,
    /// The text.
    pub content: String,
    /// `user` unless the plugin said otherwise.
    #[serde(default = "default_role")]
    pub role: String,
}

fn default_level() -> String {
    "info".into()
}

fn default_role() -> String {
    "user".into()
}

/// Everything that was in the mailbox, sorted by where it goes.
#[derive(Default)]
pub(crate) struct Mail {
    /// These go to the log. They include a record of each notification and message.
    pub records: Vec<PluginRecord>,
    /// These go to Notification hooks.
    pub notifications: Vec<Notification>,
    /// These go to the model.
    pub user_messages: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Queue<T>(Mutex<Vec<T>>);

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Queue<T> {
    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut lock(&self.0))
    }
}

#[derive(Debug)]
pub(super) struct QueueFull;

#[derive(Debug, Default)]
pub(super) struct Mailbox {
    pub notifications: Queue<Notification>,
    pub messages: Queue<Message>,
    records: Queue<PluginRecord>,
    arrival: Notify,
}

impl Mailbox {
    /// Adds an item to one of this mailbox's queues.
    pub fn post<T>(&self, queue: &Queue<T>, item: T) -> Result<(), QueueFull> {
        let mut items = lock(&queue.0);
        if items.len() >= QUEUE_CAPACITY {
            return Err(QueueFull);
        }
        items.push(item);
        self.arrival.notify_one();
        Ok(())
    }

    pub fn record(&self, record: PluginRecord) {
        // A record for which there is no room is not worth a failed call.
        _ = self.post(&self.records, record);
    }

    /// Records a call of an export that only warns when it fails.
    pub fn record_call(
        &self,
        plugin: &str,
        export: Export,
        duration: Duration,
        failure: Option<&PluginFailure>,
    ) {
        let export = export.name();
        let error = failure.map(PluginFailure::to_string);
        if let Some(error) = &error {
            tracing::warn!(
                "the plugin `{plugin}` failed in {export}: {}",
                one_line(error)
            );
        }
        self.record(PluginRecord::Call {
            extension: plugin.into(),
            export: export.into(),
            duration_ms: fractional_millis(duration),
            error,
        });
    }

    pub async fn arrived(&self) {
        self.arrival.notified().await;
    }

    pub fn take_all(&self) -> Mail {
        let mut mail = Mail {
            records: self.records.take(),
            notifications: self.notifications.take(),
            user_messages: Vec::new(),
        };
        for Notification {
            extension,
            message,
            level,
        } in mail.notifications.clone()
        {
            mail.records.push(PluginRecord::Notification {
                extension,
                message,
                level,
            });
        }
        for Message {
            extension,
            content,
            role,
        } in self.messages.take()
        {
            if role == default_role() {
                mail.user_messages.push(content.clone());
            }
            mail.records.push(PluginRecord::Message {
                extension,
                content,
                role,
            });
        }
        mail
    }
}
