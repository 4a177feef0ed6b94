//! One plugin's thread. Calls that someone waits for go ahead of queued events.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::exports::{Export, Input, PluginFailure, PluginInfo, default_name};
use super::instance::Instance;
use super::mailbox::Mailbox;
use crate::config::schema::PluginSpec;
use crate::os::threads::lock;
use crate::wire::json::to_json;

const MAX_QUEUED_EVENTS: usize = 1024;
const MAX_QUEUED_EVENT_BYTES: usize = 8 << 20;
/// Compiling a large module on a busy machine takes seconds.
const LOAD_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a plugin gets for its queued events when the session ends.
const LAST_EVENTS_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Debug)]
struct Call {
    export: Export,
    input: String,
    reply: oneshot::Sender<Result<String, PluginFailure>>,
}

enum Work {
    Call(Call),
    /// The input for `on_agent_event`.
    Event(String),
}

#[derive(Debug, Default)]
struct Queues {
    calls: VecDeque<Call>,
    events: VecDeque<String>,
    event_bytes: usize,
    dropped_events: u64,
    is_closed: bool,
}

/// The work that waits for a plugin's thread.
#[derive(Debug, Default)]
struct Inbox {
    queues: Mutex<Queues>,
    changed: Condvar,
}

impl Inbox {
    /// Blocks until there is work. Returns `None` once the inbox is closed.
    fn next(&self) -> Option<Work> {
        let mut queues = lock(&self.queues);
        while !queues.is_closed {
            if let Some(call) = queues.calls.pop_front() {
                return Some(Work::Call(call));
            }
            if let Some(input) = queues.events.pop_front() {
                queues.event_bytes -= input.len();
                return Some(Work::Event(input));
            }
            queues = self
                .changed
                .wait(queues)
                .unwrap_or_else(PoisonError::into_inner);
        }
        None
    }
}

#[derive(Debug, Clone)]
enum LoadState {
    Loading,
    Loaded(PluginInfo),
    Failed(PluginFailure),
}

#[derive(Debug)]
pub(super) struct PluginThread {
    pub spec: PluginSpec,
    inbox: Arc<Inbox>,
    state: watch::Receiver<LoadState>,
}

impl PluginThread {
    pub fn start(spec: PluginSpec, cache: &Path, mailbox: &Arc<Mailbox>) -> Self {
        let (state_sender, state) = watch::channel(LoadState::Loading);
        let inbox = Arc::new(Inbox::default());
        let plugin = Self {
            spec: spec.clone(),
            inbox: inbox.clone(),
            state,
        };
        let cache = cache.to_owned();
        let mailbox = mailbox.clone();
        let load_and_serve = move || match Instance::load(&spec, &cache, &mailbox) {
            Ok(instance) => {
                state_sender.send_replace(LoadState::Loaded(instance.info()));
                serve(instance, &inbox, &mailbox);
            }
            Err(failure) => {
                state_sender.send_replace(LoadState::Failed(failure));
            }
        };
        // If the thread cannot start, the sender is dropped, which `loaded` reports as a failure.
        _ = std::thread::Builder::new()
            .name("plugin".into())
            .spawn(load_and_serve);
        plugin
    }

    pub async fn loaded(&self) -> Result<PluginInfo, PluginFailure> {
        let mut state = self.state.clone();
        // However the wait ends, the state says what came of it.
        let loaded = state.wait_for(|state| !matches!(state, LoadState::Loading));
        _ = timeout(LOAD_TIMEOUT, loaded).await;
        match self.state.borrow().clone() {
            LoadState::Loaded(info) => Ok(info),
            LoadState::Failed(failure) => Err(failure),
            LoadState::Loading => Err(PluginFailure::StillLoading),
        }
    }

    pub fn name(&self) -> String {
        match &*self.state.borrow() {
            LoadState::Loaded(info) => info.name.clone(),
            _ => default_name(&self.spec.path),
        }
    }

    pub fn may_export(&self, export: Export) -> bool {
        match &*self.state.borrow() {
            LoadState::Loading => true,
            LoadState::Loaded(info) => info.exports.contains(&export),
            LoadState::Failed(_) => false,
        }
    }

    pub fn has_failed_to_load(&self) -> bool {
        matches!(*self.state.borrow(), LoadState::Failed(_))
    }

    /// Returns the export's output, or `None` if the plugin does not have that export.
    pub async fn call(
        &self,
        export: Export,
        input: &Input<'_>,
    ) -> Result<Option<String>, PluginFailure> {
        if !matches!(*self.state.borrow(), LoadState::Loaded(_)) {
            self.loaded().await?;
        }
        if !self.may_export(export) {
            return Ok(None);
        }
        let (reply, answer) = oneshot::channel();
        lock(&self.inbox.queues).calls.push_back(Call {
            export,
            input: to_json(input),
            reply,
        });
        self.inbox.changed.notify_one();
        // The runtime itself stops a call at the timeout. This limit also covers one call that is ahead
        // in the queue, and a host function that hangs.
        let limit = self.spec.timeout * 2 + Duration::from_secs(1);
        match timeout(limit, answer).await {
            Ok(Ok(output)) => output.map(Some),
            _ => Err(PluginFailure::Busy),
        }
    }

    /// Queues an event, or counts it as dropped. `make_input` is not called for one that is dropped.
    pub fn queue_event(&self, make_input: impl FnOnce() -> String) {
        let mut queues = lock(&self.inbox.queues);
        if queues.events.len() >= MAX_QUEUED_EVENTS || queues.event_bytes >= MAX_QUEUED_EVENT_BYTES
        {
            queues.dropped_events += 1;
            return;
        }
        let input = make_input();
        queues.event_bytes += input.len();
        queues.events.push_back(input);
        self.inbox.changed.notify_one();
    }

    /// Waits briefly for the event queue to empty, and counts what is left as dropped.
    pub async fn finish_events(&self) {
        // A plugin that failed to load has no events to finish.
        _ = self.loaded().await;
        let start = Instant::now();
        let has_events =
            || self.may_export(Export::AgentEvent) && !lock(&self.inbox.queues).events.is_empty();
        while has_events() && start.elapsed() < LAST_EVENTS_TIMEOUT {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let mut queues = lock(&self.inbox.queues);
        queues.dropped_events += queues.events.len() as u64;
        queues.events.clear();
        queues.event_bytes = 0;
    }

    /// Returns how many events the plugin has missed since the last call.
    pub fn take_dropped_count(&self) -> u64 {
        let dropped = std::mem::take(&mut lock(&self.inbox.queues).dropped_events);
        // Events are queued while a plugin loads, before it is known whether it wants them.
        if self.may_export(Export::AgentEvent) {
            dropped
        } else {
            0
        }
    }
}

impl Drop for PluginThread {
    fn drop(&mut self) {
        lock(&self.inbox.queues).is_closed = true;
        self.inbox.changed.notify_one();
    }
}

fn serve(mut instance: Instance, inbox: &Inbox, mailbox: &Mailbox) {
    let info = instance.info();
    let mut last_failure = None;
    while let Some(work) = inbox.next() {
        match work {
            Work::Call(call) if !call.reply.is_closed() => {
                // The caller may give up while the plugin runs.
                _ = call.reply.send(instance.call(call.export, &call.input));
            }
            Work::Event(input) if info.exports.contains(&Export::AgentEvent) => {
                let start = Instant::now();
                let failure = instance.call(Export::AgentEvent, &input).err();
                // A repeated failure is recorded once, and not for every streamed word.
                if failure.is_some() && failure != last_failure {
                    let took = start.elapsed();
                    mailbox.record_call(&info.name, Export::AgentEvent, took, failure.as_ref());
                }
                last_failure = failure;
            }
            Work::Call(_) | Work::Event(_) => {}
        }
    }
}
