//! One model of a tool call: its names, its arguments, and what it will do.
//!
//! Only this module and the engines know what a tool's arguments are called.

mod analysis;
mod approval;
mod command_pattern;
mod effect;
pub(crate) mod hook_payload;
pub(crate) mod names;
mod path;
mod programs;
pub(crate) mod request;
pub(crate) mod shell;
mod tool_call;
mod tree;

pub(crate) use analysis::effects_of;
pub(crate) use approval::{approval_request, call_shown_in, is_shown_as};
pub(crate) use command_pattern::{CommandPattern, Fit};
pub(crate) use effect::{Danger, Effect, Exec, FileAccess, Files, Role, Writing};
pub(crate) use path::{PathContext, PathStyle, ResolvedPath};
pub(crate) use programs::{base_name, destructive_commands, names_with_role};
pub(crate) use tool_call::{Operation, Subject, ToolCall};
pub(crate) use tree::Tree;
