//! `wireward hook`: what an interactive Kimi spawns for each event.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use tokio_util::sync::CancellationToken;

use super::args::Common;
use super::{block_on, stop_signal};
use crate::config::{Config, Home};
use crate::engine::GUARDED_ENV;
use crate::engine::kimi_code::relay::HOOK_DEADLINE;
use crate::hooks::HookRequest;
use crate::os::paths::canonical_dir;
use crate::runlog::session::Session;
use crate::wire::hook::is_gate;
use crate::wire::line::{MAX_LINE_BYTES, decode};
use crate::wire::tool::{is_kimi_codes, to_wire_form};
use crate::worker::standalone::answer_kimi;

/// The only exit code that Kimi takes for a no.
pub(super) const BLOCK: u8 = 2;

/// Judge one hook payload on stdin, for a Kimi that runs by itself
#[derive(clap::Args)]
#[command(
    after_help = r#"`wireward install` registers this command. It exits 0 to allow, or 2 with the reason on stderr.

Example:
  echo '{"hook_event_name":"PreToolUse","tool_name":"WriteFile","tool_input":{"path":".env"}}' | wireward hook"#
)]
pub(super) struct Args {
    /// Block after this many seconds; keep it under Kimi's timeout, at which Kimi allows
    #[arg(long, value_name = "SECONDS", default_value_t = HOOK_DEADLINE.as_secs())]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86400))]
    deadline: u64,
}

pub(super) fn run(args: &Args, common: &Common) -> ExitCode {
    let deadline = Duration::from_secs(args.deadline);
    // Hooks are stopped at the deadline; this is for whatever cannot be stopped.
    block_after(deadline + Duration::from_secs(1));
    let request = match read_request() {
        Ok(request) => request,
        // It may have been a gate's.
        Err(error) => {
            return block(&format!(
                "wireward cannot read the hook's payload: {error:#}"
            ));
        }
    };
    if is_left_to_the_daemon(&request) {
        return ExitCode::SUCCESS;
    }
    let judged = std::panic::catch_unwind(|| judge(&request, common, deadline))
        .unwrap_or_else(|_| Err(anyhow!("it crashed")));
    match judged {
        Ok(None) => ExitCode::SUCCESS,
        Ok(Some(reason)) => block(&reason),
        Err(error) if is_gate(&request.event) => {
            block(&format!("wireward failed, so this is blocked: {error:#}"))
        }
        Err(error) => {
            tracing::warn!("{error:#}");
            ExitCode::SUCCESS
        }
    }
}

pub(super) fn block(reason: &str) -> ExitCode {
    _ = writeln!(io::stderr(), "{reason}");
    BLOCK.into()
}

fn block_after(deadline: Duration) {
    std::thread::spawn(move || {
        std::thread::sleep(deadline);
        block(&format!(
            "wireward timed out: it reached no verdict in {} s.",
            deadline.as_secs()
        ));
        std::process::exit(BLOCK.into());
    });
}

pub(super) fn read_payload() -> anyhow::Result<Vec<u8>> {
    let mut payload = Vec::new();
    io::stdin()
        .take(MAX_LINE_BYTES as u64 + 1)
        .read_to_end(&mut payload)?;
    ensure!(
        payload.len() <= MAX_LINE_BYTES,
        "it is longer than {} MiB",
        MAX_LINE_BYTES >> 20
    );
    Ok(payload)
}

fn read_request() -> anyhow::Result<HookRequest> {
    let mut request = HookRequest::from_payload(serde_json::from_str(&decode(read_payload()?))?)
        .context("it has no `hook_event_name`")?;
    if is_kimi_codes(&request) {
        to_wire_form(&mut request);
    }
    Ok(request)
}

/// The marker is inherited, so it counts only for the very session, or Kimi Code home, that the daemon guards.
fn is_left_to_the_daemon(request: &HookRequest) -> bool {
    let Ok(guarded) = std::env::var(GUARDED_ENV) else {
        return false;
    };
    *request.field("session_id") == guarded
        || (is_kimi_codes(request) && std::env::var("KIMI_CODE_HOME") == Ok(guarded))
}

fn judge(
    request: &HookRequest,
    common: &Common,
    deadline: Duration,
) -> anyhow::Result<Option<String>> {
    let home = Home::from_env()?;
    let work_dir = match request.field("cwd").as_str() {
        Some(cwd) => canonical_dir(Path::new(cwd)).context("the payload's cwd")?,
        None => common.work_dir()?,
    };
    let session = Session::new(
        &home,
        &work_dir,
        request
            .field("session_id")
            .as_str()
            .filter(|id| !id.is_empty())
            .unwrap_or("no-session"),
    )?;
    let config = Config::load(&home, &work_dir, common.trusts_project());
    block_on(async {
        let (withdrawn, signal) = (CancellationToken::new(), stop_signal()?);
        let mut answer = std::pin::pin!(answer_kimi(
            request,
            config,
            &home,
            &work_dir,
            &session,
            deadline,
            withdrawn.clone()
        ));
        let cause = tokio::select! {
            refusal = &mut answer => return Ok(refusal?),
            name = signal => format!("it was stopped by {name}"),
            () = tokio::time::sleep(deadline) => format!("it timed out after {} s", deadline.as_secs()),
        };
        // This kills the hooks, and logs that they gave no verdict.
        withdrawn.cancel();
        answer.await?;
        Err(anyhow!(cause))
    })
}
