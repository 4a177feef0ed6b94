//! Running the lines that prove a run's work. They run code that the agent has written, so they are confined.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::exec::{CommandSpec, Executor, WhenFull};
use crate::gate::{CallerLink, Gate};
use crate::os::process::shell_exit_code;
use crate::policy::Permit;
use crate::runlog::entry::{CheckRun, Entry, Verified};
use crate::sandbox::Sandbox;

const KEPT_OUTPUT_BYTES: usize = 8 << 10;
/// This stores the work tree as git would commit it, and prints the tree's id. It runs in the sandbox, so a hidden
/// secret stays out. The index is a new one, in which no file can be marked as unchanged.
const WRITE_TREE: &str = r#"set -eo pipefail; exec 2>/dev/null
cd "$(git rev-parse --show-toplevel)"; index=$(mktemp -u); trap 'rm -f "$index"' EXIT
git ls-files --stage -z | GIT_INDEX_FILE=$index git update-index -z --index-info
export GIT_INDEX_FILE=$index; git add --all; git write-tree"#;

/// The parameters of `verify`, which `wireward run` sends after a turn.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CheckRequest {
    pub commands: Vec<String>,
    pub attempt: u64,
    pub changed_tests: Option<Vec<String>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CheckResults {
    pub verified: Verified,
    pub checks: Vec<CheckRun>,
}

pub(super) async fn run_checks(
    request: CheckRequest,
    gate: Arc<Gate>,
    link: CallerLink,
) -> CheckResults {
    let config = gate.config();
    // The session's own sandbox has the caches that the agent has filled.
    let sandbox =
        gate.options.sandbox.clone().unwrap_or_else(|| {
            Sandbox::new(config.limits.clone(), config.grants_without_session())
        });
    // In chaos mode the agent could run any command itself.
    let obstacle = sandbox
        .start()
        .await
        .err()
        .filter(|_| !gate.options.chaos.is_on());
    let obstacle = obstacle.map(|error| format!("there is no sandbox to confine it: {error}"));
    let executor = Executor::new(
        None,
        config.approvals.secret_env(),
        &config.redactor,
        Some(sandbox.clone()),
    );
    let run = async |line: &str| {
        let start = Instant::now();
        let mut output = String::new();
        let exited = match &obstacle {
            Some(obstacle) => Some(Err(io::Error::other(obstacle.clone()))),
            None => {
                link.unless_withdrawn(run_line(line, &executor, &gate.context.cwd, &mut output))
                    .await
            }
        };
        match &exited {
            Some(Ok(_)) => {}
            Some(Err(error)) => output = format!("The check cannot start: {error}."),
            None => output += "\nThe check was stopped.",
        }
        let exit_code = exited.and_then(Result::ok);
        CheckRun {
            command: line.into(),
            exit_code,
            output,
            duration_ms: start.elapsed().as_millis() as u64,
        }
    };
    let written = run(WRITE_TREE).await;
    let tree = written
        .output
        .lines()
        .next()
        .filter(|_| written.has_passed())
        .map(str::to_owned);
    let mut checks = Vec::new();
    for line in &request.commands {
        let check = run(line).await;
        link.record(Entry::Check(check.clone())).await;
        checks.push(check);
    }
    executor.stop_commands().await;
    let passed = !checks.is_empty() && checks.iter().all(CheckRun::has_passed);
    let verified = Verified {
        passed,
        attempts: request.attempt,
        tree,
        changed_tests: request.changed_tests,
    };
    link.record(Entry::Verified(verified.clone())).await;
    CheckResults { verified, checks }
}

/// Returns the exit code, and leaves the end of the output in `tail`.
async fn run_line(
    line: &str,
    executor: &Executor,
    folder: &str,
    tail: &mut String,
) -> io::Result<u8> {
    let spec = CommandSpec {
        shell: "bash".into(),
        prefix: String::new(),
        folder: folder.into(),
        env: Vec::new(),
        when_full: WhenFull::Wait,
    };
    let command = executor.start(Permit::for_check(line), spec)?;
    while let Some(text) = command.next_output().await {
        *tail += &text;
        tail.drain(..tail.ceil_char_boundary(tail.len().saturating_sub(KEPT_OUTPUT_BYTES)));
    }
    command
        .status()
        .map(shell_exit_code)
        .ok_or_else(|| io::ErrorKind::Interrupted.into())
}
