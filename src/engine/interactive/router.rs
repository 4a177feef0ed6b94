//! Taking each hook, command and write of Kimi's to the conversation that it belongs to.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio::sync::{mpsc, oneshot};

use super::conversation::{Conversation, Shared};
use super::inbox::{TypedPrompt, Work};
use super::permits::{Allowed, Target};
use crate::call::ToolCall;
use crate::engine::hook_relay::{RelayAnswer, RelayedHook};
use crate::engine::shell_shim::Shell;
use crate::exec::{CommandSpec, Executor, RunningCommand};
use crate::os::paths::canonical_or_same;
use crate::os::threads::lock;
use crate::sandbox::{KimisWrite, Sandbox, WriteKind};
use crate::wire::hook::{SESSION_END, SESSION_START, is_gate_event};

const INBOX_LENGTH: usize = 256;
/// One prompt can wait while the turn before it ends.
const PROMPT_QUEUE_LENGTH: usize = 2;
const NO_SESSION: &str = "wireward's hook has not been called, so nothing can be judged.";

/// A session of Kimi's in which work is about to be done. It needs a session of ours.
pub(crate) struct Opening {
    /// This is Kimi's id.
    pub session_id: String,
    pub conversation: Box<Conversation>,
    pub prompts: mpsc::Receiver<TypedPrompt>,
}

struct Route {
    session_id: String,
    /// This is `None` for a session in another folder, where neither the policy nor the sandbox is the right one.
    inbox: Option<mpsc::Sender<Work>>,
}

pub(super) struct Router {
    shared: Shared,
    work_dir: PathBuf,
    /// The session that was last at work comes last.
    routes: Mutex<Vec<Route>>,
    /// This is `None` once Kimi has gone.
    openings: Mutex<Option<mpsc::Sender<Opening>>>,
}

impl Router {
    pub fn new(shared: Shared, work_dir: PathBuf, openings: mpsc::Sender<Opening>) -> Arc<Self> {
        Arc::new(Self {
            shared,
            work_dir,
            routes: Mutex::default(),
            openings: Some(openings).into(),
        })
    }

    /// Ends every conversation, because Kimi has gone.
    pub fn close(&self) {
        lock(&self.routes).clear();
        *lock(&self.openings) = None;
    }

    /// A hook that is dropped here fails, which blocks a gate.
    pub fn route_hook(&self, mut hook: RelayedHook) {
        self.shared.interface.complete(&mut hook.request);
        let session_id = hook.request.session_id().unwrap_or_default().to_owned();
        let event = hook.request.event.as_str();
        let mut routes = lock(&self.routes);
        let mut position = routes
            .iter()
            .position(|route| route.session_id == session_id);
        if event == SESSION_START || is_gate_event(event) {
            let route = match position {
                Some(position) => routes.remove(position),
                None => self.open(session_id, hook.request.cwd()),
            };
            position = Some(routes.len());
            routes.push(route);
        }
        // Our own session fires SessionStart and SessionEnd for the project's hooks.
        match (
            event,
            position.and_then(|position| routes[position].inbox.as_ref()),
        ) {
            (SESSION_END, _) => _ = position.map(|position| routes.remove(position)),
            (SESSION_START, _) => {}
            (_, Some(inbox)) => return drop(inbox.try_send(Work::Hook(hook))),
            (_, None) if is_gate_event(event) => {
                let reason = format!(
                    "This `wireward kimi` guards {}. For another folder, start one there.",
                    self.work_dir.display()
                );
                return drop(hook.reply.send(RelayAnswer::Block(reason)));
            }
            (_, None) => {}
        }
        _ = hook.reply.send(RelayAnswer::Allow);
    }

    fn open(&self, session_id: String, folder: Option<&str>) -> Route {
        let is_here =
            folder.is_some_and(|folder| canonical_or_same(folder.as_ref()) == self.work_dir);
        let Some(openings) = lock(&self.openings).clone().filter(|_| is_here) else {
            return Route {
                session_id,
                inbox: None,
            };
        };
        let ((inbox, work), (typed, prompts)) = (
            mpsc::channel(INBOX_LENGTH),
            mpsc::channel(PROMPT_QUEUE_LENGTH),
        );
        let conversation = Conversation::new(self.shared.clone(), &session_id, work, typed).into();
        let mut opening = Opening {
            session_id: session_id.clone(),
            conversation,
            prompts,
        };
        tokio::spawn(async move {
            if opening.conversation.wait_until_used().await {
                // If the front has gone, the conversation is dropped with its hooks.
                _ = openings.send(opening).await;
            }
        });
        Route {
            session_id,
            inbox: Some(inbox),
        }
    }

    /// Has the latest conversation judge what no hook has announced.
    async fn judge(&self, call: ToolCall) -> io::Result<Allowed> {
        let inbox = lock(&self.routes)
            .last()
            .and_then(|route| route.inbox.clone());
        let (reply, verdict) = oneshot::channel();
        if let Some(inbox) = inbox {
            // A reply that is dropped refuses.
            _ = inbox
                .send(Work::Unannounced {
                    call: call.into(),
                    reply,
                })
                .await;
        } else {
            drop(reply);
        }
        let verdict = verdict.await.unwrap_or_else(|_| Err(NO_SESSION.into()));
        verdict.map_err(|reason| io::Error::new(io::ErrorKind::PermissionDenied, reason))
    }

    /// Carries out a write that an allowed call needs, and judges any other that would reach the user's files.
    pub async fn route_write(&self, write: KimisWrite, sandbox: &Sandbox) {
        let real_path = match Executor::resolve(write.path()) {
            Ok(real_path) => real_path,
            Err(error) => return write.finish(Err(error)),
        };
        match write.kind() {
            WriteKind::Folder if real_path.exists() => return write.proceed(),
            WriteKind::Folder => {
                if let Some(created) = lock(&self.shared.permits).create_folder(&real_path) {
                    return write.finish(created);
                }
            }
            WriteKind::File { appends } => {
                if let Some(Allowed { permit, executor }) =
                    lock(&self.shared.permits).take(&Target::File(real_path.clone()), None)
                {
                    return write
                        .return_file(executor.open_for_writing(permit, real_path, appends));
                }
            }
        }
        if !sandbox.lets_commands_write(&real_path) {
            return write.proceed();
        }
        match self.judge(ToolCall::write_file(&real_path, "")).await {
            Ok(_) => write.proceed(),
            Err(error) => write.finish(Err(error)),
        }
    }
}

impl Shell for Router {
    async fn start(&self, script: &str, spec: CommandSpec) -> io::Result<Option<RunningCommand>> {
        let Some(script) = self.shared.interface.read_script(script) else {
            return Ok(None);
        };
        let announced = lock(&self.shared.permits)
            .take(&Target::Folder(script.folder.clone()), Some(&script.line));
        let Allowed { permit, executor } = match announced {
            Some(allowed) => allowed,
            None => {
                self.judge(ToolCall::shell_in(&script.line, &script.folder))
                    .await?
            }
        };
        let mut spec = CommandSpec {
            prefix: script.prefix,
            folder: self.work_dir.clone(),
            ..spec
        };
        // Kimi would set these, so that no program draws on a terminal that is not there.
        spec.env.extend(
            [("NO_COLOR", "1"), ("TERM", "dumb")].map(|(name, value)| (name.into(), value.into())),
        );
        executor.start(permit, spec).map(Some)
    }
}
