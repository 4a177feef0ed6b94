//! What the sandbox adds to the facts about a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::link::CallerLink;
use crate::call::{PathContext, ToolCall};
use crate::config::MATCH_TIME_LIMIT;
use crate::os::threads::run_within;
use crate::policy::{Action, Facts, Veto, decide};
use crate::runlog::entry::{Entry, SandboxRecord};
use crate::sandbox::{CommandKey, Sandbox};
use crate::text::one_line;

pub(super) struct SandboxFacts {
    sandbox: Arc<Sandbox>,
    has_warned: AtomicBool,
}

impl SandboxFacts {
    pub fn new(sandbox: Arc<Sandbox>) -> Self {
        Self {
            sandbox,
            has_warned: AtomicBool::new(false),
        }
    }

    /// Returns whether there is a sandbox, and warns once if there is none.
    pub async fn is_working(&self, link: &CallerLink) -> bool {
        let Err(error) = self.sandbox.start().await else {
            return true;
        };
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            let warning = self.sandbox.explain(error);
            tracing::warn!("{}", one_line(&warning));
            link.record(Entry::diagnostic(warning)).await;
        }
        false
    }

    /// Returns the record for the log, if there is anything to tell.
    pub async fn add_to(
        &self,
        facts: &mut Facts,
        call: ToolCall,
        paths: PathContext,
        link: &CallerLink,
    ) -> Option<SandboxRecord> {
        if decide(facts).action == Action::Block {
            return None;
        }
        let is_working = self.is_working(link).await;
        let sandbox = self.sandbox.clone();
        let examine = move || match CommandKey::of(&call, &paths) {
            Some(key) => Some(SandboxRecord::Command {
                confined: is_working && sandbox.plan_command(&call, key, paths),
            }),
            None => Some(SandboxRecord::CallRefused {
                reason: sandbox.confinement().ok()?.refusal_of(&call, &paths)?,
            }),
        };
        let record = run_within(MATCH_TIME_LIMIT, examine)
            .await
            .unwrap_or_else(|cause| {
                Some(SandboxRecord::CallRefused {
                    reason: format!("The sandbox's limits could not be checked: {cause}."),
                })
            })?;
        match &record {
            SandboxRecord::Command { confined: true } => facts.is_confined = true,
            SandboxRecord::CallRefused { reason } => facts.veto = Some(Veto(reason.clone())),
            SandboxRecord::Command { .. } if is_working => {
                facts.rules.reason = format!("{} It runs outside the sandbox.", facts.rules.reason)
                    .trim_start()
                    .into()
            }
            SandboxRecord::Command { .. } | SandboxRecord::HostRefused { .. } => {}
        }
        Some(record)
    }
}
