//! The gate with no daemon around it, for `wireward hook` and `wireward check`.

use std::path::Path;

use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::gate::{Arrival, Circumstances, Finding, Gate, Link, Note};
use super::plugin_mail;
use crate::approval;
use crate::config::{Config, Home};
use crate::engine::kimi_cli::background_veto;
use crate::hooks::HookRequest;
use crate::os::process_tree::ProcessTree;
use crate::runlog::redact::Redactor;
use crate::runlog::session::Session;
use crate::runlog::{LogError, RunLog, kind};
use crate::wire::hook::{PRE_TOOL_USE, SESSION_END, is_gate};
use crate::wire::tool::is_kimi_codes;

/// Runs gate work with no client, and hands each of its records to `record`.
async fn drive<T>(
    work: impl AsyncFnOnce(&Link) -> T,
    withdrawn: CancellationToken,
    mut record: impl FnMut(&'static str, String),
) -> T {
    let (notes, mut inbox) = mpsc::channel(16);
    let work = async move {
        work(&Link {
            notes,
            has_client: false,
            withdrawn,
        })
        .await
    };
    let collect = async {
        while let Some(note) = inbox.recv().await {
            if let Note::Record(kind, payload) = note {
                record(kind, payload);
            }
        }
    };
    tokio::join!(work, collect).0
}

/// Judges events by today's config. Nobody is asked, and nothing is logged.
pub(crate) struct Rehearsal(Gate);

impl Rehearsal {
    pub fn new(config: Config, home: &Home, work_dir: &Path) -> Self {
        Self(Gate::new(config, home, work_dir, "wireward-check"))
    }

    pub fn gate(&self) -> &Gate {
        &self.0
    }

    /// The finding, and each hook's own outcome.
    pub async fn examine(&self, request: &HookRequest) -> (Finding, Value) {
        let mut hooks = json!([]);
        let keep_hooks = |record_kind, payload: String| {
            if record_kind == kind::HOOK_RESOLVED {
                hooks =
                    serde_json::from_str::<Value>(&payload).unwrap_or_default()["hooks"].clone();
            }
        };
        let finding = drive(
            async |link| {
                self.0
                    .examine(request, Circumstances::default(), link)
                    .await
            },
            CancellationToken::new(),
            keep_hooks,
        )
        .await;
        self.0.plugins.mailbox.clear();
        (finding, hooks)
    }
}

/// Takes one event of a Kimi that runs by itself through the gate and into its session's log.
/// Returns the reason to block, if there is one.
pub(crate) async fn answer_kimi(
    request: &HookRequest,
    mut config: Config,
    home: &Home,
    work_dir: &Path,
    session: &Session,
    patience: std::time::Duration,
    withdrawn: CancellationToken,
) -> Result<Option<String>, LogError> {
    if cfg!(feature = "plugins") && !matches!(request.event.as_str(), PRE_TOOL_USE | SESSION_END) {
        config.plugins.clear();
    }
    let redactor = Redactor::new(&config.redact, &config.approvals.secret_env());
    let channel = approval::configured(&config.approvals, home, &redactor, kimi_above_us);
    let mut gate = Gate::new(config, home, work_dir, &session.id);
    gate.channel = channel;

    let (mut log, mut written) = (RunLog::new(&session.log_path(), redactor), Ok(()));
    let work = async |link: &Link| {
        let veto = background_veto(request).filter(|_| !is_kimi_codes(request) && gate.is_gated());
        let arrival = Arrival {
            circumstances: Circumstances {
                always_log: true,
                veto,
                engine_hooks: 0,
            },
            patience: Some(patience),
            ..Arrival::default()
        };
        let (passage, _) = gate.pass(request, arrival, link).await;
        if request.event == SESSION_END {
            gate.plugins.on_session_shutdown(&request.target).await;
        }
        let mail = plugin_mail::collect(&gate);
        for payload in mail.records {
            link.record(kind::PLUGIN, payload).await;
        }
        for notification in &mail.notifications {
            gate.examine(notification, Circumstances::default(), link)
                .await;
        }
        passage.refusal()
    };
    let refusal = drive(work, withdrawn, |kind, payload| {
        log.queue(kind, "worker", &payload);
        // What comes before a wait is written before it.
        let may_wait = matches!(kind, kind::APPROVAL_REQUESTED | kind::HOOK_TRIGGERED);
        if may_wait && written.is_ok() {
            written = log.flush();
        }
    })
    .await;
    match written.and_then(|()| log.flush()) {
        // A refusal stands by itself, but only a gate is blocked for want of a log.
        Err(error) if refusal.is_none() || is_gate(&request.event) => Err(error),
        _ => Ok(refusal),
    }
}

/// The Kimi that spawned this hook, or else this process.
fn kimi_above_us() -> u32 {
    let own = std::process::id();
    ProcessTree::snapshot()
        .ancestry(own)
        .skip(1)
        .take(3)
        .find(|ancestor| ancestor.name.to_lowercase().starts_with("kimi"))
        .map_or(own, |ancestor| ancestor.id)
}
