//! Choosing the subprocess hooks that match an event, and running them together.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Instant;

use futures_util::future::join_all;
use serde_json::{Map, Value};

use super::command::{HookVariables, run_hook};
use super::dialect::dialect_of;
use super::outcome::{HookInput, Outcome};
use super::report::{HookKind, HookReport, verdict_of};
use crate::call::hook_payload::{
    add_claude_code_fields, add_claude_code_names, add_file_path, payload_for,
};
use crate::call::names::Dialect;
use crate::call::{PathContext, PathStyle, names};
use crate::config::project::Project;
use crate::config::{Config, MatchError, OnError, Scope, Subscription, broken_config_reason};
use crate::os::paths::canonical_or_same;
use crate::policy::Verdict;
use crate::wire::hook::{HookRequest, is_gate_event};

/// A set of subprocess hooks, and the folder that they run in.
#[derive(Debug, Clone)]
pub struct Hooks {
    root: PathBuf,
    subscriptions: Vec<Subscription>,
    diagnostic: Option<String>,
    variables: HookVariables,
    /// Each subscription's dialect, once it has been needed.
    dialects: Vec<OnceLock<Dialect>>,
}

/// What a hook's payload depends on beside the event.
pub(crate) struct HookEnvironment<'a> {
    pub paths: PathContext,
    /// The engine's own id for the event's session, if that is not the client's.
    pub engine_session_id: Option<&'a str>,
}

/// A hook that an event selects.
pub(crate) struct Selected<'a> {
    hook: &'a Subscription,
    dialect: Dialect,
    /// The name under which the target matched. A hook whose matcher failed is selected in order to fail.
    matched: Result<String, MatchError>,
}

impl Selected<'_> {
    pub fn needs_no_trust(&self) -> bool {
        self.hook.scope != Scope::Project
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
            dialects: vec![OnceLock::new(); subscriptions.len()],
            subscriptions,
            diagnostic,
            variables: HookVariables {
                withheld: project.config.approvals.secret_env(),
                trusted_policy: String::new(),
            },
        }
    }

    pub(crate) fn from_config(config: &Config) -> Self {
        Self {
            root: config.root.clone(),
            subscriptions: config.hooks.clone(),
            dialects: vec![OnceLock::new(); config.hooks.len()],
            diagnostic: None,
            variables: HookVariables {
                withheld: config.approvals.secret_env(),
                trusted_policy: config.trusted_policy.clone(),
            },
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
        let work_dir = self.root.join(request.cwd().unwrap_or_default());
        let environment = HookEnvironment {
            paths: PathContext {
                style: PathStyle::Any,
                work_dir,
            },
            engine_session_id: None,
        };
        let reports = self.run_selected(&request, selected, &environment).await;
        verdict_of(&request.event, &reports)
    }

    /// Lists the hooks that match, in config order. The same program is listed once.
    pub(crate) async fn select(&self, request: &HookRequest) -> Vec<Selected<'_>> {
        let mut selected: Vec<Selected> = Vec::new();
        for (hook, dialect) in self.subscriptions.iter().zip(&self.dialects) {
            let Some(matched) = match_hook(hook, request).await.transpose() else {
                continue;
            };
            let dialect = *dialect.get_or_init(|| dialect_of(hook));
            let duplicate = selected.iter_mut().find(|other| {
                is_same_program(other.hook, hook)
                    && other.dialect == dialect
                    && other.matched.is_ok()
            });
            match duplicate {
                Some(duplicate) if matched.is_ok() => {
                    // The lenient one of two identical commands must not excuse a failure of the strict one.
                    if duplicate.hook.on_error == OnError::Allow {
                        duplicate.hook = hook;
                    }
                }
                _ => selected.push(Selected {
                    hook,
                    dialect,
                    matched,
                }),
            }
        }
        selected
    }

    pub(crate) async fn run_selected(
        &self,
        request: &HookRequest,
        selected: Vec<Selected<'_>>,
        environment: &HookEnvironment<'_>,
    ) -> Vec<HookReport> {
        let run = |one| self.run_one(request, one, environment);
        join_all(selected.into_iter().map(run)).await
    }

    async fn run_one(
        &self,
        request: &HookRequest,
        selected: Selected<'_>,
        environment: &HookEnvironment<'_>,
    ) -> HookReport {
        let start = Instant::now();
        let hook = selected.hook;
        let mut answer = match &selected.matched {
            Ok(name) => {
                let payload = payload_in_dialect(request, name, &selected, environment);
                run_hook(
                    hook,
                    &self.root,
                    &HookInput {
                        event: &request.event,
                        payload: &payload,
                    },
                    &self.variables,
                )
                .await
            }
            Err(error) => Outcome::Failed(error.to_string()).into(),
        };
        // The hook was told of one server's tool, and the call may be to another server's.
        if let (Outcome::Approved(reason), Ok(name)) = (&answer.outcome, &selected.matched)
            && names::is_guess_at_server(name, &request.target)
        {
            answer.outcome = Outcome::Allowed(reason.clone());
        }
        HookReport {
            name: hook.command.clone(),
            kind: HookKind::Command,
            source: hook.source.to_string(),
            outcome: answer.outcome,
            context: answer.context,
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

/// The same text can be a program on `PATH` in the user's config, and a file in the project's.
fn is_same_program(one: &Subscription, other: &Subscription) -> bool {
    one.command == other.command && one.script == other.script && one.base == other.base
}

/// `matched` is the name under which the hook's matcher has matched.
fn payload_in_dialect<'a>(
    request: &'a HookRequest,
    matched: &str,
    selected: &Selected,
    environment: &HookEnvironment,
) -> Cow<'a, Map<String, Value>> {
    let name = match (selected.dialect, selected.hook.stated_dialect) {
        (Dialect::KimiCode, _) => names::kimi_code_name(matched),
        (Dialect::Wire, Some(_)) => names::wire_name(matched),
        (Dialect::Wire, None) => matched,
    };
    let mut payload = payload_for(request, name);
    add_file_path(&mut payload, request, &environment.paths);
    add_claude_code_names(&mut payload);
    if selected.dialect == Dialect::KimiCode {
        add_claude_code_fields(payload.to_mut(), environment.engine_session_id);
    }
    payload
}
