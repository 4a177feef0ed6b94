//! Which files a hook's command names, as far as its text tells.

use std::path::{Path, PathBuf};

const SCRIPT_EXTENSIONS: [&str; 10] = [
    "sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb", "pl", "php",
];
/// Programs whose arguments are files that they change, which cannot be pinned.
const WRITERS: [&str; 4] = ["tee", "touch", "rm", "mkdir"];

/// The files that `command` reads or runs. A script counts even while it is missing,
/// so that creating it later is a change.
pub(crate) fn named_files(command: &str, root: &Path) -> Vec<PathBuf> {
    let whole = root.join(command);
    if whole.is_file() {
        return vec![whole];
    }
    let mut files = Vec::new();
    collect(command, root, &mut files, 2);
    files
}

fn collect(script: &str, root: &Path, files: &mut Vec<PathBuf>, depth: u8) {
    let mut folder = root.to_owned();
    for words in simple_commands(script) {
        let Some(program) = words
            .first()
            .filter(|program| !WRITERS.contains(&program.as_str()))
        else {
            continue;
        };
        if let ("cd", Some(target)) = (program.as_str(), words.get(1)) {
            folder.push(target);
            continue;
        }
        for (position, word) in words.iter().enumerate() {
            let path = folder.join(without_variable(word.rsplit('=').next().unwrap_or(word)));
            let is_script = path
                .extension()
                .is_some_and(|found| SCRIPT_EXTENSIONS.iter().any(|known| found == *known));
            let is_program = position == 0 && word.contains('/') && !word.contains('=');
            let is_inline_script = words[..position].iter().any(|word| word.ends_with("sh"))
                && is_dash_c(&words[position - 1]);
            if is_inline_script && depth > 0 {
                collect(word, &folder, files, depth - 1);
            } else if path.is_file()
                || ((is_script || is_program) && !word.contains([' ', '*']) && !path.is_dir())
            {
                files.push(path);
            }
        }
    }
}

fn is_dash_c(word: &str) -> bool {
    word.starts_with('-') && !word.starts_with("--") && word.ends_with('c')
}

/// `$PWD/x` and `$(git rev-parse --show-toplevel)/x` are taken to mean the project's `x`.
fn without_variable(word: &str) -> PathBuf {
    match word.split_once('/') {
        Some(("~" | "$HOME" | "${HOME}", rest)) => super::home::in_user_home(rest),
        Some((variable, rest)) if variable.starts_with('$') => rest.into(),
        _ => word.into(),
    }
}

/// The words of each command in a script, less the files that output is redirected to.
fn simple_commands(script: &str) -> Vec<Vec<String>> {
    const NEXT_COMMAND: &str = "\0next";
    const OUTPUT_TO: &str = "\0to";
    let (mut spaced, mut quote) = (String::new(), None);
    let mut letters = script.chars();
    while let Some(letter) = letters.next() {
        match (letter, quote) {
            ('\\', None | Some('"')) => spaced.extend([letter].into_iter().chain(letters.next())),
            // What follows `$(…)` without a space is a path under it.
            (')' | '`', None) if letters.as_str().starts_with('/') => {
                spaced.extend([" ", NEXT_COMMAND, " $ROOT"])
            }
            (';' | '|' | '&' | '(' | ')' | '`' | '\n', None) => {
                spaced.extend([" ", NEXT_COMMAND, " "])
            }
            ('#', None) if spaced.is_empty() || spaced.ends_with(char::is_whitespace) => {
                letters = letters.as_str().trim_start_matches(|c| c != '\n').chars();
            }
            ('>', None) => spaced.extend([" ", OUTPUT_TO, " "]),
            ('<', None) => spaced.push(' '),
            _ => {
                if quote == Some(letter) {
                    quote = None;
                } else if quote.is_none() && matches!(letter, '"' | '\'') {
                    quote = Some(letter);
                }
                spaced.push(letter);
            }
        }
    }
    let words = shell_words::split(&spaced).unwrap_or_default();
    let read = |words: &[String]| {
        let is_output =
            |at: usize| words[at] == OUTPUT_TO || (at > 0 && words[at - 1] == OUTPUT_TO);
        (0..words.len())
            .filter(|at| !is_output(*at))
            .map(|at| words[at].clone())
            .collect()
    };
    words.split(|word| word == NEXT_COMMAND).map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_and_inputs_are_named_and_outputs_are_not() {
        let root = tempfile::tempdir().unwrap();
        for name in ["my guard.sh", "rules.txt", "audit.log", "guard"] {
            std::fs::write(root.path().join(name), "").unwrap();
        }
        for (command, expected) in [
            ("my guard.sh", vec!["my guard.sh"]),
            ("sh 'my guard.sh'>>audit.log 2>&1", vec!["my guard.sh"]),
            ("grep -qf rules.txt|tee -a audit.log", vec!["rules.txt"]),
            ("python3 gone.py;./gone", vec!["gone.py", "gone"]),
            (
                r#"bash -c '"$PWD"/guard --rules=rules.txt'"#,
                vec!["guard", "rules.txt"],
            ),
            ("cd sub && sh x.sh", vec!["sub/x.sh"]),
            ("touch marker; exit 2", vec![]),
            ("# don't skip\n./guard", vec!["guard"]),
            ("$(git rev-parse --show-toplevel)/guard", vec!["guard"]),
            ("env sh -ec './guard x'", vec!["guard"]),
            ("grep -c -f rules.txt", vec!["rules.txt"]),
        ] {
            let expected: Vec<_> = expected.iter().map(|name| root.path().join(name)).collect();
            assert_eq!(named_files(command, root.path()), expected, "{command}");
        }
    }
}
