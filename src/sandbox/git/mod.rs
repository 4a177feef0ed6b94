//! What the sandbox knows of git. docs/git.md says what holds, and `linux::git` enforces it while a command runs.
//!
//! The user's own git runs outside the sandbox, so it would run whatever a command had put into a repository.

pub(super) mod index;
pub(super) mod names;
pub(super) mod planted;
pub(super) mod program;
pub(super) mod relay_programs;
pub(super) mod remote;
pub(super) mod settings;
