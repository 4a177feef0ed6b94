//! Kimi Code in its own terminal interface.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use tokio::net::UnixListener;
use tokio::process::Command;

use super::hook_events::convert_to_wire;
use super::process::overlay::Overlay;
use super::stored_mode::StoredMode;
use super::tools::names::ToolNames;
use super::tools::own_files::is_plan_file;
use super::tools::script::{change_of_folder, split_script};
use super::turn::journal::{AgentEntry, Journal};
use super::turn::journal_entry::{JournalEntry, TurnFailure};
use crate::call::{Operation, ToolCall};
use crate::engine::error::EngineFailure;
use crate::engine::hook_relay::HOOK_SOCKET;
use crate::engine::interactive::interface::{self, Happening, Interface, WrappedCommand};
use crate::engine::launch::Launch;
use crate::engine::traits::EngineTraits;
use crate::os::paths::follow_links;
use crate::sandbox::KimiView;
use crate::wire::hook::{EVENTS, HookRequest};
use crate::wire::message::{RpcError, status};

/// Kimi Code's interface waits for the end of a turn, and a blocked prompt starts none.
pub(in crate::engine) const STUCK_TERMINAL_ADVICE: &str =
    "If Kimi Code now holds your next prompt in its queue, press Ctrl-S to send it.";
/// Kimi refuses `--yolo` beside these, and asks nothing with them.
const NEVER_ASKING_FLAGS: [&str; 3] = ["--auto", "--prompt", "-p"];

pub(in crate::engine) struct KimiCodeInterface {
    overlay: Overlay,
    own_args: Vec<OsString>,
}

impl KimiCodeInterface {
    pub fn new(launch: &Launch) -> Result<Self, EngineFailure> {
        // Kimi reads its hooks only once, and a config that is trusted later may want any event.
        let overlay = Overlay::create(launch, &EVENTS.map(String::from).into())
            .map_err(EngineFailure::Hooks)?;
        if let Some(Ok(confinement)) = launch
            .executor
            .sandbox()
            .map(|sandbox| sandbox.confinement())
        {
            overlay
                .skill_folders()
                .into_iter()
                .for_each(|folder| confinement.show_to_commands(folder));
        }
        Ok(Self {
            overlay,
            own_args: launch.flags.to_args(),
        })
    }
}

impl Interface for KimiCodeInterface {
    fn traits(&self) -> EngineTraits {
        EngineTraits {
            cancels_background_work: false,
            ..EngineTraits::KIMI_CODE
        }
    }

    fn listen_for_hooks(&self) -> io::Result<UnixListener> {
        self.overlay.scratch.listen(HOOK_SOCKET)
    }

    fn prepare(&self, kimi: &mut Command, args: &[OsString], stops_asking: bool) {
        // An update would be installed from inside the sandbox, and would restart Kimi.
        kimi.envs(self.overlay.env())
            .env("KIMI_CODE_NO_AUTO_UPDATE", "1");
        if stops_asking {
            let never_asks = |arg: &OsString| {
                NEVER_ASKING_FLAGS
                    .iter()
                    .any(|flag| arg.to_string_lossy().split('=').next() == Some(flag))
            };
            kimi.args((!args.iter().any(never_asks)).then_some("--yolo"));
            // Even in yolo mode Kimi would ask about `rm -rf`, which the policy has judged.
            kimi.env("KIMI_CODE_DANGEROUS_COMMAND_GUARD", "false");
        }
        kimi.args(&self.own_args).args(args);
    }

    fn needs_in_sandbox(&self) -> KimiView {
        let mut needs = self.overlay.needs_in_sandbox();
        // `/plugins disable` would take our hooks away at once.
        needs.readable.push(self.overlay.plugin_index());
        needs
    }

    fn complete(&self, request: &mut HookRequest) {
        convert_to_wire(request, &ToolNames::default(), None);
    }

    fn read_script(&self, script: &str) -> Option<WrappedCommand> {
        let (folder, line) = split_script(script)?;
        Some(WrappedCommand {
            prefix: change_of_folder(&folder),
            folder,
            line: line.into(),
        })
    }

    fn follow(&self, session_id: &str) -> Box<dyn interface::Journal> {
        Box::new(FollowedSession {
            session_id: session_id.into(),
            journal: Journal::follow(session_id, ToolNames::default()),
            mode: None,
            is_cancelled: false,
        })
    }

    fn advice_on_blocked_prompt(&self) -> Option<&'static str> {
        Some(STUCK_TERMINAL_ADVICE)
    }
}

struct FollowedSession {
    session_id: String,
    journal: Journal,
    /// This is `None` until Kimi has created the session's folder.
    mode: Option<StoredMode>,
    is_cancelled: bool,
}

impl FollowedSession {
    fn is_about_the_plan(&self, call: &ToolCall) -> bool {
        let (Operation::Write { path, .. } | Operation::Edit { path }) = call.operation() else {
            return false;
        };
        follow_links(Path::new(path)).is_some_and(|path| is_plan_file(&path, &self.session_id))
    }
}

impl interface::Journal for FollowedSession {
    fn read_new(&mut self) -> Vec<Happening> {
        let mut happenings = Vec::new();
        for AgentEntry { subagent, entry } in self.journal.read_new() {
            let event = entry.to_event();
            match (entry, &subagent) {
                (JournalEntry::TurnBegan { input, .. }, None) => {
                    self.is_cancelled = false;
                    self.journal.forget_finished_subagents();
                    happenings.push(Happening::TurnBegan(input));
                    continue;
                }
                (JournalEntry::TurnEnded(failure), None) => {
                    let failed = |TurnFailure { name, message }| {
                        Err(RpcError::new(
                            RpcError::PROVIDER,
                            format!("{name}: {message}"),
                        ))
                    };
                    let ended = || {
                        status(if self.is_cancelled {
                            "cancelled"
                        } else {
                            "finished"
                        })
                    };
                    happenings.push(Happening::TurnEnded(failure.map_or_else(ended, failed)));
                    continue;
                }
                (JournalEntry::TurnCancelled, None) => self.is_cancelled = true,
                (JournalEntry::AnswerCut, None) => happenings.push(Happening::AnswerCut),
                (JournalEntry::UsersCommand(line), None) => {
                    happenings.push(Happening::UsersCommand(line))
                }
                // Kimi runs no hook before the model writes its plan.
                (JournalEntry::Call(call) | JournalEntry::Result { call, .. }, _)
                    if self.is_about_the_plan(&call) => {}
                (JournalEntry::Call(call), _) => happenings.push(Happening::Called(call)),
                (JournalEntry::Result { call, returned }, _) => {
                    happenings.push(Happening::Finished {
                        call,
                        has_succeeded: !returned.is_error(),
                    })
                }
                _ => {}
            }
            happenings.extend(event.map(|event| {
                Happening::Event(
                    subagent.map_or(event.clone(), |subagent| event.of_subagent(&subagent)),
                )
            }));
        }
        if self.mode.is_none() {
            self.mode = self.journal.main_file().map(StoredMode::in_journal);
        }
        self.mode.iter_mut().for_each(StoredMode::keep_asking);
        happenings
    }

    fn has_running_subagents(&self) -> bool {
        self.journal.has_running_subagents()
    }
}
