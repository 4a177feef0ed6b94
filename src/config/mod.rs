//! The system's, the user's and the project's config files, whether the project's is trusted, and what has been granted.

mod fault;
mod foreign_rules;
pub(crate) mod git_settings;
mod grant;
mod grants;
pub(crate) mod home;
mod host_pattern;
pub(crate) mod install;
pub(crate) mod kimi_folders;
mod load;
pub(crate) mod loosening;
mod matcher;
mod named_files;
mod parse;
mod parse_rule;
mod path_patterns;
pub(crate) mod pinned;
mod preset;
pub(crate) mod project;
pub(crate) mod repository;
pub(crate) mod rule;
mod sandbox;
pub(crate) mod schema;
mod subscription;
mod table_reader;
pub(crate) mod trust;
mod trust_migration;
mod trust_store;
mod unread;

pub(crate) use fault::{Fault, Source, broken_config_reason};
pub(crate) use grant::Grant;
pub(crate) use grants::{GrantFolder, Grants};
pub(crate) use home::Home;
pub(crate) use host_pattern::HostPattern;
pub(crate) use load::{Config, ConfigFiles, TRUSTED_POLICY_ENV};
pub(crate) use matcher::{MATCH_TIME_LIMIT, MatchError, Matcher};

#[cfg(any(test, fuzzing))]
pub(crate) use parse::parse_config;
pub(crate) use path_patterns::{PathPatterns, PatternBases, SearchRoot};
pub(crate) use preset::Preset;
pub(crate) use sandbox::{SandboxMode, SandboxSettings, SystemSandbox};
pub use subscription::Subscription;
pub(crate) use subscription::{OnError, Scope};
