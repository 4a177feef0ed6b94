//! The hook executor: find a project's hooks, run those that match, and reach one verdict.
//!
//! Trust is left to the caller: [`Hooks::run`] runs whatever the directory's config says.
//!
//! ```
//! use wireward::hooks::{HookRequest, Hooks};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let project = folder.path();
//! # std::fs::create_dir(project.join(".kimi"))?;
//! std::fs::write(
//!     project.join(".kimi/config.toml"),
//!     "[[hooks]]\nevent = 'PreToolUse'\nmatcher = 'Shell'\ncommand = 'exit 42'",
//! )?;
//! let hooks = Hooks::discover(project);
//! assert_eq!(hooks.subscriptions()[0].id, "pre_tool_use-shell");
//!
//! let request = HookRequest::new("PreToolUse", "Shell");
//! let verdict = hooks.run(&request).await;
//! assert_eq!(verdict.to_response(&request)["action"], "block");
//! # Ok(())
//! # }
//! ```

pub(crate) mod lint;
pub(crate) mod plugins;
mod runner;
mod verdict;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::time::Instant;

use futures_util::future::join_all;
use serde_json::{Map, Value};
pub use verdict::Verdict;
pub(crate) use verdict::{Outcome, Report};

pub use crate::config::Subscription;
use crate::config::project::Project;
use crate::config::{Config, OnError, broken_config_reason};
use crate::text::ascii_json;
pub use crate::wire::hook::HookRequest;
use crate::wire::message::to_json;
use crate::wire::{hook, tool};

/// A set of subprocess hooks, and the folder that they run in.
#[derive(Debug)]
pub struct Hooks {
    root: PathBuf,
    subscriptions: Vec<Subscription>,
    diagnostic: Option<String>,
    secret_env: Vec<String>,
}

/// A hook that a request selects, with the name that it matched or why its matcher failed.
pub(crate) struct Selected<'a> {
    hook: &'a Subscription,
    matched: Result<&'a str, String>,
}

impl Selected<'_> {
    pub fn is_the_users(&self) -> bool {
        self.hook.scope == crate::config::Scope::User
    }
}

impl Hooks {
    /// Reads the hooks of the project that `directory` lies in, or its default hooks.
    pub fn discover(directory: impl AsRef<Path>) -> Self {
        let directory = directory.as_ref();
        let project = Project::discover(
            &directory
                .canonicalize()
                .unwrap_or_else(|_| directory.to_owned()),
            None,
        );
        let diagnostic = broken_config_reason(&project.faults);
        let subscriptions = project
            .config
            .hooks
            .filter(|_| diagnostic.is_none())
            .unwrap_or_default();
        Self {
            root: project.root,
            subscriptions,
            diagnostic,
            secret_env: project.config.approvals.secret_env(),
        }
    }

    pub(crate) fn of(config: &Config) -> Self {
        let secret_env = config.approvals.secret_env();
        Self {
            root: config.root.clone(),
            subscriptions: config.hooks.clone(),
            diagnostic: None,
            secret_env,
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
        match &self.diagnostic {
            Some(diagnostic) if hook::is_gate(&request.event) => Verdict::Block(diagnostic.clone()),
            _ => {
                let request = request.clone().with_derived_target();
                Verdict::of(
                    &request.event,
                    &self.run_selected(&request, self.select(&request)).await,
                )
            }
        }
    }

    pub(crate) fn select<'a>(&'a self, request: &'a HookRequest) -> Vec<Selected<'a>> {
        let mut selected: Vec<Selected> = Vec::new();
        for hook in &self.subscriptions {
            let by_id = (hook.id == request.subscription_id).then_some(request.target.as_str());
            let by_matcher = if hook.event == request.event {
                hook.compiled.find(&request.event, &request.target)
            } else {
                Ok(None)
            };
            let Some(matched) = by_matcher.map(|name| name.or(by_id)).transpose() else {
                continue;
            };
            let twin = selected.iter_mut().find(|other| {
                other.hook.command == hook.command && other.matched.is_ok() && matched.is_ok()
            });
            match twin {
                // Of two identical commands, the lenient one must not waive the strict one's failure.
                Some(twin) if twin.hook.on_error == OnError::Allow => twin.hook = hook,
                Some(_) => {}
                None => selected.push(Selected { hook, matched }),
            }
        }
        selected
    }

    pub(crate) async fn run_selected(
        &self,
        request: &HookRequest,
        selected: Vec<Selected<'_>>,
    ) -> Vec<Report> {
        join_all(
            selected
                .into_iter()
                .map(|Selected { hook, matched }| async move {
                    let start = Instant::now();
                    let outcome = match matched {
                        Ok(name) => {
                            runner::run(
                                hook,
                                &self.root,
                                ascii_json(&to_json(&input_for(request, name))).as_bytes(),
                                &self.secret_env,
                            )
                            .await
                        }
                        Err(cause) => Outcome::Failed(cause),
                    };
                    let (name, source) = (hook.command.clone(), hook.source.to_string());
                    Report {
                        name,
                        kind: Report::COMMAND,
                        source,
                        outcome,
                        on_error: hook.on_error,
                        duration: start.elapsed(),
                    }
                }),
        )
        .await
    }
}

/// The payload for a hook that matched the target as `name`.
pub(crate) fn input_for<'a>(request: &'a HookRequest, name: &str) -> Cow<'a, Map<String, Value>> {
    let mut input = Cow::Borrowed(&request.input_data);
    if hook::is_about_a_tool(&request.event) {
        if request
            .field("tool_name")
            .as_str()
            .is_some_and(|given| given != name && tool::wire_name(given) == tool::wire_name(name))
        {
            input.to_mut().insert("tool_name".into(), name.into());
        }
        if tool::lacks_wire_arguments(name, request.field("tool_input"))
            && let Some(arguments) = input.to_mut().get_mut("tool_input")
        {
            tool::add_wire_arguments(name, arguments);
        }
    }
    input
}
