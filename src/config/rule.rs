//! One `[[approvals.rules]]` entry.

use std::collections::BTreeSet;

use fancy_regex::Regex;
use serde::{Deserialize, Serialize};

use super::fault::{Fault, Source};
use super::host_pattern::HostPattern;
use super::path_patterns::PathPatterns;
use super::preset::Preset;
use super::subscription::Scope;
use crate::call::CommandPattern;

#[derive(Debug, Clone)]
pub(crate) struct Rule {
    pub subject: RuleSubject,
    /// The subject's value as it was written.
    pub patterns: Vec<String>,
    pub action: RuleAction,
    /// The author's own words for the model and the person.
    pub reason: Option<String>,
    /// The presets from which an `allow` rule exempts what it matches.
    pub overrides: BTreeSet<Preset>,
    /// Whether the rule has `sandbox = false`.
    pub runs_unconfined: bool,
    pub scope: Scope,
    pub source: Source,
}

/// What a rule is about.
#[derive(Debug, Clone)]
pub(crate) enum RuleSubject {
    Command(Vec<CommandPattern>),
    Read(PathPatterns),
    Write(PathPatterns),
    Host(Vec<HostPattern>),
    /// This looks at the text of a call. The others look at its effects.
    Tool(Box<ToolSubject>),
}

#[derive(Debug, Clone)]
pub(crate) struct ToolSubject {
    pub tool: Pattern,
    pub input: Option<Pattern>,
    /// This is set for a `deny` or `ask` rule whose `tool` is a near miss of a known name.
    pub misspelling: Option<Fault>,
}

impl Rule {
    pub fn tool_subject(&self) -> Option<&ToolSubject> {
        match &self.subject {
            RuleSubject::Tool(subject) => Some(subject),
            _ => None,
        }
    }

    pub fn path_patterns(&self) -> Option<&PathPatterns> {
        match &self.subject {
            RuleSubject::Read(patterns) | RuleSubject::Write(patterns) => Some(patterns),
            _ => None,
        }
    }

    /// Whether the rule denies or asks.
    pub fn restricts(&self) -> bool {
        self.action != RuleAction::Allow
    }
}

impl RuleSubject {
    pub fn key(&self) -> &'static str {
        match self {
            Self::Command(_) => "command",
            Self::Read(_) => "read",
            Self::Write(_) => "write",
            Self::Host(_) => "host",
            Self::Tool(_) => "tool",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RuleAction {
    Allow,
    Ask,
    Deny,
}

impl RuleAction {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    /// The regex as it was written.
    pub text: String,
    /// The regex as it is applied, which is anchored if it must match a whole text.
    pub regex: Regex,
}
