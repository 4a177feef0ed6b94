//! Telling a daemon's records from those of `wireward hook`. One session can have both.

use super::entry::Entry;
use super::reader::Record;

/// A daemon logs Wire events. `wireward hook` has none, so its hook payloads must tell what happened.
#[derive(Debug, Default)]
pub(super) struct RunTracker {
    daemon_run_id: String,
}

impl RunTracker {
    /// Whether a daemon wrote the record. This must see every record, in order.
    pub fn is_from_daemon(&mut self, record: &Record, entry: &Entry) -> bool {
        if record.run_id == self.daemon_run_id {
            return true;
        }
        let is_daemon_only = matches!(
            entry,
            Entry::RunStarted(_) | Entry::Request(_) | Entry::WireEvent(_)
        );
        if is_daemon_only {
            self.daemon_run_id = record.run_id.to_string();
        }
        is_daemon_only
    }
}
