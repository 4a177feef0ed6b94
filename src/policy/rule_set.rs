//! The rules of a session, with the folders that their paths start from.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::config::git_settings::RunByGit;
use crate::config::kimi_folders::KimiFolders;
use crate::config::rule::{Rule, RuleAction};
use crate::config::{HostPattern, PatternBases, Preset};

#[derive(Debug)]
pub(super) struct RuleSet {
    pub rules: Vec<Rule>,
    pub presets: BTreeSet<Preset>,
    /// The hosts that `[sandbox]` lists.
    pub hosts: Vec<HostPattern>,
    pub bases: PatternBases,
    pub kimi_folders: KimiFolders,
    pub run_by_git: RunByGit,
    /// The real path of the folder in which checkpoints keep their copies.
    pub checkpoints: PathBuf,
}

impl RuleSet {
    /// Lists the `deny` rules, and then the `ask` rules.
    pub fn restricting(&self) -> impl Iterator<Item = &Rule> {
        self.with_action(RuleAction::Deny)
            .chain(self.with_action(RuleAction::Ask))
    }

    pub fn with_action(&self, action: RuleAction) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| rule.action == action)
    }
}
