//! What the sandbox knows of git. docs/git.md says what holds, and `linux::git` enforces it while a command runs.
//!
//! The user's own git runs outside the sandbox, so it would run whatever a command had put into a repository.

pub(super) mod index;
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) mod names;
pub(super) mod planted;
pub(super) mod program;
pub(super) mod relay_programs;
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) mod remote;
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) mod settings;
