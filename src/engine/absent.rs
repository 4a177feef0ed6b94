//! The engine that is used when no Kimi was found. The handshake works, and a turn fails with advice.

use super::error::EngineFailure;
use super::interface::{Command, Commands, EngineRequest};
use super::output_sender::OutputSender;
use super::wire_results::{ACCEPT_EVERY_TOOL, ExternalTools, initialize_result};
use crate::wire::hook::KIMI_CLI_EVENTS;
use crate::wire::message::RpcError;

pub(super) async fn run(
    advice: &str,
    mut commands: Commands,
    out: &mut OutputSender,
) -> Result<(), EngineFailure> {
    let mut tools = ExternalTools::default();
    while let Some(command) = commands.recv().await {
        let Command::Request(ticket, request) = command else {
            continue;
        };
        let result = match request {
            EngineRequest::Initialize(handshake) => {
                tools.offer(
                    &handshake.initialize.params.external_tools,
                    ACCEPT_EVERY_TOOL,
                );
                Ok(initialize_result(&tools, KIMI_CLI_EVENTS))
            }
            _ => Err(RpcError::new(RpcError::NO_MODEL, advice)),
        };
        out.reply(ticket, result);
        out.drain().await;
    }
    Ok(())
}
