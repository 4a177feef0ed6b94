//! What a tool call does.

pub(crate) mod names;
pub(crate) mod shell;
