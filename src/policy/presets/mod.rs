//! What the presets say about paths. What they say about commands comes from the table in `call::programs`.

pub(super) mod destructive;
pub(crate) mod secrets;
pub(super) mod workspace;
