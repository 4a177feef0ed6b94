//! `wireward hook`: what an interactive Kimi spawns for each event.

use std::io::{self, Read, Write};
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use tokio_util::sync::CancellationToken;

use super::args::Common;
use super::runtime::{block_on, stop_signal};
use crate::config::{Config, Home};
use crate::engine::{HOOK_DEADLINE, HookInvocation};
use crate::front::kimi_hook;
use crate::gate::ConfigSnapshot;
use crate::os::paths::canonical_dir;
use crate::policy::Decision;
use crate::runlog::session_folder::SessionFolder;
use crate::runlog::work_dirs;
use crate::wire::hook::{HookRequest, SESSION_START, USER_PROMPT_SUBMIT, is_gate_event};
use crate::wire::line::{MAX_LINE_BYTES, decode};

/// This is the only exit code that Kimi takes for a no.
pub(super) const BLOCK: u8 = 2;
/// Hooks are stopped at the deadline. Whatever cannot be stopped gets this much longer.
const GRACE_AFTER_DEADLINE: Duration = Duration::from_secs(1);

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
    let known_event = Arc::new(OnceLock::new());
    exit_after(deadline + GRACE_AFTER_DEADLINE, known_event.clone());
    let invocation = match read_invocation() {
        Ok(invocation) => invocation,
        Err(error) => {
            let cause = format!("wireward cannot read the hook's payload: {error:#}");
            return on_failure(None, &cause).into();
        }
    };
    if invocation.is_left_to_daemon() {
        return ExitCode::SUCCESS;
    }
    let event = known_event.get_or_init(|| invocation.request.event.clone());
    let advice_on_block = invocation.advice_on_block;
    let judged = std::panic::catch_unwind(AssertUnwindSafe(|| judge(invocation, common, deadline)));
    match judged.unwrap_or_else(|_| Err(anyhow!("it crashed"))) {
        Ok(decision) if decision.allows() => {
            tell_model(&decision.context);
            ExitCode::SUCCESS
        }
        Ok(decision) => {
            tell_kimi(&decision.message());
            if let Some(advice) = advice_on_block {
                tell_kimi(advice);
            }
            BLOCK.into()
        }
        Err(error) if is_gate_event(event) => on_failure(
            Some(event),
            &format!("wireward failed, so this is blocked: {error:#}"),
        )
        .into(),
        Err(error) => on_failure(Some(event), &format!("wireward failed: {error:#}")).into(),
    }
}

/// Reports the cause and returns the exit code. That blocks a gate, and an event that may have been one.
fn on_failure(event: Option<&str>, cause: &str) -> u8 {
    tell_kimi(cause);
    if event.is_none_or(is_gate_event) {
        BLOCK
    } else {
        0
    }
}

pub(super) fn tell_kimi(reason: &str) {
    // If stderr is closed, the exit code still says no.
    _ = writeln!(io::stderr(), "{reason}");
}

/// The text goes inside JSON, so that Kimi cannot take any of it for a decision.
pub(super) fn tell_model(context: &[String]) {
    if !context.is_empty() {
        // If stdout is closed, Kimi has gone.
        let output = serde_json::json!({"message": context.join("\n\n")});
        _ = writeln!(io::stdout(), "{output}");
    }
}

fn exit_after(limit: Duration, event: Arc<OnceLock<String>>) {
    std::thread::spawn(move || {
        std::thread::sleep(limit);
        let cause = format!(
            "wireward timed out: it reached no verdict in {} s.",
            limit.as_secs()
        );
        std::process::exit(on_failure(event.get().map(String::as_str), &cause).into());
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

fn read_invocation() -> anyhow::Result<HookInvocation> {
    let payload = serde_json::from_str(&decode(read_payload()?))?;
    HookInvocation::read(payload).context("it has no `hook_event_name`")
}

/// Remembers the folder that SessionStart names, and puts it into the session's later events.
fn correct_folder(request: &mut HookRequest, home: &Home) -> io::Result<()> {
    let Some(session_id) = request.session_id() else {
        return Ok(());
    };
    if request.event == SESSION_START
        && let Some(cwd) = request.cwd()
    {
        return work_dirs::remember(home, session_id, cwd);
    }
    if let Some(work_dir) = work_dirs::recall(home, session_id)? {
        request.set_cwd(&work_dir);
    }
    Ok(())
}

fn judge(
    mut invocation: HookInvocation,
    common: &Common,
    deadline: Duration,
) -> anyhow::Result<Decision> {
    invocation.engine.decision_timeout = Some(deadline);
    let home = Home::from_env()?;
    if invocation.may_name_wrong_folder {
        correct_folder(&mut invocation.request, &home).context("the session's work dir")?;
    }
    let work_dir = match invocation.request.cwd() {
        Some(cwd) => canonical_dir(Path::new(cwd)).context("the payload's cwd")?,
        None => common.work_dir()?,
    };
    let session_id = match invocation.request.session_id() {
        None | Some("") => "no-session",
        Some(id) => id,
    };
    let folder = SessionFolder::new(&home, &work_dir, session_id)?;
    let config = Config::load(&home, &work_dir, common.trusts_project());
    let config = ConfigSnapshot::without_flags(&config, &home)?;
    let event = invocation.request.event.clone();
    let mut decision = block_on(async {
        let signal = stop_signal()?;
        let withdrawn = CancellationToken::new();
        let judging = kimi_hook::judge(invocation, config, &work_dir, &folder, withdrawn.clone());
        let mut judging = std::pin::pin!(judging);
        let cause = tokio::select! {
            decision = &mut judging => return Ok(decision?),
            name = signal => format!("it was stopped by {name}"),
            () = tokio::time::sleep(deadline) => format!("it timed out after {} s", deadline.as_secs()),
        };
        // This kills the hooks, and logs that they gave no verdict.
        withdrawn.cancel();
        let _too_late = judging.await?;
        Err(anyhow!(cause))
    })?;
    // Kimi ignores what a SessionStart hook prints, so that goes with the next prompt.
    if event == SESSION_START && !decision.context.is_empty() {
        folder.save_start_context(&std::mem::take(&mut decision.context))?;
    } else if event == USER_PROMPT_SUBMIT && decision.allows() {
        decision.context.splice(..0, folder.take_start_context()?);
    }
    Ok(decision)
}
