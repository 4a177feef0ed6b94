//! What a run's checks are, what the model is told when they fail, and what the result says of them.

use std::path::Path;

use serde::Serialize;

use crate::config::Config;
use crate::runlog::entry::{CheckRun, Verified};
use crate::session::{CheckRequest, CheckResults};
use crate::wire::acp::as_code_block;

/// The folders and the parts of a file's name by which the common toolchains know a test.
const TEST_WORDS: [&str; 11] = [
    "test",
    "tests",
    "spec",
    "specs",
    "e2e",
    "conftest",
    "pytest",
    "jest",
    "vitest",
    "testdata",
    "snapshots",
];

#[derive(clap::Args)]
#[command(next_help_heading = "Checks")]
pub(super) struct CheckArgs {
    /// After the turn, run this line in the sandbox; if it fails, the model goes on
    #[arg(long = "verify", value_name = "LINE", value_parser = parse_line)]
    lines: Vec<String>,
    /// How often the checks are run before the exit code is 7
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    verify_attempts: u64,
}

/// An unset variable in a CI job would otherwise be a check that always passes.
fn parse_line(text: &str) -> anyhow::Result<String> {
    anyhow::ensure!(!text.trim().is_empty(), "give a command");
    Ok(text.into())
}

/// This is the `verification` of a run's result.
#[derive(Serialize)]
pub(super) struct Verification {
    #[serde(flatten)]
    pub latest: Verified,
    checks: Vec<CheckRun>,
    #[serde(skip)]
    commands: Vec<String>,
    #[serde(skip)]
    max_attempts: u64,
}

impl Verification {
    /// Returns `None` if the run has no checks. Until they have run, they have not passed.
    pub fn of(args: &CheckArgs, config: Option<&Config>) -> Option<Self> {
        let configured = config.and_then(|config| config.checks.clone());
        let is_unusable =
            configured.is_some() && config.is_some_and(|config| config.unusable.is_some());
        let mut commands = configured.unwrap_or_default();
        commands.retain(|line| !args.lines.contains(line));
        commands.extend_from_slice(&args.lines);
        let latest = Verified {
            passed: false,
            attempts: 0,
            tree: None,
            changed_tests: None,
        };
        (is_unusable || !commands.is_empty()).then_some(Self {
            latest,
            checks: Vec::new(),
            commands,
            max_attempts: args.verify_attempts,
        })
    }

    /// `changed_files` are those of the whole run so far.
    pub fn next_attempt(&mut self, changed_files: Option<&[String]>) -> CheckRequest {
        self.latest.attempts += 1;
        let is_test = |file: &&String| {
            is_test_file(file.as_ref()) || self.commands.iter().any(|line| is_script_of(line, file))
        };
        self.latest.changed_tests =
            changed_files.map(|files| files.iter().filter(is_test).cloned().collect());
        CheckRequest {
            commands: self.commands.clone(),
            attempt: self.latest.attempts,
            changed_tests: self.latest.changed_tests.clone(),
        }
    }

    /// Returns the next prompt, if there is to be another attempt.
    pub fn take_results(&mut self, results: CheckResults) -> Option<String> {
        (self.latest, self.checks) = (results.verified, results.checks);
        // The model can do nothing about a check that cannot start.
        if self.latest.passed
            || self.latest.attempts >= self.max_attempts
            || self.checks.iter().any(|check| check.exit_code.is_none())
        {
            return None;
        }
        let describe = |check: &CheckRun| {
            format!(
                "This check {}:\n{}\nThe end of its output:\n{}",
                check.outcome(),
                as_code_block(&check.command),
                as_code_block(check.output.trim_end())
            )
        };
        let failures = Vec::from_iter(
            self.checks
                .iter()
                .filter(|check| !check.has_passed())
                .map(describe),
        );
        Some(format!(
            "The work is not done yet. Mend the cause, and do not weaken the tests.\n\n{}",
            failures.join("\n\n")
        ))
    }
}

/// A check's own script decides what passes. That is a command's first word, or the second after a shell.
fn is_script_of(line: &str, file: &str) -> bool {
    let words = line
        .split(['&', ';', '|'])
        .flat_map(|command| command.split_whitespace().take(2));
    words
        .filter_map(|word| Path::new(word).file_name())
        .any(|name| Path::new(file).ends_with(name))
}

fn is_test_file(path: &Path) -> bool {
    let is_test_word =
        |word: &str| TEST_WORDS.contains(&word.trim_matches('_').to_lowercase().as_str());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut folders = path
        .parent()
        .into_iter()
        .flatten()
        .map(|folder| folder.to_string_lossy());
    let is_test_class = |stem: &str| {
        ["Test", "Tests", "Spec"]
            .iter()
            .any(|suffix| stem.ends_with(suffix))
    };
    folders.any(|folder| is_test_word(&folder))
        || name
            .split(['.', '_', '-'])
            .any(|word| is_test_word(word) || is_test_class(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checks_script_is_known_in_any_of_its_commands() {
        assert!(
            is_script_of("cd ci && ./all.sh", "ci/all.sh") && !is_script_of("pytest ./", "a.py")
        );
    }

    #[test]
    fn tests_are_known_by_their_folder_or_their_name() {
        let tests = "tests/a.rs a/__tests__/b.js test_a.py a_test.go a.spec.ts conftest.py src/ATest.java jest.config.js pytest.ini";
        for (paths, wanted) in [
            (tests, true),
            (
                "src/latest.rs contest/a.py attestation.go Makefile inspect.js",
                false,
            ),
        ] {
            for path in paths.split(' ') {
                assert_eq!(is_test_file(path.as_ref()), wanted, "{path}");
            }
        }
    }
}
