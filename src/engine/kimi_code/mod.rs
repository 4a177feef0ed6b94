//! Today's Kimi Code. It speaks ACP, which this engine presents as Wire.
//!
//! `process` starts it, and `driver` does the I/O while a session is open. A call comes in as a hook, and is
//! carried out by `tools`. `turn` holds the logic of a turn. `editor` serves `wireward acp`, and `interactive` `wireward kimi`.

mod driver;
mod editor;
mod hook_events;
mod interactive;
mod process;
mod stored_mode;
mod tools;
mod turn;

use driver::Driver;
pub(crate) use editor::lobby::Lobby;
pub(super) use interactive::{KimiCodeInterface, STUCK_TERMINAL_ADVICE};
use process::connection::Connection;
pub(super) use process::launch_check::check_launch;
pub(crate) use process::login::login_with_json;
pub(crate) use process::session_mapping::SessionMapping;
use process::settings::Settings;
pub(super) use turn::journal::last_answer;

use super::error::EngineFailure;
use super::interface::{Command, Commands, EngineRequest, Output};
use super::launch::Launch;
use super::output_sender::OutputSender;
use super::wire_results::initialize_result;
use crate::wire::hook::EVENTS;
use crate::wire::message::RpcError;

pub(super) async fn run(
    program: &[String],
    launch: &Launch,
    mut commands: Commands,
    out: &mut OutputSender,
) -> Result<(), EngineFailure> {
    let mut settings = Settings::new(launch.flags.plan);
    let mut next = commands.recv().await;
    // While there is no session, each request tries afresh, because the user may have logged in meanwhile.
    while let Some(command) = next {
        if let Command::Request(_, request) = &command {
            settings.apply(request);
        }
        if !matches!(command, Command::Cancel) {
            match Connection::open(program, launch, &mut settings).await {
                Ok(connection) => {
                    out.push(Output::SessionId(connection.session_id.clone()));
                    next = Driver::new(connection, launch, &mut settings, out)
                        .serve(command, &mut commands)
                        .await?;
                    if next.is_some() {
                        continue;
                    }
                }
                Err(EngineFailure::Refused(error)) => {
                    refuse(command, error, launch, &settings, out)?
                }
                Err(failure) => return Err(failure),
            }
        }
        out.drain().await;
        next = commands.recv().await;
    }
    Ok(())
}

/// Answers a command for which no session could be opened.
fn refuse(
    command: Command,
    error: RpcError,
    launch: &Launch,
    settings: &Settings,
    out: &mut OutputSender,
) -> Result<(), EngineFailure> {
    match command {
        // A Wire client learns of the cause from its first prompt, as it does on kimi-cli.
        Command::Request(ticket, EngineRequest::Initialize(_)) if launch.editor.is_none() => {
            out.reply(ticket, Ok(initialize_result(&settings.tools, &EVENTS)));
        }
        Command::Request(ticket, _) => out.reply(ticket, Err(error)),
        Command::Editor(_) => return Err(error.into()),
        Command::Cancel => {}
    }
    Ok(())
}
