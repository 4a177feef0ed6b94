//! Choosing the subprocess hooks that match an event, and running them together.

use std::path::{Path, PathBuf};
use std::time::Instant;

use futures_util::future::join_all;

use super::command::run_hook;
use super::outcome::Outcome;
use super::report::{HookKind, HookReport, verdict_of};
use crate::call::hook_payload::payload_for;
use crate::call::names;
use crate::config::project::Project;
use crate::config::{Config, MatchError, OnError, Scope, Subscription, broken_config_reason};
use crate::os::paths::canonical_or_same;
use crate::policy::Verdict;
use crate::text::ascii_json;
use crate::wire::hook::{HookRequest, is_gate_event};
use crate::wire::json::to_json;

/// A set of subprocess hooks, and the folder that they run in.
#[derive(Debug)]
pub struct Hooks {
    root: PathBuf,
    subscriptions: Vec<Subscription>,
    diagnostic: Option<String>,
    secret_env: Vec<String>,
}

/// A hook that an event selects.
pub(crate) struct Selected<'a> {
    hook: &'a Subscription,
    /// The name under which the target matched. A hook whose matcher failed is selected in order to fail.
    matched: Result<String, MatchError>,
}

impl Selected<'_> {
    pub fn is_from_user_config(&self) -> bool {
        self.hook.scope == Scope::User
    }
}

impl Hooks {
    /// Reads the hooks of the project that `directory` lies in, or its default hooks.
    pub fn discover(directory: impl AsRef<Path>) -> Self {
        let project = Project::discover(&canonical_or_same(directory.as_ref()), None);
        let diagnostic = broken_config_reason(&project.faults);
        let subscriptions = if diagnostic.is_none() {
            project.config.hooks().to_vec()
        } else {
            Vec::new()
        };
        Self {
            root: project.root,
            subscriptions,
            diagnostic,
            secret_env: project.config.approvals.secret_env(),
        }
    }

    pub(crate) fn from_config(config: &Config) -> Self {
        Self {
            root: config.root.clone(),
            subscriptions: config.hooks.clone(),
            diagnostic: None,
            secret_env: config.approvals.secret_env(),
        }
    }

    /// The hooks, in config order. There are none if the config is broken.
    pub fn subscriptions(&self) -> &[Subscription] {
        &self.subscriptions
    }

    /// What is wrong with the config, if anything is. Every gate then blocks with this text.
    pub fn diagnostic(&self) -> Option<&str> {
        self.diagnostic.as_deref()
    }

    /// Runs all matching hooks at once. Dropping the future kills them.
    pub async fn run(&self, request: &HookRequest) -> Verdict {
        if let Some(diagnostic) = &self.diagnostic
            && is_gate_event(&request.event)
        {
            return Verdict::Block(diagnostic.clone());
        }
        let request = request.clone().with_derived_target();
        let selected = self.select(&request).await;
        let reports = self.run_selected(&request, selected).await;
        verdict_of(&request.event, &reports)
    }

    /// Lists the hooks that match, in config order. Identical commands are listed once.
    pub(crate) async fn select(&self, request: &HookRequest) -> Vec<Selected<'_>> {
        let mut selected: Vec<Selected> = Vec::new();
        for hook in &self.subscriptions {
            let Some(matched) = match_hook(hook, request).await.transpose() else {
                continue;
            };
            let duplicate = selected
                .iter_mut()
                .find(|other| other.hook.command == hook.command && other.matched.is_ok());
            match duplicate {
                Some(duplicate) if matched.is_ok() => {
                    // The lenient one of two identical commands must not excuse a failure of the strict one.
                    if duplicate.hook.on_error == OnError::Allow {
                        duplicate.hook = hook;
                    }
                }
                _ => selected.push(Selected { hook, matched }),
            }
        }
        selected
    }

    pub(crate) async fn run_selected(
        &self,
        request: &HookRequest,
        selected: Vec<Selected<'_>>,
    ) -> Vec<HookReport> {
        join_all(
            selected
                .into_iter()
                .map(|selected| self.run_one(request, selected)),
        )
        .await
    }

    async fn run_one(
        &self,
        request: &HookRequest,
        Selected { hook, matched }: Selected<'_>,
    ) -> HookReport {
        let start = Instant::now();
        let outcome = match matched {
            Ok(name) => {
                let payload = to_json(&payload_for(request, &name));
                let outcome = run_hook(
                    hook,
                    &self.root,
                    ascii_json(&payload).as_bytes(),
                    &self.secret_env,
                )
                .await;
                match outcome {
                    // The hook was told of one server's tool, and the call may be to another server's.
                    Outcome::Approved(reason)
                        if names::is_guess_at_server(&name, &request.target) =>
                    {
                        Outcome::Allowed(reason)
                    }
                    outcome => outcome,
                }
            }
            Err(error) => Outcome::Failed(error.to_string()),
        };
        HookReport {
            name: hook.command.clone(),
            kind: HookKind::Command,
            source: hook.source.to_string(),
            outcome,
            on_error: hook.on_error,
            duration: start.elapsed(),
        }
    }
}

/// Returns the name under which the request's target matches. A request that has the hook's
/// subscription id selects it whatever the target.
async fn match_hook(
    hook: &Subscription,
    request: &HookRequest,
) -> Result<Option<String>, MatchError> {
    if hook.event == request.event
        && let Some(name) = hook.compiled.find(&request.event, &request.target).await?
    {
        return Ok(Some(name));
    }
    if hook.id == request.subscription_id {
        return Ok(Some(request.target.clone()));
    }
    Ok(None)
}
