//! One configured hook.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fault::Source;
use super::matcher::Matcher;
use super::named_files::{NamedFile, named_files};
use crate::call::names::Dialect;

/// Which config file something comes from.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Scope {
    System,
    User,
    Project,
}

/// What happens at a gate when a hook or a plugin fails.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnError {
    Block,
    Allow,
}

/// A hook: a command that runs on an event whose target matches.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Subscription {
    /// The event in snake_case, then `-` and the lower-cased matcher if there is one.
    pub id: String,
    /// Such as `PreToolUse`.
    pub event: String,
    /// The matcher as it was written; empty if there is none.
    pub matcher: String,
    /// A file to execute, or text for `sh -c`.
    pub command: String,
    /// From 1 to 300 seconds.
    pub timeout: Duration,
    /// The value of the `dialect` key.
    pub(crate) stated_dialect: Option<Dialect>,
    /// The folder from which the command's relative paths start. [`Self::locate`] sets this.
    pub(crate) base: PathBuf,
    /// The file that the command names as a whole, if there is one.
    pub(crate) script: Option<PathBuf>,
    /// Whether the command finds its pinned files only if it runs in `base`.
    pub(crate) must_run_in_base: bool,
    pub(crate) compiled: Matcher,
    pub(crate) on_error: OnError,
    pub(crate) scope: Scope,
    pub(crate) source: Source,
    pub(crate) matcher_source: Source,
    pub(crate) command_source: Source,
}

impl Subscription {
    pub(super) fn new(
        event: &str,
        command: &str,
        matcher: &str,
        timeout_seconds: f64,
        scope: Scope,
        source: Source,
    ) -> Self {
        Self {
            id: subscription_id(event, matcher),
            event: event.into(),
            matcher: matcher.into(),
            command: command.into(),
            timeout: clamp_timeout(timeout_seconds),
            stated_dialect: None,
            base: PathBuf::new(),
            script: None,
            must_run_in_base: false,
            compiled: Matcher::of_event(event, matcher),
            on_error: OnError::Block,
            scope,
            matcher_source: source.clone(),
            command_source: source.clone(),
            source,
        }
    }

    /// Looks for the hook's script. That is done once, or the agent could take over a guard in mid-run by
    /// creating a file whose name is the guard's command.
    pub(super) fn locate(&mut self, base: &Path) {
        // A fresh clone must not replace a program that the user's hook finds on PATH.
        let may_be_a_file = self.scope == Scope::Project || self.command.contains('/');
        self.script = Some(base.join(&self.command)).filter(|path| may_be_a_file && path.is_file());
        self.base = base.to_owned();
    }

    /// Lists the files that the command reads or runs.
    pub(crate) fn files(&self) -> Vec<NamedFile> {
        match &self.script {
            Some(script) => vec![NamedFile {
                path: script.clone(),
                is_only_notes: false,
            }],
            None => named_files(&self.command, &self.base),
        }
    }
}

fn subscription_id(event: &str, matcher: &str) -> String {
    let mut id = String::new();
    for letter in event.chars() {
        if letter.is_uppercase() && !id.is_empty() {
            id.push('_');
        }
        id.push(letter.to_ascii_lowercase());
    }
    if !matcher.is_empty() {
        id.push('-');
        id.push_str(&matcher.to_lowercase());
    }
    id
}

pub(super) fn clamp_timeout(seconds: f64) -> Duration {
    // The conversion fails only for NaN.
    Duration::try_from_secs_f64(seconds.clamp(1.0, 300.0)).unwrap_or(Duration::from_secs(1))
}
