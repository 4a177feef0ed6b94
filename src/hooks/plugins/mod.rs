//! WASM plugins: the five exports, and the two queues that plugins fill.

#[cfg(feature = "plugins")]
mod instance;
#[cfg(not(feature = "plugins"))]
#[path = "without_feature.rs"]
mod instance;
mod mailbox;
mod thread;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

pub(crate) use mailbox::Mailbox;
#[cfg(feature = "plugins")]
pub use mailbox::{Message, Notification};
use serde::Deserialize;
use serde_json::{Value, json};
use thread::PluginThread;

use super::{Outcome, Report};
use crate::config::schema::PluginSpec;
use crate::wire::tool::Call;

/// Why a build without the feature cannot run plugins, and how to get one that can.
pub(crate) const MISSING_FEATURE: &str = "The config has [[plugins]], but this wireward was built without them, \
    so every gate blocks. Install it again, with `--features plugins` added to `cargo install`.";

/// A tool's result as a plugin sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolOutput {
    /// The tool's output.
    pub content: String,
    /// Whether the tool failed.
    pub is_error: bool,
}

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
    pub(crate) mailbox: Arc<Mailbox>,
}

#[derive(serde::Serialize)]
struct CallInput<'a> {
    event: &'a str,
    tool_name: &'a str,
    tool_call_id: &'a str,
    input: &'a Value,
}

#[derive(Deserialize)]
struct CallAnswer {
    block: Option<bool>,
    reason: Option<String>,
}

#[derive(Deserialize)]
struct ResultAnswer {
    content: Option<String>,
    is_error: Option<bool>,
}

impl Plugins {
    /// Starts loading in the background; the first call waits for it.
    pub(crate) fn start(specs: &[PluginSpec], cache: &Path, secret_env: &[String]) -> Self {
        let mailbox = Arc::new(Mailbox::default());
        let start = |spec: &PluginSpec| {
            let mut spec = spec.clone();
            spec.allowed_env.retain(|name| !secret_env.contains(name));
            PluginThread::start(spec, cache, &mailbox)
        };
        Self {
            threads: specs.iter().map(start).collect(),
            mailbox,
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.threads.len()
    }

    /// Each plugin's name and version, or why it does not load.
    pub(crate) async fn describe(&self) -> Vec<Result<(String, String), String>> {
        futures_util::future::join_all(self.threads.iter().map(|plugin| async {
            plugin
                .loaded()
                .await
                .map(|about| (about.name, about.version))
        }))
        .await
    }

    /// Whether any plugin has `export`, or may turn out to once it has loaded.
    pub(crate) fn may_export(&self, export: &str) -> bool {
        self.threads.iter().any(|plugin| plugin.may_export(export))
    }

    /// Whether a tool call must go before the plugins: one judges calls, or one has not loaded.
    pub(crate) fn have_a_say(&self) -> bool {
        self.threads
            .iter()
            .any(|plugin| plugin.may_export("on_tool_call") || plugin.has_failed())
    }

    /// Asks each plugin in turn, up to the first that blocks.
    pub(crate) async fn judge(&self, call: &Call) -> Vec<Report> {
        let mut reports: Vec<Report> = Vec::new();
        for plugin in &self.threads {
            let start = Instant::now();
            let input = CallInput {
                event: "tool_call",
                tool_name: &call.tool,
                tool_call_id: &call.id,
                input: &call.input,
            };
            let outcome = match plugin
                .call("on_tool_call", &input)
                .await
                .and_then(parse::<CallAnswer>)
            {
                Ok(Some(CallAnswer {
                    block: Some(true),
                    reason,
                })) => Outcome::Refused(reason.unwrap_or_default()),
                Ok(_) => Outcome::Allowed(String::new()),
                Err(cause) => Outcome::Failed(cause),
            };
            let (source, on_error) = (
                format!("{}, {}", plugin.spec.path.display(), plugin.spec.source),
                plugin.spec.on_error,
            );
            reports.push(Report {
                name: plugin.name(),
                kind: Report::PLUGIN,
                source,
                outcome,
                on_error,
                duration: start.elapsed(),
            });
            if reports
                .iter()
                .any(|report| report.blocks(crate::wire::hook::PRE_TOOL_USE))
            {
                break;
            }
        }
        reports
    }

    /// Fires `on_tool_result`, and returns the first rewrite that changes something.
    pub async fn on_tool_result(
        &self,
        tool: &str,
        call_id: &str,
        content: &str,
        is_error: bool,
    ) -> Option<ToolOutput> {
        let input = json!({
            "event": "tool_result", "tool_name": tool, "tool_call_id": call_id, "content": content,
            "is_error": is_error,
        });
        for plugin in self
            .threads
            .iter()
            .filter(|plugin| plugin.may_export("on_tool_result"))
        {
            let start = Instant::now();
            let answer = plugin
                .call("on_tool_result", &input)
                .await
                .and_then(parse::<ResultAnswer>);
            self.mailbox.timed(
                &plugin.name(),
                "on_tool_result",
                start.elapsed(),
                answer.as_ref().err(),
            );
            let Ok(Some(answer)) = answer else { continue };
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
        #[derive(serde::Serialize)]
        struct Input<'a, T: ?Sized> {
            event: &'a str,
            data: &'a T,
        }
        for plugin in self
            .threads
            .iter()
            .filter(|plugin| plugin.may_export("on_agent_event"))
        {
            plugin
                .offer_event(|| serde_json::to_string(&Input { event, data }).unwrap_or_default());
        }
    }

    /// Fires `on_session_shutdown`, once each plugin has had a moment for the events in its queue.
    pub async fn on_session_shutdown(&self, reason: &str) {
        let input = &json!({"event": "session_shutdown", "reason": reason});
        futures_util::future::join_all(self.threads.iter().map(|plugin| async move {
            plugin.catch_up().await;
            let start = Instant::now();
            if let Some(answer) = plugin.call("on_session_shutdown", input).await.transpose() {
                self.mailbox.timed(
                    &plugin.name(),
                    "on_session_shutdown",
                    start.elapsed(),
                    answer.as_ref().err(),
                );
            }
        }))
        .await;
    }

    /// Each plugin that has missed events since the last call, with how many.
    pub(crate) fn take_drops(&self) -> impl Iterator<Item = (String, u64)> {
        self.threads
            .iter()
            .map(|plugin| (plugin.name(), plugin.take_drops()))
            .filter(|(_, count)| *count > 0)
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
    /// Trust is left to the caller. Compiled modules are kept in `cache`, by default in wireward's state folder.
    pub fn discover(
        directory: impl AsRef<Path>,
        cache: Option<&Path>,
    ) -> Result<Self, PluginError> {
        let project =
            crate::config::project::Project::discover(&directory.as_ref().canonicalize()?, None);
        if let Some(diagnostic) = crate::config::broken_config_reason(&project.faults) {
            return Err(PluginError::Config(diagnostic));
        }
        let cache = cache.map_or_else(
            || crate::config::Home::from_env().map(|home| home.cache()),
            std::path::absolute,
        )?;
        Ok(Self::start(
            &project.config.plugins,
            &cache,
            &project.config.approvals.secret_env(),
        ))
    }

    /// Each plugin's name, once all have loaded or failed to.
    pub async fn names(&self) -> Vec<String> {
        self.describe().await;
        self.threads.iter().map(PluginThread::name).collect()
    }

    /// Fires `on_tool_call`. A plugin that fails blocks, unless it has `on_error = "allow"`.
    pub async fn on_tool_call(&self, tool: &str, call_id: &str, input: &Value) -> super::Verdict {
        let call = Call {
            id: call_id.into(),
            tool: tool.into(),
            input: input.clone(),
        };
        super::Verdict::of(crate::wire::hook::PRE_TOOL_USE, &self.judge(&call).await)
    }

    /// Empties the queue that `notify` fills.
    pub fn drain_notifications(&self) -> Vec<Notification> {
        self.mailbox.drain_notifications()
    }

    /// Empties the queue that `send_message` fills.
    pub fn drain_messages(&self) -> Vec<Message> {
        self.mailbox.drain_messages()
    }
}

/// `None` stands for an export that the plugin does not have.
fn parse<T: serde::de::DeserializeOwned>(output: Option<String>) -> Result<Option<T>, String> {
    let Some(output) = output else {
        return Ok(None);
    };
    let object = serde_json::from_str::<serde_json::Map<_, _>>(&output)
        .and_then(|object| serde_json::from_value(Value::Object(object)));
    object.map(Some).map_err(|error| {
        format!(
            "its output is not the expected JSON ({error}): {}",
            crate::text::clip(&output, 200)
        )
    })
}
