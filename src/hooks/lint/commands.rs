//! Faults in a hook's command, and in the files that it runs.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Lint, is_name_character};
use crate::config::Subscription;
use crate::hooks::command::{PROJECT_VARIABLES, crlf_script};
use crate::hooks::dialect::source_of;
use crate::os::files::{first_bytes, is_executable};

/// Published hooks read these, and no Kimi sets them.
const CLAUDE_CODE_VARIABLES: [&str; 7] = [
    "CLAUDE_FILE_PATH",
    "CLAUDE_FILE_PATHS",
    "CLAUDE_TOOL_INPUT",
    "CLAUDE_TOOL_NAME",
    "CLAUDE_TOOL_OUTPUT",
    "CLAUDE_PLUGIN_ROOT",
    "CLAUDE_ENV_FILE",
];

impl Lint {
    pub(super) fn check_command(&mut self, hook: &Subscription) {
        let mut add_error = |file: &Path, problem: &str, cure: &str| {
            self.errors.push(
                hook.command_source
                    .fault(format!("{} {problem}", file.display()), cure),
            );
        };
        let words = shell_words::split(&hook.command).unwrap_or_default();
        let first_word = words.first().map_or("", String::as_str);
        let script = hook.script.clone();
        let program = script.clone().unwrap_or_else(|| hook.base.join(first_word));

        let files = Vec::from_iter(hook.files().into_iter().map(|file| file.path));
        for file in &files {
            // After `cd sub;` a script is listed in both folders, and needs to be in only one.
            let is_found = files
                .iter()
                .any(|other| other.file_name() == file.file_name() && other.exists());
            if !is_found && (*file == program || file.extension().is_some()) {
                let cure = "create it, or correct the path, which starts from the project's folder";
                add_error(file, "is missing", cure);
            }
        }
        let is_run_by_path = script.is_some() || first_word.contains('/');
        if is_run_by_path && program.is_file() && !is_executable(&program) {
            let cure = format!(
                "run `chmod +x {}`",
                shell_words::quote(&program.to_string_lossy())
            );
            add_error(&program, "is not executable", &cure);
        }
        if let Some(script) = script
            && lacks_interpreter(&script)
        {
            let cure = "add one, such as `#!/bin/sh`";
            add_error(&script, "does not start with a #! line", cure);
        }
        if let Some(script) = crlf_script(hook) {
            let cure = "save it with LF line endings";
            add_error(&script, "has Windows (CRLF) line endings", cure);
        }
    }

    pub(super) fn check_variables(&mut self, hook: &Subscription) {
        let mut unset = BTreeSet::new();
        if hook.script.is_none() {
            unset.extend(variables_in(&hook.command).into_iter().map(str::to_owned));
        }
        // A script sets most of its variables itself, but never these.
        let source = source_of(hook);
        let words = source.split(|letter: char| !is_name_character(letter));
        let of_claude_code = words.filter(|word| CLAUDE_CODE_VARIABLES.contains(word));
        unset.extend(of_claude_code.map(str::to_owned));
        for name in unset {
            if std::env::var_os(&name).is_none() && !PROJECT_VARIABLES.contains(&name.as_str()) {
                let cure = "set it, or use `$WIREWARD_PROJECT_DIR` for the project and the JSON on stdin for the call";
                self.warnings.push(hook.command_source.fault(
                    format!("the hook uses the variable `{name}`, which is not set"),
                    cure,
                ));
            }
        }
    }
}

/// Lists the variables that a command takes from its environment, and has no default for.
fn variables_in(command: &str) -> Vec<&str> {
    // The shell sets these itself.
    const OF_THE_SHELL: [&str; 5] = ["PWD", "OLDPWD", "PPID", "IFS", "RANDOM"];
    let mut used = Vec::new();
    let mut quote = None;
    let mut letters = command.char_indices();
    while let Some((position, letter)) = letters.next() {
        match (quote, letter) {
            (None, '\'' | '"') => quote = Some(letter),
            (Some(open), _) if open == letter => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => _ = letters.next(),
            (_, '$') => {
                let rest = command[position + 1..].trim_start_matches('{');
                let (name, after) = rest.split_at(
                    rest.find(|letter| !is_name_character(letter))
                        .unwrap_or(rest.len()),
                );
                let has_default = command[position + 1..].starts_with('{')
                    && after.starts_with([':', '-', '=', '+']);
                if name.starts_with(|first: char| first.is_ascii_alphabetic())
                    && !has_default
                    && !OF_THE_SHELL.contains(&name)
                {
                    used.push(name);
                }
            }
            _ => {}
        }
    }
    // A name that also stands without a `$` is being set, as in `x=1`, `read x` or `for x in`.
    let words: Vec<_> = command
        .split(|letter: char| !is_name_character(letter) && !"${".contains(letter))
        .collect();
    used.retain(|name| !words.contains(name));
    used
}

/// A text file can only be executed if it starts with `#!`. A binary has a NUL among its first bytes.
fn lacks_interpreter(script: &Path) -> bool {
    let start = first_bytes(script);
    !start.starts_with(b"#!") && !start.contains(&0)
}
