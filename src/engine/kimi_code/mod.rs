//! Today's Kimi Code. It speaks ACP, which this engine presents as Wire.
//!
//! `driver` does the I/O while a session is open. `turn` holds the logic of a turn, and does none.
//! `tool_host` carries out the calls that the gate has allowed.

mod acp;
mod allowed_calls;
mod connection;
mod content;
mod dialog;
mod driver;
mod editor_files;
mod editor_relay;
mod editor_session;
mod held_events;
mod home_links;
mod hook_events;
mod journal;
mod journal_entry;
mod launch_check;
pub(super) mod lobby;
pub(super) mod login;
mod mcp_config;
mod overlay;
mod own_files;
mod permissions;
pub(super) mod relay;
mod session_link;
pub(super) mod session_mapping;
mod settings;
mod step_limit;
mod steps;
mod terminals;
mod tool_host;
mod tool_names;
mod tool_server;
mod turn;
#[cfg(test)]
mod turn_tests;

use connection::Connection;
use driver::Driver;
pub(super) use launch_check::check_launch;
use settings::Settings;

use super::editor::ForEditor;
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
            match Connection::open(program, launch, &mut settings).await? {
                Ok(connection) => {
                    out.push(Output::SessionId(connection.session_id.clone()));
                    next = Driver::new(connection, launch, &mut settings, out)
                        .serve(command, &mut commands)
                        .await?;
                    if next.is_some() {
                        continue;
                    }
                }
                Err(error) => refuse(command, error, launch, &settings, out)?,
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
        Command::Request(ticket, EngineRequest::Initialize(_)) => {
            if launch.editor.is_some() {
                out.push(Output::ForEditor(ForEditor::NotOpened(error).into()));
            }
            out.reply(ticket, Ok(initialize_result(&settings.tools, &EVENTS)));
        }
        Command::Request(ticket, _) => out.reply(ticket, Err(error)),
        Command::Editor(_) => return Err(EngineFailure(error.message)),
        Command::Cancel => {}
    }
    Ok(())
}
