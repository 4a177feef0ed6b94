//! Matching a call against the rules and the session's approvals.
//!
//! A regex can be very slow, and resolving a path reads the disk. So both run on a thread of their own,
//! under a time limit.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::link::{CallerLink, WITHDRAWN};
use crate::call::{PathContext, ToolCall};
use crate::config::MATCH_TIME_LIMIT;
use crate::config::schema::{Rule, RuleAction};
use crate::engine::EngineTraits;
use crate::os::threads::run_within;
use crate::policy::rules::{self, RuleMatch};
use crate::policy::session_approval::SessionApproval;
use crate::policy::{Veto, Workspace};

pub(super) struct CallMatcher {
    rules: Arc<[Rule]>,
    root: PathBuf,
    work_dir: PathBuf,
    added_folders: Vec<PathBuf>,
}

impl CallMatcher {
    pub fn new(
        rules: Vec<Rule>,
        root: &Path,
        work_dir: &Path,
        added_folders: Vec<PathBuf>,
    ) -> Self {
        Self {
            rules: rules.into(),
            root: root.to_owned(),
            work_dir: work_dir.to_owned(),
            added_folders,
        }
    }

    pub fn has_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    /// Whether any rule denies or asks.
    pub fn has_restricting_rules(&self) -> bool {
        self.rules
            .iter()
            .any(|rule| rule.action != RuleAction::Allow)
    }

    pub fn paths(&self, engine: EngineTraits) -> PathContext {
        PathContext {
            style: engine.path_style,
            work_dir: self.work_dir.clone(),
        }
    }

    fn workspace(&self, engine: EngineTraits) -> Workspace {
        Workspace {
            root: self.root.clone(),
            added_folders: self.added_folders.clone(),
            paths: self.paths(engine),
        }
    }

    /// Finds the strictest rule that matches. If the rules cannot be checked, the call is vetoed.
    pub async fn strictest_rule(
        &self,
        call: ToolCall,
        engine: EngineTraits,
        link: &CallerLink,
    ) -> Result<Option<RuleMatch>, Veto> {
        let rules = self.rules.clone();
        let workspace = self.workspace(engine);
        let matching = run_within(MATCH_TIME_LIMIT, move || {
            rules::strictest(&rules, &call, &workspace)
        });
        match link.unless_withdrawn(matching).await {
            Some(Ok(rule)) => Ok(rule),
            Some(Err(cause)) => Err(Veto(format!(
                "The rules could not be checked, so this call is blocked: {cause}."
            ))),
            None => Err(Veto(WITHDRAWN.into())),
        }
    }

    /// Works out what an `approve_for_session` of this call would cover. With `None`, it covers no other call.
    pub async fn session_approval(
        &self,
        call: ToolCall,
        action: String,
        engine: EngineTraits,
        link: &CallerLink,
    ) -> Option<SessionApproval> {
        let workspace = self.workspace(engine);
        let resolving = run_within(MATCH_TIME_LIMIT, move || {
            SessionApproval::of(&call, &action, &workspace, engine.command_approval)
        });
        link.unless_withdrawn(resolving).await?.ok()
    }
}
