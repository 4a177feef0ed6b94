//! Wire messages and line framing. This module knows nothing else of wireward.

pub(crate) mod event;
pub(crate) mod hook;
pub(crate) mod line;
pub(crate) mod message;
pub(crate) mod params;
pub(crate) mod tool;

pub(crate) const PROTOCOL_VERSION: &str = "1.10";

/// A fresh id for a request, a session or a run.
pub(crate) fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}
