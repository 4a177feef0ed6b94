//! When the project is searched for secrets: before each prompt, steer and call, and after each approval.
//!
//! A search that fails or takes too long is not repeated until the next prompt, or every call would wait for it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Gate;
use crate::os::threads::run_within;
use crate::sandbox::Reach;

/// A search that takes longer goes on by itself.
const TIME_LIMIT: Duration = Duration::from_secs(10);

impl Gate {
    /// Learns the secrets that a call may print, or that a prompt may quote.
    pub async fn learn_secrets(&self) {
        let reach = if self.has_search_failed() {
            Reach::Nearby
        } else {
            Reach::Everywhere
        };
        let (config, grants) = (self.config(), self.options.grants.clone());
        let search = move || {
            let grants = grants.map_or(Vec::new(), |own| own.for_next_command());
            config.secret_files.learn(reach, &grants)
        };
        if run_within(TIME_LIMIT, search).await != Ok(true) {
            self.set_search_failed(true);
        }
    }

    pub fn has_search_failed(&self) -> bool {
        self.has_search_failed.load(Ordering::Relaxed)
    }

    pub fn set_search_failed(&self, has_failed: bool) {
        self.has_search_failed.store(has_failed, Ordering::Relaxed);
    }
}
