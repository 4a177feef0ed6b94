//! What the sandbox adds to the facts about a call.

use std::path::PathBuf;
use std::sync::atomic::Ordering;

use super::Gate;
use super::link::CallerLink;
use crate::call::Operation;
use crate::config::MATCH_TIME_LIMIT;
use crate::engine::EngineTraits;
use crate::os::threads::run_within;
use crate::policy::{Action, Facts, Ruling, Sandboxing, Strictness, Veto, decide};
use crate::runlog::entry::{Entry, SandboxRecord};
use crate::sandbox::FileToolLimit;
use crate::text::one_line;

#[derive(Default)]
pub(super) struct SandboxCheck {
    /// The record for the log, if there is anything to tell.
    pub record: Option<SandboxRecord>,
    /// The path in the private home folder that the call reads, which Kimi must be shown if it is allowed.
    pub private_path: Option<PathBuf>,
}

enum Place {
    Command { confined: bool },
    File(Option<FileToolLimit>),
}

impl Gate {
    /// This is not part of [`Self::examine`], so that a logged check tells of the hooks and the rules alone.
    pub(super) async fn check_sandbox(
        &self,
        facts: &mut Facts,
        engine: EngineTraits,
        link: &CallerLink,
    ) -> SandboxCheck {
        let sandbox = self
            .options
            .sandbox
            .clone()
            .filter(|_| engine.can_be_confined);
        let Some((sandbox, call)) = sandbox
            .zip(facts.call.clone())
            .filter(|_| decide(facts).action != Action::Block)
        else {
            return SandboxCheck::default();
        };
        let is_working = self.has_working_sandbox(link).await;
        let policy = self.config.policy.clone();
        let workspace = self.workspace(engine);
        let examine = move || match call.operation() {
            Operation::Command { .. } => Place::Command {
                confined: is_working && !policy.runs_unconfined(&call, &workspace),
            },
            _ => Place::File(
                sandbox
                    .confinement()
                    .ok()
                    .and_then(|own| own.limit_on(&call, &workspace.paths)),
            ),
        };
        let place = run_within(MATCH_TIME_LIMIT, examine)
            .await
            .unwrap_or_else(|cause| {
                Place::File(Some(FileToolLimit::Refused(format!(
                    "The sandbox's limits could not be checked: {cause}."
                ))))
            });
        let mut check = SandboxCheck::default();
        match place {
            Place::Command { confined } => {
                if confined {
                    facts.sandboxing = Sandboxing::Confined;
                } else if is_working {
                    facts.sandboxing = Sandboxing::Exempt;
                    facts.rules.reason =
                        format!("{} It runs outside the sandbox.", facts.rules.reason)
                            .trim_start()
                            .into();
                }
                check.record = Some(SandboxRecord::Command { confined });
            }
            Place::File(Some(FileToolLimit::Refused(reason))) => {
                facts.veto = Some(Veto(reason.clone()));
                check.record = Some(SandboxRecord::CallRefused { reason });
            }
            Place::File(Some(FileToolLimit::Private(path))) => {
                if facts.rules.strictness != Strictness::Allow
                    && facts.rules.strictness < Strictness::Ask
                {
                    let reason = format!(
                        "This reads {}, which lies in the private home folder.",
                        path.display()
                    );
                    facts.rules = Ruling {
                        strictness: Strictness::Ask,
                        reason,
                    };
                }
                check.private_path = Some(path);
            }
            Place::File(None) => {}
        }
        check
    }

    /// Works like [`Self::check_sandbox`], where nothing is logged or carried out.
    pub async fn add_sandbox(&self, facts: &mut Facts, engine: EngineTraits, link: &CallerLink) {
        self.check_sandbox(facts, engine, link).await;
    }

    /// If this fails, Kimi's tool finds no such file.
    pub(super) async fn open_to_kimi(&self, path: PathBuf, link: &CallerLink) {
        let sandbox = self.options.sandbox.clone();
        let open = move || sandbox?.confinement().ok()?.open_to_kimi(&[path]).err();
        if let Ok(Some(error)) = run_within(MATCH_TIME_LIMIT, open).await {
            self.warn(
                format!("Kimi cannot be shown a file that it may read: {error}."),
                link,
            )
            .await;
        }
    }

    /// Warns once if the config asks for a sandbox and there is none, or it lacks something.
    pub(super) async fn has_working_sandbox(&self, link: &CallerLink) -> bool {
        let Some(sandbox) = &self.options.sandbox else {
            return false;
        };
        let started = sandbox.start().await;
        if !self.has_warned_of_sandbox.swap(true, Ordering::Relaxed) {
            let warnings = match started {
                Ok(confinement) => confinement
                    .shortcomings
                    .iter()
                    .map(ToString::to_string)
                    .collect(),
                Err(error) => vec![sandbox.explain(error)],
            };
            for warning in warnings {
                self.warn(warning, link).await;
            }
        }
        started.is_ok()
    }

    async fn warn(&self, warning: String, link: &CallerLink) {
        tracing::warn!("{}", one_line(&warning));
        link.record(Entry::diagnostic(warning)).await;
    }
}
