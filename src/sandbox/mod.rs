//! Confining the agent's commands, and Kimi itself. docs/sandbox.md says what holds.
//!
//! `limits` says what may be touched, and `survey` looks at the disk. From those, `plan` works out what is shown, hidden
//! and writable, as plain data. `linux` carries a plan out. `confinement` ties these together for one session.
//! `permissions` has the limits and grants that hold just now, and puts a command's questions to the session.
#![cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, unused_imports, reason = "`linux` is their user")
)]

mod activity;
mod advice;
pub(crate) mod caches;
mod confinement;
mod environment;
mod error;
mod error_messages;
mod file_tools;
mod git;
mod grantable;
mod hints;
mod kimi;
mod launch;
mod limits;
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
pub(crate) mod linux;
mod network;
mod obstacle;
mod permissions;
mod plan;
mod requests;
mod state;
mod survey;
mod terms;
mod tool_folders;

pub(crate) use activity::Origin;
pub(crate) use advice::Advice;
pub(crate) use confinement::Confinement;
pub(crate) use error::SandboxError;
pub(crate) use file_tools::FileToolLimit;
pub(crate) use git::relay_programs::RelayRole;
pub(crate) use hints::Hints;
pub(crate) use kimi::KimiView;
pub(crate) use launch::{Program, Streams};
pub(crate) use limits::{Limits, Reach};
pub(crate) use linux::{KimisWrite, WriteKind};
pub(crate) use obstacle::MAX_PROCESSES;
pub(crate) use permissions::{LimitQuestion, SandboxMessage};
pub(crate) use plan::HELPER_PATH;
pub(crate) use requests::create_granted_path;
pub(crate) use state::Sandbox;
