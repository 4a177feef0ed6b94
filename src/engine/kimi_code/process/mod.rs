//! Starting a Kimi Code process with our hooks in its config, and speaking ACP with it.

pub(crate) mod acp;
pub(crate) mod connection;
pub(crate) mod home_links;
pub(crate) mod launch_check;
pub(crate) mod login;
pub(crate) mod mcp_config;
pub(crate) mod overlay;
pub(crate) mod session_mapping;
pub(crate) mod settings;
pub(crate) mod step_limit;
