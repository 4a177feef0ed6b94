//! When the project is searched for secrets: before each prompt and each call, and after each approval.
//!
//! A search that fails or takes too long is not repeated until the next prompt, or every call would wait for it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Gate;
use crate::os::threads::run_within;
use crate::sandbox::Reach;

/// A search that takes longer goes on by itself.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// The whole session waits for a search before the log, so that gets less time.
const TIME_LIMIT_BEFORE_LOG: Duration = Duration::from_secs(1);

impl Gate {
    /// Learns the secrets that a call may print.
    pub async fn learn_secrets(&self) {
        if !self.search_within(TIME_LIMIT).await {
            self.set_search_failed(true);
        }
    }

    /// What the user types is logged before it is judged, and may quote a secret.
    pub async fn learn_secrets_before_log(&self, is_new_turn: bool) {
        if is_new_turn {
            self.set_search_failed(false);
        }
        self.search_within(TIME_LIMIT_BEFORE_LOG).await;
    }

    pub fn has_search_failed(&self) -> bool {
        self.has_search_failed.load(Ordering::Relaxed)
    }

    pub fn set_search_failed(&self, has_failed: bool) {
        self.has_search_failed.store(has_failed, Ordering::Relaxed);
    }

    async fn search_within(&self, limit: Duration) -> bool {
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
        run_within(limit, search).await == Ok(true)
    }
}
