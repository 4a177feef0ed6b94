//! What plugins have said, until someone collects it.

use std::sync::Mutex;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::os::threads::lock;

/// Of each queue. Past it, the host function fails the plugin's call.
const CAPACITY: usize = 1024;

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
    #[serde(default = "info")]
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
    #[serde(default = "user")]
    pub role: String,
}

fn info() -> String {
    "info".into()
}

fn user() -> String {
    "user".into()
}

#[derive(Debug, Default)]
pub(crate) struct Mailbox {
    pub(super) notifications: Mutex<Vec<Notification>>,
    pub(super) messages: Mutex<Vec<Message>>,
    /// Payloads of `plugin` records for the run log.
    pub(super) records: Mutex<Vec<Value>>,
    arrived: Notify,
}

impl Mailbox {
    /// Returns false if the queue is full.
    pub(super) fn post<T>(&self, queue: &Mutex<Vec<T>>, item: T) -> bool {
        let mut queue = lock(queue);
        let has_room = queue.len() < CAPACITY;
        queue.extend(has_room.then_some(item));
        self.arrived.notify_one();
        has_room
    }

    /// Notes a call of an export that only warns when it fails.
    pub(super) fn timed(
        &self,
        plugin: &str,
        export: &str,
        duration: Duration,
        failure: Option<&String>,
    ) {
        if let Some(cause) = failure {
            tracing::warn!(
                "the plugin `{plugin}` failed in {export}: {}",
                crate::text::one_line(cause)
            );
        }
        let duration_ms = duration.as_micros() as f64 / 1000.0;
        self.post(
            &self.records,
            json!({
                "type": "call", "extension": plugin, "export": export, "duration_ms": duration_ms, "error": failure,
            }),
        );
    }

    pub async fn arrival(&self) {
        self.arrived.notified().await;
    }

    pub fn drain_notifications(&self) -> Vec<Notification> {
        std::mem::take(&mut lock(&self.notifications))
    }

    pub fn drain_messages(&self) -> Vec<Message> {
        std::mem::take(&mut lock(&self.messages))
    }

    pub fn clear(&self) {
        drop((
            self.drain_notifications(),
            self.drain_messages(),
            self.drain_records(),
        ));
    }

    pub fn drain_records(&self) -> Vec<Value> {
        std::mem::take(&mut lock(&self.records))
    }
}
