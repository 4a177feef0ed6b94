//! Sorting what plugins have queued into records, hook events and words for the model.

use serde_json::{Value, json};

use super::gate::Gate;
use crate::hooks::HookRequest;

#[derive(Default)]
pub(super) struct Mail {
    /// Payloads of `plugin` records.
    pub records: Vec<Value>,
    /// For Notification hooks.
    pub notifications: Vec<HookRequest>,
    pub user_messages: Vec<String>,
}

pub(super) fn collect(gate: &Gate) -> Mail {
    let mailbox = &gate.plugins.mailbox;
    let mut mail = Mail {
        records: mailbox.drain_records(),
        ..Mail::default()
    };
    for note in mailbox.drain_notifications() {
        mail.records.push(
            json!({"type": "notification", "extension": note.extension, "message": note.message, "level": note.level}),
        );
        let fields = json!({
            "sink": "plugin", "notification_type": "plugin", "title": note.extension, "body": note.message,
            "severity": note.level,
            "extension": note.extension, "message": note.message, "level": note.level,
        });
        mail.notifications
            .push(gate.origin.request("Notification", fields));
    }
    for message in mailbox.drain_messages() {
        mail.records.push(json!({
            "type": "message", "extension": message.extension, "content": message.content, "role": message.role,
        }));
        mail.user_messages
            .extend((message.role == "user").then_some(message.content));
    }
    mail.records.extend(gate.plugins.take_drops().map(
        |(plugin, count)| json!({"type": "events_dropped", "extension": plugin, "dropped": count}),
    ));
    mail
}
