//! The two helpers that Kimi spawns to reach the daemon that started it.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;

use super::exit::Exit;
use super::hook::{BLOCK, read_payload, tell_kimi, tell_model};
use crate::engine::{RelayAnswer, ask_daemon};

#[derive(clap::Args)]
pub(super) struct Args {
    socket: PathBuf,
}

pub(super) fn hook(socket: &Path) -> ExitCode {
    match read_payload().and_then(|payload| Ok(ask_daemon(socket, payload)?)) {
        Ok(RelayAnswer::Allow) => ExitCode::SUCCESS,
        Ok(RelayAnswer::AllowAndTell { message }) => {
            tell_model(&[message]);
            ExitCode::SUCCESS
        }
        Ok(RelayAnswer::Block(reason)) => {
            tell_kimi(&reason);
            BLOCK.into()
        }
        Err(error) => {
            tell_kimi(&format!(
                "wireward could not judge this, so it is blocked: {error:#}"
            ));
            // For Stop, exit code 2 would mean "keep working". A gate's command line turns this code into 2.
            ExitCode::FAILURE
        }
    }
}

/// The daemon is the MCP server; this only carries its bytes.
pub(super) fn mcp(args: &Args) -> Exit {
    let mut daemon = UnixStream::connect(&args.socket).context("cannot reach the daemon")?;
    let mut to_daemon = daemon.try_clone()?;
    std::thread::spawn(move || {
        // However the input ends, the daemon must see the connection close.
        _ = std::io::copy(&mut std::io::stdin(), &mut to_daemon);
        _ = to_daemon.shutdown(std::net::Shutdown::Both);
    });
    std::io::copy(&mut daemon, &mut std::io::stdout())?;
    Ok(ExitCode::SUCCESS)
}
