//! One plugin's thread: calls that someone waits for go ahead of queued events.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::Mailbox;
use super::instance::Instance;
use crate::config::schema::PluginSpec;
use crate::os::threads::lock;

const MAX_QUEUED_EVENTS: usize = 1024;
const MAX_QUEUED_EVENT_BYTES: usize = 8 << 20;
/// Compiling a large module on a busy machine takes seconds.
const LOAD_DEADLINE: Duration = Duration::from_secs(60);
const CATCH_UP_DEADLINE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone)]
pub(super) struct About {
    pub name: String,
    pub version: String,
    pub exports: Vec<&'static str>,
}

#[derive(Debug)]
struct Request {
    export: &'static str,
    input: String,
    reply: oneshot::Sender<Result<String, String>>,
}

#[derive(Debug, Default)]
struct Queues {
    calls: VecDeque<Request>,
    events: VecDeque<String>,
    event_bytes: usize,
    dropped: u64,
    closed: bool,
}

#[derive(Debug)]
pub(super) struct PluginThread {
    pub spec: PluginSpec,
    shared: Arc<(Mutex<Queues>, Condvar)>,
    about: watch::Receiver<Option<Result<About, String>>>,
}

impl PluginThread {
    pub fn start(spec: PluginSpec, cache: &Path, mailbox: &Arc<Mailbox>) -> Self {
        let (announce, about) = watch::channel(None);
        let plugin = Self {
            spec: spec.clone(),
            shared: Arc::default(),
            about,
        };
        let (shared, cache, mailbox) = (plugin.shared.clone(), cache.to_owned(), mailbox.clone());
        // If the thread cannot start, `announce` is dropped, and that reads as a failed load.
        _ = std::thread::Builder::new()
            .name("plugin".into())
            .spawn(move || {
                let instance = Instance::load(&spec, &cache, &mailbox);
                announce.send_replace(Some(
                    instance
                        .as_ref()
                        .map(Instance::about)
                        .map_err(String::clone),
                ));
                if let Ok(instance) = instance {
                    serve(instance, &shared, &mailbox);
                }
            });
        plugin
    }

    pub async fn loaded(&self) -> Result<About, String> {
        let mut about = self.about.clone();
        let loaded = timeout(LOAD_DEADLINE, about.wait_for(Option::is_some))
            .await
            .ok()
            .and_then(|seen| seen.ok()?.clone());
        loaded.unwrap_or_else(|| Err("it did not finish loading".into()))
    }

    pub fn name(&self) -> String {
        match &*self.about.borrow() {
            Some(Ok(about)) => about.name.clone(),
            _ => stem(&self.spec.path),
        }
    }

    pub fn may_export(&self, export: &str) -> bool {
        self.about.borrow().as_ref().is_none_or(|loaded| {
            loaded
                .as_ref()
                .is_ok_and(|about| about.exports.contains(&export))
        })
    }

    pub fn has_failed(&self) -> bool {
        matches!(*self.about.borrow(), Some(Err(_)))
    }

    /// The export's output, or `None` if the plugin does not have it.
    pub async fn call(
        &self,
        export: &'static str,
        input: &impl serde::Serialize,
    ) -> Result<Option<String>, String> {
        if !matches!(*self.about.borrow(), Some(Ok(_))) {
            self.loaded().await?;
        }
        if !self.may_export(export) {
            return Ok(None);
        }
        let (reply, answer) = oneshot::channel();
        lock(&self.shared.0).calls.push_back(Request {
            export,
            input: crate::wire::message::to_json(input),
            reply,
        });
        self.shared.1.notify_one();
        // The runtime stops the call itself. This covers one call ahead of it, and a host function that hangs.
        match timeout(self.spec.timeout * 2 + Duration::from_secs(1), answer).await {
            Ok(Ok(output)) => output.map(Some),
            _ => Err("timed out waiting for its turn".into()),
        }
    }

    pub fn offer_event(&self, input: impl FnOnce() -> String) {
        let mut queues = lock(&self.shared.0);
        if queues.events.len() >= MAX_QUEUED_EVENTS || queues.event_bytes >= MAX_QUEUED_EVENT_BYTES
        {
            queues.dropped += 1;
            return;
        }
        let input = input();
        queues.event_bytes += input.len();
        queues.events.push_back(input);
        self.shared.1.notify_one();
    }

    /// Waits briefly for the event queue to empty, and counts what is left as dropped.
    pub async fn catch_up(&self) {
        _ = self.loaded().await;
        let start = Instant::now();
        while !lock(&self.shared.0).events.is_empty()
            && self.may_export("on_agent_event")
            && start.elapsed() < CATCH_UP_DEADLINE
        {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let mut queues = lock(&self.shared.0);
        queues.dropped += queues.events.drain(..).count() as u64;
        queues.event_bytes = 0;
    }

    pub fn take_drops(&self) -> u64 {
        let dropped = std::mem::take(&mut lock(&self.shared.0).dropped);
        if self.may_export("on_agent_event") {
            dropped
        } else {
            0
        }
    }
}

impl Drop for PluginThread {
    fn drop(&mut self) {
        lock(&self.shared.0).closed = true;
        self.shared.1.notify_one();
    }
}

pub(super) fn stem(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

fn serve(mut instance: Instance, (queues, wake): &(Mutex<Queues>, Condvar), mailbox: &Mailbox) {
    let about = instance.about();
    let mut last_failure = None;
    loop {
        let is_idle = |queues: &mut Queues| {
            queues.calls.is_empty() && queues.events.is_empty() && !queues.closed
        };
        let mut queues = wake
            .wait_while(lock(queues), is_idle)
            .unwrap_or_else(PoisonError::into_inner);
        if queues.closed {
            return;
        } else if let Some(Request {
            export,
            input,
            reply,
        }) = queues.calls.pop_front()
        {
            drop(queues);
            if !reply.is_closed() {
                _ = reply.send(instance.call(export, &input));
            }
        } else if let Some(input) = queues.events.pop_front() {
            queues.event_bytes -= input.len();
            drop(queues);
            let start = Instant::now();
            let failure = about
                .exports
                .contains(&"on_agent_event")
                .then(|| instance.call("on_agent_event", &input).err())
                .flatten();
            // Once for a run of like failures, not once for every streamed word.
            if failure.is_some() && failure != last_failure {
                mailbox.timed(
                    &about.name,
                    "on_agent_event",
                    start.elapsed(),
                    failure.as_ref(),
                );
            }
            last_failure = failure;
        }
    }
}
