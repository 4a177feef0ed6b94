//! All the plugins of a config, and the calls that go to each of them in turn.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;

use super::exports::{
    AgentEventInput, Export, Input, PluginFailure, PluginInfo, ToolCallAnswer, ToolOutput,
    ToolResultAnswer, parse_answer,
};
use super::mailbox::{Mail, Mailbox};
use super::thread::PluginThread;
use crate::call::ToolCall;
use crate::config::OnError;
use crate::config::schema::PluginSpec;
use crate::hooks::outcome::Outcome;
use crate::hooks::report::{HookKind, HookReport};
use crate::runlog::entry::PluginRecord;
use crate::wire::hook::PRE_TOOL_USE;
use crate::wire::json::to_json;

/// The plugins of a config, each on a thread of its own.
///
/// ```no_run
/// # #[cfg(feature = "plugins")]
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let plugins = wireward::plugins::Plugins::discover(".", None)?;
/// let verdict = plugins.on_tool_call("Shell", "call-1", &serde_json::json!({"command": "ls"})).await;
/// for note in plugins.drain_notifications() {
///     println!("{}: {}", note.extension, note.message);
/// }
/// assert!(verdict.allows());
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Plugins {
    threads: Vec<PluginThread>,
    mailbox: Arc<Mailbox>,
}

impl Plugins {
    /// Starts to load the plugins in the background. The first call waits until they have loaded.
    pub(crate) fn start(specs: &[PluginSpec], cache: &Path, secret_env: &[String]) -> Self {
        let mailbox = Arc::new(Mailbox::default());
        let mut threads = Vec::new();
        for spec in specs {
            let mut spec = spec.clone();
            spec.allowed_env.retain(|name| !secret_env.contains(name));
            threads.push(PluginThread::start(spec, cache, &mailbox));
        }
        Self { threads, mailbox }
    }

    pub(crate) fn len(&self) -> usize {
        self.threads.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    /// Waits until each plugin has loaded or failed to.
    pub(crate) async fn loaded(&self) -> Vec<Result<PluginInfo, PluginFailure>> {
        join_all(self.threads.iter().map(PluginThread::loaded)).await
    }

    /// Whether any plugin has `export`, or may turn out to have it once it has loaded.
    pub(crate) fn may_export(&self, export: Export) -> bool {
        self.threads.iter().any(|plugin| plugin.may_export(export))
    }

    /// Whether a tool call must go before the plugins. One that failed to load might have judged it.
    pub(crate) fn must_see_calls(&self) -> bool {
        self.may_export(Export::ToolCall)
            || self.threads.iter().any(PluginThread::has_failed_to_load)
    }

    /// Fires `on_tool_call` on each plugin in turn, up to the first that blocks.
    pub(crate) async fn judge(&self, call: &ToolCall) -> Vec<HookReport> {
        let input = Input::ToolCall {
            tool_name: &call.tool,
            tool_call_id: &call.id,
            input: &call.input,
        };
        let mut reports = Vec::new();
        for plugin in &self.threads {
            let start = Instant::now();
            let answer = plugin
                .call(Export::ToolCall, &input)
                .await
                .and_then(parse_answer);
            let outcome = match answer {
                Ok(ToolCallAnswer {
                    block: Some(true),
                    reason,
                }) => Outcome::Refused(reason.unwrap_or_default()),
                Ok(_) => Outcome::Allowed(String::new()),
                Err(failure) => Outcome::Failed(failure.to_string()),
            };
            let report = HookReport {
                name: plugin.name(),
                kind: HookKind::Plugin,
                source: format!("{}, {}", plugin.spec.path.display(), plugin.spec.source),
                outcome,
                context: String::new(),
                on_error: plugin.spec.on_error,
                duration: start.elapsed(),
            };
            let blocks = report.blocks(PRE_TOOL_USE);
            reports.push(report);
            if blocks {
                break;
            }
        }
        reports
    }

    /// Fires `on_tool_result`, and returns the first rewrite that changes something. A failure withholds the result,
    /// unless that plugin has `on_error = "allow"`.
    pub async fn on_tool_result(
        &self,
        tool: &str,
        call_id: &str,
        content: &str,
        is_error: bool,
    ) -> Option<ToolOutput> {
        let export = Export::ToolResult;
        let input = Input::ToolResult {
            tool_name: tool,
            tool_call_id: call_id,
            content,
            is_error,
        };
        for plugin in self
            .threads
            .iter()
            .filter(|plugin| plugin.may_export(export))
        {
            let start = Instant::now();
            let answer = plugin
                .call(export, &input)
                .await
                .and_then(parse_answer::<ToolResultAnswer>);
            self.mailbox.record_call(
                &plugin.name(),
                export,
                start.elapsed(),
                answer.as_ref().err(),
            );
            let answer = match answer {
                Ok(answer) => answer,
                Err(_) if plugin.spec.on_error == OnError::Allow => continue,
                // The plugin may be there to take a secret out.
                Err(failure) => ToolResultAnswer {
                    content: Some(format!(
                        "The result is withheld, because the plugin {} has failed on it: {failure}",
                        plugin.name()
                    )),
                    is_error: Some(true),
                },
            };
            let output = ToolOutput {
                content: answer.content.unwrap_or_else(|| content.to_owned()),
                is_error: answer.is_error.unwrap_or(is_error),
            };
            if output.content != content || output.is_error != is_error {
                return Some(output);
            }
        }
        None
    }

    /// Queues a Wire event for `on_agent_event` and returns at once. A full queue drops it.
    pub fn on_agent_event(&self, event: &str, data: &(impl serde::Serialize + ?Sized)) {
        for plugin in &self.threads {
            if plugin.may_export(Export::AgentEvent) {
                plugin.queue_event(|| to_json(&AgentEventInput { event, data }));
            }
        }
    }

    /// Fires `on_session_shutdown`, once each plugin has had a moment for the events in its queue.
    pub async fn on_session_shutdown(&self, reason: &str) {
        let shut_down = |plugin| self.shut_down(plugin, reason);
        join_all(self.threads.iter().map(shut_down)).await;
    }

    async fn shut_down(&self, plugin: &PluginThread, reason: &str) {
        let export = Export::SessionShutdown;
        plugin.finish_events().await;
        let start = Instant::now();
        let output = plugin
            .call(export, &Input::SessionShutdown { reason })
            .await;
        if output != Ok(None) {
            self.mailbox.record_call(
                &plugin.name(),
                export,
                start.elapsed(),
                output.as_ref().err(),
            );
        }
    }

    /// Completes when a plugin may have put something into the mailbox.
    pub(crate) async fn mail_arrived(&self) {
        self.mailbox.arrived().await;
    }

    /// Takes everything that the plugins have said since the last call.
    pub(crate) fn take_mail(&self) -> Mail {
        let mut mail = self.mailbox.take_all();
        for plugin in &self.threads {
            let dropped = plugin.take_dropped_count();
            if dropped > 0 {
                mail.records.push(PluginRecord::EventsDropped {
                    extension: plugin.name(),
                    dropped,
                });
            }
        }
        mail
    }
}

/// A project's plugins could not be listed.
#[cfg(feature = "plugins")]
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PluginError {
    /// The directory, or wireward's home, was not found.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The project's config is broken.
    #[error("{0}")]
    Config(String),
}

#[cfg(feature = "plugins")]
impl Plugins {
    /// Loads the plugins of the project that `directory` lies in, and fires their `init`.
    /// Trust is left to the caller. Compiled modules are kept in `cache`, by default in wireward's
    /// state folder.
    pub fn discover(
        directory: impl AsRef<Path>,
        cache: Option<&Path>,
    ) -> Result<Self, PluginError> {
        use crate::config::project::Project;
        use crate::config::{Home, broken_config_reason};

        let project = Project::discover(&directory.as_ref().canonicalize()?, None);
        if let Some(reason) = broken_config_reason(&project.faults) {
            return Err(PluginError::Config(reason));
        }
        let cache = match cache {
            Some(cache) => std::path::absolute(cache)?,
            None => Home::from_env()?.cache(),
        };
        let secret_env = project.config.approvals.secret_env();
        Ok(Self::start(&project.config.plugins, &cache, &secret_env))
    }

    /// Each plugin's name, once all have loaded or failed to.
    pub async fn names(&self) -> Vec<String> {
        self.loaded().await;
        self.threads.iter().map(PluginThread::name).collect()
    }

    /// Fires `on_tool_call`. A plugin that fails blocks, unless it has `on_error = "allow"`.
    pub async fn on_tool_call(
        &self,
        tool: &str,
        call_id: &str,
        input: &serde_json::Value,
    ) -> crate::policy::Verdict {
        let call = ToolCall {
            id: call_id.into(),
            tool: tool.into(),
            input: input.clone(),
        };
        crate::hooks::report::verdict_of(PRE_TOOL_USE, &self.judge(&call).await)
    }

    /// Empties the queue that `notify` fills.
    pub fn drain_notifications(&self) -> Vec<super::mailbox::Notification> {
        self.mailbox.notifications.take()
    }

    /// Empties the queue that `send_message` fills.
    pub fn drain_messages(&self) -> Vec<super::mailbox::Message> {
        self.mailbox.messages.take()
    }
}
