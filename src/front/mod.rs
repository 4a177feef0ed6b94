//! The ways into the gate. Each only translates between its caller and the layers below.

pub(crate) mod acp;
pub(crate) mod dry_run;
pub(crate) mod kimi_hook;
pub(crate) mod options;
pub(crate) mod start;
pub(crate) mod terminal;
pub(crate) mod wire;
