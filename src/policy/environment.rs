//! The variables and wrappers under which a command is still the one that a rule allows.

use crate::call::shell::{Word, is_local_variable, system_program};

/// These change only how a program reports, whatever their value is.
const HARMLESS_VARIABLES: &str = "CARGO_TERM_COLOR CI CLICOLOR COLUMNS DEBUG FORCE_COLOR LANG LC_ALL \
    LC_COLLATE LC_CTYPE LC_MESSAGES LC_TIME LINES NODE_ENV NO_COLOR PYTHONDONTWRITEBYTECODE \
    PYTHONHASHSEED PYTHONUNBUFFERED RUST_BACKTRACE RUST_LOG RUST_TEST_THREADS TERM TZ";
/// Other values of these variables name a program, or change how the shell splits words.
const HARMLESS_ASSIGNMENTS: [&str; 5] =
    ["PAGER=cat", "GIT_PAGER=cat", "PAGER=", "GIT_PAGER=", "IFS="];

/// Returns the name of the first variable that may change what a command does.
pub(super) fn harmful_variable(assignments: &[Word]) -> Option<&str> {
    let unlisted = assignments.iter().filter(|word| {
        word.as_literal()
            .is_none_or(|text| !HARMLESS_ASSIGNMENTS.contains(&text))
    });
    unlisted
        .filter_map(|word| word.text.split('=').next())
        .find(|name| !is_harmless(name))
}

fn is_harmless(name: &str) -> bool {
    is_local_variable(name)
        || HARMLESS_VARIABLES
            .split_ascii_whitespace()
            .any(|known| known == name)
}

/// Whether a wrapper leaves a command's rights as they are, and the program that a name stands for.
pub(super) fn is_transparent(wrapper: &[Word]) -> bool {
    wrapper
        .first()
        .and_then(system_program)
        .is_some_and(|program| !matches!(program, "sudo" | "doas" | "busybox"))
}
