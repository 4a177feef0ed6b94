//! The script engine: a stand-in for the model, whose tools really run.

mod format;
mod tools;
mod turn;

use std::sync::Mutex;

pub(super) use format::Script;
use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use turn::{SharedState, Turn};

use super::error::{EngineError, EngineFailure};
use super::flags::KimiFlags;
use super::interface::{Command, Commands, EngineRequest, Prompt};
use super::launch::Launch;
use super::output_sender::OutputSender;
use super::traits::EngineTraits;
use super::wire_results::{
    ACCEPT_EVERY_TOOL, initialize_result, no_history_to_replay, plan_mode_result,
};
use crate::os::threads::lock;
use crate::wire::hook::KIMI_CLI_EVENTS;
use crate::wire::message::{RpcError, RpcResult, status};
use crate::wire::raw_event::RawEvent;

pub(super) fn check_flags(flags: &KimiFlags) -> Result<(), EngineError> {
    let why = "it starts no MCP servers";
    let unsupported = ["--mcp-config", "--mcp-config-file"];
    flags.refuse(EngineTraits::SCRIPT.name, &unsupported, why)
}

pub(super) async fn run(
    mut script: Script,
    launch: &Launch,
    mut commands: Commands,
    out: &mut OutputSender,
) -> Result<(), EngineFailure> {
    let state = Mutex::new(SharedState {
        plan_mode: launch.flags.plan,
        ..SharedState::default()
    });
    let mut turn = std::pin::pin!(Fuse::terminated());
    let mut prompt_ticket = 0;
    loop {
        let has_backlog = out.has_backlog();
        let is_in_turn = !turn.is_terminated();
        let turn_result = tokio::select! {
            biased;
            command = commands.recv() => match command {
                None => return Ok(()),
                Some(Command::Editor(_)) => continue,
                Some(Command::Cancel) => {
                    launch.executor.stop_commands().await;
                    if !is_in_turn {
                        continue;
                    }
                    status("cancelled")
                }
                Some(Command::Request(ticket, EngineRequest::Prompt(Prompt { input, .. }))) if !is_in_turn => {
                    let steps = script.next_turn(&input);
                    turn.set(Turn::new(launch, &state, out.queue()).play(input, steps).fuse());
                    prompt_ticket = ticket;
                    continue;
                }
                Some(Command::Request(ticket, request)) => {
                    let result = answer(request, &mut lock(&state), is_in_turn, out);
                    out.reply(ticket, result);
                    continue;
                }
            },
            () = out.drain(), if has_backlog => continue,
            result = &mut turn, if is_in_turn && !has_backlog => result,
        };
        // Dropping the turn withdraws its requests.
        turn.set(Fuse::terminated());
        let mut state = lock(&state);
        state.steers.clear();
        if state.owes_turn_end {
            state.owes_turn_end = false;
            out.event(RawEvent::turn_end());
        }
        out.reply(prompt_ticket, turn_result);
    }
}

/// Answers a request that starts no turn.
fn answer(
    request: EngineRequest,
    state: &mut SharedState,
    is_in_turn: bool,
    out: &mut OutputSender,
) -> RpcResult {
    match request {
        EngineRequest::Initialize(handshake) => {
            let params = &handshake.initialize.params;
            state.tools.offer(&params.external_tools, ACCEPT_EVERY_TOOL);
            state.supports_questions = params.capabilities.supports_question;
            state.events = handshake.events;
            Ok(initialize_result(&state.tools, KIMI_CLI_EVENTS))
        }
        EngineRequest::Steer(input) if is_in_turn => {
            state.steers.push(input);
            status("steered")
        }
        EngineRequest::Steer(_) => Err(RpcError::idle()),
        EngineRequest::SetPlanMode(enabled) => {
            state.plan_mode = enabled;
            out.event(RawEvent::plan_mode(enabled));
            plan_mode_result(enabled)
        }
        EngineRequest::Prompt(_) => Err(RpcError::busy()),
        EngineRequest::Replay => no_history_to_replay(),
    }
}
