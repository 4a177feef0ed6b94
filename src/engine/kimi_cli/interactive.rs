//! kimi-cli in its own terminal interface.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::net::UnixListener;
use tokio::process::Command;

use super::history;
use crate::call::ToolCall;
use crate::config::install::with_hook_command;
use crate::config::kimi_folders::kimi_cli_home;
use crate::engine::error::EngineFailure;
use crate::engine::flags::KimiFlags;
use crate::engine::hook_relay::{HOOK_SOCKET, relay_command};
use crate::engine::interactive::interface::{Happening, Interface, Journal, WrappedCommand};
use crate::engine::launch::{GUARDED_ENV, Launch};
use crate::engine::traits::{EngineTraits, HOOK_DEADLINE, HOOK_TIMEOUT_SECONDS};
use crate::os::files::{is_absent, read_text, replace_private};
use crate::os::growing_file::GrowingFile;
use crate::os::scratch::Scratch;
use crate::sandbox::KimiView;
use crate::wire::event_view::{AgentEvent, EventView, is_hook_event};
use crate::wire::hook::{HookRequest, KIMI_CLI_EVENTS};
use crate::wire::message::status;
use crate::wire::raw_event::RawEvent;

pub(in crate::engine) struct KimiCliInterface {
    /// This holds a copy of the user's config, with our hooks added.
    scratch: Scratch,
    own_args: Vec<OsString>,
    work_dir: PathBuf,
}

impl KimiCliInterface {
    pub fn new(launch: &Launch) -> Result<Self, EngineFailure> {
        let create = || {
            // The copy holds the model's key, so it lies where the policy guards Kimi's credentials.
            let scratch = Scratch::create(&kimi_cli_home().join("credentials/wireward"), "")?;
            let original = launch
                .flags
                .config_file
                .clone()
                .unwrap_or(kimi_cli_home().join("config.toml"));
            let in_original = |cause: &dyn std::fmt::Display| {
                io::Error::other(format!("{}: {cause}", original.display()))
            };
            let text = match read_text(&original) {
                Err(error) if is_absent(&error) && launch.flags.config_file.is_none() => {
                    String::new()
                }
                text => text.map_err(|error| in_original(&error))?,
            };
            let relay = relay_command(&launch.executable, &scratch.socket_path(HOOK_SOCKET))?;
            let text = with_hook_command(&text, &relay, KIMI_CLI_EVENTS, HOOK_TIMEOUT_SECONDS)
                .map_err(|error| in_original(&error))?;
            let copy = scratch.path().join("config.toml");
            replace_private(&copy, text)?;
            let own_args = KimiFlags {
                config_file: Some(copy),
                ..launch.flags.clone()
            }
            .to_args();
            Ok(Self {
                scratch,
                own_args,
                work_dir: launch.work_dir.clone(),
            })
        };
        create().map_err(EngineFailure::Hooks)
    }
}

impl Interface for KimiCliInterface {
    fn traits(&self) -> EngineTraits {
        // Here the hooks are processes, and `--yolo` is not stored in the session.
        EngineTraits {
            decision_timeout: Some(HOOK_DEADLINE),
            remembers_auto_approval: false,
            ..EngineTraits::KIMI_CLI
        }
    }

    fn listen_for_hooks(&self) -> io::Result<UnixListener> {
        self.scratch.listen(HOOK_SOCKET)
    }

    fn prepare(&self, kimi: &mut Command, args: &[OsString], stops_asking: bool) {
        kimi.env(GUARDED_ENV, self.scratch.path())
            .env("KIMI_CLI_NO_AUTO_UPDATE", "1");
        kimi.args(stops_asking.then_some("--yolo"))
            .args(&self.own_args)
            .args(args);
    }

    fn needs_in_sandbox(&self) -> KimiView {
        KimiView {
            home: kimi_cli_home(),
            readable: vec![self.scratch.path().into(), self.scratch.socket_path("")],
            ..KimiView::default()
        }
    }

    fn complete(&self, request: &mut HookRequest) {
        history::complete_prompt(request);
    }

    fn read_script(&self, script: &str) -> Option<WrappedCommand> {
        Some(WrappedCommand {
            folder: self.work_dir.clone(),
            prefix: String::new(),
            line: script.into(),
        })
    }

    fn follow(&self, session_id: &str) -> Box<dyn Journal> {
        let file = GrowingFile::from_end(history::events_file(&self.work_dir, session_id));
        Box::new(FollowedSession {
            file,
            open_calls: HashMap::new(),
            is_interrupted: false,
        })
    }
}

#[derive(Deserialize)]
struct Record<'a> {
    #[serde(borrow)]
    message: &'a RawValue,
}

struct FollowedSession {
    file: GrowingFile,
    open_calls: HashMap<String, ToolCall>,
    is_interrupted: bool,
}

impl Journal for FollowedSession {
    fn read_new(&mut self) -> Vec<Happening> {
        let mut events = Vec::new();
        self.file.read_new(|_, line| {
            events.extend(
                serde_json::from_slice::<Record>(&line)
                    .ok()
                    .and_then(|record| RawEvent::from_params(record.message)),
            );
        });
        // The gate reports the hooks and the approvals itself.
        events.retain(|event| !is_hook_event(event.params()) && !event.kind().ends_with("Request"));
        events
            .into_iter()
            .flat_map(|event| self.read(event))
            .flatten()
            .collect()
    }
}

impl FollowedSession {
    fn read(&mut self, event: RawEvent) -> [Option<Happening>; 2] {
        self.is_interrupted |= event.kind() == "StepInterrupted";
        let AgentEvent {
            subagent,
            event: view,
        } = AgentEvent::parse(event.params());
        let about_call = match view {
            EventView::TurnBegin(prompt) if subagent.is_none() => {
                self.is_interrupted = false;
                self.open_calls.clear();
                return [Some(Happening::TurnBegan(prompt)), None];
            }
            EventView::TurnEnd if subagent.is_none() => {
                // Kimi does not record a cancel, but leaves its calls without a result.
                self.is_interrupted |= !self.open_calls.is_empty();
                return [
                    Some(Happening::TurnEnded(status(if self.is_interrupted {
                        "cancelled"
                    } else {
                        "finished"
                    }))),
                    None,
                ];
            }
            EventView::ToolCall {
                id,
                tool,
                arguments,
            } => {
                let call = ToolCall::new(
                    &id,
                    &tool,
                    serde_json::from_str(&arguments).unwrap_or_default(),
                );
                self.open_calls.insert(id, call.clone());
                Some(Happening::Called(call))
            }
            EventView::ToolResult { call_id, returned } => {
                self.open_calls
                    .remove(&call_id)
                    .map(|call| Happening::Finished {
                        call,
                        has_succeeded: !returned.is_error(),
                    })
            }
            _ => None,
        };
        [about_call, Some(Happening::Event(event))]
    }
}
