//! Running one hook's process, and explaining why it could not run.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::verdict::{DECISION_WORDS, Exit, Outcome, Output, interpret};
use crate::config::{OnError, Subscription, named_files};
use crate::os::files::first_bytes;
use crate::os::process;

pub(super) async fn run(
    hook: &Subscription,
    root: &Path,
    input: &[u8],
    secret_env: &[String],
) -> Outcome {
    let mut command = hook
        .script(root)
        .map_or_else(|| process::shell(&hook.command), Command::new);
    command.current_dir(root);
    process::remove_env(&mut command, secret_env);
    let (outcome, exit) = match process::run(command, input, hook.timeout, &DECISION_WORDS).await {
        Ok(finished) => {
            let exit = match finished.status {
                None => Exit::TimedOut(hook.timeout),
                Some(status) => status.code().map_or_else(
                    || Exit::Signal(status.signal().unwrap_or_default()),
                    Exit::Code,
                ),
            };
            let (stdout, stderr) = (finished.stdout.text(), finished.stderr.text());
            let output = Output {
                exit,
                stdout,
                stderr,
                whole: !finished.stdout.is_truncated,
                decision_lost: finished.stdout.dropped_watched_word,
            };
            (interpret(&output, hook.on_error), Some(output.exit))
        }
        Err(error) => (
            Outcome::Failed(format!("cannot start: {}", explain(&error))),
            None,
        ),
    };
    if exit == Some(Exit::Code(0)) {
        return outcome;
    }
    let Some(script) = crlf_script(hook, root) else {
        return outcome;
    };
    let noted = |text| {
        format!(
            "{text} ({} has Windows (CRLF) line endings; save it with LF)",
            script.display()
        )
    };
    match outcome {
        // A shell that trips over the line endings exits 2, which only looks like a refusal.
        Outcome::Refused(text) if hook.on_error == OnError::Allow => Outcome::Refused(noted(text)),
        Outcome::Refused(text) | Outcome::Failed(text) => Outcome::Failed(noted(text)),
        other => other,
    }
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::PermissionDenied => {
            format!("the file is not executable, run `chmod +x` on it: {error}")
        }
        io::ErrorKind::NotFound => format!("the interpreter on its #! line was not found: {error}"),
        _ if error.raw_os_error() == Some(rustix::io::Errno::NOEXEC.raw_os_error()) => {
            format!("its first bytes are not a #! line: {error}")
        }
        _ => error.to_string(),
    }
}

/// A file of the hook's whose line endings break it: one that is executed, or a shell script.
pub(super) fn crlf_script(hook: &Subscription, root: &Path) -> Option<PathBuf> {
    let program = hook
        .command
        .split_whitespace()
        .next()
        .map(|word| root.join(word));
    named_files(&hook.command, root)
        .into_iter()
        .filter(|path| path.is_file())
        .find(|path| {
            let start = first_bytes(path);
            let first_line = start
                .split(|byte| *byte == b'\n')
                .next()
                .unwrap_or_default();
            let is_executed = first_line.starts_with(b"#!")
                && [hook.script(root), program.clone()].contains(&Some(path.clone()));
            let is_shell = path.extension().is_some_and(|extension| extension == "sh")
                || first_line.ends_with(b"sh\r");
            first_line.ends_with(b"\r") && (is_executed || is_shell)
        })
}
