//! What the sandbox adds to the facts about a call.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Gate;
use super::limits::{Review, review};
use super::link::CallerLink;
use super::question::Limit;
use crate::call::Operation;
use crate::call::request::LimitRequest;
use crate::engine::EngineTraits;
use crate::os::threads::run_within;
use crate::policy::{Action, EarlierAnswer, Facts, Ruling, Sandboxing, Strictness, Veto, decide};
use crate::runlog::entry::{Entry, SandboxRecord};
use crate::sandbox::{FileToolLimit, Sandbox};
use crate::text::one_line;

#[derive(Default)]
pub(super) struct SandboxCheck {
    /// The record for the log, if there is anything to tell.
    pub record: Option<SandboxRecord>,
    /// The path in the private home folder that the call reads, which Kimi must be shown if it is allowed.
    pub private_path: Option<PathBuf>,
    /// What the call asks for, if it is a `wireward request`.
    pub requested: Option<Limit>,
}

/// A request may have a large folder searched.
const TIME_LIMIT: Duration = Duration::from_secs(20);

enum Place {
    Command(Sandboxing),
    Request(Review),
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
        let (config, workspace) = (self.config(), self.workspace(engine));
        let examine = move || match (
            call.operation(),
            sandbox.confinement().ok().filter(|_| is_working),
        ) {
            (Operation::Command { .. }, None) => Place::Command(Sandboxing::Unavailable),
            (Operation::Command { .. }, Some(confinement)) => {
                match LimitRequest::in_call(&call, &workspace.paths) {
                    Some(request) => {
                        Place::Request(review(request, &sandbox, confinement, &config, &workspace))
                    }
                    None if config.policy.runs_unconfined(&call, &workspace) => {
                        Place::Command(Sandboxing::Exempt)
                    }
                    None if workspace.grant_to_leave(&call).is_some() => {
                        Place::Command(Sandboxing::LetOut)
                    }
                    None => Place::Command(Sandboxing::Confined),
                }
            }
            (_, confinement) => {
                Place::File(confinement.and_then(|own| own.limit_on(&call, &workspace.paths)))
            }
        };
        let place = run_within(TIME_LIMIT, examine)
            .await
            .unwrap_or_else(|cause| {
                Place::File(Some(FileToolLimit::refused(format!(
                    "The sandbox's limits could not be checked: {cause}."
                ))))
            });
        let mut check = SandboxCheck::default();
        match place {
            Place::Command(sandboxing) => {
                facts.sandboxing = sandboxing;
                if matches!(sandboxing, Sandboxing::Exempt | Sandboxing::LetOut) {
                    facts.rules.reason =
                        format!("{} It runs outside the sandbox.", facts.rules.reason)
                            .trim_start()
                            .into();
                }
                facts.earlier_answer =
                    (sandboxing == Sandboxing::LetOut).then_some(EarlierAnswer::Outside);
                check.record = Some(SandboxRecord::Command {
                    confined: sandboxing == Sandboxing::Confined,
                });
            }
            Place::Request(Review::Ask(limit)) => {
                facts.sandboxing = Sandboxing::Request;
                facts.rules = Ruling {
                    strictness: Strictness::OnlyPerson,
                    reason: String::new(),
                };
                check.requested = Some(limit);
            }
            Place::Request(Review::Needless) => {
                facts.sandboxing = Sandboxing::Request;
                facts.rules = Ruling {
                    strictness: Strictness::Allow,
                    reason: "The sandbox allows that already.".into(),
                };
            }
            Place::Request(Review::Refused { reason, config })
            | Place::File(Some(FileToolLimit::Refused { reason, config })) => {
                facts.veto = Some(Veto(reason.clone()));
                check.record = Some(SandboxRecord::CallRefused { reason, config });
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

    /// Works like [`Self::check_sandbox`], where nothing is logged and no limit can be lifted.
    pub async fn add_sandbox(&self, facts: &mut Facts, engine: EngineTraits, link: &CallerLink) {
        if self
            .check_sandbox(facts, engine, link)
            .await
            .requested
            .is_some()
        {
            facts.veto = Some(Veto(
                "This request has not reached the gate whole. Make it again.".into(),
            ));
        }
    }

    /// Shows Kimi's own tools a path, and whatever has been granted. If this fails, they find no such file.
    pub(super) async fn open_to_kimi(&self, path: Option<PathBuf>, link: &CallerLink) {
        let is_needed = |sandbox: &Arc<Sandbox>| {
            sandbox.is_working()
                && sandbox
                    .confinement()
                    .is_ok_and(|own| path.is_some() || own.is_kimis_view_stale())
        };
        let Some(sandbox) = self.options.sandbox.clone().filter(is_needed) else {
            return;
        };
        let open = move || {
            sandbox
                .confinement()
                .ok()?
                .open_to_kimi(path.as_slice())
                .err()
        };
        if let Ok(Some(error)) = run_within(TIME_LIMIT, open).await {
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

    pub(super) async fn warn(&self, warning: String, link: &CallerLink) {
        tracing::warn!("{}", one_line(&warning));
        link.record(Entry::diagnostic(warning)).await;
    }
}
