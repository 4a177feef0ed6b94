//! Matching a call against the rules and the session's approvals.
//!
//! A regex can be very slow, and resolving a path reads the disk. So both run on a thread of their own,
//! under a time limit.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::link::{CallerLink, WITHDRAWN};
use crate::call::{PathContext, ToolCall};
use crate::config::MATCH_TIME_LIMIT;
use crate::engine::EngineTraits;
use crate::os::threads::run_within;
use crate::policy::session_approval::SessionApproval;
use crate::policy::{Policy, Ruling, Veto, Workspace};

pub(super) struct CallMatcher {
    policy: Arc<Policy>,
    root: PathBuf,
    work_dir: PathBuf,
    added_folders: Vec<PathBuf>,
}

impl CallMatcher {
    pub fn new(policy: Policy, root: &Path, work_dir: &Path, added_folders: Vec<PathBuf>) -> Self {
        Self {
            policy: policy.into(),
            root: root.to_owned(),
            work_dir: work_dir.to_owned(),
            added_folders,
        }
    }

    pub fn has_rules(&self) -> bool {
        !self.policy.is_empty()
    }

    /// Whether any rule denies or asks.
    pub fn has_restricting_rules(&self) -> bool {
        self.policy.restricts()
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

    /// Lists each effect of a call with its own ruling. This blocks the thread.
    pub fn explain(&self, call: &ToolCall, engine: EngineTraits) -> Vec<(String, Ruling)> {
        self.policy.explain(call, &self.workspace(engine))
    }

    /// If the rules cannot be checked, the call is vetoed.
    pub async fn judge(
        &self,
        call: ToolCall,
        engine: EngineTraits,
        link: &CallerLink,
    ) -> Result<Ruling, Veto> {
        let policy = self.policy.clone();
        let workspace = self.workspace(engine);
        let matching = run_within(MATCH_TIME_LIMIT, move || policy.judge(&call, &workspace));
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
