//! What runs the model. Every engine has one interface, and keeps its quirks behind it.
//!
//! An engine is a task that takes [`Command`]s and gives [`Output`]s. It starts no process before its
//! first command, and closes the process when the commands end. Other modules never test which engine
//! they have. They read its [`EngineTraits`].

mod absent;
mod child;
mod detect;
mod editor;
mod error;
mod flags;
mod for_gate;
mod hook_relay;
mod installed;
mod interactive;
mod interface;
mod kimi_cli;
mod kimi_code;
mod launch;
mod output_sender;
mod provider;
mod script;
mod shell_shim;
mod traits;
mod wire_results;

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::SystemTime;

pub use detect::EngineKind;
use detect::Kimi;
pub(crate) use detect::locate;
pub(crate) use editor::{Editor, EditorRequest, ForEditor};
pub(crate) use error::{EngineError, EngineFailure};
pub(crate) use flags::KimiFlags;
pub(crate) use for_gate::{ClientAnswer, ClientRequest, HookEvent, JudgedCall, Standing};
pub(crate) use hook_relay::{RelayAnswer, ask_daemon};
pub(crate) use installed::{HookInvocation, KimiInstallation};
pub(crate) use interactive::{Conversation, InteractiveKimi, Opening, Progress, TypedPrompt};
pub(crate) use interface::{
    Command, EngineRequest, Handshake, Output, PendingClientRequest, PendingHook, Prompt, Ticket,
};
pub(crate) use kimi_code::{Lobby, SessionMapping, login_with_json};
pub(crate) use launch::Launch;
use output_sender::OutputSender;
use script::Script;
pub(crate) use shell_shim::run_shell_shim;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
pub(crate) use traits::{ClientTraits, EngineTraits, HOOK_DEADLINE, HOOK_TIMEOUT_SECONDS};

use crate::config::Home;
use crate::config::kimi_folders::{kimi_cli_home, kimi_code_home};

const COMMAND_QUEUE_LENGTH: usize = 1024;
const OUTPUT_QUEUE_LENGTH: usize = 512;

/// An engine that has been chosen and not yet started.
#[derive(Debug)]
pub(crate) struct Engine(Choice);

#[derive(Debug)]
enum Choice {
    Kimi(Kimi),
    Script(Script),
    /// One session of a Kimi that runs in its own interface.
    Attached(Box<Conversation>),
}

/// An engine's task, and the queues to and from it.
pub(crate) struct RunningEngine {
    /// Dropping this asks the engine to close.
    pub commands: Option<mpsc::Sender<Command>>,
    /// This ends when the engine has closed.
    pub outputs: mpsc::Receiver<Output>,
    /// Aborting this kills the engine's processes.
    pub task: AbortOnDropHandle<()>,
}

impl Engine {
    pub fn choose(
        kind: EngineKind,
        command: &str,
        script: Option<&Path>,
        home: &Home,
    ) -> Result<Self, EngineError> {
        let choice = match (kind, script) {
            (EngineKind::Auto | EngineKind::Script, Some(path)) => {
                Choice::Script(Script::read(path)?)
            }
            (EngineKind::Script, None) => Choice::Script(Script::default()),
            (_, Some(_)) => return Err(EngineError::ScriptForKimi),
            (_, None) => Choice::Kimi(detect::find_kimi(kind, command, home)?),
        };
        Ok(Self(choice))
    }

    pub fn traits(&self) -> EngineTraits {
        match &self.0 {
            Choice::Kimi(Kimi::Cli(_)) => EngineTraits::KIMI_CLI,
            Choice::Kimi(Kimi::Code(_)) => EngineTraits::KIMI_CODE,
            Choice::Kimi(Kimi::Absent { .. }) => EngineTraits::UNKNOWN,
            Choice::Script(_) => EngineTraits::SCRIPT,
            Choice::Attached(conversation) => conversation.traits(),
        }
    }

    /// Describes the engine for a person: its command, or what is wrong with it.
    pub fn description(&self) -> String {
        match &self.0 {
            Choice::Kimi(Kimi::Cli(program) | Kimi::Code(program)) => shell_words::join(program),
            Choice::Kimi(Kimi::Absent { advice }) => advice.clone(),
            Choice::Script(_) => "built in".into(),
            Choice::Attached(_) => "in its own interface".into(),
        }
    }

    /// Says what would keep this engine from running a turn, with the cure. This starts Kimi for a moment.
    pub fn lack(&self) -> Option<String> {
        let (program, needs) = match &self.0 {
            Choice::Kimi(Kimi::Cli(program)) => (program, "Python 3.12"),
            Choice::Kimi(Kimi::Code(program)) => (program, "Node 22.19"),
            Choice::Kimi(Kimi::Absent { advice }) => return Some(advice.clone()),
            Choice::Script(_) | Choice::Attached(_) => return None,
        };
        if detect::version(program).is_err() {
            return Some(format!(
                "This Kimi does not start. It needs {needs} or later. Run it with --version to see its own error."
            ));
        }
        let kimi_home = if EngineTraits::named(self.traits().name) == EngineTraits::KIMI_CLI {
            kimi_cli_home()
        } else {
            kimi_code_home()
        };
        let has_model =
            provider::names_a_model(&kimi_home) || std::env::var_os("KIMI_MODEL_NAME").is_some();
        (!has_model).then(|| "This Kimi has no model. Run `wireward login`.".into())
    }

    /// Returns the type of the model's provider, if Kimi's config tells it.
    pub fn provider(&self, flags: &KimiFlags) -> Option<String> {
        match EngineTraits::named(self.traits().name) {
            EngineTraits::KIMI_CLI => provider::from_config(&kimi_cli_home(), flags),
            EngineTraits::KIMI_CODE => provider::from_environment(flags)
                .or_else(|| provider::from_config(&kimi_code_home(), flags)),
            _ => None,
        }
    }

    /// Whether `--continue` may pick a session whose last turn ran on the engine `name`.
    pub fn can_resume_session_of(&self, name: &str) -> bool {
        // With no Kimi the session can still be replayed.
        matches!(self.0, Choice::Kimi(Kimi::Absent { .. })) || self.traits().name == name
    }

    /// Returns when the engine last stored an event of this session in a history of its own.
    pub fn last_activity(&self, given_work_dir: &Path, session_id: &str) -> Option<SystemTime> {
        match self.0 {
            Choice::Kimi(Kimi::Cli(_)) => {
                kimi_cli::history::last_activity(given_work_dir, session_id)
            }
            _ => None,
        }
    }

    /// Returns the id of the session that the engine would continue if it ran without wireward.
    pub fn last_session(&self, given_work_dir: &Path) -> Option<String> {
        match self.0 {
            Choice::Kimi(Kimi::Cli(_)) => kimi_cli::history::last_session(given_work_dir),
            _ => None,
        }
    }

    /// Fails if this engine cannot honour one of the flags or paths.
    pub fn check(&self, launch: &Launch) -> Result<(), EngineError> {
        match &self.0 {
            Choice::Kimi(Kimi::Code(_)) => kimi_code::check_launch(launch),
            Choice::Script(_) => script::check_flags(&launch.flags),
            Choice::Kimi(Kimi::Cli(_) | Kimi::Absent { .. }) | Choice::Attached(_) => Ok(()),
        }
    }

    /// Returns `None` if this engine cannot be guarded for an editor.
    pub fn start_lobby(&self) -> Option<Result<Lobby, EngineFailure>> {
        match &self.0 {
            Choice::Kimi(Kimi::Code(program)) => Some(Lobby::start(program)),
            _ => None,
        }
    }

    /// Starts Kimi's own interface on `terminal`, with `args` as the user has given them.
    pub async fn start_interface(
        &self,
        launch: &Launch,
        args: &[OsString],
        is_chaos: bool,
        terminal: OwnedFd,
    ) -> Result<InteractiveKimi, EngineFailure> {
        let (program, interface): (_, Box<dyn interactive::Interface>) = match &self.0 {
            Choice::Kimi(Kimi::Code(program)) => (
                program,
                Box::new(kimi_code::KimiCodeInterface::new(launch)?),
            ),
            Choice::Kimi(Kimi::Cli(program)) => {
                (program, Box::new(kimi_cli::KimiCliInterface::new(launch)?))
            }
            Choice::Kimi(Kimi::Absent { advice }) => {
                return Err(EngineFailure::NoInterface(advice.clone()));
            }
            Choice::Script(_) | Choice::Attached(_) => {
                return Err(EngineFailure::NoInterface(
                    "The script engine has no interface of its own. Use `wireward run`.".into(),
                ));
            }
        };
        InteractiveKimi::start(program, interface.into(), launch, args, is_chaos, terminal).await
    }

    pub fn attached_to(conversation: Box<Conversation>) -> Self {
        Self(Choice::Attached(conversation))
    }

    pub fn start(self, launch: Launch) -> RunningEngine {
        let (command_sender, commands) = mpsc::channel(COMMAND_QUEUE_LENGTH);
        let (output_sender, outputs) = mpsc::channel(OUTPUT_QUEUE_LENGTH);
        let task = tokio::spawn(self.run(launch, commands, OutputSender::new(output_sender)));
        RunningEngine {
            commands: Some(command_sender),
            outputs,
            task: AbortOnDropHandle::new(task),
        }
    }

    async fn run(self, launch: Launch, commands: mpsc::Receiver<Command>, mut out: OutputSender) {
        let ended = match self.0 {
            Choice::Kimi(Kimi::Cli(program)) => {
                kimi_cli::run(&program, &launch, commands, &mut out).await
            }
            Choice::Kimi(Kimi::Code(program)) => {
                kimi_code::run(&program, &launch, commands, &mut out).await
            }
            Choice::Kimi(Kimi::Absent { advice }) => absent::run(&advice, commands, &mut out).await,
            Choice::Script(script) => script::run(script, &launch, commands, &mut out).await,
            Choice::Attached(conversation) => {
                interactive::run(*conversation, &launch, commands, &mut out).await
            }
        };
        launch.executor.stop_commands().await;
        if let Err(failure) = ended {
            out.push(Output::Failed(failure.to_string()));
        }
        out.drain().await;
    }
}
