//! Kimi Code's hook events, on their way from the hook's process to the gate.

pub(crate) mod events;
pub(crate) mod relay;
