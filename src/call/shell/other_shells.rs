//! Where a shell that is not bash reads a script differently. `sh` may be bash, dash or BusyBox's ash.

use super::word::Word;

/// Dash gives each of these another meaning, and does not refuse it.
const ONLY_IN_BASH: [&str; 6] = ["&>", "$'", "$\"", "[[", "[^", "+="];

/// Whether the steps that bash would take are all that `shell` may take. `shell` is the program with its options.
pub(super) fn reads_as_bash(shell: &[Word], script: &str) -> bool {
    let is_strictness = |word: &Word| {
        let is_switch = word.text.starts_with('-') && !word.text.contains('f');
        is_switch
            || ["errexit", "nounset", "pipefail", "xtrace", "--noprofile"]
                .contains(&word.text.as_str())
    };
    // Options such as `-f` and `-o keyword` change how words are read. Operands become variables.
    let options = shell
        .iter()
        .skip(1)
        .take_while(|word| !word.text.ends_with('c') || !word.text.starts_with('-'));
    let has_plain_options = options
        .chain(shell.iter().filter(|word| word.text.starts_with('-')))
        .all(is_strictness);
    match name_of(shell) {
        "bash" => has_plain_options,
        "sh" | "dash" => has_plain_options && !has_bashism(script),
        "ksh" | "zsh" => false,
        // This is `eval` or `trap`, in the shell that runs the line.
        _ => true,
    }
}

/// To dash, `a &>file b` runs `a` in the background and then runs `b`.
pub(super) fn as_dash_reads(shell: &[Word], script: &str) -> Option<String> {
    (matches!(name_of(shell), "sh" | "dash") && script.contains("&>"))
        .then(|| script.replace("&>", "& >"))
}

fn name_of(shell: &[Word]) -> &str {
    shell
        .first()
        .and_then(|program| program.text.rsplit('/').next())
        .unwrap_or_default()
}

fn has_bashism(script: &str) -> bool {
    let is_expanded = |rest: &str| {
        rest.split('}')
            .next()
            .is_some_and(|inner| inner.contains(',') || inner.contains(".."))
    };
    let has_long_descriptor = script.as_bytes().windows(3).any(|three| {
        (three[..2].iter().all(u8::is_ascii_digit) || three[1] == b'}') && b"<>".contains(&three[2])
    });
    ONLY_IN_BASH.iter().any(|syntax| script.contains(syntax))
        || script.replace("$((", "").contains("((")
        || script.split('{').skip(1).any(is_expanded)
        || has_long_descriptor
}
