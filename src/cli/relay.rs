//! The two helpers that Kimi Code spawns to reach the daemon that started it.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use super::Exit;
use super::hook::{block, block_after, read_payload};
use crate::engine::kimi_code::relay::{HOOK_DEADLINE, ask_daemon};

#[derive(clap::Args)]
pub(super) struct Args {
    socket: PathBuf,
}

pub(super) fn hook(args: &Args) -> ExitCode {
    block_after(HOOK_DEADLINE);
    match read_payload().and_then(|payload| Ok(ask_daemon(&args.socket, payload)?)) {
        Ok(None) => ExitCode::SUCCESS,
        Ok(Some(reason)) => block(&reason),
        Err(error) => {
            // Not a block: for Stop that would mean "keep working". A gate's command turns it into one.
            tracing::warn!("wireward could not judge this, so it is blocked: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// The daemon is the MCP server; this only carries its bytes.
pub(super) fn mcp(args: &Args) -> Exit {
    let mut daemon = UnixStream::connect(&args.socket).context("cannot reach the daemon")?;
    let mut to_daemon = daemon.try_clone()?;
    std::thread::spawn(move || {
        _ = std::io::copy(&mut std::io::stdin(), &mut to_daemon);
        _ = to_daemon.shutdown(std::net::Shutdown::Both);
    });
    std::io::copy(&mut daemon, &mut std::io::stdout())?;
    Ok(ExitCode::SUCCESS)
}
