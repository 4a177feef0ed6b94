//! The switch for chaos mode.

use tokio::sync::watch;

/// Turns chaos mode on and off for the one session that it came from.
#[derive(Debug, Clone, Default)]
pub struct ChaosSwitch(watch::Sender<Option<bool>>);

impl ChaosSwitch {
    /// Takes effect from the next tool call. The change is logged, and restored when the session resumes.
    pub fn set(&self, enabled: bool) {
        self.0.send_replace(Some(enabled));
    }

    /// Whether calls that no hook or `deny` rule stops are approved without asking.
    pub fn is_on(&self) -> bool {
        self.setting() == Some(true)
    }

    /// Returns `None` until the switch has been set.
    pub(crate) fn setting(&self) -> Option<bool> {
        *self.0.borrow()
    }

    pub(crate) fn changes(&self) -> watch::Receiver<Option<bool>> {
        self.0.subscribe()
    }
}
