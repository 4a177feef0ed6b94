//! The switch for chaos mode.

use tokio::sync::watch;

use crate::policy::Mode;

/// Turns chaos mode on and off for the one session that it came from.
#[derive(Debug, Clone, Default)]
pub struct ChaosSwitch(watch::Sender<Option<Mode>>);

impl ChaosSwitch {
    /// Takes effect from the next tool call. The change is logged, and restored when the session resumes.
    pub fn set(&self, enabled: bool) {
        self.set_mode(if enabled { Mode::Chaos } else { Mode::Ask });
    }

    /// Whether calls are approved without asking, unless they are blocked or a hook or the `destructive` preset asks.
    pub fn is_on(&self) -> bool {
        self.mode() == Mode::Chaos
    }

    /// Returns `None` until the switch has been set.
    pub(crate) fn setting(&self) -> Option<bool> {
        self.0.borrow().map(|mode| mode == Mode::Chaos)
    }

    /// An editor has a third mode, between asking and chaos.
    pub(crate) fn set_mode(&self, mode: Mode) {
        self.0.send_replace(Some(mode));
    }

    pub(super) fn mode(&self) -> Mode {
        self.0.borrow().unwrap_or_default()
    }

    pub(crate) fn changes(&self) -> watch::Receiver<Option<Mode>> {
        self.0.subscribe()
    }
}
