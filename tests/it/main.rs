//! Tests of the built binary and the public library. Those that need a real Kimi are ignored
//! unless `scripts/e2e.sh` runs them.

#[macro_use]
mod support;

mod acp;
mod acp_peer;
mod approvals;
mod behaviour;
mod claude_code_hooks;
mod client;
mod commands;
mod config;
#[cfg(feature = "discord")]
mod discord;
mod effects;
mod endurance;
mod exec;
mod export;
mod faults;
mod fixtures;
mod grants;
mod guard_faults;
mod history;
mod hooks;
mod kimi_cli;
mod kimi_code;
mod kimi_code_control;
mod kimi_code_tools;
mod kimi_hook;
mod layering;
mod library;
mod parity;
mod picture;
mod plugins;
mod policy;
mod properties;
mod released_checkpoints;
mod released_formats;
mod run_log;
mod sandbox;
mod sdk;
mod secrets;
mod storage;
mod terminal;
mod trust;
mod unattended;
mod undo;
mod verify;
mod without_verdict;
mod worktree;
