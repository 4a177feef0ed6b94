//! Carrying out the calls that the gate has allowed, and the questions that Kimi has about them.

pub(crate) mod allowed_calls;
pub(crate) mod dialog;
pub(crate) mod host;
pub(crate) mod names;
pub(crate) mod own_files;
pub(crate) mod permissions;
pub(crate) mod script;
pub(crate) mod server;
pub(crate) mod terminals;
