//! The script engine: a stand-in for the model, whose tools really run.

mod tools;
mod turn;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Mutex;

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use serde::Deserialize;
use serde_json::{Value, json};
use turn::Turn;

use super::builtin::{ExternalTools, initialize_result, no_replay, plan_mode_set};
use super::{
    Action, Command, Commands, Died, EngineError, Handshake, KimiFlags, Launch, Outlet, Output,
};
use crate::os::files::read_text;
use crate::os::threads::lock;
use crate::wire::event::RawEvent;
use crate::wire::hook::KIMI_CLI_EVENTS;
use crate::wire::message::{RpcError, status};
use crate::wire::params::text_of;

pub(super) const NAME: &str = "script";

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Script {
    turns: VecDeque<VecDeque<Step>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Step {
    think: Option<String>,
    text: Option<String>,
    repeat: Option<u64>,
    delay_ms: u64,
    calls: Vec<ScriptedCall>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ScriptedCall {
    id: Option<String>,
    name: String,
    #[serde(default)]
    args: serde_json::Map<String, Value>,
}

impl Script {
    pub fn read(path: &Path) -> Result<Self, EngineError> {
        let script = read_text(path).and_then(|text| Ok(serde_json::from_str(&text)?));
        script.map_err(|error| EngineError::BadScript {
            path: path.to_owned(),
            cause: error.to_string(),
        })
    }
}

impl Step {
    /// What the engine does with no script: say the input back, or run it if it starts with `!`.
    fn echo(input: &Value) -> Self {
        let text = text_of(input);
        match text.strip_prefix('!') {
            Some(command) => {
                let args = [("command".to_owned(), json!(command.trim()))]
                    .into_iter()
                    .collect();
                Self {
                    calls: vec![ScriptedCall {
                        id: None,
                        name: "Shell".into(),
                        args,
                    }],
                    ..Self::default()
                }
            }
            None => Self::say(text),
        }
    }

    fn say(text: String) -> Self {
        Self {
            text: Some(text),
            ..Self::default()
        }
    }
}

pub(super) fn check_flags(flags: &KimiFlags) -> Result<(), EngineError> {
    flags.refuse(
        NAME,
        &["--mcp-config", "--mcp-config-file"],
        "it starts no MCP servers",
    )
}

/// What the command loop shares with the running turn.
#[derive(Default)]
struct Shared {
    handshake: Option<Box<Handshake>>,
    tools: ExternalTools,
    plan_mode: bool,
    steers: Vec<Value>,
    began: bool,
}

pub(super) async fn run(
    mut script: Script,
    launch: &Launch,
    mut commands: Commands,
    outlet: &mut Outlet,
) -> Result<(), Died> {
    let shared = Mutex::new(Shared {
        plan_mode: launch.flags.plan,
        ..Shared::default()
    });
    let mut playing = std::pin::pin!(Fuse::terminated());
    let mut prompt_ticket = 0;
    loop {
        let (is_clear, is_playing) = (outlet.is_clear(), !playing.is_terminated());
        let ending = tokio::select! {
            biased;
            command = commands.recv() => match command {
                None => return Ok(()),
                Some(Command::Cancel) => is_playing.then(|| status("cancelled")),
                Some(Command::Request(ticket, Action::Prompt(input))) => {
                    let steps = script.turns.pop_front().unwrap_or_else(|| [Step::echo(&input)].into());
                    playing.set(Turn::new(launch, &shared, outlet.sender()).play(input, steps).fuse());
                    prompt_ticket = ticket;
                    None
                }
                Some(Command::Request(ticket, action)) => {
                    let outcome = lock(&shared).obey(action, is_playing, outlet);
                    outlet.push(Output::Reply(ticket, outcome));
                    None
                }
            },
            () = outlet.drain(), if !is_clear => None,
            outcome = &mut playing, if is_clear && is_playing => Some(outcome),
        };
        if let Some(outcome) = ending {
            // Dropping the turn kills its commands and withdraws its requests.
            playing.set(Fuse::terminated());
            let mut shared = lock(&shared);
            shared.steers.clear();
            if std::mem::take(&mut shared.began) {
                outlet.event(RawEvent::turn_end());
            }
            outlet.push(Output::Reply(prompt_ticket, outcome));
        }
    }
}

impl Shared {
    fn obey(
        &mut self,
        action: Action,
        is_playing: bool,
        outlet: &mut Outlet,
    ) -> crate::wire::message::Outcome {
        match action {
            Action::Initialize(handshake) => {
                self.tools
                    .offer(&handshake.params.external_tools, |_, _| None);
                self.handshake = Some(handshake);
                Ok(initialize_result(&self.tools, KIMI_CLI_EVENTS))
            }
            Action::Steer(input) if is_playing => {
                self.steers.push(input);
                status("steered")
            }
            Action::Steer(_) => Err(RpcError::idle()),
            Action::SetPlanMode(enabled) => {
                self.plan_mode = enabled;
                plan_mode_set(outlet, enabled)
            }
            Action::Prompt(_) => Err(RpcError::busy()),
            Action::Replay => no_replay(),
        }
    }
}
