//! What makes a trust record of release 0.1.0 hold today. A record is rewritten when it is first found to hold.
//!
//! That release also pinned notes, which `trust` passes over in every record.

use std::path::Path;

use super::home::Home;
use super::pinned::is_unchanged_since;
use super::trust_store::{History, TrustRecord, record_path};
use crate::os::files::read_json;

/// Whether the record lacks the config's meaning, and the files that only the shell parser finds.
pub(super) fn is_old(record: &TrustRecord) -> bool {
    !record.shell_parsed
}

/// Whether a file that the record lacks was overlooked, and has not changed since the record was written.
pub(super) fn was_overlooked(home: &Home, record: &TrustRecord, file: &Path) -> bool {
    is_old(record) && is_unchanged_since(file, &record_path(home, &record.project))
}

/// Reads the main checkout's record, which is not in the history if release 0.1.0 has written it.
pub(super) fn record_before_history(home: &Home, history: &History) -> Option<TrustRecord> {
    read_json(&record_path(home, history.in_main_checkout.as_ref()?)).ok()?
}
