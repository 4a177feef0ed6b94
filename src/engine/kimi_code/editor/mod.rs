//! What passes between Kimi Code and an editor under `wireward acp`.

pub(crate) mod files;
pub(crate) mod lobby;
pub(crate) mod relay;
pub(crate) mod session;
