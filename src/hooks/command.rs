//! Running one hook's process, and explaining why it could not run.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::outcome::{Exit, HookInput, HookOutput, Outcome, interpret};
use crate::config::{OnError, Subscription, TRUSTED_POLICY_ENV};
use crate::os::files::first_bytes;
use crate::os::process::{self, Finished};
use crate::text::{ascii_json, clip};
use crate::wire::hook::takes_context;
use crate::wire::hook_output::{DECISION_WORDS, context_in};
use crate::wire::json::to_json;

/// These variables name the project's folder. The second is the one that Claude Code sets.
pub(super) const PROJECT_VARIABLES: [&str; 2] = ["WIREWARD_PROJECT_DIR", "CLAUDE_PROJECT_DIR"];

const MAX_CONTEXT_BYTES: usize = 32 << 10;

/// How a hook's environment differs from ours.
#[derive(Debug, Clone)]
pub(super) struct HookVariables {
    pub withheld: Vec<String>,
    pub trusted_policy: String,
}

pub(super) struct HookAnswer {
    pub outcome: Outcome,
    /// What the hook has printed for the model.
    pub context: String,
}

impl From<Outcome> for HookAnswer {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            context: String::new(),
        }
    }
}

pub(super) async fn run_hook(
    hook: &Subscription,
    root: &Path,
    asked: &HookInput<'_>,
    variables: &HookVariables,
) -> HookAnswer {
    let mut command = match &hook.script {
        Some(script) => Command::new(script),
        None => process::shell(&hook.command),
    };
    let folder = if hook.must_run_in_base {
        &hook.base
    } else {
        root
    };
    command
        .current_dir(folder)
        .envs(PROJECT_VARIABLES.map(|name| (name, folder)));
    command.env(TRUSTED_POLICY_ENV, &variables.trusted_policy);
    process::remove_env(&mut command, &variables.withheld);

    let payload = to_json(asked.payload);
    let input = ascii_json(&payload);
    let finished = process::run(command, input.as_bytes(), hook.timeout, &DECISION_WORDS);
    let outcome = match finished.await {
        Ok(finished) => {
            let output = output_of(&finished, hook);
            let outcome = interpret(&output, asked, hook.on_error);
            if output.exit == Exit::Code(0) {
                let context = if takes_context(asked.event) {
                    context_in(output.stdout.trim())
                } else {
                    String::new()
                };
                return HookAnswer {
                    outcome,
                    context: clip(&context, MAX_CONTEXT_BYTES).into_owned(),
                };
            }
            outcome
        }
        Err(error) => Outcome::Failed(format!("cannot start: {}", explain_spawn_error(&error))),
    };
    match crlf_script(hook) {
        Some(script) => blame_line_endings(outcome, &script, hook.on_error).into(),
        None => outcome.into(),
    }
}

fn output_of(finished: &Finished, hook: &Subscription) -> HookOutput {
    let exit = match finished.status {
        None => Exit::TimedOut(hook.timeout),
        Some(status) => match status.code() {
            Some(code) => Exit::Code(code),
            None => Exit::Signal(status.signal().unwrap_or_default()),
        },
    };
    HookOutput {
        exit,
        stdout: finished.stdout.text(),
        stderr: finished.stderr.text(),
        is_stdout_truncated: finished.stdout.is_truncated,
        is_decision_lost: finished.stdout.dropped_watched_word,
    }
}

fn explain_spawn_error(error: &io::Error) -> String {
    let is_bad_format = error.raw_os_error() == Some(rustix::io::Errno::NOEXEC.raw_os_error());
    match error.kind() {
        io::ErrorKind::PermissionDenied => {
            format!("the file is not executable, run `chmod +x` on it: {error}")
        }
        io::ErrorKind::NotFound => format!("the interpreter on its #! line was not found: {error}"),
        _ if is_bad_format => format!("its first bytes are not a #! line: {error}"),
        _ => error.to_string(),
    }
}

/// A shell that cannot parse a script with CRLF line endings exits 2, which only looks like a refusal.
fn blame_line_endings(outcome: Outcome, script: &Path, on_error: OnError) -> Outcome {
    let with_hint = |text| {
        format!(
            "{text} ({} has Windows (CRLF) line endings; save it with LF)",
            script.display()
        )
    };
    match outcome {
        // As a failure it would be allowed, and it may have been a true refusal.
        Outcome::Refused(text) if on_error == OnError::Allow => Outcome::Refused(with_hint(text)),
        Outcome::Refused(text) | Outcome::Failed(text) => Outcome::Failed(with_hint(text)),
        other => other,
    }
}

/// Finds a file of the hook's that CRLF line endings break: one that is executed, or a shell script.
pub(super) fn crlf_script(hook: &Subscription) -> Option<PathBuf> {
    let first_word = hook.command.split_whitespace().next().unwrap_or_default();
    let program = hook
        .script
        .clone()
        .unwrap_or_else(|| hook.base.join(first_word));
    let is_broken = |path: &PathBuf| {
        let start = first_bytes(path);
        let first_line = start
            .split(|byte| *byte == b'\n')
            .next()
            .unwrap_or_default();
        let is_executed = first_line.starts_with(b"#!") && *path == program;
        let is_shell_script = path.extension().is_some_and(|extension| extension == "sh")
            || first_line.ends_with(b"sh\r");
        first_line.ends_with(b"\r") && (is_executed || is_shell_script)
    };
    let paths = hook.files().into_iter().map(|file| file.path);
    paths.filter(|path| path.is_file()).find(is_broken)
}
