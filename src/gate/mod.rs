//! The gate takes one event to one decision, for the daemon, `wireward hook` and `wireward check` alike.
//!
//! `judge` has the steps. `examine` gathers the facts, and `ask` gets the answers that the decision waits
//! for. Neither the order in which the facts count nor who is asked is here. Those are in `policy`.

mod answers;
mod ask;
mod chaos;
mod client_hook;
mod config_source;
mod confinement;
mod examine;
mod held_files;
mod hook_runner;
mod judge;
mod limits;
mod link;
mod masks;
mod question;
mod reload;
mod secret_files;
mod secret_search;
mod snapshot;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

pub use chaos::ChaosSwitch;
pub(crate) use config_source::ConfigSource;
use hook_runner::HookRunner;
pub(crate) use link::{CallerLink, ClientQuestion, GateMessage};
pub(crate) use snapshot::ConfigSnapshot;

use crate::approval::Channel;
use crate::call::PathContext;
use crate::checkpoint::Coverage;
use crate::config::schema::OnUnreachable;
use crate::config::{Grant, Grants, Scope};
use crate::engine::EngineTraits;
use crate::hooks::plugins::Plugins;
use crate::os::threads::lock;
use crate::policy::{Answerer, Asking, UndoGaps, Workspace};
use crate::sandbox::Sandbox;
use crate::wire::hook::{
    HookContext, PERMISSION_REQUEST, PRE_TOOL_USE, SESSION_END, SESSION_START, USER_PROMPT_SUBMIT,
};

/// wireward fires these events itself, so the engine need not send them.
const OWN_EVENTS: [&str; 4] = [
    USER_PROMPT_SUBMIT,
    SESSION_START,
    SESSION_END,
    PERMISSION_REQUEST,
];

/// What a session adds to the config. The default suits a gate that no daemon runs.
#[derive(Default)]
pub(crate) struct GateOptions {
    /// The channel of a program that embeds wireward, which takes the place of the configured one.
    pub channel: Option<Arc<dyn Channel>>,
    /// With `None` here too, approvals go to the client.
    pub configured_channel: Option<Arc<dyn Channel>>,
    /// With this, a config that is trusted later is taken up.
    pub config_source: Option<ConfigSource>,
    pub grants: Option<Arc<Grants>>,
    /// Whether the client can show which lasting answers a question has.
    pub client_takes_offers: bool,
    /// Whether there is no person behind the client.
    pub is_unattended: bool,
    pub chaos: ChaosSwitch,
    /// Whether chaos mode may be switched off in mid-run, so that the engine must go on asking.
    pub is_chaos_switchable: bool,
    /// Whether the engine may have stopped asking for approvals.
    pub engine_may_approve_itself: bool,
    /// The keys of what the client has approved for the whole session.
    pub session_approvals: Mutex<BTreeSet<String>>,
    pub sandbox: Option<Arc<Sandbox>>,
    /// What the running turn's checkpoint lacks, if turns run.
    pub coverage: Option<Arc<Coverage>>,
    /// What stands in for `coverage` where no turn runs.
    pub expected_gaps: Option<Arc<dyn UndoGaps>>,
    /// Whether calls are judged as if there were a sandbox, although none is started.
    pub assumes_sandbox: bool,
    pub max_calls: Option<u64>,
}

pub(crate) struct Gate {
    pub options: GateOptions,
    pub context: HookContext,
    pub hooks: HookRunner,
    configured_channel: Mutex<Option<Arc<dyn Channel>>>,
    /// The project's folder when the session began.
    first_root: PathBuf,
    /// The variables that Kimi and its commands were started without.
    withheld_env: Vec<String>,
    work_dir: PathBuf,
    call_count: AtomicU64,
    has_warned_of_sandbox: AtomicBool,
    /// Whether a search for secrets has failed in this turn.
    has_search_failed: AtomicBool,
}

impl Gate {
    /// `work_dir` must be canonical.
    pub fn new(
        config: ConfigSnapshot,
        work_dir: &Path,
        session_id: &str,
        mut options: GateOptions,
    ) -> Self {
        Self {
            first_root: config.root.clone(),
            has_search_failed: AtomicBool::new(false),
            withheld_env: config.approvals.secret_env(),
            hooks: HookRunner::new(config.into(), session_id, work_dir),
            configured_channel: options.configured_channel.take().into(),
            options,
            context: HookContext {
                session_id: session_id.into(),
                cwd: work_dir.to_string_lossy().into_owned(),
            },
            work_dir: work_dir.to_owned(),
            call_count: AtomicU64::new(0),
            has_warned_of_sandbox: AtomicBool::new(false),
        }
    }

    pub fn config(&self) -> Arc<ConfigSnapshot> {
        self.hooks.config()
    }

    pub fn plugins(&self) -> Arc<Plugins> {
        self.hooks.plugins()
    }

    fn channel(&self) -> Option<Arc<dyn Channel>> {
        self.options
            .channel
            .clone()
            .or_else(|| lock(&self.configured_channel).clone())
    }

    fn coverage(&self) -> Option<&Arc<Coverage>> {
        self.options
            .coverage
            .as_ref()
            .filter(|_| self.config().takes_checkpoints)
    }

    pub fn workspace(&self, engine: EngineTraits) -> Workspace {
        let config = self.config();
        let coverage = self.coverage().map(|coverage| coverage.clone() as _);
        let sandbox = self
            .options
            .sandbox
            .as_ref()
            .filter(|sandbox| sandbox.is_working());
        let is_confined =
            engine.can_be_confined && (sandbox.is_some() || self.options.assumes_sandbox);
        let mut grants = self
            .options
            .grants
            .as_ref()
            .filter(|_| engine.can_be_confined)
            .map_or(Vec::new(), |own| own.for_next_command());
        grants.retain(|grant| {
            config.policy.honours(grant) && (is_confined || !grant.lifts_a_limit())
        });
        let granted_folders = grants
            .iter()
            .filter(|grant| matches!(grant, Grant::Write { .. }))
            .filter_map(Grant::path);
        Workspace {
            root: config.root.clone(),
            added_folders: config
                .added_folders
                .iter()
                .cloned()
                .chain(granted_folders.map(Path::to_owned))
                .collect(),
            paths: self.paths(engine),
            undo_gaps: coverage.or(self.options.expected_gaps.clone()),
            is_confined,
            takes_requests: sandbox.is_some_and(|sandbox| sandbox.permissions.asks()),
            grants,
        }
    }

    fn paths(&self, engine: EngineTraits) -> PathContext {
        PathContext {
            style: engine.path_style,
            work_dir: self.work_dir.clone(),
        }
    }

    fn asking(&self) -> Asking {
        let config = self.config();
        let (approvals, hooks) = (&config.approvals, config.hooks.subscriptions());
        Asking {
            mode: self.options.chaos.mode(),
            answerer: match (self.channel(), self.options.is_unattended) {
                (Some(_), _) => Answerer::Channel,
                (None, true) => Answerer::UnattendedClient,
                (None, false) => Answerer::Client,
            },
            has_timeout: approvals.timeout.is_some(),
            has_permission_hooks: hooks.iter().any(|hook| hook.event == PERMISSION_REQUEST),
            has_system_hooks: hooks.iter().any(|hook| hook.scope == Scope::System)
                || config.plugins.iter().any(|own| own.scope == Scope::System),
            engine_may_approve_itself: self.options.engine_may_approve_itself,
            approves_if_unreachable: approvals.on_unreachable == Some(OnUnreachable::Approve),
        }
    }

    /// Whether anything may stop a tool call that the engine would let through.
    pub fn may_block_calls(&self) -> bool {
        self.asking().takes_over_approvals()
            || self.options.is_chaos_switchable
            || self.options.sandbox.is_some()
            || self.options.max_calls.is_some()
            || !self.plugins().is_empty()
            || self.config().policy.restricts()
            || self.hooks.counts().contains_key(PRE_TOOL_USE)
    }

    /// Whether the gate must see every call before it runs.
    fn wants_calls(&self) -> bool {
        self.may_block_calls()
            || self.asking().may_reject_without_person()
            || self.coverage().is_some()
            || self
                .options
                .grants
                .as_ref()
                .is_some_and(|grants| !grants.lasting().is_empty())
            || !self.config().policy.is_empty()
            || !self.config().pinned_files.is_empty()
            || self.hooks.counts().contains_key(PERMISSION_REQUEST)
    }

    /// Lists the events that the engine must bring to the gate.
    pub fn engine_events(&self) -> BTreeSet<String> {
        let mut events: BTreeSet<_> = self.hooks.counts().into_keys().collect();
        events.retain(|event| !OWN_EVENTS.contains(&event.as_str()));
        if self.wants_calls() {
            events.insert(PRE_TOOL_USE.into());
        }
        events
    }
}
