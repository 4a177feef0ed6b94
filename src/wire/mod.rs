//! Wire's messages and line framing. Of the rest of wireward, this module uses only `text`.
//!
//! Messages that wireward passes on stay raw JSON, so that fields which it does not know survive.
//! Each is wrapped in a type whose methods read the few fields that wireward acts on.

pub(crate) mod acp;
pub(crate) mod approval;
pub(crate) mod event_view;
pub(crate) mod hook;
pub(crate) mod hook_output;
pub(crate) mod initialize;
pub(crate) mod json;
pub(crate) mod line;
pub(crate) mod message;
pub(crate) mod part;
pub(crate) mod raw_event;
pub(crate) mod server_request;
pub(crate) mod tool_result;
pub(crate) mod user_input;
