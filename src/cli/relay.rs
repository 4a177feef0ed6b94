//! The two helpers that Kimi Code spawns to reach the daemon that started it.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;

use super::Exit;
use super::hook::{block, read_payload};
use crate::engine::kimi_code::relay::ask_daemon;

#[derive(clap::Args)]
pub(super) struct Args {
    socket: PathBuf,
}

pub(super) fn hook(socket: &Path) -> ExitCode {
    match read_payload().and_then(|payload| Ok(ask_daemon(socket, payload)?)) {
        Ok(None) => ExitCode::SUCCESS,
        Ok(Some(reason)) => block(&reason),
        Err(error) => {
            block(&format!(
                "wireward could not judge this, so it is blocked: {error:#}"
            ));
            // Not 2, which for Stop would mean "keep working". A gate's command turns it into 2.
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
