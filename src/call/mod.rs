//! One model of a tool call: its names, its arguments, and what it will do.
//!
//! Only this module and the engines know what a tool's arguments are called.

mod approval;
mod effect;
pub(crate) mod hook_payload;
pub(crate) mod names;
mod path;
pub(crate) mod shell;
mod tool_call;

pub(crate) use approval::{approval_request, call_shown_in, is_shown_as};
pub(crate) use effect::{Effect, effects_of};
pub(crate) use path::{PathContext, PathStyle, ResolvedPath};
pub(crate) use tool_call::{Operation, Subject, ToolCall, overlong_path, starts_background_agent};
